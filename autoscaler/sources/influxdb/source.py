"""The `influxdb` source, for InfluxDB 1.x."""

import base64
import hmac
import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from attrs import evolve, frozen

from autoscaler.decide.readings import whole_buckets
from autoscaler.drivers.kit import Kit
from autoscaler.net.http import Reply
from autoscaler.net.retry_after import http_date
from autoscaler.sdk import Config, PluginError, Point, Query, Series
from autoscaler.sources.endpoint import Endpoint
from autoscaler.sources.influxdb import influxql
from autoscaler.sources.influxdb.influxql import Plan
from autoscaler.sources.influxdb.settings import DRIVER, Settings, check_query, parse
from autoscaler.sources.values import RawSeries, about, one_line, within_limit

_TOKEN_LIFETIME = 120
_Pick = Callable[[Sequence[str]], str]
"""Given the columns other than the time, names the one to read."""


@frozen
class InfluxDb:
    """A metric source on InfluxDB 1.x."""

    settings: Settings
    endpoint: Endpoint
    now: Callable[[], float]

    async def query(self, query: Query) -> Sequence[Series]:
        """The query states its own time range, so the check's window is not sent."""
        DRIVER.check_query(query.text, instant=query.start == query.end)
        now = self.now()
        plan = influxql.plan(query.text, now)
        reply, found = await self._run(plan.text, query, _value_column)
        last = None
        if plan.last_sample and found:
            _, dates = await self._run(plan.last_sample, query, lambda _: "time")
            last = max((point.time for each in dates for point in each.points), default=None)
        return [_dated(each, plan, last, now, reply) for each in found]

    async def _run(self, text: str, query: Query, pick: _Pick) -> tuple[Reply, Sequence[Series]]:
        # The plan has rewritten the text since it was checked.
        check_query(text)
        params = [("db", self.settings.database), ("q", text), ("epoch", "ms")]
        token = self._token() if self.settings.shared_secret else ""
        header = ("Authorization", f"Bearer {token}") if token else None
        reply = await self.endpoint.request("/query", params, about=about(query), header=header)
        return reply, await self.endpoint.read(reply, partial(_results, pick), token)

    def _token(self) -> str:
        # Not PyJWT, which writes a warning among the log's lines for a secret under 32 bytes.
        claims = {"username": self.settings.username, "exp": int(self.now()) + _TOKEN_LIFETIME}
        parts = ({"alg": "HS256", "typ": "JWT"}, claims)
        signed = b".".join(_base64(json.dumps(part).encode()) for part in parts)
        key = self.settings.shared_secret.encode(errors="surrogateescape")
        return (signed + b"." + _base64(hmac.digest(key, signed, "sha256"))).decode()


def connect(config: Config, kit: Kit) -> InfluxDb:
    settings = parse(config)
    return InfluxDb(settings, Endpoint.open("InfluxDB", settings.server, kit), kit.now)


def _base64(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _dated(series: Series, plan: Plan, last: float | None, now: float, reply: Reply) -> Series:
    # The server's own clock cuts its buckets, and may be on either side of ours.
    clocks = (now, *filter(None, [http_date(reply.headers.get("Date", ""))]))
    if plan.cut_at is not None and min(clocks) < plan.cut_at:
        series = evolve(series, missing="InfluxDB's clock is behind, so a bucket is unfinished")
    if plan.is_summary:
        time = min(now - plan.ends_ago, last or math.inf, plan.cut_at or math.inf)
        return evolve(series, points=tuple(Point(time, each.value) for each in series.points))
    if not plan.period:
        return series
    points = tuple(point for point in series.points if last is None or point.time <= last)
    buckets = evolve(series, points=points, period=plan.period)
    return whole_buckets(buckets, max(clocks) - plan.starts_ago, min(clocks) - plan.ends_ago)


def _value_column(columns: Sequence[str]) -> str:
    return "value" if "value" in columns else columns[0]


def _results(pick: _Pick, answer: Any) -> list[RawSeries]:
    results = within_limit(answer.get("results"))
    for part in (answer, *results):
        if part.get("error"):
            raise PluginError(f"InfluxDB could not run the query: {one_line(part['error'])}")
    tables = ((table, result) for result in results for table in result.get("series") or ())
    return [_series(table, result, pick) for table, result in within_limit(tables)]


def _series(table: Any, result: Any, pick: _Pick) -> RawSeries:
    columns = table["columns"]
    others = [name for name in columns if name != "time"]
    if "time" not in columns or not others:
        raise PluginError(
            f"the result needs a time column and another, and has {one_line(columns)}"
        )
    time, value = columns.index("time"), columns.index(pick(others))
    cut = table.get("partial") or result.get("partial")
    missing = "InfluxDB cut the result short at its max-row-limit" if cut else ""
    return RawSeries(table.get("values"), (time, value), missing)
