from collections import Counter

from attrs import define, field

from autoscaler.sdk import Stage
from autoscaler.sim.checkers.nodes import NodeChecker
from autoscaler.sim.pool import CloudInstance, LivePool, Why

_CAUSES = {
    "rebalancing": "to even out zones that a removal had made uneven",
    "oldest": "as its oldest, when another was named",
    "size": "because the size was lowered",
}


@define
class NoOtherInstanceEnds(NodeChecker):
    """Checks that nothing the agent does makes the cloud end an instance that it did not name."""

    _owed: Counter[str] = field(factory=Counter)
    """By pool, how many of the moves that would even out its zones are the agent's doing."""

    def terminating(self, pool: LivePool, instance: CloudInstance | None, asked: float) -> None:
        if not (pool.pool.rebalances and instance) or instance.stage is Stage.LEAVING:
            return
        counts, name = pool.by_zone(), pool.spec.name
        before = _moves_to_balance(counts)
        counts[instance.zone] -= 1
        added = _moves_to_balance(counts) - before
        # The zones that the agent saw are not these if the cloud has moved an instance since.
        if added < 0 or not self.raced(pool.rebalanced, asked):
            self._owed[name] = max(self._owed[name] + added, 0)

    def ending_another(
        self, pool: LivePool, instance: CloudInstance, why: Why, asked: float
    ) -> None:
        node = instance.node
        if why == "rebalancing":
            if not self._owed[pool.spec.name]:
                return
            self._owed[pool.spec.name] -= 1
        elif self.raced(max(pool.rebalanced, node.touched if node else 0), asked):
            return
        if node and node.alive:
            self.report("no-other-instance", f"the cloud ended node {node.name} {_CAUSES[why]}")

    def sweep(self) -> None:
        # Launches can make up for a removal before the cloud reacts.
        for name, owed in self._owed.items():
            if not (pool := self.world.pools[name]).rebalancing:
                self._owed[name] = min(owed, _moves_to_balance(pool.by_zone()))


def _moves_to_balance(counts: Counter[str]) -> int:
    share, odd = divmod(counts.total(), len(counts))
    ranked = enumerate(sorted(counts.values(), reverse=True))
    return sum(max(count - share - (rank < odd), 0) for rank, count in ranked)
