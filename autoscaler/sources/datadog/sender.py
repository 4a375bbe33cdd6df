"""Sends Datadog's queries for the batcher: alone, or in a list that commas separate.

A reply gives each series the place of its query in the list. That alone is not trusted: a query's
series must also have the expressions and the interval that they had when it was last sent alone.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from attrs import define, field, frozen

from autoscaler.sdk import PluginError, Query, Series
from autoscaler.sources.batching import Seat
from autoscaler.sources.datadog.expression import is_one_query
from autoscaler.sources.endpoint import Endpoint
from autoscaler.sources.recent import Recent
from autoscaler.sources.values import RawSeries, about, check_size, number, one_line, within_limit

# Datadog's own Cluster Agent keeps to 7,000 characters of a URL, and to 35 queries.
_MOST_CHARACTERS, _MOST_QUERIES = 7000, 32
# These keep a batch's reply far below the limits on any reply.
_MOST_POINTS, _MOST_SERIES = 20_000, 3
_LONGEST_INTERVAL = 366 * 86_400


class Attributed(NamedTuple):
    """A series, with what Datadog says of its origin."""

    series: Series
    query_index: object
    expression: str
    """Datadog's own spelling of the query, with the series' tags filled in."""


@define
class _Known:
    """What a query gave when it was last sent alone."""

    expressions: tuple[str, ...] = ()
    interval: float = 0.0
    may_join: bool = False


@frozen
class KnownQueries:
    """It outlives reloads, as the batcher's memory does."""

    _by_hash: Recent[int, _Known] = field(factory=Recent)

    def of(self, query: Query) -> _Known:
        return self._by_hash.get(hash((query.text, query.end - query.start)), _Known)


@frozen
class DatadogSender:
    """A query's range is in whole seconds here. The batcher has waited for the rate limit."""

    endpoint: Endpoint
    known: KnownQueries

    def seat(self, query: Query) -> Seat | None:
        known = self.known.of(query)
        points = (query.end - query.start) / (known.interval or 1) * len(known.expressions)
        characters = len(quote(f"{query.text},", safe=""))
        share = max(1 / _MOST_QUERIES, characters / _MOST_CHARACTERS, points / _MOST_POINTS)
        if not known.may_join or share > 1 / 2:
            return None
        # The range decides the interval, and all series of a reply are padded to the same times.
        return Seat((query.start, query.end, known.interval), share)

    async def alone(self, query: Query) -> list[Attributed]:
        found, _ = await self._send(query.text, query, about(query))
        known = self.known.of(query)
        known.may_join = self.is_ordinary(found) and is_one_query(query.text)
        if known.may_join:
            known.expressions, known.interval = _expressions(found), _longest_interval(found)
        return found

    async def together(self, queries: Sequence[Query]) -> Sequence[list[Attributed] | None]:
        known = {query.text: self.known.of(query) for query in queries}
        # If it fails, its queries get their one retry alone.
        found, message = await self._send(",".join(known), queries[0], "", resend=False)
        if message not in ("", "success"):
            raise PluginError("Datadog added a message, and does not say about which query")
        if len({each.series.period for each in found}) > 1:
            raise PluginError("the answer has series of different intervals")
        answers = {
            text: [each for each in found if each.query_index == place]
            for place, text in enumerate(known)
        }
        if sum(map(len, answers.values())) != len(found):
            raise PluginError("the answer has a series that no query asked for")
        everyones = {each for one in known.values() for each in one.expressions}
        for text, answer in answers.items():
            if everyones.intersection(_expressions(answer)).difference(known[text].expressions):
                raise PluginError("the answer gives one query the series of another")
        return [_if_as_alone(answers[query.text], known[query.text]) for query in queries]

    def is_ordinary(self, answer: list[Attributed]) -> bool:
        return (
            len(answer) <= _MOST_SERIES
            and len({each.series.period for each in answer}) <= 1
            and all(each.expression for each in answer)
        )

    async def _send(
        self, text: str, over: Query, name: str, *, resend: bool = True
    ) -> tuple[list[Attributed], object]:
        """The series that have points, and the reply's message."""
        params = [("from", f"{over.start:.0f}"), ("to", f"{over.end:.0f}"), ("query", text)]
        reply = await self.endpoint.send("/api/v1/query", params, about=name, resend=resend)
        with self.endpoint.reading(reply):
            answer = reply.json()
            found = [await _attributed(each) for each in _series(answer)]
            return [each for each in found if each.series.points], answer.get("message") or ""


def _if_as_alone(answer: list[Attributed], known: _Known) -> list[Attributed] | None:
    is_same = (_expressions(answer), _longest_interval(answer)) == (
        known.expressions,
        known.interval,
    )
    return answer if is_same else None


def _expressions(answer: Sequence[Attributed]) -> tuple[str, ...]:
    return tuple(sorted(each.expression for each in answer))


def _longest_interval(answer: Sequence[Attributed]) -> float:
    return max((each.series.period for each in answer), default=0)


def _series(answer: Any) -> list[Any]:
    # A query that fails may still be answered with 200.
    failure = answer.get("error") or answer.get("errors")
    if failure or answer.get("status", "ok") != "ok":
        raise PluginError(
            f"Datadog could not run the query: {one_line(failure or answer['status'])}"
        )
    series = within_limit(answer.get("series"))
    check_size([each.get("pointlist") for each in series])
    return series


async def _attributed(series: Any) -> Attributed:
    seconds = number(series.get("interval")) or 0
    raw = RawSeries(
        series.get("pointlist"), period=seconds if 0 < seconds <= _LONGEST_INTERVAL else 0
    )
    expression = str(series.get("expression") or "")
    return Attributed(await raw.series(), series.get("query_index"), expression)
