from collections import Counter

import trio
from attrs import define, field

from autoscaler.nomad.allocations import Allocation, Stats, read_stats
from autoscaler.nomad.client import STATS, NomadClient
from autoscaler.sdk import PluginError
from autoscaler.tasks.limiter import Limiter

_PER_NODE = 2
_ANSWER_WITHIN = 3.0
_LEFT_ALONE_FOR = 30.0


@define
class StatsReader:
    """A reader of allocations' stats, in which a hung node costs only its own allocations.

    Keep one for each cluster across reloads, or it forgets which nodes hang.
    """

    # Taken before the clock starts, so that waiting for a connection is not blamed on the node.
    _slots: Limiter = field(factory=lambda: Limiter(STATS.size, "connections to Nomad for stats"))
    _per_node: dict[str, Limiter] = field(factory=dict)
    _readers: Counter[str] = field(factory=Counter)
    _silent_until: dict[str, float] = field(factory=dict)

    async def read(
        self, client: NomadClient, namespace: str, allocation: Allocation
    ) -> Stats | None:
        node = allocation.node_id or allocation.id
        self._check_not_silent(node)
        if node not in self._per_node:
            self._per_node[node] = Limiter(_PER_NODE, f"connections to node {node[:8]}")
        self._readers[node] += 1
        try:
            with await self._per_node[node].acquire():
                self._check_not_silent(node)
                with trio.CancelScope() as answer, await self._slots.acquire(node):
                    answer.relative_deadline = _ANSWER_WITHIN
                    return await read_stats(client, namespace, allocation.id)
                self._leave_alone(node)
        finally:
            self._readers[node] -= 1
            if not self._readers[node]:
                del self._readers[node], self._per_node[node]
        raise _silent(node)

    def _check_not_silent(self, node: str) -> None:
        if self._silent_until.get(node, 0) > trio.current_time():
            raise _silent(node)

    def _leave_alone(self, node: str) -> None:
        now = trio.current_time()
        self._silent_until = {key: time for key, time in self._silent_until.items() if time > now}
        self._silent_until[node] = now + _LEFT_ALONE_FOR


def _silent(node: str) -> PluginError:
    return PluginError(f"node {node[:8]} did not answer in {_ANSWER_WITHIN:g}s")
