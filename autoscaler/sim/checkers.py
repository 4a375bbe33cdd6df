"""Judges the agent's guarantees from the world's side, without looking into the agent."""

import math
import re
from collections.abc import Callable, Sequence

import trio
from attrs import define, field

from autoscaler.config.agent import PLUGIN_KINDS
from autoscaler.config.duration import format_duration
from autoscaler.decide.policy import Check, OnError, Policy
from autoscaler.sdk import Direction
from autoscaler.sim.calls import Call, Scaling, Watcher
from autoscaler.sim.knowledge import Knowledge
from autoscaler.sim.nomad.server import JOB_MAX_COUNT
from autoscaler.sim.scenario.model import Fault
from autoscaler.sim.world import NOMAD, World

MAX_CONNECTIONS = 32
_SLACK = 1.0
_STEPS = ("status", "query", "strategy", "scale")

Report = Callable[[str, str], None]
"""Takes the invariant's name, and what broke it."""


@define
class Checker(Watcher):
    world: World
    knowledge: Knowledge
    report: Report
    _longest: dict[str, float] = field(factory=dict)

    def longest(self, step: str) -> float:
        if step not in self._longest:
            policies = self.world.scenario.every_policy()
            self._longest[step] = max((policy.deadline(step) for policy in policies), default=0.0)
        return self._longest[step]


@define
class EveryWaitEnds(Checker):
    _open: dict[Call, None] = field(factory=dict)
    _limits: dict[str, float] = field(factory=dict)

    def __attrs_post_init__(self) -> None:
        status, query = self.longest("status"), self.longest("query")
        self._limits = {
            step: self.longest(step) for step in ("status", "query", "strategy", "scale")
        }
        self._limits |= {"job": max(status, query), "allocations": query, "stats": query}
        self._limits |= {"list": 30, "policy": 10, "configure": 30}

    def began(self, call: Call) -> None:
        self._open[call] = None

    def ended(self, call: Call) -> None:
        self._judge(call)
        del self._open[call]

    def sweep(self) -> None:
        for call in self._open:
            self._judge(call)

    def _judge(self, call: Call) -> None:
        limit = self._limits[call.kind]
        if call.kind == "list" and call.request:
            limit += int(call.request.params.get("wait", "0ms")[:-2]) / 1000 * 17 / 16
        if trio.current_time() - call.started > limit + _SLACK:
            self.report("deadlines", f"a {call.kind} call has outlasted {format_duration(limit)}")


@define
class PoliciesKeepRunning(Checker):
    """No fault costs another service a tick, and once faults stop every policy converges."""

    _last_read: dict[str, float] = field(factory=dict)
    _last_answer: dict[str, float] = field(factory=dict)
    _excused: dict[str, float] = field(factory=dict)
    _in_bounds: dict[str, float] = field(factory=dict)

    def began(self, call: Call) -> None:
        if call.kind == "status" and call.service:
            self._last_read[call.service] = call.started

    def ended(self, call: Call) -> None:
        if call.kind == "status" and call.service and call.status == 200:
            self._last_answer[call.service] = call.started

    def logged(self, line: str) -> None:
        if '"@message": "internal error"' in line:
            self.report("isolation", "the agent logged an internal error")

    def sweep(self) -> None:
        now, up_since = trio.current_time(), self.knowledge.up_since
        for name in self.world.services:
            policies = self.knowledge.certain(name)
            # A schedule's window could have closed and opened again between two sweeps.
            if up_since is None or not policies or any(policy.schedule for policy in policies):
                self._excused[name] = now
                continue
            since = max(up_since, self._excused.get(name, 0))
            tick = max(policy.interval for policy in policies) + _SLACK
            self._check_ticks(name, since, tick, policies)
            self._check_convergence(name, since, tick, policies)

    def _check_ticks(
        self, name: str, since: float, tick: float, policies: Sequence[Policy]
    ) -> None:
        now, last = trio.current_time(), self._latest(self._last_read, name)
        faults = [
            f
            for f in self.world.scenario.faults
            if f.at <= now and self._touches(f, name, policies)
        ]
        if last < since:
            if self.knowledge.changed > since or any(fault.until > since for fault in faults):
                return  # It may not have heard of the policy yet.
            last = since
        recent = [fault for fault in faults if fault.until > last - tick]
        if recent:
            tick += max(sum(map(p.deadline, ("status", "query", "strategy"))) for p in policies)
        # A plugin that could not be configured is not called until a retry succeeds.
        unconfigured = any(f.stops_configuring and f.until + 30 + 10 > last for f in faults)
        if now - last > tick and not unconfigured:
            self.report("isolation", f'"{name}" has had no tick for {format_duration(tick)}')

    def _touches(self, fault: Fault, name: str, policies: Sequence[Policy]) -> bool:
        used = {each for p in policies for kind in PLUGIN_KINDS for each in p.plugin_names(kind)}
        near = {None, *self.world.siblings(name)}
        for query in (check.query for policy in policies for check in policy.checks if check.query):
            if answer := self.world.prometheus.answers.get(query):
                near.add(answer[0].spec.name)
            elif "/" in query:
                near.update(self.world.services)  # nomad-apm's long form can name any of them.
        return fault.service in near and fault.plugin in (None, *used)

    def _check_convergence(
        self, name: str, since: float, tick: float, policies: Sequence[Policy]
    ) -> None:
        now, service = trio.current_time(), self.world.services[name]
        calm = max(since, self.world.faults.quiet_since(now), self.knowledge.changed)
        # A call that hangs as a fault ends goes on hanging until its deadline.
        caught_up = calm + self.knowledge.time_to_catch_up + sum(map(self.longest, _STEPS))
        if now - max(caught_up, self._latest(self._last_answer, name)) > tick + 30:
            self.report("convergence", f'"{name}" is not evaluated, though faults have stopped')
        real = [policy for policy in policies if not policy.dry_run]
        slots, job = (
            self.knowledge.current.config.policy_eval.slots,
            self.world.state.jobs[service.spec.key[:2]],
        )
        free = real and not job.deploying and all(slots[policy.type] for policy in real)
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
        if now - max(caught_up, self._in_bounds.get(name, 0), scaled) > cooldown + tick + 30:
            self.report(
                "convergence", f'"{name}" stays outside its limits, though faults have stopped'
            )

    def _latest(self, times: dict[str, float], name: str) -> float:
        return max(times.get(each, -math.inf) for each in self.world.siblings(name))


@define
class ReloadsApplyWholeOrNot(Checker):
    def began(self, call: Call) -> None:
        if call.request and call.request.server == NOMAD:
            until = self.knowledge.tokens.get(call.request.token)
            # A write may have been waiting for a connection since before the reload.
            grace = self.longest("scale") if call.kind == "scale" else 0
            if until is None:
                self.report("reload", "the agent uses a config that it had to refuse")
            elif call.started > until + grace:
                self.report("reload", "the agent still uses a config that a reload replaced")


@define
class WritesStayInBounds(Checker):
    def began(self, call: Call) -> None:
        if call.kind != "scale" or not call.service or not call.request:
            return
        if (count := call.request.json()["Count"]) is None:
            return
        policies = self.knowledge.possible(call.service, grace=self.longest("scale"))
        if not any(policy.min <= count <= policy.max and not policy.dry_run for policy in policies):
            self.report("bounds", f'no policy allows {count} for "{call.service}"')

    def scaled(self, scaling: Scaling) -> None:
        said = re.match("scaling (up|down)", scaling.reason)
        moved = "up" if scaling.count > scaling.before else "down"
        if said and not scaling.dry_run and (said[1] != moved or scaling.count == scaling.before):
            move = f"from {scaling.before} to {scaling.count}"
            self.report("bounds", f'"{scaling.service}" went {move} on a decision to go {said[1]}')


@define
class OneWriteAtATime(Checker):
    _in_flight: set[str] = field(factory=set)
    _unanswered: dict[str, float] = field(factory=dict)

    def began(self, call: Call) -> None:
        if call.kind == "scale" and call.service:
            if call.service in self._in_flight:
                self.report("one-write", f'two writes to "{call.service}" are in flight')
            elif call.service in self._unanswered:
                self.report("one-write", f'"{call.service}" was written again without a read back')
            self._in_flight.add(call.service)

    def ended(self, call: Call) -> None:
        if call.kind == "scale" and call.service:
            self._in_flight.discard(call.service)
            if call.status is None or call.status >= 500:
                self._unanswered[call.service] = trio.current_time()
        elif call.kind == "status" and call.status == 200 and call.service and self._unanswered:
            for name in self.world.siblings(call.service):
                if self._unanswered.get(name, math.inf) <= call.started:
                    del self._unanswered[name]


@define
class MissingDataShrinksNothing(Checker):
    _had_data: dict[str | None, float] = field(factory=dict)
    """By query, or for allocations' stats, by service."""

    def ended(self, call: Call) -> None:
        if call.has_data and call.status == 200 and call.request:
            if call.kind == "query":
                self._had_data[call.request.form["query"]] = trio.current_time()
            elif call.kind == "stats":
                self._had_data[call.service] = trio.current_time()

    def began(self, call: Call) -> None:
        if call.kind != "scale" or not call.service or not call.request:
            return
        count, name = call.request.json()["Count"], call.service
        if count is None or count >= self.world.services[name].desired:
            return
        if "scaling down because current count" in call.request.json()["Message"]:
            return  # Down to max, which needs no data.
        policies = self.knowledge.possible(name, grace=self.longest("scale"))
        if policies and all(self._lacks_data(policy, name) for policy in policies):
            self.report("missing-data", f'"{name}" was shrunk while a check had no data')

    def _lacks_data(self, policy: Policy, name: str) -> bool:
        # The oldest that an answer can be when the write that it led to is sent. Unless a fault
        # holds calls up, a whole evaluation takes no time.
        oldest, now = sum(map(self.longest, _STEPS)) + 2 * _SLACK, trio.current_time()
        faults = self.world.scenario.faults
        if not any(f.delays and f.at <= now < f.until + 2 * oldest + 40 for f in faults):
            oldest = 0.001
        needed = (c for c in policy.checks if c.query and c.on_error is not OnError.IGNORE)
        return any(
            now - self._answered(check, name) > oldest for check in needed if check.schedule is None
        )

    def _answered(self, check: Check, name: str) -> float:
        if check.query in self.world.prometheus.answers:
            return self._had_data.get(check.query, -math.inf)
        names = self.world.services if "/" in (check.query or "") else [name]
        return max(self._had_data.get(each, -math.inf) for each in names)


@define
class CooldownsHold(Checker):
    _last: dict[str, Scaling] = field(factory=dict)

    def scaled(self, scaling: Scaling) -> None:
        if scaling.dry_run:
            return
        last, self._last[scaling.service] = self._last.get(scaling.service), scaling
        if last is None:
            return
        policies = self.knowledge.possible(scaling.service, grace=scaling.time - last.time)
        if not policies or any(scaling.before < policy.min for policy in policies):
            return
        # A count that was set by hand meanwhile starts its own, perhaps shorter, cooldown.
        ways = (
            Direction
            if self._scaled_by_hand(last)
            else [Direction.between(last.before, last.count)]
        )
        cooldown = min(policy.cooldown_after(way) for policy in policies for way in ways)
        if scaling.time - last.time < cooldown - 0.001:
            self.report("cooldown", f'"{scaling.service}" was scaled twice within its cooldown')

    def _scaled_by_hand(self, last: Scaling) -> bool:
        events = self.world.state.group(self.world.services[last.service].spec.key).events
        return not events[1]["Meta"]


@define
class NothingLeaks(Checker):
    _most_tasks: int = 0

    def __attrs_post_init__(self) -> None:
        scenario = self.world.scenario
        checks = {policy.id: len(policy.checks) for policy in scenario.every_policy()}
        # A loop, an action and a write; and twice over, each check with its readers of stats.
        self._most_tasks = 40 + len(scenario.events) + sum(3 + 10 * n for n in checks.values())

    def sweep(self) -> None:
        if self.world.wire.most_open[NOMAD] > MAX_CONNECTIONS:
            self.report("resources", f"the agent held over {MAX_CONNECTIONS} connections to Nomad")
        if trio.lowlevel.current_statistics().tasks_living > self._most_tasks:
            self.report("resources", f"the agent has over {self._most_tasks} tasks")


CHECKERS = (
    EveryWaitEnds,
    PoliciesKeepRunning,
    ReloadsApplyWholeOrNot,
    WritesStayInBounds,
    OneWriteAtATime,
    MissingDataShrinksNothing,
    CooldownsHold,
    NothingLeaks,
)
