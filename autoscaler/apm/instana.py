"""The `instana` source, for infrastructure metrics."""

import itertools
from collections.abc import Sequence
from typing import Any

from attrs import frozen

from autoscaler.apm.endpoint import Endpoint
from autoscaler.apm.kit import Kit
from autoscaler.apm.limits import about, within_limit
from autoscaler.apm.values import Samples
from autoscaler.config import source_instana, sources
from autoscaler.sdk import Config, Query, Series

_PATH = "/api/infrastructure-monitoring/metrics"


@frozen
class Instana:
    endpoint: Endpoint

    async def query(self, query: Query) -> Sequence[Series]:
        sources.check_query("instana", query.text, instant=query.start == query.end)
        frame = {"windowSize": round((query.end - query.start) * 1000), "to": int(query.end * 1000)}
        body = source_instana.parse_query(query.text) | {"timeFrame": frame}
        reply = await self.endpoint.request(_PATH, body=body, about=about(query))
        return await self.endpoint.read(reply, _series)


def connect(config: Config, kit: Kit) -> Instana:
    return Instana(Endpoint.open("Instana", source_instana.parse(config, kit.env), kit))


def _series(answer: Any) -> list[Samples]:
    metrics = ((item.get("metrics") or {}).values() for item in within_limit(answer.get("items")))
    return [Samples(pairs) for pairs in within_limit(itertools.chain.from_iterable(metrics))]
