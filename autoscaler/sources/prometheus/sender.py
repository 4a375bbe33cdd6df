"""Sends PromQL for the batcher: alone, or as a union of many."""

import math
from collections.abc import Sequence

from attrs import define, evolve, field, frozen

from autoscaler.sdk import PluginError, Query
from autoscaler.sources.batching import Seat
from autoscaler.sources.prometheus import expression, union
from autoscaler.sources.prometheus.api import Labelled, QueryApi, step_of
from autoscaler.sources.prometheus.expression import Expression
from autoscaler.sources.recent import Recent

# It divides the 30 s that VictoriaMetrics leaves out, so its newest point is the same at this step.
# The exception is that it repeats a sample for at least one step, as it does a new series' first.
SPARSE_STEP = 10
# These keep a batch's reply far below the limits on any reply.
_MOST_POINTS, _MOST_SERIES = 20_000, 3
# In characters, each of which can take 15 bytes when parsed.
_SMALL_QUERY = 40


@define(weakref_slot=False)
class KnownQuery:
    """What is known of one query's text."""

    expression: Expression | None
    size: int = 0
    is_steady: bool = False
    """Its last answer was one series, which lasted to the end of the window."""
    thins_from: float = -math.inf
    """On trio's clock. Until then it is asked for every point, steady or not."""


@frozen
class KnownQueries:
    """It outlives reloads, so that they parse nothing again."""

    _by_text: Recent[str, KnownQuery] = field(factory=Recent)

    def of(self, text: str) -> KnownQuery:
        if len(text) > expression.LONGEST:
            return KnownQuery(None)
        return self._by_text.get(text, lambda: _parsed(text), len(text) / _SMALL_QUERY)


@frozen
class PromqlSender:
    """A query that is `newest_only` here is asked for a point every `SPARSE_STEP` seconds."""

    api: QueryApi
    known: KnownQueries

    def seat(self, query: Query) -> Seat | None:
        known, window, step = self.known.of(query.text), query.end - query.start, _step(query)
        points = (window / step + 1) * _MOST_SERIES
        share = max(known.size / union.MOST_BYTES, points / _MOST_POINTS)
        if known.expression is None or share > 1 / 2:
            return None
        return Seat((round(window, 3), step, math.floor(query.end)), share)

    async def alone(self, query: Query) -> list[Labelled]:
        return await self.api.series(query, _step(query))

    async def together(self, queries: Sequence[Query]) -> Sequence[list[Labelled]]:
        expressions = [each for q in queries if (each := self.known.of(q.text).expression)]
        assert len(expressions) == len(queries), "each was given a seat"
        joined, latest = union.union(expressions), max(queries, key=lambda query: query.end)
        found = await self.api.series_of_a_batch(evolve(latest, text=joined.text), _step(latest))
        answers: list[list[Labelled]] = [[] for _ in queries]
        try:
            for series in found:
                for place in joined.owners(series.labels):
                    answers[place].append(series)
        except (KeyError, TypeError):
            # As from a proxy that rewrites selectors.
            raise PluginError("the answer has a series that no query asked for") from None
        return answers

    def is_ordinary(self, answer: list[Labelled]) -> bool:
        return len(answer) <= _MOST_SERIES and not any(each.missing for each in answer)


def _parsed(text: str) -> KnownQuery:
    found = expression.parse(text)
    return KnownQuery(found, union.size(found) if found else 0)


def _step(query: Query) -> float:
    return max(step_of(query), SPARSE_STEP if query.newest_only else 0)
