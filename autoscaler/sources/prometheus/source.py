"""The `prometheus` source, for anything that speaks Prometheus's query API."""

import contextlib
import math
from array import array
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import structlog
from attrs import define, evolve, field

from autoscaler.drivers.kit import Kit
from autoscaler.net.connection_pools import Budget
from autoscaler.net.http import Client, Reply
from autoscaler.sdk import Config, PluginError, Query, Series
from autoscaler.sdk._plugins import LOOKBACK
from autoscaler.sources.prometheus.newest import Labelled, Newest
from autoscaler.sources.prometheus.promql import sample_times
from autoscaler.sources.prometheus.settings import parse
from autoscaler.sources.values import LARGEST_REPLY, about, check_size, one_line, within_limit
from autoscaler.text.truncation import cut

log = structlog.get_logger(module="prometheus")

_MAX_WARNINGS = 100
_MOST_POINTS = 11_000
# A day's points with all their digits come close to the usual limit.
_LARGEST_REPLY = 2 * LARGEST_REPLY
_LARGEST_FOR_A_COMMAND = 4 * LARGEST_REPLY
# Any other warning is about a store, a remote read or a limit, and means that data is missing.
_ABOUT_THE_QUERY = ("PromQL info", "PromQL warning")
_OWN_PARAMETERS = ("query", "time", "start", "end", "step")
_SHORT_WINDOW, _WIDENED_BY = 60.0, 120.0
_SHORT_WINDOW_WARNING = (
    "it has no data for a query_window this short, so it is asked for a longer one: "
    "VictoriaMetrics repeats an older point over the last 30s (-search.latencyOffset)"
)
# A proxy or a cache may answer with something else, and no sample that is in use is this old.
_NO_SAMPLE_TIME = 30 * 86_400.0

Samples = tuple[Sequence[float], Sequence[float]]
"""A series' times, and its values."""


class _BadQuery(PluginError):
    """The server is well, and will not run this query."""


@define
class Prometheus:
    """A metric source on Prometheus, Thanos, Mimir or VictoriaMetrics."""

    http: Client
    budget: Budget
    _newest: Newest = field(factory=Newest)
    _search: str = field(default="", repr=False)
    """The address's own parameters, from the question mark on."""
    _warned: set[str] = field(factory=set)

    async def query(self, query: Query) -> Sequence[Series]:
        try:
            found = await self._query(query)
            if not found and query.step is None and 0 < query.end - query.start < _SHORT_WINDOW:
                return await self._from_a_longer_window(query)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            cause = cut(str(error), 300)
            raise PluginError(f"{self.http.route.address} sent no query result: {cause}") from None
        return found

    async def repeats_until(self, query: Query, since: float) -> float:
        """Prometheus repeats a series' last sample for five minutes, each time as a new point.

        A steady gauge looks just the same, so only the samples' own times can tell.
        """
        if (text := sample_times(query.text)) is None:
            return since
        reach = _SHORT_WINDOW if query.newest_only else max(query.end - since, _SHORT_WINDOW)
        start = max(query.start, query.end - reach)
        try:
            found = await self.query(Query(text=text, start=start, end=query.end))
        except _BadQuery:
            return since
        if missing := next((each.missing for each in found if each.missing), ""):
            raise PluginError(missing)
        return _last_repeat(found, since)

    async def _query(self, query: Query) -> Sequence[Series]:
        if query.newest_only and query.start < query.end and query.step is None:
            return await self._newest.query(query, partial(self._ask, query))
        return [await each.series() for each in await self._ask(query, query.start)]

    async def _from_a_longer_window(self, query: Query) -> list[Series]:
        found = []
        for each in await self._ask(query, query.start - _WIDENED_BY):
            series = await each.series()
            points = tuple(point for point in series.points if point.time >= query.start)
            if points or series.missing:
                found.append(evolve(series, points=points))
        if any(each.points for each in found):
            self._report([_SHORT_WINDOW_WARNING])
        return found

    async def by_labels(self, query: Query) -> tuple[list[tuple[Config, Samples]], str]:
        """Each series with its labels, and what the answer lacks.

        It is for a command, which has no policy's tick to keep and so may take a larger reply.
        """
        reply = await self._send(query, query.start, _LARGEST_FOR_A_COMMAND)
        with _expecting_a_result(reply):
            answer, missing = self._read(reply)
            result = answer["data"]["result"] or ()
            return [(dict(each["metric"]), _samples(each)) for each in result], missing

    async def _ask(self, query: Query, start: float) -> list[Labelled]:
        reply = await self._send(query, start, _LARGEST_REPLY)
        with _expecting_a_result(reply):
            answer, missing = self._read(reply)
            found = _series(answer["data"]["resultType"], answer["data"]["result"] or ())
        if missing:
            return [each._replace(missing=missing) for each in found or [Labelled(None, ())]]
        return found

    async def _send(self, query: Query, start: float, largest: int) -> Reply:
        if query.start == query.end:
            path, form = "/api/v1/query", {"time": f"{query.end:.3f}"}
        else:
            path, step = "/api/v1/query_range", _step(evolve(query, start=start))
            if query.step is None and step > 1:
                # So that the newest point is the window's end.
                start += round(query.end - start, 3) % step
            form = {"start": f"{start:.3f}", "end": f"{query.end:.3f}"}
            form["step"] = f"{step:.3f}".rstrip("0").rstrip(".")
        path, form["query"] = path + self._search, query.text
        request = partial(self.http.request, about=about(query), largest=largest)
        reply = await request("POST", path, self.budget, form=form, read_only=True)
        if reply.status in (405, 501):
            # Some proxies allow only GET.
            reply = await request("GET", path, self.budget, params=form, once=True)
        return reply

    def _read(self, reply: Reply) -> tuple[Any, str]:
        """The answer, and what it lacks."""
        answer = _answer(reply)
        warnings = [one_line(each) for each in (answer.get("warnings") or ())[:_MAX_WARNINGS]]
        self._report(warnings)
        return answer, _missing(answer, warnings)

    def _report(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            if warning not in self._warned and len(self._warned) < _MAX_WARNINGS:
                self._warned.add(warning)
                log.warning("Prometheus has a warning about a query", warning=warning)


def connect(config: Config, kit: Kit) -> Prometheus:
    server = parse(config)
    connection, search = server.connection, "&".join(server.parameters_but(_OWN_PARAMETERS))
    # A reload keeps what has been seen, unless a header or a parameter may name another tenant.
    tenant = frozenset(connection.headers.items()), server.parameters
    newest = kit.state.keep(Newest(), connection.address, connection.tls, tenant)
    budget = kit.budget(server.max_connections)
    return Prometheus(kit.client(connection), budget, newest, f"?{search}" if search else "")


def _last_repeat(times: Sequence[Series], since: float) -> float:
    """Each series is a selector's, and its values are the times of that one's newest sample."""
    old, new = [], set()
    for at, taken in (point for each in times for point in each.points):
        if max(since - _NO_SAMPLE_TIME, 0) < taken <= since:
            old.append(at)
        else:
            new.add(at)
    # A long range over a counter that is gone must not hold back the selectors that live.
    last = max((at for at in old if at <= since + LOOKBACK or at not in new), default=None)
    if last is None:
        return since
    return max(last, since) if last < max(new, default=last) else math.inf


def _step(query: Query) -> float:
    return max(query.step or 1, math.ceil((query.end - query.start) / (_MOST_POINTS - 1)))


def _missing(answer: Any, warnings: Sequence[str]) -> str:
    if warning := next((each for each in warnings if not each.startswith(_ABOUT_THE_QUERY)), None):
        return f"the server warns: {warning}"
    return "the server marks its answer as partial" if answer.get("isPartial") is True else ""


@contextlib.contextmanager
def _expecting_a_result(reply: Reply) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError):
        raise PluginError(f"{reply.sender} sent no query result: {reply.excerpt()}") from None


def _samples(series: Any) -> Samples:
    pairs = series["values"] if "values" in series else [series["value"]]
    return array("d", [time for time, _ in pairs]), array("d", [float(text) for _, text in pairs])


def _answer(reply: Reply) -> Any:
    if reply.status != 200 and not reply.body.startswith(b'{"status"'):
        raise PluginError(f"Prometheus at {reply.describe()}")
    answer = reply.json()
    if answer["status"] != "success":
        kind = _BadQuery if reply.status in (400, 422) else PluginError
        raise kind(f"Prometheus answered {reply.status}: {cut(str(answer['error']), 1000)}")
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
