"""The `influxdb` source, for InfluxDB 1.x."""

import base64
import hmac
import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from attrs import evolve, frozen

from autoscaler.apm import influxql
from autoscaler.apm.endpoint import Endpoint, http_date
from autoscaler.apm.influxql import Plan
from autoscaler.apm.kit import Kit
from autoscaler.apm.limits import about, within_limit
from autoscaler.apm.values import Samples, one_line
from autoscaler.config import source_influxdb, sources
from autoscaler.decide.readings import whole_buckets
from autoscaler.decide.settings import BadSetting
from autoscaler.net.http import Reply
from autoscaler.sdk import Config, PluginError, Point, Query, Series

_TOKEN_LIFETIME = 120


@frozen
class InfluxDb:
    """A metric source on InfluxDB 1.x."""

    settings: source_influxdb.Settings
    endpoint: Endpoint
    now: Callable[[], float]

    async def query(self, query: Query) -> Sequence[Series]:
        """The query states its own time range, so the check's window is not sent."""
        sources.check_query("influxdb", query.text, instant=query.start == query.end)
        plan, now = influxql.plan(query.text), self.now()
        text = f"{plan.text}; {plan.last_sample}" if plan.last_sample else plan.text
        try:
            source_influxdb.check_query(text)
        except BadSetting:
            # The guard reads slashes strictly, and the query itself has passed it.
            plan = evolve(plan, last_sample="")
            source_influxdb.check_query(text := plan.text)
        params = [("db", self.settings.database), ("q", text), ("epoch", "ms")]
        token = self._token() if self.settings.shared_secret else ""
        header = ("Authorization", f"Bearer {token}") if token else None
        reply = await self.endpoint.request("/query", params, about=about(query), header=header)
        own = slice(1 if plan.last_sample else None)
        found = await self.endpoint.read(reply, partial(_results, own), token)
        last = None
        if plan.last_sample and found:
            dates = await self.endpoint.read(reply, partial(_results, slice(1, 2)), token)
            last = max((point.time for each in dates for point in each.points), default=None)
        return [_dated(each, plan, last, now, reply) for each in found]

    def _token(self) -> str:
        # Not PyJWT, which writes a warning among the log's lines for a secret under 32 bytes.
        claims = {"username": self.settings.username, "exp": int(self.now()) + _TOKEN_LIFETIME}
        parts = ({"alg": "HS256", "typ": "JWT"}, claims)
        signed = b".".join(_base64(json.dumps(part).encode()) for part in parts)
        key = self.settings.shared_secret.encode(errors="surrogateescape")
        return (signed + b"." + _base64(hmac.digest(key, signed, "sha256"))).decode()


def connect(config: Config, kit: Kit) -> InfluxDb:
    settings = source_influxdb.parse(config)
    return InfluxDb(settings, Endpoint.open("InfluxDB", settings.server, kit), kit.now)


def _base64(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _dated(series: Series, plan: Plan, last: float | None, now: float, reply: Reply) -> Series:
    if plan.period:
        # The server's own clock cuts its buckets, and may be on either side of ours.
        clocks = (now, *filter(None, [http_date(reply.headers.get("Date", ""))]))
        points = series.points
        if last is not None and not series.missing:
            points = tuple(point for point in points if point.time <= last)
        buckets = evolve(series, points=points, period=plan.period)
        return whole_buckets(buckets, max(clocks) - plan.starts_ago, min(clocks) - plan.ends_ago)
    if plan.is_summary:
        time = now - plan.ends_ago if last is None else last
        return evolve(series, points=tuple(Point(time, each.value) for each in series.points))
    return series


def _results(statements: slice, answer: Any) -> list[Samples]:
    results = within_limit(answer.get("results"))[statements]
    for part in (answer, *results):
        if part.get("error"):
            raise PluginError(f"InfluxDB could not run the query: {one_line(part['error'])}")
    tables = ((table, result) for result in results for table in result.get("series") or ())
    return [_series(table, result) for table, result in within_limit(tables)]


def _series(table: Any, result: Any) -> Samples:
    columns = table["columns"]
    others = [name for name in columns if name != "time"]
    if "time" not in columns or not others:
        raise PluginError(
            f"the result needs a time column and another, and has {one_line(columns)}"
        )
    time, value = columns.index("time"), columns.index("value" if "value" in others else others[0])
    cut = table.get("partial") or result.get("partial")
    missing = "InfluxDB cut the result short at its max-row-limit" if cut else ""
    return Samples(table.get("values"), (time, value), missing)
