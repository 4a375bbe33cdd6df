"""Puts together what several logs, and Nomad's own events, know of one period. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import attrs

from autoscaler.api.history.costs import costs_of
from autoscaler.api.history.views import History, Period, Report, Usage
from autoscaler.events.decision_log.entries import CHANGES, HOUR, Entry, EntryKind, Led, Totals
from autoscaler.text.duration import format_duration
from autoscaler.text.moments import utc_minute

# A crash alone loses up to a minute of totals.
_WORTH_TELLING = 120.0


def history_of(parts: Sequence[History], period: Period) -> History:
    # One that is being written can be in both the file and the queue.
    every = list(dict.fromkeys(entry for part in parts for entry in part.entries))
    every.sort(key=lambda entry: -entry.time)
    latest: dict[tuple[str, bool], Entry] = {}
    for entry in sorted((e for part in parts for e in part.earlier), key=lambda e: e.time):
        latest[entry.name, entry.kind in CHANGES] = entry
    # A change of the count ends whatever state came before it.
    earlier = [e for e in latest.values() if e.time >= latest.get((e.name, True), e).time]
    hours = _summed((each for part in parts for each in part.hours), by_hour=True)
    return History(
        since=period.since,
        until=period.until,
        entries=tuple(every[: period.limit]),
        more=len(every) > period.limit or any(part.more for part in parts),
        earlier=tuple(sorted(earlier, key=lambda entry: -entry.time)),
        hours=tuple(sorted(hours, key=lambda each: (each.time, each.name))),
        led=tuple(each for part in parts for each in part.led),
    )


def selected(entries: Iterable[Entry], ids: Sequence[str] | None, period: Period) -> History:
    """As a file would answer, of entries that are in none. They come oldest first."""
    wanted = set(ids or ())
    ours = [e for e in entries if (e.state != "steady" if ids is None else e.id in wanted)]
    before = (e for e in ours if e.time < period.since and e.kind in (*CHANGES, EntryKind.HELD))
    return History(
        since=period.since,
        until=period.until,
        entries=tuple(e for e in ours[::-1] if period.since <= e.time <= period.until),
        earlier=() if ids is None else tuple(before),
    )


def unlogged(led: Iterable[Led], period: Period, now: float) -> Iterator[str]:
    """A gap for the time that no log covers, which would otherwise read as a quiet one."""
    covered: dict[float, float] = defaultdict(float)
    for each in led:
        covered[each.time] += each.seconds
    start, end = whole_hours(period).since, min(period.until // HOUR * HOUR + HOUR, now)
    # From, to, and how much of that. Hours of which no log knows come as one stretch.
    holes, time = [], start
    for hour in (*sorted(each for each in covered if start <= each < end), end):
        holes.append((time, hour, hour - time))
        time = min(hour + HOUR, end)
        holes.append((hour, time, time - hour - covered.get(hour, 0)))
    if holes := [each for each in holes if each[2] > _WORTH_TELLING]:
        lost = format_duration(sum(each[2] for each in holes) // 60 * 60)
        when = f"between {utc_minute(holes[0][0])} and {utc_minute(holes[-1][1])}"
        why = "no agent was scaling then, or the log of the one that was cannot be had"
        yield f"{lost} {when} are in no log: {why}"


def whole_hours(period: Period) -> Period:
    return attrs.evolve(period, since=period.since // HOUR * HOUR)


def report_of(
    totals: Iterable[Totals], period: Period, gaps: Iterable[str], *, shadow: bool
) -> Report:
    """`shadow` says that there is a verdict even if nothing has been compared."""
    every = sorted(_summed(totals, by_hour=False), key=_worst_first)
    summed, sizes = [e for e in every if not e.unit], [e for e in every if e.unit]
    compared = any(each.agreed or each.differed or each.missed for each in summed)
    return Report(
        since=period.since,
        until=period.until,
        matched=len(summed),
        policies=tuple(map(_usage, summed[: period.limit])),
        sizes_matched=len(sizes),
        sizes=tuple(sizes[: period.limit]),
        costs=costs_of(summed),
        verdict=_verdict(summed) if shadow or compared else None,
        gaps=tuple(dict.fromkeys(gaps)),
    )


def _summed(totals: Iterable[Totals], *, by_hour: bool) -> Iterable[Totals]:
    summed: dict[tuple[str, float], Totals] = {}
    for each in totals:
        key = each.id, each.time if by_hour else 0
        summed.setdefault(key, Totals(id=each.id, name=each.name, time=each.time)).add(each)
    return summed.values()


def _worst_first(totals: Totals) -> tuple[int, float, float, str]:
    trouble = totals.short_seconds + totals.blocked_seconds + totals.failing_seconds
    # A deployment blocks every policy for moments, which must not outrank one that flaps.
    minutes = trouble / 60 + 5 * totals.reversals
    # MHz and MB do not compare.
    weight = totals.actions if totals.unit else totals.instance_seconds
    return -totals.differed - totals.missed, -minutes, -weight, totals.name


def _usage(totals: Totals) -> Usage:
    return Usage(
        **attrs.asdict(totals, recurse=False),
        instance_hours=round(totals.instance_seconds / HOUR, 3),
        fixed_instance_hours=round((totals.peak or 0) * totals.seconds / HOUR, 3),
    )


def _verdict(summed: Sequence[Totals]) -> str:
    agreed, differed, missed = (
        sum(getattr(each, name) for each in summed) for name in ("agreed", "differed", "missed")
    )
    if not (agreed or differed or missed):
        return "no verdict yet: there has been no change to compare"
    changes = f"it agreed with {agreed} of {agreed + differed} real changes"
    if not (differed or missed):
        return f"no difference: {changes}, and wanted no other"
    apart = sum(bool(each.differed or each.missed) for each in summed)
    lone = f", and wanted {missed} that nobody made" if missed else ""
    return f"it differs on {apart} of {len(summed)} policies: {changes}{lone}"
