"""`nomad-apm`'s group queries: fetches the allocations and stats that `usage` makes a value of."""

from collections.abc import Sequence

import trio
from attrs import Factory, frozen

from autoscaler.config.nomad_query import GroupQuery
from autoscaler.nomad.allocations import AllocatedResources, Allocation, Stats, list_allocations
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.stats import ResourceCache, StatsReader
from autoscaler.nomad.usage import Usage, UsageQuery
from autoscaler.sdk import PluginError, Series
from autoscaler.tasks import time_slices
from autoscaler.tasks.concurrency import for_each

_AT_ONCE = 4
_GONE = "it is gone"


@frozen
class NomadMetrics:
    """The metric source for the CPU and memory use of one Nomad's task groups."""

    client: NomadClient
    _stats: StatsReader = Factory(StatsReader)
    _resources: ResourceCache = Factory(ResourceCache)

    async def measure(self, asked: GroupQuery, now: float, warmup: float) -> Sequence[Series]:
        query, namespace = UsageQuery(asked=asked, warmup=warmup, now=now), asked.namespace
        running, absent = query.members(await list_allocations(self.client, namespace, asked.job))
        if any(map(query.needs_resources, running)):
            given = await self._resources.read(self.client, namespace, running)
        else:
            given = dict.fromkeys((each.id for each in running), AllocatedResources())

        def why_not(each: Allocation) -> Usage | None:
            known = given.get(each.id)
            return query.not_serving(each, known) if known else Usage(missing=_GONE)

        left_out = dict(await time_slices.mapped(running, lambda each: (each.id, why_not(each))))
        stats = await self._read_all(namespace, [each for each in running if not left_out[each.id]])

        def measured(each: Allocation) -> tuple[str, Usage]:
            return each.id, left_out[each.id] or query.usage(each, given[each.id], stats[each.id])

        return query.combined(dict(await time_slices.mapped(running, measured)), absent)

    async def _read_all(
        self, namespace: str, allocations: Sequence[Allocation]
    ) -> dict[str, Stats | str]:
        """Each allocation's stats, or why there are none."""
        found: dict[str, Stats | str] = {each.id: "no answer in time" for each in allocations}

        async def read(allocation: Allocation) -> None:
            try:
                stats = await self._stats.read(self.client, namespace, allocation)
                found[allocation.id] = stats or _GONE
            except PluginError as error:
                found[allocation.id] = str(error)

        # Stop short of the deadline, so that one hung node does not cost the other readings.
        left = trio.current_effective_deadline() - trio.current_time()
        with trio.move_on_after(max(0.9 * left, 0)):
            await for_each(allocations, _AT_ONCE, read)
        return found
