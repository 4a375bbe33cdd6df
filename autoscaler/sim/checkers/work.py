"""Checks that a scale-in kills no batch work and moves no service that has nowhere to go."""

import trio
from attrs import define, field, frozen

from autoscaler.sim.checkers.nodes import NodeChecker
from autoscaler.sim.nomad.jobs import SimAllocation
from autoscaler.sim.nomad.nodes import SimNode
from autoscaler.sim.pool import CloudInstance, LivePool
from autoscaler.sim.wire import Request

# How long a service may wait for the room of allocations that were already told to stop.
_FOR_ROOM_TO_CLEAR = 60.0


class BatchWorkFinishes(NodeChecker):
    """Checks that no drain or termination kills batch work."""

    def evicted(self, pool: LivePool, node: SimNode, allocation: SimAllocation) -> None:
        if allocation.type == "batch" and node.held_by == "agent":
            self._judge(pool, node, allocation, node.asked, "drain")

    def terminating(self, pool: LivePool, instance: CloudInstance | None, asked: float) -> None:
        if instance is None or (node := instance.node) is None:
            return
        for each in node.allocations:
            if each.type == "batch" and each.live:
                self._judge(pool, node, each, asked, "termination")

    def _judge(
        self, pool: LivePool, node: SimNode, allocation: SimAllocation, asked: float, how: str
    ) -> None:
        waits = not self.may_be(pool, "node_drain_wait_for_batch", value=False)
        if node.alive and waits and not self.raced(node.touched, asked):
            job = allocation.group.key[1]
            self.report("batch-finishes", f'the {how} of node {node.name} killed "{job}"')


@frozen
class _Eviction:
    node: SimNode
    allocation: SimAllocation
    asked: float
    """When the agent asked for the drain."""
    time: float

    @property
    def blocked(self) -> bool:
        """An allocation keeps its place in its group until it is replaced or no longer wanted."""
        group = self.allocation.group
        return group.queued > 0 and self.allocation in group.allocations


@define
class ServicesFindAPlace(NodeChecker):
    """Checks that no drain moves a service that has nowhere to go."""

    _began: dict[SimNode, float] = field(factory=dict)
    _replacements: set[str] = field(factory=set)
    """The allocations that the agent's own drains gave rise to."""
    _blocked: list[_Eviction] = field(factory=list)
    _unjudged: list[_Eviction] = field(factory=list)

    def changing(self, pool: LivePool, node: SimNode, action: str, request: Request) -> None:
        if node.held_by != "agent":
            self._began[node] = request.time

    def evicted(self, pool: LivePool, node: SimNode, allocation: SimAllocation) -> None:
        if allocation.type != "service" or node.held_by != "agent":
            return
        self._replacements.add(allocation.next_id)
        eviction = _Eviction(node, allocation, self._began[node], trio.current_time())
        if eviction.blocked and not self.may_be(pool, "node_drain_check_fit", value=False):
            self._blocked.append(eviction)
            if self._room_is_clearing():
                self._unjudged.append(eviction)
            else:
                self._judge(eviction)

    def terminating(self, pool: LivePool, instance: CloudInstance | None, asked: float) -> None:
        for each in self._blocked:
            if instance and each.node is instance.node and each.node.alive and each.blocked:
                text = f'was terminated while "{each.allocation.group.key[1]}" had no other place'
                self.report("services-fit", f"node {each.node.name} {text}")

    def sweep(self) -> None:
        self._blocked = [each for each in self._blocked if each.blocked]
        waiting, self._unjudged = self._unjudged, []
        for each in (each for each in waiting if each.blocked):
            if self._room_is_clearing() and trio.current_time() < each.time + _FOR_ROOM_TO_CLEAR:
                self._unjudged.append(each)
            else:
                self._judge(each)

    @property
    def _nodes(self) -> list[SimNode]:
        assert self.world.cluster is not None
        return list(self.world.cluster.fleet.nodes.values())

    def _room_is_clearing(self) -> bool:
        return any(a.stopping for node in self._nodes if node.usable for a in node.allocations)

    def _judge(self, eviction: _Eviction) -> None:
        node, group = eviction.node, eviction.allocation.group
        # A service's own `room` is a limit that no node shows.
        if self.world.workload.has_room(group) and not self._room_was_taken(eviction):
            text = f'the drain of node {node.name} left "{group.key[1]}" without a place'
            self.report("services-fit", text)

    def _room_was_taken(self, eviction: _Eviction) -> bool:
        """Whether something else may have taken it after the agent's last look."""
        nodes, start = self._nodes, self.world.scenario.start
        ours = self._replacements | {each.allocation.next_id for each in self._blocked}
        placed = (a.created - start for n in nodes for a in n.allocations if a.id not in ours)
        lost = (node.touched for node in nodes if not node.usable)
        # What is there from the start came before any look, though at the same instant.
        return any(self.raced(time, eviction.asked) for time in (*placed, *lost) if time > 0)
