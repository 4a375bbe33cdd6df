"""Remembers what allocations were given, which never changes, to spare Nomad the reads."""

from collections.abc import Sequence

import trio
from attrs import define, field

from autoscaler.nomad.allocations import AllocatedResources, Allocation, read_resources
from autoscaler.nomad.client import NomadClient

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
