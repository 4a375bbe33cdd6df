"""Checks what the agent asks Nomad to do."""

import math
import re

import trio
from attrs import define, field

from autoscaler.decide.policy import Check, OnError, Policy
from autoscaler.sdk import Direction
from autoscaler.sim.calls import Call, Scaling
from autoscaler.sim.checkers.base import Checker
from autoscaler.sim.nomad.jobs import SimJob

_READS = ("status", "describe")


class WritesStayInBounds(Checker):
    """Checks that each count is within min and max, and moves in the direction decided."""

    def began(self, call: Call) -> None:
        if call.kind != "scale" or not call.service or not call.request:
            return
        if (count := call.request.json()["Count"]) is None:
            return
        policies = self.as_decided(
            self.knowledge.possible(call.service, grace=self.longest("scale"))
        )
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
    """Checks that a target's writes never overlap, and that an unanswered one is read back.

    A resize writes the whole job, so it may overlap no write to any of the job's groups.
    """

    _in_flight: set[str] = field(factory=set)
    _unanswered: dict[str, float] = field(factory=dict)
    _to_jobs: dict[Call, tuple[str, str]] = field(factory=dict)

    def began(self, call: Call) -> None:
        if call.kind in ("scale", "register") and call.service:
            job = self.world.services[call.service].spec.key[:2]
            kinds = [other.kind for other, its_job in self._to_jobs.items() if its_job == job]
            if kinds and "register" in (call.kind, *kinds):
                self.report("one-write", f'a resize overlaps another write to job "{job[1]}"')
            self._to_jobs[call] = job
        if call.kind == "scale" and call.service:
            if call.service in self._in_flight:
                self.report("one-write", f'two writes to "{call.service}" are in flight')
            elif call.service in self._unanswered:
                self.report("one-write", f'"{call.service}" was written again without a read back')
            self._in_flight.add(call.service)

    def ended(self, call: Call) -> None:
        self._to_jobs.pop(call, None)
        if call.kind == "scale" and call.service:
            self._in_flight.discard(call.service)
            if call.status is None or call.status >= 500:
                self._unanswered[call.service] = trio.current_time()
        elif self._unanswered and call.kind in _READS and call.status == 200 and call.service:
            for name in self.world.siblings(call.service):
                if self._unanswered.get(name, math.inf) <= call.started:
                    del self._unanswered[name]


@define
class MissingDataShrinksNothing(Checker):
    """Checks that no target shrinks while one of its checks has no data."""

    _had_data: dict[str | None, float] = field(factory=dict)
    """By query, or for allocations' stats, by service."""

    def ended(self, call: Call) -> None:
        if call.has_data and call.status == 200 and call.request:
            if call.kind == "query":
                self._had_data[call.query] = trio.current_time()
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
        oldest, now = self.oldest_evidence(), trio.current_time()
        needed = (c for c in policy.checks if c.query and c.on_error is not OnError.IGNORE)
        return any(
            now - self._answered(check, name) > oldest
            for check in needed
            if not (check.schedule or check.fallback)
        )

    def _answered(self, check: Check, name: str) -> float:
        if check.query in self.world.prometheus.answers:
            return self._had_data.get(check.query, -math.inf)
        names = self.world.services if "/" in (check.query or "") else [name]
        return max(self._had_data.get(each, -math.inf) for each in names)


@define
class OneReadingOneChange(Checker):
    """Checks that while a service's series stands still, its count changes at most once."""

    _last: dict[str, float] = field(factory=dict)

    def scaled(self, scaling: Scaling) -> None:
        name, now = scaling.service, scaling.time
        if scaling.dry_run or name in self.world.pools:
            return
        last, self._last[name] = self._last.get(name, -math.inf), now
        stands_still = any(
            (f.kind, f.rate, f.agent) == ("stale", 1, None) and f.at <= last <= now < f.until
            for f in self.world.scenario.faults
            if f.covers(name) and not self._is_masked(f.at, now)
        )
        if stands_still and not scaling.after_release:
            policies = self.as_decided(self.knowledge.possible(name, grace=now - last))
            if all(self._has_only_readings(each, scaling) for each in policies):
                self.report("stale-data", f'"{name}" was scaled twice on one reading')

    def _is_masked(self, since: float, now: float) -> bool:
        """Another fault's answers have new samples."""
        faults = self.world.scenario.faults
        return any(f.kind in ("partial", "nan") and f.at <= now and f.until > since for f in faults)

    def _has_only_readings(self, policy: Policy, scaling: Scaling) -> bool:
        answers = self.world.prometheus.answers
        return (
            policy.min <= scaling.before <= policy.max
            and not policy.stabilizes
            and all(
                (found := answers.get(check.query or "")) and found[0].spec.name == scaling.service
                for check in policy.checks
            )
        )


@define
class CooldownsHold(Checker):
    """Checks that no job is scaled twice within its cooldown."""

    _last: dict[str, Scaling] = field(factory=dict)

    def scaled(self, scaling: Scaling) -> None:
        if scaling.dry_run or scaling.service in self.world.pools:
            return
        last, self._last[scaling.service] = self._last.get(scaling.service), scaling
        if last is None or scaling.after_release:
            return
        policies = self.knowledge.possible(scaling.service, grace=scaling.time - last.time)
        floors = (max(each.min, bool(each.to_zero)) for each in self.as_decided(policies))
        if not policies or scaling.before < max(floors):
            return
        # A count that was set by hand meanwhile starts its own, perhaps shorter, cooldown.
        # One that is asked for again is a scale-up.
        own = Direction.DOWN if last.count < last.before else Direction.UP
        ways = Direction if self._scaled_by_hand(last) else [own]
        cooldown = min(policy.cooldown_after(way) for policy in policies for way in ways)
        if scaling.time - last.time < cooldown - 0.001:
            self.report("cooldown", f'"{scaling.service}" was scaled twice within its cooldown')

    def _scaled_by_hand(self, last: Scaling) -> bool:
        events = self.world.state.group(self.world.services[last.service].spec.key).events
        return not events[1]["Meta"]


class ReleasesAreLeftAlone(Checker):
    """Checks that the agent neither resumes nor halts a release, and reruns no finished work."""

    def scaling(self, job: SimJob) -> None:
        allocations = (each for group in job.groups.values() for each in group.allocations)
        if job.runs_an_earlier_release:
            self.report("releases", f'a scale call resumed the halted release of "{job.id}"')
        elif job.is_parent or job.spec.get("ParentID"):
            self.report("releases", f'"{job.id}" is periodic or parameterized, and was scaled')
        elif job.type == "batch" and any(
            a.status == "complete" and not a.stopping for a in allocations
        ):
            self.report("releases", f'a scale call ran the finished work of "{job.id}" again')

    def failing(self, job: SimJob) -> None:
        version = job.newest
        is_own = "nomad_policy_id" in (version.scale_meta or {})
        if not (is_own and version.stable) or job.runs_an_earlier_release:
            self.report("releases", f'a deployment of "{job.id}" that was not its own was ended')
