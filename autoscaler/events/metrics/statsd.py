"""Metrics as the lines of statsd and of DogStatsD, named as nomad-autoscaler names them."""

import re
from collections.abc import Sequence

from autoscaler.events.metrics.exposition import Exposition
from autoscaler.events.metrics.store import MetricKind, MetricSeries

_TYPES = {MetricKind.COUNTER: "c", MetricKind.GAUGE: "g", MetricKind.TIMER: "ms"}
# Names come from users, and these would end a field or a line.
_IN_A_NAME = re.compile(r"[\s:|@#\x00-\x1f]")
_IN_A_TAG = re.compile(r"[\s,|#\x00-\x1f]")


def statsd_line(naming: Exposition, series: MetricSeries, value: float) -> str:
    """It has no labels, so their values go into the name."""
    name = ".".join([naming.name(series), *naming.labels(series).values()])
    return f"{_IN_A_NAME.sub('_', name)}:{value:f}|{_TYPES[series.kind]}"


def dogstatsd_line(naming: Exposition, series: MetricSeries, value: float) -> str:
    pairs = (f"{key}:{each.replace(':', '_')}" for key, each in naming.labels(series).items())
    tags: Sequence[str] = [
        _IN_A_TAG.sub("_", tag) for tag in (*naming.settings.dogstatsd_tags, *pairs)
    ]
    number = f"{value:f}" if series.kind is MetricKind.TIMER else f"{value:.15g}"
    line = f"nomad-autoscaler.{series.name}:{number}|{_TYPES[series.kind]}"
    return f"{line}|#{','.join(tags)}" if tags else line
