"""Reads allocations' stats so that a hung node costs only its own allocations."""

import trio
from attrs import define, field

from autoscaler.net.limits import Semaphores
from autoscaler.nomad import api
from autoscaler.nomad.client import STATS, NomadClient
from autoscaler.sdk import PluginError

_PER_NODE = 2
_ANSWER_WITHIN = 3.0
_LEFT_ALONE_FOR = 30.0


@define
class StatsReader:
    client: NomadClient
    # Taken before the clock starts, so that waiting for a connection is not blamed on the node.
    _slots: trio.Semaphore = field(factory=lambda: trio.Semaphore(STATS.size))
    _per_node: Semaphores = field(factory=lambda: Semaphores(_PER_NODE))
    _silent_until: dict[str, float] = field(factory=dict)

    async def read(self, namespace: str, allocation: api.Allocation) -> api.Stats | None:
        name = allocation.node_id or allocation.id
        with self._per_node.using(name) as node_slots:
            async with node_slots, self._slots:
                if self._silent_until.get(name, 0) <= trio.current_time():
                    with trio.move_on_after(_ANSWER_WITHIN):
                        return await self.client.stats(namespace, allocation.id)
                    self._leave_alone(name)
        raise PluginError(f"node {name[:8]} did not answer in {_ANSWER_WITHIN:g}s")

    def _leave_alone(self, name: str) -> None:
        now = trio.current_time()
        self._silent_until = {key: time for key, time in self._silent_until.items() if time > now}
        self._silent_until[name] = now + _LEFT_ALONE_FOR
