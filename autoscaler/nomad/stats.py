"""Reads allocations' stats and resources for `nomad-apm`, and remembers what saves a call."""

from collections.abc import Sequence
from weakref import WeakValueDictionary

import trio
from attrs import define, field

from autoscaler.nomad.allocations import (
    AllocatedResources,
    Allocation,
    Stats,
    read_resources,
    read_stats,
)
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
    _per_node: WeakValueDictionary[str, Limiter] = field(factory=WeakValueDictionary)
    """Each lasts only while a read holds it or waits for it."""
    _silent_until: dict[str, float] = field(factory=dict)

    async def read(
        self, client: NomadClient, namespace: str, allocation: Allocation
    ) -> Stats | None:
        node = allocation.node_id or allocation.id
        self._check_not_silent(node)
        if (of_node := self._per_node.get(node)) is None:
            of_node = self._per_node[node] = Limiter(_PER_NODE, f"connections to node {node[:8]}")
        with await of_node.acquire():
            self._check_not_silent(node)
            with trio.CancelScope() as answer, await self._slots.acquire(node):
                answer.relative_deadline = _ANSWER_WITHIN
                return await read_stats(client, namespace, allocation.id)
            self._leave_alone(node)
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


_KEPT_UNUSED_FOR = 600.0


@define
class ResourceCache:
    """A cache of resources by allocation ID, in two halves so that forgetting needs no search."""

    _recent: dict[str, AllocatedResources] = field(factory=dict)
    _older: dict[str, AllocatedResources] = field(factory=dict)
    _next_turnover: float = float("-inf")

    async def read(
        self, client: NomadClient, namespace: str, group: Sequence[Allocation]
    ) -> dict[str, AllocatedResources]:
        """For running allocations of one group. One that Nomad no longer has is left out."""
        if (now := trio.current_time()) >= self._next_turnover:
            self._recent, self._older = {}, self._recent
            self._next_turnover = now + _KEPT_UNUSED_FOR
        found: dict[str, AllocatedResources] = {}
        by_version: dict[int, AllocatedResources] = {}
        for each in sorted(group, key=lambda each: self._known(each) is None):
            given = self._known(each) or by_version.get(each.job_version)
            if given := given or await read_resources(client, namespace, each.id):
                found[each.id] = self._recent[each.id] = given
                # One version gives all the same, except that a core's MHz depend on the node.
                if not given.has_cores:
                    by_version[each.job_version] = given
        return found

    def _known(self, allocation: Allocation) -> AllocatedResources | None:
        return self._recent.get(allocation.id) or self._older.get(allocation.id)
