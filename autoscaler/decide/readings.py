"""What a query's answer is worth: which of its points are finished, current and finite."""

import enum
import itertools
import math
from collections.abc import Sequence
from operator import attrgetter

from attrs import evolve, frozen

from autoscaler.sdk import PluginError, Point, Series
from autoscaler.text.duration import span

EMPTY = "the query returned no data"
LATE_SAMPLES = 15.0
"""Collectors such as Telegraf and Datadog's agent send their samples this long after the fact."""

# Prometheus's lookback, and the longest period in common use.
_USUAL_SILENCE = 300.0
_USUAL_STEP = 60.0
_LEAST_PATIENCE = 60.0
_ROUNDING = 0.001
_GAPS_MEASURED = 20
# A plugin that has no time to give may put 0 there, or count its points.
_UNDATED_FROM = 10 * 365 * 86_400.0
_TIME, _VALUE, _WARMING, _MISSING = map(attrgetter, ("time", "value", "warming", "missing"))


class Uses(enum.Enum):
    """Which points a strategy looks at."""

    NONE = enum.auto()
    NEWEST = enum.auto()
    EACH = enum.auto()
    """It counts them, so each point is a reading of its own."""
    UNKNOWN = enum.auto()
    """A plugin's, which is given them all."""


@frozen(kw_only=True, weakref_slot=False)
class SeriesProgress:
    """A series' newest point, and when we saw it move. It does not trust the source's clock."""

    time: float
    """The time of its newest point, on the source's clock."""
    first_seen: float
    """When that point first came, on ours."""
    advanced: float
    """When it last gained a point, if we have seen it do so."""
    mark: float
    """What `time` was then."""


@frozen(kw_only=True)
class Reading:
    """The one series of an answer, oldest point first."""

    series: Series
    progress: SeriesProgress


@frozen
class NoData:
    """An answer with no series, or with one that has ended."""

    reason: str = EMPTY
    progress: SeriesProgress | None = None
    partial: Series | None = None
    """What the source said, if it knows that data is missing."""


def read(
    answer: Sequence[Series], known: SeriesProgress | None, end: float, now: float
) -> Reading | NoData:
    """`end` is that of the query's window, and `known` comes from the check's last answer."""
    found = [_in_order(each, end) for each in answer if each.points]
    if len(found) > 1:
        # As when a deploy has changed a label, and the old series is still in the window.
        live = [each for each in found if not _is_overdue(each, end)]
        found = live or [max(found, key=lambda each: each.points[-1].time)]
    partial = min(filter(_MISSING, answer), key=_WARMING) if any(map(_MISSING, answer)) else None
    if not found:
        return NoData(progress=known, partial=partial)
    if len(found) > 1:
        raise PluginError(too_many(len(found)))
    (series,) = found
    progress = _progress(series, known, now)
    # A series that runs late still gains points, and one that has ended does not.
    if _is_overdue(series, end) and now - progress.advanced > _patience(series):
        age = span(_age(series, end))
        return NoData(f"its series has ended: the newest point is {age} old", progress, partial)
    if partial:
        series = evolve(series, missing=partial.missing, warming=partial.warming)
    return Reading(series=series, progress=progress)


def too_many(series: int) -> str:
    return f"it returned {series} series; aggregate them into one"


def finite(series: Series, uses: Uses) -> Series:
    """The points that a strategy is given. Older ones that it would have used make it partial."""
    points = series.points
    if all(map(math.isfinite, map(_VALUE, points))):
        return series
    if uses is not Uses.NONE and not math.isfinite(points[-1].value):
        raise PluginError(f"it returned {_name(points[-1])}")
    series = evolve(series, points=tuple(each for each in points if math.isfinite(each.value)))
    if uses in (Uses.NONE, Uses.NEWEST) or series.missing:
        return series
    bad = next(each for each in points if not math.isfinite(each.value))
    return evolve(series, missing=f"it returned {_name(bad)} earlier in the window")


def whole_buckets(series: Series, start: float, end: float) -> Series:
    """Leave out the buckets that a range cuts, since part of a sum reads as a fall in load."""
    if not (period := series.period):
        return series
    points = sorted((p for p in series.points if start <= p.time <= end - period), key=_TIME)
    # Late samples only add to a sum, so a bucket that is no lower than the last can stand.
    just_ended = len(points) > 1 and end - points[-1].time - period < LATE_SAMPLES
    if just_ended and points[-1].value < points[-2].value:
        points.pop()
    return evolve(series, points=tuple(points))


def range_for_buckets(period: float) -> float:
    """The shortest range that holds a whole bucket with all of its samples, wherever it ends."""
    return 2 * period + LATE_SAMPLES


def _in_order(series: Series, end: float) -> Series:
    points = tuple(sorted(series.points, key=_TIME))
    if (newest := points[-1].time) <= max(end - _UNDATED_FROM, 0) and newest < end:
        points = tuple(Point(time - newest + end, value) for time, value in points)
    return series if points == series.points else evolve(series, points=points)


def _age(series: Series, end: float) -> float:
    return end - series.points[-1].time - series.period


def _is_overdue(series: Series, end: float) -> bool:
    return (age := _age(series, end)) > _LEAST_PATIENCE and age > _patience(series)


def _gaps(series: Series) -> list[float]:
    if len(series.points) < 2:
        return []
    times = map(_TIME, series.points[-_GAPS_MEASURED - 1 :])
    return [later - earlier for earlier, later in itertools.pairwise(times) if later > earlier]


def _patience(series: Series) -> float:
    """A minute for a point a second, 8 for one a minute, and 20 for one in five or a lone one."""
    spacing = max(max(_gaps(series), default=_USUAL_SILENCE), series.period, 1)
    return min(_LEAST_PATIENCE * spacing, _USUAL_SILENCE + 3 * spacing)


def _progress(series: Series, known: SeriesProgress | None, now: float) -> SeriesProgress:
    time, gaps = series.points[-1].time, _gaps(series)
    if known is None or known.first_seen > now:
        return SeriesProgress(time=time, first_seen=now, advanced=-math.inf, mark=time)
    first_seen = known.first_seen if time == known.time else now
    # Points move by less than a step as the window slides, even if the series has ended.
    if time - known.mark >= max(min(gaps, default=_USUAL_STEP), 1) - _ROUNDING / 2:
        return SeriesProgress(time=time, first_seen=first_seen, advanced=now, mark=time)
    mark = min(known.mark, time)
    return SeriesProgress(time=time, first_seen=first_seen, advanced=known.advanced, mark=mark)


def _name(point: Point) -> str:
    return "NaN" if math.isnan(point.value) else "infinity"
