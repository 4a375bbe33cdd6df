"""The grounds for a task's size: its use, by one strategy or another, and what has befallen it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from autoscaler.decide.sizing.profile import Profile
from autoscaler.decide.sizing.strategies import OURS
from autoscaler.decide.sizing.usage import LONG_SPAN, SPAN, Rise, Usage
from autoscaler.decide.sizing.values import Resource, SizingRule, TaskSize

_MARGIN = 0.1
# Enough for memory that stays level.
_THIN_MARGIN = 0.05
# For use that the samples show only in part.
_WIDE_MARGIN = 0.25
_AFTER_KILLS_AT_TWO_SIZES = 0.5
_LEAST_MB_SPARE, _LEAST_MB_AFTER_A_KILL = 8, 32
_AT_ITS_LIMIT = 0.98
_DAY = 86_400.0
# Nomad forgets a kill within hours, but the rise that answered it stays in the history.
_RISE_HOLDS = {Resource.MEMORY: SPAN, Resource.CPU: _DAY}


class Need(NamedTuple):
    """One ground for a size. The gap between its two numbers keeps a task from flapping."""

    size: float
    """The task shrinks no further than this."""
    least: float
    """With less than this it grows to `size`. It is 0 for a ground that only holds a task up."""
    reason: str
    is_a_risk: bool = False
    """With less than `least` it may be killed."""


def of_use(usage: Usage, use: Profile, task: TaskSize, rule: SizingRule) -> Iterator[Need]:
    if rule.strategy != OURS:
        yield _by_one_figure(use, rule, usage.resource)
    elif usage.resource is Resource.MEMORY:
        yield from _of_memory(usage, use, task)
    else:
        yield from _of_cpu(usage, use, task)


def of_events(usage: Usage, use: Profile | None, task: TaskSize, now: float) -> Iterator[Need]:
    """These hold whatever the strategy."""
    # What came before a release that lowered its use happened to another program.
    since = task.released if use and use.drop and task.released else -math.inf
    if usage.resource is Resource.MEMORY:
        yield from _of_kills(usage, task, since, now)
    if use:
        yield from _of_rises(usage, use, task, max(since, now - _RISE_HOLDS[usage.resource]))


def is_at_its_limit(use: Profile, task: TaskSize) -> bool:
    """If so, it may need more memory than it can show."""
    return use.peak >= _AT_ITS_LIMIT * (task.limit or math.inf)


def _by_one_figure(use: Profile, rule: SizingRule, resource: Resource) -> Need:
    if rule.strategy == "app-sizing-avg":
        level, what = use.mean, "its use averages"
    elif rule.strategy == "app-sizing-max" or rule.percentile > 99:
        level, what = use.peak, "its use peaks at"
    else:
        level = use.by_load[math.ceil(rule.percentile)]
        what = f"{rule.percentile:g}% of its load is at or under"
    return _above(level, _MARGIN, f"{what} {level:.0f} {resource.unit}")


def _of_memory(usage: Usage, use: Profile, task: TaskSize) -> Iterator[Need]:
    swing = max(use.repeated_peak / max(use.median, 1) - 1, 0)
    margin = min(_THIN_MARGIN + swing / 2, _MARGIN)
    margin = _WIDE_MARGIN if _is_seen_in_part(usage, task) else margin
    peak = _above(use.peak, margin, f"its use peaks at {use.peak:.0f} MB")
    peak = peak._replace(size=max(peak.size, use.peak + _LEAST_MB_SPARE))
    if task.limit and task.limit > task.reserved:
        # Brief peaks are what memory_max is for. But Nomad ignores it unless oversubscription is
        # on, so they still keep the task from shrinking.
        yield peak._replace(least=0)
        yield _above(use.busiest_hour, margin, _busy(use, Resource.MEMORY))
    else:
        yield peak._replace(is_a_risk=bool(task.limit))
    if task.limit and is_at_its_limit(use, task):
        # Without `reserved` in the samples, nothing would keep the task at a wider margin.
        size = max(peak.size, task.limit * (1 + _WIDE_MARGIN) if usage.reserved else 0)
        why = f"its use of {use.peak:.0f} MB leaves no room under its limit of {task.limit} MB"
        yield Need(size, math.inf, why)
    yield from _of_its_start(usage, task)


def _of_cpu(usage: Usage, use: Profile, task: TaskSize) -> Iterator[Need]:
    why = f"its use is at or under {use.high:.0f} MHz 95% of the time"
    # In a short history the percentile is the peak, which may be no more than the task's start.
    lasting = min(use.high, use.highest[2]) if len(use.highest) > 2 else 0
    # If bursts fill about a twentieth of the time, the 95th percentile leaps up and down.
    yield Need(use.higher, 0, f"its use is at or under {use.higher:.0f} MHz 97% of the time")
    if task.limit:
        # A mean over five minutes hides throttling, and cannot show a need above the limit.
        busiest = use.busiest_hour
        yield Need(use.high * (1 + _WIDE_MARGIN), lasting * (1 + _MARGIN), why)
        yield Need(busiest * (1 + _WIDE_MARGIN), busiest * (1 + _MARGIN), _busy(use, Resource.CPU))
        yield from _of_its_start(usage, task)
    else:
        margin = _WIDE_MARGIN if _is_seen_in_part(usage, task) else _MARGIN
        yield Need(use.high * (1 + margin), lasting * (1 + _THIN_MARGIN), why)
        yield Need(use.busiest_hour, use.busiest_hour, _busy(use, Resource.CPU))
        # A surge may well go on, so it is met with a margin, and long before a percentile moves.
        why = f"it has used {use.surge:.0f} MHz for half of the last hour"
        yield Need(use.surge * (1 + margin), use.surge, why)


def _of_its_start(usage: Usage, task: TaskSize) -> Iterator[Need]:
    """A resize starts the task again, however long ago it last did."""
    start = usage.start_up
    if start and start.time >= max(usage.newest - LONG_SPAN, task.released or -math.inf):
        why = f"it takes {start.use:.0f} {usage.resource.unit} to start"
        yield Need(start.use * (1 + _THIN_MARGIN), 0, why)


def _of_kills(usage: Usage, task: TaskSize, since: float, now: float) -> Iterator[Need]:
    # A kill counts for a week whatever is released, and for a month if nothing is.
    since = max(since, now - LONG_SPAN, min(task.released or -math.inf, now - SPAN))
    if kills := [each for each in usage.kills if each.time >= since]:
        limit = max(each.limit for each in kills)
        size = _after_a_kill(limit, _AFTER_KILLS_AT_TWO_SIZES if len(kills) > 1 else _WIDE_MARGIN)
        is_answered = (task.limit or task.reserved) >= limit * (1 + _MARGIN)
        why = f"it was killed for want of memory at {limit} MB"
        yield Need(size, 0 if is_answered else math.inf, why, is_a_risk=True)


def _of_rises(usage: Usage, use: Profile, task: TaskSize, since: float) -> Iterator[Need]:
    rises = list(usage.rises)
    # The latest has yet to reach the samples.
    if usage.reserved and round(usage.reserved) < task.reserved:
        rises.append(Rise(usage.reserved_at, usage.reserved, task.reserved))
    for _, before, after in (each for each in rises if each.time >= since):
        why = f"it was lately raised from {before:.0f} {usage.resource.unit}"
        for_use = use.peak * (1 + _WIDE_MARGIN) + _LEAST_MB_SPARE
        if after <= math.ceil(max(for_use, _after_a_kill(before, _AFTER_KILLS_AT_TWO_SIZES))):
            yield Need(after, 0, why)
        elif usage.resource is Resource.MEMORY:
            # So large a leap is no advice of ours, but such as `job run` putting its size back.
            yield Need(_after_a_kill(before, _WIDE_MARGIN), 0, why)


def _is_seen_in_part(usage: Usage, task: TaskSize) -> bool:
    """Runs differ with their input and fall between scrapes, and part of a day is not a day."""
    return task.runs_to_an_end or usage.history < _DAY


def _after_a_kill(limit: float, margin: float) -> float:
    return limit + max(limit * margin, _LEAST_MB_AFTER_A_KILL)


def _above(level: float, margin: float, reason: str) -> Need:
    return Need(level * (1 + margin), level * (1 + margin / 2), reason)


def _busy(use: Profile, resource: Resource) -> str:
    return f"it used {use.busiest_hour:.0f} {resource.unit} in its busiest hour"
