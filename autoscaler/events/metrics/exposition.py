"""Renders the metrics as JSON and for Prometheus, in nomad-autoscaler's names and shapes.

Ten thousand policies make tens of megabytes. So both come in parts, between which other tasks may
run and the metrics may change.
"""

import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import TypeVar

from attrs import frozen
from prometheus_client import ProcessCollector, generate_latest

from autoscaler.config.agent import Telemetry
from autoscaler.events.metrics.store import BUCKET_SECONDS, MetricKind, Metrics, MetricSeries

T = TypeVar("T")

PROMETHEUS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# nomad-autoscaler puts the host into these names. Our own gauges are named alike on every host.
_NAMED_BY_HOST = ("policy.total_num", "policy.queue.cluster", "policy.queue.horizontal")
_SERIES_PER_PART = 250
_TYPES = {MetricKind.COUNTER: "counter", MetricKind.GAUGE: "gauge", MetricKind.TIMER: "summary"}
_JSON_LISTS = {
    "Gauges": MetricKind.GAUGE,
    "Counters": MetricKind.COUNTER,
    "Samples": MetricKind.TIMER,
}


@frozen
class Exposition:
    """The metrics, under the names that the telemetry settings give them."""

    metrics: Metrics
    settings: Telemetry
    hostname: str

    def as_json(self) -> Iterator[bytes]:
        """The last finished bucket, or the current one while there is none."""
        current = int(self.metrics.now() // BUCKET_SECONDS)
        number = max(current - 1, min(int(self.metrics.started // BUCKET_SECONDS), current))
        start = number * BUCKET_SECONDS
        stamp = f"{datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M:%S} +0000 UTC"
        yield f'{{"Timestamp":"{stamp}","PrecisionGauges":[],"Points":[]'.encode()
        for key, kind in _JSON_LISTS.items():
            yield f',"{key}":['.encode()
            comma = b""
            for part in _parts(self._in_order(kind)):
                rows = [self._row(series, start) for series in part]
                listed = json.dumps([row for row in rows if row], separators=(",", ":"))[1:-1]
                yield listed.encode() and comma + listed.encode()
                comma = b"," if listed else comma
            yield b"]"
        yield b"}"

    def _in_order(self, kind: MetricKind) -> Iterator[MetricSeries]:
        for members in self.metrics.by_name():
            if (first := next(members, None)) and first.kind is kind:
                yield from sorted([first, *members], key=lambda series: series.key)

    def _row(self, series: MetricSeries, start: float) -> dict[str, object] | None:
        if series.kind is MetricKind.GAUGE:
            figures = {"Value": series.value}
        elif values := series.between(start, start + BUCKET_SECONDS):
            figures = _summary(values)
        else:
            return None
        return {"Name": self.name(series), **figures, "Labels": self.labels(series)}

    def as_prometheus(self) -> Iterator[bytes]:
        now, retention = self.metrics.now(), self.settings.prometheus_retention_time or math.inf
        for members in self.metrics.by_name():
            # A gauge holds for as long as what it describes exists.
            live = (
                s for s in members if s.kind is MetricKind.GAUGE or now - s.updated <= retention
            )
            name = form = ""
            for part in _parts(live):
                if not name:
                    name = re.sub(r"[^a-zA-Z0-9_]", "_", self.name(part[0]))
                    form = self._form(part[0].label_names)
                    yield f"# HELP {name} {name}\n# TYPE {name} {_TYPES[part[0].kind]}\n".encode()
                yield "".join(_lines(name, form, part, now)).encode(errors="replace")
        yield generate_latest(ProcessCollector(registry=None))

    def _form(self, label_names: Sequence[str]) -> str:
        """The labels, as a format for a series' key."""
        values = {name: f"{{{index}}}" for index, name in enumerate(label_names, 1)}
        if self.settings.enable_hostname_label:
            values["host"] = _escaped(self.hostname).replace("{", "{{").replace("}", "}}")
        return ",".join(f'{name}="{values[name]}"' for name in sorted(values))

    def name(self, series: MetricSeries) -> str:
        plain = self.settings.disable_hostname or self.settings.enable_hostname_label
        host = "" if plain or series.name not in _NAMED_BY_HOST else f"{self.hostname}."
        return f"nomad-autoscaler.{host}{series.name}"

    def labels(self, series: MetricSeries) -> dict[str, str]:
        labels = dict(series.labels)
        if self.settings.enable_hostname_label:
            labels["host"] = self.hostname
        return labels


def _parts(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while part := list(itertools.islice(rest, _SERIES_PER_PART)):
        yield part


def _pairs(form: str, part: Sequence[MetricSeries]) -> list[str]:
    """Each series' labels, as they go between braces."""
    keys = [series.key for series in part]
    if _escaped(text := "".join(map("".join, keys))) != text:
        keys = [tuple(map(_escaped, key)) for key in keys]
    return list(itertools.starmap(form.format, keys))


def _lines(name: str, form: str, part: Sequence[MetricSeries], now: float) -> Iterator[str]:
    """Written out here, since prometheus_client is too slow for a quarter of a million lines."""
    timers, comma = part[0].kind is MetricKind.TIMER, "," if form else ""
    for series, pairs in zip(part, _pairs(form, part), strict=True):
        labels = f"{{{pairs}}}" if pairs else ""
        if not timers:
            yield f"{name}{labels} {float(series.value)}\n"
            continue
        start = f"{name}{{{pairs}{comma}quantile="
        p50, p90, p99 = _quantiles(series.since(now - BUCKET_SECONDS))
        yield (
            f'{start}"0.5"}} {p50}\n{start}"0.9"}} {p90}\n{start}"0.99"}} {p99}\n'
            f"{name}_sum{labels} {series.value}\n{name}_count{labels} {series.count}.0\n"
        )


def _quantiles(values: Sequence[float]) -> Sequence[str]:
    if len(values) < 2:
        return (f"{values[0]:.6g}" if values else "NaN",) * 3
    ranked = sorted(values)
    return [f"{ranked[math.ceil(share * len(ranked)) - 1]:.6g}" for share in (0.5, 0.9, 0.99)]


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


def _summary(values: list[float]) -> dict[str, float]:
    count, total = len(values), sum(values)
    spread = sum(value * value for value in values) - total**2 / count
    return {
        "Count": count,
        "Rate": total / BUCKET_SECONDS,
        "Sum": total,
        "Min": min(values),
        "Max": max(values),
        "Mean": total / count,
        "Stddev": math.sqrt(max(spread, 0) / (count - 1)) if count > 1 else 0,
    }
