"""The `instana` source, for infrastructure metrics."""

import itertools
from collections.abc import Sequence
from typing import Any

from attrs import evolve, frozen

from autoscaler.decide.readings import range_for_buckets, whole_buckets
from autoscaler.drivers.kit import Kit
from autoscaler.sdk import Config, Query, Series
from autoscaler.sources.endpoint import Endpoint
from autoscaler.sources.instana.settings import DRIVER, parse, parse_query
from autoscaler.sources.values import RawSeries, about, within_limit

_PATH = "/api/infrastructure-monitoring/metrics"
_ROLLUPS = (1, 5, 60, 300, 3600)
_MOST_POINTS = 600


@frozen
class Instana:
    """A metric source on Instana's infrastructure metrics."""

    endpoint: Endpoint

    async def query(self, query: Query) -> Sequence[Series]:
        DRIVER.check_query(query.text, instant=query.start == query.end)
        body, window = parse_query(query.text), query.end - query.start
        asked = body.get("rollup", 1)
        assert isinstance(asked, int)
        fitting = (each for each in _ROLLUPS if window <= each * _MOST_POINTS)
        if (rollup := max(asked, next(fitting, _ROLLUPS[-1]))) > 1:
            body["rollup"] = rollup
            window = max(window, range_for_buckets(rollup))
        window = min(window, rollup * _MOST_POINTS)
        body["timeFrame"] = {"windowSize": round(window * 1000), "to": int(query.end * 1000)}
        reply = await self.endpoint.request(_PATH, body=body, about=about(query))
        found = await self.endpoint.read(reply, _series)
        if rollup == 1:
            return found
        buckets = (evolve(each, period=rollup) for each in found)
        return [whole_buckets(each, query.end - window, query.end) for each in buckets]


def connect(config: Config, kit: Kit) -> Instana:
    return Instana(Endpoint.open("Instana", parse(config, kit.env), kit))


def _series(answer: Any) -> list[RawSeries]:
    metrics = ((item.get("metrics") or {}).values() for item in within_limit(answer.get("items")))
    return [RawSeries(pairs) for pairs in within_limit(itertools.chain.from_iterable(metrics))]
