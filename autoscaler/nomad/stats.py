"""Reads allocations' stats so that a hung node costs only its own allocations."""

import trio
from attrs import define, field

from autoscaler.nomad import api
from autoscaler.nomad.client import STATS, NomadClient
from autoscaler.sdk import PluginError

_PER_NODE = 2
_ANSWER_WITHIN = 3.0
_LEFT_ALONE_FOR = 30.0


@define
class _Node:
    slots: trio.Semaphore = field(factory=lambda: trio.Semaphore(_PER_NODE))
    users: int = 0


@define
class StatsReader:
    client: NomadClient
    # Taken before the clock starts, so that waiting for a connection is not blamed on the node.
    _slots: trio.Semaphore = field(factory=lambda: trio.Semaphore(STATS.size))
    _busy: dict[str, _Node] = field(factory=dict)
    _silent_until: dict[str, float] = field(factory=dict)

    async def read(self, namespace: str, allocation: api.Allocation) -> api.Stats | None:
        name = allocation.node_id or allocation.id
        node = self._busy.setdefault(name, _Node())
        node.users += 1
        try:
            async with node.slots, self._slots:
                if self._silent_until.get(name, 0) <= trio.current_time():
                    with trio.move_on_after(_ANSWER_WITHIN):
                        return await self.client.stats(namespace, allocation.id)
                    self._leave_alone(name)
        finally:
            node.users -= 1
            if not node.users:
                del self._busy[name]
        raise PluginError(f"node {name[:8]} did not answer in {_ANSWER_WITHIN:g}s")

    def _leave_alone(self, name: str) -> None:
        now = trio.current_time()
        self._silent_until = {key: time for key, time in self._silent_until.items() if time > now}
        self._silent_until[name] = now + _LEFT_ALONE_FOR
