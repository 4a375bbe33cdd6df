"""Runs a policy by calling the decision directly, with the actions that the simulator would see."""

import bisect
import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from attrs import frozen

from autoscaler.decide.decision import decide, needs_checks
from autoscaler.decide.freshness import last_change
from autoscaler.decide.history import History, Write, cooldown_end, observe, wrote
from autoscaler.decide.policy import Policy
from autoscaler.nomad.deployments import END_OWN_AFTER
from autoscaler.nomad.driver_settings import NomadTargetSettings
from autoscaler.sdk import Action, Event, Status
from autoscaler.sim.nomad.server import JOB_MAX_COUNT
from autoscaler.sim.recorder import SAMPLE_EVERY
from autoscaler.sim.score import Score
from autoscaler.sim.service import LiveService, instances_for
from autoscaler.tune.subject import TunedPolicy
from autoscaler.tune.voting import Voter


class Counts(NamedTuple):
    """They hold from `time` until the next."""

    time: float
    desired: int
    running: int


class Stretch(NamedTuple):
    """A span of time in which neither the need nor the counts change."""

    time: float
    seconds: float
    needed: int
    desired: int
    running: int


class SampledLoad:
    """The instances needed, sampled as the simulator samples them."""

    def __init__(self, subject: TunedPolicy) -> None:
        scenario, spec = subject.scenario, subject.service
        service = LiveService(spec, scenario.start, subject.seed, 0)
        self.loads: dict[float, float] = {}
        """At the times that metrics have been sampled, for the next replay."""
        self._times: list[float] = []
        self._needed: list[int] = []
        for sample in range(math.ceil(scenario.duration / SAMPLE_EVERY)):
            needed = instances_for(service.load(time := sample * SAMPLE_EVERY), spec.capacity)
            if not self._needed or needed != self._needed[-1]:
                self._times.append(time)
                self._needed.append(needed)
        self._times.append(math.inf)

    def stretches(self, counts: Sequence[Counts], start: float, end: float) -> Iterator[Stretch]:
        """The spans in which nothing changes."""
        times, changes = self._times, [*(each.time for each in counts), math.inf]
        need, have = bisect.bisect_right(times, start), bisect.bisect_right(changes, start)
        while start < end:
            until, (_, desired, running) = min(times[need], changes[have], end), counts[have - 1]
            if until > start:
                yield Stretch(start, until - start, self._needed[need - 1], desired, running)
            need = need + (times[need] == until)
            have = have + (changes[have] == until)
            start = until

    def steady(self, count: int, end: float) -> list[Stretch]:
        """As if so many always ran."""
        return list(self.stretches([Counts(0, count, count)], 0, end))


class CountChange(NamedTuple):
    time: float
    before: int
    to: int


@frozen
class Replay:
    """The counts that one set of settings led to."""

    demand: SampledLoad
    counts: Sequence[Counts]
    moves: Sequence[CountChange]

    def at(self, time: float) -> Stretch:
        """The need and the counts at one moment."""
        have = bisect.bisect_right(self.counts, time, key=lambda each: each.time) - 1
        return next(self.demand.stretches(self.counts[have : have + 1], time, time + 1))

    def score(self, start: float, end: float) -> Score:
        score = Score(actions=sum(start <= each.time < end for each in self.moves))
        for _, seconds, needed, desired, running in self.demand.stretches(self.counts, start, end):
            score.add(seconds, needed, desired, running)
        return score


def replay(subject: TunedPolicy, demand: SampledLoad, policy: Policy, until: float) -> Replay:
    """`policy` is the subject's, with other settings."""
    # It is a coroutine only to share the agent's voting. Nothing waits, so it needs no event loop.
    try:
        _replay(subject, demand, policy, until).send(None)
    except StopIteration as ended:
        return cast(Replay, ended.value)
    raise AssertionError("a replay waited")


async def _replay(
    subject: TunedPolicy, demand: SampledLoad, policy: Policy, until: float
) -> Replay:
    group, start = _Group(subject, demand), subject.scenario.start
    voters = [Voter(subject, policy, index, group) for index in range(len(policy.checks))]
    history, stabilization, cools_until, moves = History(), None, -math.inf, []
    target = NomadTargetSettings.parse(subject.scenario.setup.config.target[policy.target].config)
    patience = END_OWN_AFTER if target.ends_own_deployments(policy.target_config) else math.inf
    due, blocked_since = subject.first_tick, math.inf
    while (time := due) < until:
        due, now = due + policy.interval, start + time
        # Where nothing is remembered, a tick in a cooldown has no effect.
        is_idle = not (policy.stabilizes or policy.scheduled_mins) and now < cools_until
        if is_idle or not policy.is_active(now):
            blocked_since = math.inf
            continue
        status = group.status_at(time)
        history = observe(history, status, now)
        in_force = policy.in_force(now)
        asked = voters if needs_checks(in_force, status) else ()
        changed = last_change(history, status)
        ballots = [
            await each.vote(in_force, status, time, changed)
            for each in asked
            if each.check.is_active(now)
        ]
        decision = decide(in_force, status, ballots, history, now, stabilization=stabilization)
        stabilization, action = decision.stabilization, decision.action
        if action is None:
            blocked_since = blocked_since if decision.is_blind else math.inf
            continue
        if time < group.deploys_until and time - blocked_since < patience:
            blocked_since = min(blocked_since, time)
            continue
        blocked_since = math.inf
        if action.count > JOB_MAX_COUNT:
            continue
        history = wrote(history, Write.of(action, policy, now), confirmed=True)
        moves.append(CountChange(time, status.desired, action.count))
        group.scale(action, time, now)
        cools_until = cooldown_end(policy, history, group.status_at(time))
    group.status_at(until)
    return Replay(demand, group.counts, moves)


class _Group(LiveService):
    """The task group, as the simulated Nomad runs it when there is always room."""

    def __init__(self, subject: TunedPolicy, demand: SampledLoad) -> None:
        spec = subject.service
        horizon = (
            max(check.window + check.offset + check.warmup for check in subject.policy.checks) + 600
        )
        horizon += max((each.delay + each.interval for each in spec.metrics), default=0)
        super().__init__(spec, subject.scenario.start, subject.seed, horizon)
        self.counts: list[Counts] = []
        self.deploys_until = -math.inf
        self._loads = demand.loads
        self._event: Event | None = None
        self._starting: deque[tuple[float, int]] = deque()
        """When each batch will run, and its size. The newest are stopped first."""
        self._healthy_after, self._others_healthy_after = _healthy_times(subject)
        self._set(0, spec.count, spec.count)

    def load(self, time: float) -> float:
        if (load := self._loads.get(time)) is None:
            load = self._loads[time] = super().load(time)
        return load

    def status_at(self, time: float) -> Status:
        while self._starting and self._starting[0][0] <= time:
            runs_at, size = self._starting.popleft()
            self._set(runs_at, self.desired, self.running + size)
        return self._status

    def scale(self, action: Action, time: float, now: float) -> None:
        starting, count = self._starting, action.count
        left = self.desired
        while starting and left > count:
            left -= (newest := starting.pop())[1]
        if left < count:
            runs_at = time + self.spec.startup if count > self.desired else newest[0]
            starting.append((runs_at, count - left))
        # Nomad keeps nanoseconds, and that rounding decides a cooldown that ends on a tick.
        self._event = Event(time=round(now * 1e9) / 1e9, direction=action.direction, count=count)
        self._set(time, count, min(self.running, count))
        all_run_at = starting[-1][0] if starting else time
        own = all_run_at + self._healthy_after if count else -math.inf
        self.deploys_until = max(own, time + self._others_healthy_after)

    def _set(self, time: float, desired: int, running: int) -> None:
        self.set_counts(time, desired, running)
        self.counts.append(Counts(time, desired, running))
        self._status = Status(desired=desired, running=running, last_event=self._event)


def _healthy_times(subject: TunedPolicy) -> tuple[float, float]:
    """How long a deployment waits for the group, and for the job's others. -inf for not at all."""
    counts = {each.key: each.count for each in subject.scenario.services.values()}
    job, own, others = subject.job, -math.inf, -math.inf
    for group in job["TaskGroups"] if (job.get("Type") or "service") == "service" else ():
        update, key = group.get("Update") or {}, (*subject.service.key[:2], group["Name"])
        wait = update.get("MinHealthyTime", 10e9) / 1e9
        count = counts.get(key, group.get("Count"))
        if count is None:
            count = (group.get("Scaling") or {}).get("Min", 1)
        if update.get("MaxParallel") == 0:
            continue
        if key == subject.service.key:
            own = wait
        elif count:
            others = max(others, wait)
    return own, others
