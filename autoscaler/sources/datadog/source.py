"""The `datadog` source."""

import re
from collections.abc import Sequence
from typing import Any

from attrs import frozen

from autoscaler.decide.readings import range_for_buckets, whole_buckets
from autoscaler.drivers.kit import Kit
from autoscaler.sdk import Config, PluginError, Query, Series
from autoscaler.sources.datadog.settings import DRIVER, parse
from autoscaler.sources.endpoint import Endpoint
from autoscaler.sources.values import RawSeries, about, number, one_line, within_limit

_ROLLUP = re.compile(r"\.rollup\(\s*+(?:\w++\s*+,\s*+)?([0-9]{1,7})\s*+\)")
_LONGEST_INTERVAL = 366 * 86_400


@frozen
class Datadog:
    """A metric source on Datadog's query API."""

    endpoint: Endpoint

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
        params = [("from", str(start)), ("to", str(int(query.end))), ("query", query.text)]
        reply = await self.endpoint.request("/api/v1/query", params, about=about(query))
        return await self.endpoint.read(reply, _series)


def connect(config: Config, kit: Kit) -> Datadog:
    return Datadog(Endpoint.open("Datadog", parse(config, kit.env), kit))


def _start(query: Query, interval: float) -> int:
    least = range_for_buckets(interval) if interval else 0
    return int(min(query.start, query.end - least))


def _series(answer: Any) -> list[RawSeries]:
    # A query that fails may still be answered with 200.
    failure = answer.get("error") or answer.get("errors")
    if failure or answer.get("status", "ok") != "ok":
        raise PluginError(
            f"Datadog could not run the query: {one_line(failure or answer['status'])}"
        )
    series = within_limit(answer.get("series"))
    return [RawSeries(each.get("pointlist"), period=_interval(each)) for each in series]


def _interval(series: Any) -> float:
    seconds = number(series.get("interval")) or 0
    return seconds if 0 < seconds <= _LONGEST_INTERVAL else 0
