"""Sends expressions for the batcher: alone, or several in one call to GetMetricData."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from attrs import frozen

from autoscaler.clouds.aws.api import Api, Denied, Throttled
from autoscaler.clouds.calls import Calls
from autoscaler.sdk import Busy, PluginError, Query, Refused, Series
from autoscaler.sources.batching import Seat
from autoscaler.sources.cloudwatch.expression import searches_in
from autoscaler.sources.cloudwatch.pages import limit_reached, series_of
from autoscaler.sources.cloudwatch.settings import period_of
from autoscaler.sources.throttle import Throttle
from autoscaler.sources.values import about

# A request may hold 500 expressions, but has been limited to five searches.
_MOST_SEARCHES = 5
# These keep a batch far below the 100,800 points of a page.
_MOST_POINTS, _MOST_SERIES = 20_000, 3


class _Range(NamedTuple):
    period: int
    start: float
    end: float


@frozen
class CloudWatchSender:
    """Only queries with the same period and range go together, so each asks what it would alone."""

    period: int
    api: Api
    calls: Calls
    throttle: Throttle

    def seat(self, query: Query) -> Seat | None:
        searches, asked = searches_in(query.text), self._range(query)
        points = (asked.end - asked.start) / asked.period * _MOST_SERIES
        share = max(searches / _MOST_SEARCHES, points / _MOST_POINTS)
        return Seat(asked, share) if searches and share < 1 else None

    async def wait_turn(self, name: str, unanswered_for: float | None = None) -> None:
        """The batcher calls it before `alone` and `together`."""
        await self.throttle.wait(self.calls.limiter_of_reads(), name, unanswered_for)

    async def alone(self, query: Query) -> list[Series]:
        request = _request({"q": query.text}, self._range(query))
        calls = self.calls.on(about(query))
        pages = [await self._page(calls, request)]
        while (token := pages[-1].get("NextToken")) and not limit_reached(pages):
            await self.wait_turn(calls.about)
            pages.append(await self._page(calls, request | {"NextToken": token}))
        return await series_of(pages)

    async def together(self, queries: Sequence[Query]) -> Sequence[list[Series] | None]:
        # AWS charges for each metric that is asked for, so equal expressions go once.
        ids = {query.text: f"q{place}" for place, query in enumerate(queries)}
        request = _request({name: text for text, name in ids.items()}, self._range(queries[0]))
        # Once, since the queries are each tried again alone.
        with _blaming_the_query():
            page = await self.calls.read_once(self._call(request))
        self.throttle.admitted()
        if page.get("NextToken") or page.get("Messages"):
            raise PluginError("CloudWatch left out some data, and does not say whose")
        results: dict[str, list[Any]] = {name: [] for name in ids.values()}
        for result in page.get("MetricDataResults", ()):
            if result.get("Id") not in results:
                raise PluginError("the answer has a series that no query asked for")
            results[result["Id"]].append(result)
        return [await _if_complete(results[ids[query.text]]) for query in queries]

    def is_ordinary(self, answer: list[Series]) -> bool:
        return len(answer) <= _MOST_SERIES and not any(each.missing for each in answer)

    def _range(self, query: Query) -> _Range:
        period = period_of(query.text, self.period)
        # Whole periods only: the sum of one that has just begun would read as a fall in load.
        end = query.end - query.end % min(period, 60)
        periods = max(math.ceil(round(query.end - query.start, 3) / period), 1)
        return _Range(period, end - periods * period, end)

    async def _page(self, calls: Calls, request: Mapping[str, object]) -> Any:
        try:
            with _blaming_the_query():
                page = await calls.read(self._call(request))
        except Throttled:
            raise self.throttle.hold_off(None) from None
        self.throttle.admitted()
        return page

    def _call(self, request: Mapping[str, object]) -> Callable[[], Any]:
        return partial(self.api.call, "get_metric_data", **request)


@contextlib.contextmanager
def _blaming_the_query() -> Iterator[None]:
    """AWS refuses a bad expression too, but to the batcher `Refused` is no query's fault."""
    try:
        yield
    except (Busy, Denied):
        raise
    except Refused as error:
        raise PluginError(str(error)) from None


def _request(expressions: Mapping[str, str], asked: _Range) -> dict[str, object]:
    """`expressions` is by Id."""
    return {
        "MetricDataQueries": [
            {"Id": name, "Expression": text, "Period": asked.period}
            for name, text in expressions.items()
        ],
        "StartTime": datetime.fromtimestamp(asked.start, UTC),
        "EndTime": datetime.fromtimestamp(asked.end, UTC),
        "ScanBy": "TimestampDescending",
    }


async def _if_complete(results: Sequence[Any]) -> list[Series] | None:
    """A neighbour may be the reason why it is not, so only asking alone can tell."""
    if any(each.get("StatusCode") != "Complete" or each.get("Messages") for each in results):
        return None
    return await series_of([{"MetricDataResults": results}])
