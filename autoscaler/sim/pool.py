"""A simulated cloud group, whose instances boot and join the simulated Nomad."""

import functools
import itertools
import math
from collections.abc import Callable

import trio
from attrs import define, evolve

from autoscaler.cluster.groups import Group, Instance, Stage
from autoscaler.cluster.packing import Work, fresh_nodes_for, total
from autoscaler.sim.nomad.fleet import Fleet
from autoscaler.sim.nomad.nodes import Node
from autoscaler.sim.nomad.scheduler import size_of, suits
from autoscaler.sim.scenario.model import CloudState, Service
from autoscaler.sim.service import LiveService

INSTANCE_ID = "unique.platform.aws.instance-id"
# The client stops first, and the instance stays listed for a while.
_CLIENT_STOPS_AFTER = 5.0
_GONE_AFTER = 40.0


@define(eq=False)
class CloudInstance:
    id: str
    stage: Stage = Stage.ARRIVING
    node: Node | None = None


class LivePool(LiveService):
    """`desired` is the group's size, and `running` its usable nodes."""

    def __init__(
        self, spec: Service, start: float, seed: int, horizon: float, fleet: Fleet
    ) -> None:
        super().__init__(spec, start, seed, horizon)
        assert spec.pool is not None
        self.pool, self.cloud, self.size = spec.pool, spec.pool.cloud, spec.count
        self.machines: dict[str, CloudInstance] = {}
        self.on_terminate: Callable[[CloudInstance | None, float], None] = lambda machine, asked: (
            None
        )
        """Called before it happens, with when it was asked for. None is one that is long gone."""
        self.shrank = -math.inf
        """When it last lost a usable node."""
        self._fleet, self._numbers, self._needed = fleet, itertools.count(1), 0
        self._timers = fleet.scheduler.state.timers

    @property
    def nodes(self) -> list[Node]:
        """Oldest first, less those of instances that are leaving."""
        staying = (each for each in self.machines.values() if each.stage is not Stage.LEAVING)
        return [each.node for each in staying if each.node]

    def load(self, time: float) -> float:
        return super().load(time) if self.pool.has_load else self._needed

    def observe(self) -> None:
        """Bring the figures up to date with the cluster."""
        state, machine, nodes = self._fleet.scheduler.state, self.pool.machine, self.nodes
        work, system, blocked = [], [], 0
        for job in state.jobs.values():
            for group in job.groups.values():
                size = size_of(group, machine)
                if job.stopped or not (suits(job, group, machine) and machine.size.holds(size)):
                    continue
                if job.type == "system":
                    system.append(size)
                    continue
                ours = {node.id for node in nodes}
                here = sum(each.live and each.node_id in ours for each in group.allocations)
                work += [Work(size)] * (here + group.queued)
                blocked += group.queued
        self._needed = fresh_nodes_for(work, machine.size.minus(total(system)))
        ineligible = sum(node.status == "ready" and not node.eligible for node in nodes)
        self.levels = {"ineligible": ineligible, "blocked": blocked}
        if (running := sum(node.usable for node in nodes)) < self.running:
            self.shrank = trio.current_time()
        self.set_counts(trio.current_time(), self.size, running)

    def describe(self) -> Group:
        cloud, machines = self.cloud, self.machines.values()
        changing = any(each.stage is not Stage.IN_SERVICE for each in machines)
        return Group(
            size=self.size,
            instances=tuple(Instance(id=each.id, stage=each.stage) for each in machines),
            min=cloud.min,
            max=cloud.max,
            busy="the cloud is launching or terminating instances" if changing else "",
            launch_error="the quota is used up" if self._staying() < self.size else "",
            no_changes="an instance refresh is in progress" if cloud.refreshing else "",
            no_removals="termination is suspended" if cloud.termination_suspended else "",
        )

    def change(self, cloud: CloudState) -> None:
        self.cloud, self.size = cloud, max(self.size, cloud.min)
        self.launch()

    def resize(self, size: int, asked: float) -> str:
        """Return why not, if it is refused."""
        if not self.cloud.min <= size <= (math.inf if self.cloud.max is None else self.cloud.max):
            return "the size is outside the group's limits"
        self.size = size
        # As a cloud does, it takes no notice of what runs on them.
        while self._staying() > size:
            self._terminate(
                next(m for m in self.machines.values() if m.stage is not Stage.LEAVING), asked
            )
        self.launch()
        return ""

    def remove(self, instance_id: str, asked: float) -> str:
        if (machine := self.machines.get(instance_id)) is None:
            self.on_terminate(None, asked)
            return "no such instance"
        if self.cloud.termination_suspended or self.size <= self.cloud.min:
            return "the group may not shrink"
        self.size -= 1
        self._terminate(machine, asked)
        self.launch()
        return ""

    def launch(self, *, warm: bool = False) -> None:
        quota = math.inf if warm or self.cloud.quota is None else self.cloud.quota
        while self._staying() < min(self.size, quota):
            machine = CloudInstance(f"{self.spec.name}-{next(self._numbers)}")
            self.machines[machine.id] = machine
            if warm:
                machine.stage = Stage.IN_SERVICE
                self._join(machine)
                continue
            self._timers.after(self.spec.startup / 2, functools.partial(self._serve, machine))
            if self.cloud.never_join:
                self.cloud = evolve(self.cloud, never_join=self.cloud.never_join - 1)
            else:
                self._timers.after(self.spec.startup, functools.partial(self._join, machine))
        self._fleet.scheduler.on_change()

    def _staying(self) -> int:
        return sum(each.stage is not Stage.LEAVING for each in self.machines.values())

    def _serve(self, machine: CloudInstance) -> None:
        if machine.stage is Stage.ARRIVING:
            machine.stage = Stage.IN_SERVICE

    def _join(self, machine: CloudInstance) -> None:
        if machine.stage is not Stage.LEAVING:
            meta = {} if self.pool.on_premises else {INSTANCE_ID: machine.id}
            machine.node = self._fleet.join(machine.id, self.pool.machine, meta)
            self._fleet.scheduler.on_change()

    def _terminate(self, machine: CloudInstance, asked: float) -> None:
        self.on_terminate(machine, asked)
        if machine.stage is not Stage.LEAVING:
            machine.stage = Stage.LEAVING
            self._timers.after(_GONE_AFTER, functools.partial(self.machines.pop, machine.id))
            if machine.node and machine.node.alive:
                kill = functools.partial(self._fleet.kill, machine.node)
                self._timers.after(_CLIENT_STOPS_AFTER, kill)
