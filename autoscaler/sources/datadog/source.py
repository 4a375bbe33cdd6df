"""The `datadog` source."""

import re
from collections.abc import Sequence

from attrs import evolve, frozen

from autoscaler.decide.readings import range_for_buckets, whole_buckets
from autoscaler.drivers.kit import Kit
from autoscaler.sdk import Config, Query, Series
from autoscaler.sources.batching import Batcher, BatchMemory, Gathering
from autoscaler.sources.common_keys import batches_queries
from autoscaler.sources.datadog.sender import Attributed, DatadogSender, KnownQueries
from autoscaler.sources.datadog.settings import DRIVER, parse
from autoscaler.sources.endpoint import Endpoint

_ROLLUP = re.compile(r"\.rollup\(\s*+(?:\w++\s*+,\s*+)?([0-9]{1,7})\s*+\)")
# Datadog's quota counts requests, so saving one is worth a wait.
_GATHERING = Gathering(seconds=1.0, fewest_queries=2)


@frozen
class Datadog:
    """A metric source on Datadog's query API."""

    _batcher: Batcher[list[Attributed]]

    async def query(self, query: Query) -> Sequence[Series]:
        DRIVER.check_query(query.text, instant=query.start == query.end)
        rollups = (int(each) for each in _ROLLUP.findall(query.text))
        start = _start(query, max(rollups, default=0))
        found = await self._ask(query, start)
        whole = [whole_buckets(each, start, query.end) for each in found]
        # Datadog may choose an interval that is as long as the window.
        earlier = _start(query, max((each.period for each in found), default=0))
        if earlier < start and not all(each.points for each in whole):
            whole = [whole_buckets(s, earlier, query.end) for s in await self._ask(query, earlier)]
        return [each for each in whole if each.points]

    async def _ask(self, query: Query, start: int) -> list[Series]:
        found = await self._batcher.ask(evolve(query, start=start, end=int(query.end)))
        return [each.series for each in found]


def connect(config: Config, kit: Kit) -> Datadog:
    server = parse(config, kit.env)
    tenant = kit.name, server.tenant
    known, memory = kit.state.keep(KnownQueries(), tenant), kit.state.keep(BatchMemory(), tenant)
    endpoint = Endpoint.open("Datadog", server, kit)
    sender = DatadogSender(endpoint, known)
    gathering = _GATHERING if batches_queries(config) else None
    return Datadog(Batcher(sender, gathering, memory, kit.chance, endpoint.wait_turn))


def _start(query: Query, interval: float) -> int:
    least = range_for_buckets(interval) if interval else 0
    return int(min(query.start, query.end - least))
