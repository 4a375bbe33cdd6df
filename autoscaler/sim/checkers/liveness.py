"""Checks that the agent keeps going."""

import math

import trio
from attrs import define, field

from autoscaler.sim.calls import Call, Scaling
from autoscaler.sim.checkers.base import SLACK, STEPS, Checker
from autoscaler.sim.checkers.crowding import Crowding
from autoscaler.sim.checkers.queries import QueriesAreAnswered
from autoscaler.sim.checkers.subjects import Subject, subject_of
from autoscaler.sim.nomad.server import JOB_MAX_COUNT
from autoscaler.tasks import bugs
from autoscaler.text.duration import format_duration

_KEPT_FOR = 120.0
# While the agent also keeps asking how far Nomad has got.
_LONGEST_KEPT = 1200.0


@define
class EveryWaitEnds(Checker):
    """Checks that no call outlasts its deadline."""

    _open: dict[Call, None] = field(factory=dict)
    _limits: dict[str, float] = field(factory=dict)

    def __attrs_post_init__(self) -> None:
        status, query = self.longest("status"), self.longest("query")
        self._limits = {step: self.longest(step) for step in STEPS}
        # A write that ends a deployment reads the job and its allocations too.
        scale = self.longest("scale")
        self._limits |= dict.fromkeys(("job", "allocations"), max(status, query, scale))
        self._limits |= {"stats": query, "deployment": max(status, scale)}
        # Stated here and not imported, so that a change to the agent's limits has to be meant.
        self._limits |= {"list": 30, "search": 30, "policy": 10, "lock": 10, "pauses": 10}
        self._limits["events"] = 5  # Until the stream is open.
        self._limits["index"] = 5
        # The job says which group a policy belongs to, so it is part of a policy's fetch.
        self._limits["job"] = max(self._limits["job"], self._limits["policy"])
        if self.world.scenario.has_sizing:
            # A job is also read by the search for its tasks' policies, and within a resize.
            self._limits |= {"job": max(self._limits["job"], 30), "register": scale}
            self._limits |= {"kills": max(status, query, scale), "record": max(status, scale)}
        if self.world.pools:
            # A pool is also read within its writes, and by the passes that follow its drains.
            scale = max(scale, 20)
            self._limits |= dict.fromkeys(
                ("nodes", "describe", "job"), max(status, query, scale, 30)
            )
            self._limits |= dict.fromkeys(("drain", "resize", "terminate"), scale)

    def began(self, call: Call) -> None:
        self._open[call] = None

    def ended(self, call: Call) -> None:
        if trio.current_time() > call.started:
            self._judge(call)
        del self._open[call]

    def sweep(self) -> None:
        for call in self._open:
            self._judge(call)

    def _judge(self, call: Call) -> None:
        limit = self._limits[call.kind]
        if call.kind == "query" and self.world.prometheus.usage.about(call.query):
            limit = 30
        if call.kind in ("list", "lock", "pauses", "nodes") and call.request:
            limit += int(call.request.params.get("wait", "0ms")[:-2]) / 1000 * 17 / 16
        if trio.current_time() - call.started > limit + SLACK:
            self.report("deadlines", f"a {call.kind} call has outlasted {format_duration(limit)}")


@define
class PoliciesKeepRunning(Checker):
    """Checks that no fault costs another service a tick, and that every policy then converges."""

    _last_read: dict[str, float] = field(factory=dict)
    _last_answer: dict[str, float] = field(factory=dict)
    _excused: dict[str, float] = field(factory=dict)
    _in_bounds: dict[str, float] = field(factory=dict)
    _streams: bool = False
    _last_index: float = -math.inf
    _kept_until: dict[str, float] = field(factory=dict)
    _counts_as_read: dict[str, tuple[int, int]] = field(factory=dict)
    _subjects: dict[str, Subject | None] = field(factory=dict)
    _standing: object = None
    _crowding: Crowding = field(init=False)
    _queries: QueriesAreAnswered = field(init=False)

    def __attrs_post_init__(self) -> None:
        self._crowding = Crowding(self.world.scenario.faults, self.world.siblings, self.report)
        self._queries = QueriesAreAnswered(self.world, self.knowledge, self.report, self._crowding)

    def began(self, call: Call) -> None:
        self._crowding.began(call)
        if call.kind == "query":
            self._queries.sent(call)
        elif call.kind in ("status", "describe") and call.service:
            for name in self.world.siblings(call.service):
                self._last_read[name] = call.started

    def ended(self, call: Call) -> None:
        self._crowding.ended(call)
        if call.kind == "query":
            self._queries.ended(call)
        if call.status != 200:
            return
        if call.kind in ("status", "describe") and call.service:
            for name in self.world.siblings(call.service):
                self._last_answer[name] = call.started
                if self._streams and call.kind == "status":
                    self._counts_as_read[name] = self._counts(name)
        elif call.kind == "events":
            self._streams = True
        elif call.kind == "index":
            self._last_index = call.started

    def scaled(self, scaling: Scaling) -> None:
        self._queries.scaled(scaling, self._subjects.get(scaling.service))

    def restarted(self, agent: int) -> None:
        self._crowding.restarted(agent)
        if self.world.scenario.agents == 1:
            # The statuses that it kept have gone with it.
            self._counts_as_read.clear()

    def logged(self, line: str) -> None:
        if f'"@event": "{bugs.EVENT_NAME}"' in line:
            self.report("isolation", "the agent logged an internal error")

    def sweep(self) -> None:
        now, up_since = trio.current_time(), self.knowledge.up_since
        self._crowding.sweep()
        if self._standing != (standing := self.knowledge.standing):
            self._standing = standing
            self._subjects = {n: subject_of(n, self.knowledge) for n in self.world.services}
        # Faults of the metrics hold up neither a status nor the return to a policy's limits.
        calm = max(self.world.faults.quiet_since(now, but_for_metrics=True), self.knowledge.changed)
        # A call that hangs as a fault ends goes on hanging until its deadline.
        catching_up = self.knowledge.time_to_catch_up + sum(map(self.longest, STEPS))
        for name, subject in self._subjects.items():
            if up_since is None or subject is None:
                self._excused[name] = now
                continue
            since = max(up_since, self._excused.get(name, 0))
            self._excuse_while_unchanged(name, now)
            if self._may_be_unknown(subject, since, now):
                self._queries.excuse(name, now)
            else:
                self._check_ticks(subject, since, now)
                self._queries.check(subject, since, now)
            if (caught_up := max(since, calm) + catching_up) < now:
                self._check_convergence(subject, caught_up, now)

    def _excuse_while_unchanged(self, name: str, now: float) -> None:
        """An agent that follows the event stream need not read a job that does not change."""
        if name in self._counts_as_read:
            # A change may have come only just now, so this sweep is the last that is excused.
            read = self._last_answer[name]
            confirmed = max(read, self._last_index)
            self._kept_until[name] = min(now, confirmed + _KEPT_FOR, read + _LONGEST_KEPT)
            if self._counts_as_read[name] != self._counts(name):
                del self._counts_as_read[name]

    def _counts(self, name: str) -> tuple[int, int]:
        return self.world.services[name].desired, self.world.services[name].running

    def _may_be_unknown(self, subject: Subject, since: float, now: float) -> bool:
        """Whether the agent may not have heard of the policy yet."""
        # A read shows that it has. A status that may be kept shows nothing of a new leader.
        if self._last_read.get(subject.name, -math.inf) >= since:
            return False
        held_back = self._crowding.held_back(subject.name)
        return max(self.knowledge.changed, subject.troubled_until(now), held_back) > since

    def _check_ticks(self, subject: Subject, since: float, now: float) -> None:
        name, tick = subject.name, subject.interval + SLACK
        last = max(self._last_read.get(name, 0), self._kept_until.get(name, 0), since)
        if now - last <= tick:
            return
        last = max(last, crowded := self._crowding.held_back(name))
        faults = [fault for fault in subject.faults if fault.at <= now]
        if any(end > last - tick for end in (crowded, *(fault.until for fault in faults))):
            steps = ("status", "query", "strategy")
            tick += max(sum(map(policy.deadline, steps)) for policy in subject.policies)
        if now - last > tick:
            self.report("isolation", f'"{name}" has had no tick for {format_duration(tick)}')

    def _check_convergence(self, subject: Subject, caught_up: float, now: float) -> None:
        name, policies, tick = subject.name, subject.policies, subject.interval + SLACK
        service = self.world.services[name]
        known = max(caught_up, self._last_answer.get(name, 0), self._kept_until.get(name, 0))
        # A query that hangs puts off the next status.
        held = self.longest("query") if subject.troubled_until(now) > known - tick else 0
        if now - known > tick + held + 30:
            self.report("convergence", f'"{name}" is not evaluated, though faults have stopped')
        if name in self.world.pools:
            return  # Whether its limits can be reached is up to the cloud.
        real = self.knowledge.in_force(policy for policy in policies if not policy.dry_run)
        if all(policy.min <= service.desired <= policy.max for policy in real):
            self._in_bounds[name] = now
            return
        slots = self.knowledge.current.config.policy_eval.slots
        job = self.world.state.jobs[service.spec.key[:2]]
        waits = job.deploying or job.runs_an_earlier_release or job.type == "batch"
        waits = waits or now < self.knowledge.paused_until(name)
        free = real and not waits and all(slots[policy.type] for policy in real)
        group = self.world.state.group(service.spec.key)
        limits = group.policy or {"Min": 0, "Max": JOB_MAX_COUNT}
        bounds = (max(policy.min, min(service.desired, policy.max)) for policy in real)
        # Nomad refuses a count outside the jobspec's own limits.
        if not free or any(
            count == service.desired
            or not limits["Min"] <= count <= min(limits["Max"], JOB_MAX_COUNT)
            for count in bounds
        ):
            self._in_bounds[name] = now
            return
        events = group.events
        scaled = events[0]["Time"] / 1e9 - self.world.scenario.start if events else 0
        cooldown = max(max(policy.cooldown, policy.cooldown_on_scale_up) for policy in real)
        if now - max(caught_up, self._in_bounds.get(name, 0), scaled) > cooldown + tick + held + 30:
            self.report(
                "convergence", f'"{name}" stays outside its limits, though faults have stopped'
            )
