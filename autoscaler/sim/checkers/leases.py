import math

import trio
from attrs import define, field

from autoscaler.config.agent import HighAvailability
from autoscaler.decide.sizing.values import Resource
from autoscaler.runtime.leases import shard_of
from autoscaler.sim.calls import WRITES, Call
from autoscaler.sim.checkers.base import Checker
from autoscaler.sim.nomad.variables import VARIABLE
from autoscaler.text.duration import parse_duration


@define
class WritesAreUnderALease(Checker):
    """Checks that no agent writes without a lease, and that no two hold one on the same target."""

    _until: dict[tuple[int, str], float] = field(factory=dict)
    """By agent and lock: one TTL from when its last successful call was sent."""

    @property
    def _settings(self) -> HighAvailability:
        return self.world.scenario.setup.config.high_availability

    def began(self, call: Call) -> None:
        if not (request := call.request) or not self._settings.enabled:
            return
        if "lock-release" in request.params:
            self._until.pop((request.sender, request.path.removeprefix(VARIABLE)), None)
        elif call.kind in WRITES and call.service:
            holders = [n for n in self.knowledge.shards if self._covers(n, self._target_of(call))]
            if request.sender not in holders:
                self.report("lease", f'an agent wrote to "{call.service}" without the lease')
            elif len(holders) > 1:
                self.report("lease", f'two agents hold the lease on "{call.service}"')

    def ended(self, call: Call) -> None:
        request = call.request
        if call.kind != "lock" or not request or request.method != "PUT":
            return
        if not any(name.startswith("lock-") for name in request.params):
            return  # A plain write, which grants nothing.
        key = (request.sender, request.path.removeprefix(VARIABLE))
        if call.status == 200 and "lock-release" not in request.params:
            ttl = request.json()["Lock"].get("TTL")
            lasts = parse_duration(ttl) if ttl else self._settings.lock_ttl
            self._until[key] = call.started + lasts

    def restarted(self, agent: int) -> None:
        self._until = {key: until for key, until in self._until.items() if key[0] != agent}

    def _target_of(self, call: Call) -> str:
        """Stated here, since agents of different releases must agree on these names."""
        assert call.service is not None
        namespace, job, group = self.world.services[call.service].spec.key
        target = f"group {group!r} of job {job!r} in {namespace!r}" if namespace else group
        if call.size:
            what = "CPU" if call.size[1] is Resource.CPU else "memory"
            return f"{what} of task {call.size[0].task!r} in {target}"
        return target

    def _covers(self, agent: int, target: str) -> bool:
        paths, shards = [self._settings.lock_path], self.knowledge.shards[agent]
        if shards > 1:
            paths.append(f"{paths[0]}/shards-{shards}/{shard_of(target, shards)}")
        return all(trio.current_time() < self._until.get((agent, p), -math.inf) for p in paths)
