"""The `prometheus` source, for anything that speaks Prometheus's query API."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import structlog
from attrs import define, field

from autoscaler.apm.kit import Kit
from autoscaler.apm.limits import LARGEST_REPLY, about, check_size, within_limit
from autoscaler.apm.newest import Labelled, Newest
from autoscaler.config.connections import max_connections, prometheus_connection
from autoscaler.net.http import Client, Reply
from autoscaler.net.pools import Budget
from autoscaler.net.text import cut
from autoscaler.sdk import Config, PluginError, Query, Series

log = structlog.get_logger(module="prometheus")

_MAX_WARNINGS = 100
_MOST_POINTS = 11_000
# A day's points with all their digits come close to the usual limit.
_LARGEST_REPLY = 2 * LARGEST_REPLY


@define
class Prometheus:
    http: Client
    budget: Budget
    _newest: Newest = field(factory=Newest)
    _warned: set[str] = field(factory=set)

    async def query(self, query: Query) -> Sequence[Series]:
        try:
            if query.newest_only and query.start < query.end and query.step is None:
                return await self._newest.query(query, functools.partial(self._ask, query))
            return [await each.series() for each in await self._ask(query, query.start)]
        except (TypeError, ValueError, OverflowError) as error:
            cause = cut(str(error), 300)
            raise PluginError(f"{self.http.route.address} sent no query result: {cause}") from None

    async def _ask(self, query: Query, start: float) -> list[Labelled]:
        if query.start == query.end:
            path, form = "/api/v1/query", {"time": f"{query.end:.3f}"}
        else:
            path = "/api/v1/query_range"
            form = {"start": f"{start:.3f}", "end": f"{query.end:.3f}", "step": _step(query)}
        form["query"] = query.text
        request = functools.partial(self.http.request, about=about(query), largest=_LARGEST_REPLY)
        reply = await request("POST", path, self.budget, form=form, read_only=True)
        if reply.status in (405, 501):
            # Some proxies allow only GET.
            reply = await request("GET", path, self.budget, params=form, once=True)
        try:
            answer = _answer(reply)
            self._report(answer.get("warnings") or ())
            return _series(answer["data"]["resultType"], answer["data"]["result"] or ())
        except (KeyError, TypeError, ValueError, AttributeError):
            raise PluginError(f"{reply.sender} sent no query result: {reply.excerpt()}") from None

    def _report(self, warnings: Sequence[object]) -> None:
        for warning in (cut(str(warning), 500) for warning in warnings[:_MAX_WARNINGS]):
            if warning not in self._warned and len(self._warned) < _MAX_WARNINGS:
                self._warned.add(warning)
                log.warning("Prometheus has a warning about a query", warning=warning)


def connect(config: Config, kit: Kit) -> Prometheus:
    connection = prometheus_connection(config)
    # A reload keeps what has been seen, unless the headers may now name another tenant.
    kept = kit.kept.get(key := ("prometheus", connection.address.base, connection.address.socket))
    if not isinstance(kept, tuple) or kept[0] != connection:
        kept = kit.kept[key] = (connection, Newest())
    return Prometheus(kit.client(connection), kit.budget(max_connections(config)), kept[1])


def _step(query: Query) -> str:
    if query.step is None:
        return "1"
    least = math.ceil((query.end - query.start) / (_MOST_POINTS - 1))
    return f"{max(query.step, least):.3f}".rstrip("0").rstrip(".")


def _answer(reply: Reply) -> Any:
    if reply.status != 200 and not reply.body.startswith(b'{"status"'):
        raise PluginError(f"Prometheus at {reply.describe()}")
    answer = reply.json()
    if answer["status"] != "success":
        raise PluginError(f"Prometheus answered {reply.status}: {cut(str(answer['error']), 1000)}")
    return answer


def _series(kind: str, result: Any) -> list[Labelled]:
    if kind == "matrix":
        # A hash, since one is kept for every query.
        series = within_limit(result)
        found = [Labelled(hash(str(each.get("metric"))), each["values"] or ()) for each in series]
    elif kind == "vector":
        found = [Labelled(None, [each["value"]]) for each in within_limit(result)]
    elif kind == "scalar":
        found = [Labelled(None, [result])]
    else:
        raise PluginError(f"the result is a {kind}, not a number")
    check_size([each.pairs for each in found])
    return found
