"""The `cloudwatch` source: one expression for GetMetricData."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

import structlog
from attrs import evolve, frozen

from autoscaler.clouds.aws.api import Api, Throttled
from autoscaler.clouds.calls import Calls
from autoscaler.decide.readings import whole_buckets
from autoscaler.drivers.kit import Kit
from autoscaler.sdk import Config, PluginError, Point, Query, Series
from autoscaler.sources.cloudwatch.settings import DRIVER, parse, period_of
from autoscaler.sources.throttle import Throttle
from autoscaler.sources.values import MOST_POINTS, about, one_line
from autoscaler.tasks import time_slices

log = structlog.get_logger(module="cloudwatch")

_MOST_PAGES = 10


@frozen
class CloudWatch:
    """A metric source on Amazon CloudWatch."""

    period: int
    api: Api
    calls: Calls
    throttle: Throttle

    async def query(self, query: Query) -> Sequence[Series]:
        DRIVER.check_query(query.text, instant=query.start == query.end)
        period = period_of(query.text, self.period)
        # Whole periods only: the sum of one that has just begun would read as a fall in load.
        end = query.end - query.end % min(period, 60)
        periods = max(math.ceil(round(query.end - query.start, 3) / period), 1)
        request = _request(query.text, period, end - periods * period, end)
        calls = self.calls.on(about(query))
        pages = [await self._page(calls, request)]
        while (token := pages[-1].get("NextToken")) and not _limit_reached(pages):
            pages.append(await self._page(calls, request | {"NextToken": token}))
        found = (evolve(each, period=period) for each in await _series(pages))
        return [whole_buckets(each, -math.inf, query.end) for each in found]

    async def _page(self, calls: Calls, request: dict[str, object]) -> Any:
        await self.throttle.wait(calls.limiter_of_reads(), calls.about)
        try:
            page = await calls.read(partial(self.api.call, "get_metric_data", **request))
        except Throttled:
            raise self.throttle.hold_off(None) from None
        self.throttle.admitted()
        return page


def connect(config: Config, kit: Kit) -> CloudWatch:
    settings = parse(config)
    aws = settings.aws
    if aws.ignored:
        log.warning("some settings for AWS credentials have no effect", keys=list(aws.ignored))
    api = Api(aws, kit.env, service=("cloudwatch", "CLOUDWATCH"))
    account = aws.role.arn if aws.role else aws.keys.id if aws.keys else ""
    throttle = Throttle.of(kit, f"CloudWatch in {api.region}", account, settings.rate)
    # Threads of its own, so that hung queries hold up no node group.
    calls = Calls(f'apm "{kit.name}"', kit.threads, kit.chance, readers=settings.max_connections)
    return CloudWatch(settings.period, api, calls, throttle)


def _request(expression: str, period: int, start: float, end: float) -> dict[str, object]:
    return {
        "MetricDataQueries": [{"Id": "q", "Expression": expression, "Period": period}],
        "StartTime": datetime.fromtimestamp(start, UTC),
        "EndTime": datetime.fromtimestamp(end, UTC),
        "ScanBy": "TimestampDescending",
    }


def _limit_reached(pages: Sequence[Any]) -> str:
    """The newest points come first, so what has been read by then is still of use."""
    results = (result for page in pages for result in page.get("MetricDataResults", ()))
    if sum(len(result.get("Values", ())) for result in results) >= MOST_POINTS:
        return f"more than {MOST_POINTS:,} points"
    return f"more than {_MOST_PAGES} pages" if len(pages) >= _MOST_PAGES else ""


async def _series(pages: Sequence[Any]) -> list[Series]:
    points: dict[object, list[Point]] = {}
    statuses, messages = {}, []
    for page in pages:
        messages += page.get("Messages", ())
        # A series goes on under its label on the next page, but two on one page may share a label.
        seen: Counter[str] = Counter()
        for result in page.get("MetricDataResults", ()):
            label = result.get("Label", "")
            seen[label] += 1
            times = await time_slices.mapped(result.get("Timestamps", ()), datetime.timestamp)
            pairs = list(zip(times, result.get("Values", ()), strict=False))
            found = await time_slices.mapped(pairs, Point._make)
            points.setdefault((label, seen[label]), []).extend(found)
            statuses[label, seen[label]] = result.get("StatusCode", "Complete")
            messages += result.get("Messages", ())
    faults = sorted(set(statuses.values()) - {"Complete"})
    faults += dict.fromkeys(f"{each.get('Code')}: {each.get('Value')}" for each in messages)
    if pages[-1].get("NextToken"):
        faults.append(_limit_reached(pages))
    missing = f"CloudWatch reports {one_line('; '.join(faults))}" if faults else ""
    if missing and not any(points.values()):
        raise PluginError(missing)
    return [Series(points=tuple(each), missing=missing) for each in points.values() if each]
