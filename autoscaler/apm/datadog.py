"""The `datadog` source."""

from collections.abc import Sequence
from typing import Any

from attrs import frozen

from autoscaler.apm.endpoint import Endpoint
from autoscaler.apm.kit import Kit
from autoscaler.apm.limits import about, within_limit
from autoscaler.apm.values import Samples, one_line
from autoscaler.config import source_datadog, sources
from autoscaler.sdk import Config, PluginError, Query, Series


@frozen
class Datadog:
    endpoint: Endpoint

    async def query(self, query: Query) -> Sequence[Series]:
        sources.check_query("datadog", query.text, instant=query.start == query.end)
        params = [
            ("from", str(int(query.start))),
            ("to", str(int(query.end))),
            ("query", query.text),
        ]
        reply = await self.endpoint.request("/api/v1/query", params, about=about(query))
        return await self.endpoint.read(reply, _series)


def connect(config: Config, kit: Kit) -> Datadog:
    return Datadog(Endpoint.open("Datadog", source_datadog.parse(config, kit.env), kit))


def _series(answer: Any) -> list[Samples]:
    # A query that fails may still be answered with 200.
    failure = answer.get("error") or answer.get("errors")
    if failure or answer.get("status", "ok") != "ok":
        raise PluginError(
            f"Datadog could not run the query: {one_line(failure or answer['status'])}"
        )
    return [Samples(each.get("pointlist")) for each in within_limit(answer.get("series"))]
