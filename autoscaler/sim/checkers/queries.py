"""Checks that each policy's queries are sent without delay, and answered.

An agent that is short of connections still ticks, and still reads its jobs. Only its queries show
that it decides nothing.
"""

import math

import trio
from attrs import define, field

from autoscaler.sim.calls import Call, Scaling
from autoscaler.sim.checkers.base import GATHERING, SLACK, Report
from autoscaler.sim.checkers.crowding import Crowding
from autoscaler.sim.checkers.subjects import Subject
from autoscaler.sim.knowledge import Knowledge
from autoscaler.sim.sources import is_of_a_tick
from autoscaler.sim.world import World
from autoscaler.text.duration import format_duration

# For how long a reload can wait for ticks, which then get deadlines too short for a slow source.
_RELOAD_WAITS = 10.0


@define
class QueriesAreAnswered:
    """The part of `PoliciesKeepRunning` that follows queries."""

    world: World
    knowledge: Knowledge
    report: Report
    crowding: Crowding
    _answered: dict[str, float] = field(factory=dict)
    _late: dict[str, tuple[float, float]] = field(factory=dict)
    """For a query that was sent late since the last sweep, when it was wanted and its wait."""
    _batched: dict[str, float] = field(factory=dict)
    """For a query that has been in a batch since its last answer, when it was first wanted."""
    _to_retry: dict[str, float] = field(factory=dict)
    """For one whose batch failed, when that was, until it is sent alone at that very moment."""
    _excused: dict[str, float] = field(factory=dict)
    _counts: dict[str, int] = field(factory=dict)
    _offsets: dict[str | None, float] = field(factory=dict)

    def __attrs_post_init__(self) -> None:
        for policy in self.world.scenario.every_policy:
            for check in policy.checks:
                self._offsets[check.query] = max(self._offsets.get(check.query, 0), check.offset)

    def sent(self, call: Call) -> None:
        if not (form := _of_a_tick(call)):
            return
        query, now = call.query, call.started
        # A query's range ends at the moment of its evaluation, less the check's offset.
        end = float(form.get("end") or form["time"]) - self.world.scenario.start
        wanted = end + self._offsets.get(query, 0)
        # An answer about part of a window can lead to a query about all of it.
        follows = now - self._answered.get(query, -math.inf) < GATHERING + 0.001
        is_a_retry = call.place is None and self._to_retry.get(query) == now
        if is_a_retry:
            del self._to_retry[query]
        elif now - wanted > SLACK and not follows:
            self._late[query] = wanted, now - wanted
        if call.place is not None:
            self._batched.setdefault(query, wanted)

    def ended(self, call: Call) -> None:
        if not _of_a_tick(call):
            return
        if call.status == 200 and (call.place is None or not call.is_partial):
            self._answered[call.query] = trio.current_time()
            self._batched.pop(call.query, None)
        elif call.place is not None:
            self._to_retry[call.query] = trio.current_time()

    def scaled(self, scaling: Scaling, subject: Subject | None) -> None:
        if subject and not self._within_limits(subject, scaling.before):
            self.excuse(subject.name, scaling.time)

    def excuse(self, name: str, now: float) -> None:
        self._excused[name] = now

    def check(self, subject: Subject, since: float, now: float) -> None:
        name, count = subject.name, self.world.services[subject.name].desired
        # A count outside the limits is put right without a query.
        before, self._counts[name] = self._counts.get(name, count), count
        if not self._within_limits(subject, count) or (
            before != count and not self._within_limits(subject, before)
        ):
            self.excuse(name, now)
        if subject.queries and self._is_left_alone(name):
            self.excuse(name, now)
        for query in subject.queries:
            if query in self._late:
                self._check_wait(subject, since, now, *self._late.pop(query))
            if self._to_retry.get(query, now) < now:
                self._check_retry(subject, since, now, self._to_retry.pop(query))
            if now - self._answered.get(query, -math.inf) > subject.interval:
                self._check_answer(subject, since, now, query)

    def _within_limits(self, subject: Subject, count: int) -> bool:
        # The last tick went by the limits of its own time.
        policies = self.knowledge.in_force(subject.policies, grace=subject.interval)
        return all(policy.min <= count <= policy.max for policy in policies)

    def _is_left_alone(self, name: str) -> bool:
        job = self.world.state.jobs[self.world.services[name].spec.key[:2]]
        allocations = (each for group in job.groups.values() for each in group.allocations)
        return job.is_parent or (job.type == "batch" and any(each.ended for each in allocations))

    def _check_wait(
        self, subject: Subject, since: float, now: float, wanted: float, waited: float
    ) -> None:
        troubled = max(subject.troubled_until(now), self.crowding.source)
        own = 2 * subject.slowness if subject.takes_turns else 0
        if wanted > max(since, troubled) and waited > own + SLACK:
            self.report("isolation", f'a query of "{subject.name}" had to wait behind others')

    def _check_retry(self, subject: Subject, since: float, now: float, failed: float) -> None:
        troubled = max(subject.troubled_until(now), self.crowding.source)
        # These cancel the queries that are under way.
        cancelled = max(self.knowledge.changed, self.knowledge.reloaded + _RELOAD_WAITS)
        if failed - subject.query_deadline > max(since, troubled) and failed > cancelled:
            self.report("isolation", f'a query of "{subject.name}" was lost with its batch')

    def _check_answer(self, subject: Subject, since: float, now: float, query: str) -> None:
        answered, batched = self._answered.get(query, -math.inf), self._batched.get(query)
        crowded = max(self.crowding.held_back(subject.name), self.crowding.source)
        upset = max(since, self._excused.get(subject.name, 0), subject.troubled_until(now), crowded)
        if subject.slowness or batched is not None:
            # These cancel the queries that are under way.
            upset = max(upset, self.knowledge.changed, self.knowledge.reloaded + _RELOAD_WAITS)
        due = max(answered + subject.interval, upset + subject.recovery)
        if now <= due + 2 * subject.slowness + SLACK:
            return
        # A neighbour may hold up its batch, but the answer must still come within that tick.
        if batched is not None and now <= batched + subject.query_deadline:
            return
        what = f'a query of "{subject.name}" is not answered'
        others = (f for f in self.world.scenario.faults if f not in subject.faults)
        if any(f.at <= now < f.until + subject.recovery for f in others):
            self.report("isolation", f"{what}, though no fault touches it")
        else:
            within = format_duration(subject.recovery)
            self.report("convergence", f"{what} within {within}, though faults have stopped")


def _of_a_tick(call: Call) -> dict[str, str] | None:
    """A query's fields, unless it asks for the history that a strategy learns from."""
    form = call.request.form if call.request else None
    return form if form and is_of_a_tick(form) else None
