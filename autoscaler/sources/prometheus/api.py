"""Prometheus's query API: the requests, and what their replies say."""

import contextlib
import math
from array import array
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import structlog
from attrs import field, frozen

from autoscaler.net.connection_pools import Budget
from autoscaler.net.http import Client, Reply
from autoscaler.sdk import Config, PluginError, Point, Query, Series
from autoscaler.sources.values import LARGEST_REPLY, about, check_size, one_line, within_limit
from autoscaler.tasks import time_slices
from autoscaler.text.truncation import cut

log = structlog.get_logger(module="prometheus")

_MAX_WARNINGS = 100
_MOST_POINTS = 11_000
# A day's points with all their digits come close to the usual limit.
_LARGEST_REPLY = 2 * LARGEST_REPLY
_LARGEST_FOR_A_COMMAND = 4 * LARGEST_REPLY
# Any other warning is about a store, a remote read or a limit, and means that data is missing.
_ABOUT_THE_QUERY = ("PromQL info", "PromQL warning")

Samples = tuple[Sequence[float], Sequence[float]]
"""A series' times, and its values."""


class BadQuery(PluginError):
    """The server is well, and will not run this query."""


class Labelled(NamedTuple):
    """One series of a reply."""

    labels: Mapping[str, str]
    pairs: Sequence[tuple[float, str]]
    """Time and value, as Prometheus sends them."""
    missing: str = ""

    async def series(self) -> Series:
        points = tuple(await time_slices.mapped(self.pairs, point_of))
        return Series(points=points, missing=self.missing)


def point_of(pair: tuple[float, str]) -> Point:
    time, value = pair
    return Point(float(time), float(value))


@frozen
class QueryApi:
    """A client of Prometheus, Thanos, Mimir or VictoriaMetrics."""

    http: Client
    budget: Budget
    _search: str = field(default="", repr=False)
    """The address's own parameters, from the question mark on."""
    _warned: set[str] = field(factory=set)

    async def series(self, query: Query, step: float) -> list[Labelled]:
        reply = await self._send(query, step, about(query), _LARGEST_REPLY)
        with _expecting_a_result(reply):
            answer, missing = self._read(reply)
            found = _series(answer)
        if missing:
            return [each._replace(missing=missing) for each in found or [Labelled({}, ())]]
        return found

    async def series_of_a_batch(self, query: Query, step: float) -> list[Labelled]:
        """A partial answer is an error here, since it does not say whose data is missing."""
        # If it fails, its queries get their one retry alone.
        reply = await self._send(query, step, "", _LARGEST_REPLY, resend=False)
        with _expecting_a_result(reply):
            answer = _answer(reply)
            if missing := _missing(answer, _warnings(answer)):
                raise PluginError(missing)
            return _series(answer)

    async def by_labels(self, query: Query) -> tuple[list[tuple[Config, Samples]], str]:
        """Each series with its labels, and what the answer lacks.

        It is for a command, which has no policy's tick to keep and so may take a larger reply.
        """
        reply = await self._send(query, step_of(query), about(query), _LARGEST_FOR_A_COMMAND)
        with _expecting_a_result(reply):
            answer, missing = self._read(reply)
            result = answer["data"]["result"] or ()
            return [(dict(each["metric"]), _samples(each)) for each in result], missing

    def report(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            if warning not in self._warned and len(self._warned) < _MAX_WARNINGS:
                self._warned.add(warning)
                log.warning("Prometheus has a warning about a query", warning=warning)

    async def _send(
        self, query: Query, step: float, name: str, largest: int, *, resend: bool = True
    ) -> Reply:
        if query.start == query.end:
            path, form = "/api/v1/query", {"time": f"{query.end:.3f}"}
        else:
            path, start = "/api/v1/query_range", query.start
            if query.step is None and step > 1:
                # So that the newest point is the window's end.
                start += round(query.end - start, 3) % step
            form = {"start": f"{start:.3f}", "end": f"{query.end:.3f}"}
            form["step"] = f"{step:.3f}".rstrip("0").rstrip(".")
        path, form["query"] = path + self._search, query.text
        request = partial(self.http.request, about=name, largest=largest, resend=resend)
        reply = await request("POST", path, self.budget, form=form, read_only=True)
        if reply.status in (405, 501):
            # Some proxies allow only GET.
            reply = await request("GET", path, self.budget, params=form, once=True)
        return reply

    def _read(self, reply: Reply) -> tuple[Any, str]:
        """The answer, and what it lacks."""
        answer = _answer(reply)
        self.report(warnings := _warnings(answer))
        return answer, _missing(answer, warnings)


def step_of(query: Query) -> float:
    """A second, unless the query has a step of its own or would have too many points."""
    return max(query.step or 1, math.ceil((query.end - query.start) / (_MOST_POINTS - 1)))


def _warnings(answer: Any) -> list[str]:
    return [one_line(each) for each in (answer.get("warnings") or ())[:_MAX_WARNINGS]]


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
        kind = BadQuery if reply.status in (400, 422) else PluginError
        raise kind(f"Prometheus answered {reply.status}: {cut(str(answer['error']), 1000)}")
    return answer


def _series(answer: Any) -> list[Labelled]:
    kind = answer["data"]["resultType"]
    result: Any = answer["data"]["result"] or ()
    if kind == "matrix":
        found = [Labelled(s.get("metric", {}), s["values"] or ()) for s in within_limit(result)]
    elif kind == "vector":
        found = [Labelled(s.get("metric", {}), [s["value"]]) for s in within_limit(result)]
    elif kind == "scalar":
        found = [Labelled({}, [result])]
    else:
        raise PluginError(f"the result is a {kind}, not a number")
    check_size([each.pairs for each in found])
    return found
