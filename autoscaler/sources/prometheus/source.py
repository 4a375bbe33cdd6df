"""The `prometheus` source, for anything that speaks Prometheus's query API."""

import math
from collections.abc import Sequence

import trio
from attrs import evolve, frozen

from autoscaler.drivers.kit import Kit
from autoscaler.sdk import Config, PluginError, Point, Query, Series
from autoscaler.sdk._plugins import LOOKBACK
from autoscaler.sources.batching import Batcher, BatchMemory, Gathering
from autoscaler.sources.common_keys import batches_queries
from autoscaler.sources.prometheus.api import BadQuery, Labelled, QueryApi, point_of
from autoscaler.sources.prometheus.promql import sample_times
from autoscaler.sources.prometheus.sender import SPARSE_STEP, KnownQueries, PromqlSender
from autoscaler.sources.prometheus.settings import parse
from autoscaler.text.truncation import cut

# Long enough for the policies of one tick that must first read their job. A few queries would
# seldom meet, and cost the server little. Nor does a request for each of a thousand delay a start.
_GATHERING = Gathering(seconds=0.02, fewest_queries=10, fewest_for_new_ones=1000)
_OWN_PARAMETERS = ("query", "time", "start", "end", "step")
# VictoriaMetrics moves a range of 50 points or more to a multiple of its step.
_LONGEST_SPARSE = 48 * SPARSE_STEP
_THINS_AGAIN_AFTER = 600.0
_SHORT_WINDOW, _WIDENED_BY = 60.0, 120.0
_SHORT_WINDOW_WARNING = (
    "it has no data for a query_window this short, so it is asked for a longer one: "
    "VictoriaMetrics repeats an older point over the last 30s (-search.latencyOffset)"
)
# A proxy or a cache may answer with something else, and no sample that is in use is this old.
_NO_SAMPLE_TIME = 30 * 86_400.0


@frozen
class Prometheus:
    """A metric source on Prometheus, Thanos, Mimir or VictoriaMetrics."""

    api: QueryApi
    _batcher: Batcher[list[Labelled]]
    _known: KnownQueries

    async def query(self, query: Query) -> Sequence[Series]:
        try:
            found = await self._query(query)
            if not found and query.step is None and 0 < query.end - query.start < _SHORT_WINDOW:
                return await self._from_a_longer_window(query)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            cause = cut(str(error), 300)
            raise PluginError(
                f"{self.api.http.route.address} sent no query result: {cause}"
            ) from None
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
        except BadQuery:
            return since
        if missing := next((each.missing for each in found if each.missing), ""):
            raise PluginError(missing)
        return _last_repeat(found, since)

    async def _query(self, query: Query) -> Sequence[Series]:
        """For its newest point, a query that was steady is asked for only a few of the window's.

        An instant query would miss a second series earlier in the window, which fails a check.
        """
        if not query.newest_only:
            return [await each.series() for each in await self._batcher.ask(query)]
        known = self._known.of(query.text)
        may_thin = query.step is None and query.end - query.start >= 2 * SPARSE_STEP
        if is_thinned := may_thin and known.is_steady and trio.current_time() >= known.thins_from:
            start = query.end - _LONGEST_SPARSE
            sparse = query if query.start >= start else evolve(query, start=start)
            if newest := _newest(await self._batcher.ask(sparse), query.end):
                return [Series(points=(newest,))]
            known.is_steady = False
        found = await self._batcher.ask(evolve(query, newest_only=False))
        # In a dialect, a query's value may depend on the step.
        if may_thin and known.expression and (newest := _newest(found, query.end)):
            known.is_steady = True
            if is_thinned:
                # Only the step hid it, as when a frontend moves a range to a multiple of that.
                known.thins_from = trio.current_time() + _THINS_AGAIN_AFTER
            return [Series(points=(newest,))]
        return [await each.series() for each in found]

    async def _from_a_longer_window(self, query: Query) -> list[Series]:
        found, longer = [], evolve(query, start=query.start - _WIDENED_BY, newest_only=False)
        for each in await self._batcher.ask(longer):
            series = await each.series()
            points = tuple(each for each in series.points if each.time >= query.start)
            if points or series.missing:
                found.append(evolve(series, points=points))
        if any(each.points for each in found):
            self.api.report([_SHORT_WINDOW_WARNING])
        return found


def connect(config: Config, kit: Kit) -> Prometheus:
    server = parse(config)
    connection, search = server.connection, "&".join(server.parameters_but(_OWN_PARAMETERS))
    budget = kit.budget(server.max_connections)
    api = QueryApi(kit.client(connection), budget, f"?{search}" if search else "")
    tenant = kit.name, server.tenant
    known, memory = kit.state.keep(KnownQueries(), tenant), kit.state.keep(BatchMemory(), tenant)
    gathering = _GATHERING if batches_queries(config) else None
    return Prometheus(api, Batcher(PromqlSender(api, known), gathering, memory, kit.chance), known)


def _newest(answer: Sequence[Labelled], end: float) -> Point | None:
    """None unless there is one series, which is complete and lasts to the end."""
    if len(answer) != 1 or answer[0].missing or not (pairs := answer[0].pairs):
        return None
    newest = point_of(pairs[-1])
    return newest if end - newest.time <= 1 else None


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
