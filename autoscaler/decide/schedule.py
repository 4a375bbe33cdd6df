"""Windows of time, opened and closed by five-field cron expressions."""

import bisect
import functools
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from attrs import define, frozen

from autoscaler.decide.cron import Cron


class _Firing(NamedTuple):
    time: float
    written: float
    """On the wall clock. It orders those that a jump of the clocks brings together."""


@frozen
class Schedule:
    """A recurring window of time, which closes either at `end` or after `duration`."""

    start: str
    end: str | None = None
    duration: float | None = None
    timezone: ZoneInfo | None = None

    @functools.cached_property
    def _firings(self) -> "tuple[_Firings, _Firings | None]":
        start = _Firings(Cron.parse(self.start), self.timezone)
        return start, None if self.end is None else _Firings(Cron.parse(self.end), self.timezone)

    def is_open(self, now: float) -> bool:
        start, end = self._firings
        minute = int(now // 60)
        if (opened := start.latest(minute)) is None:
            return False
        if end is None:
            return now < opened.time + (self.duration or 0)
        closed = end.latest(minute)
        return closed is None or opened > closed


@define
class _Firings:
    """Those of one expression. It keeps its last answer, which each tick asks for several times."""

    cron: Cron
    zone: ZoneInfo | None
    _minute: int | None = None
    _latest: _Firing | None = None

    def latest(self, minute: int) -> _Firing | None:
        """The last time, up to and including this minute, at which it fired."""
        if minute != self._minute:
            self._minute, self._latest = minute, self._find(minute * 60)
        return self._latest

    def _find(self, now: int) -> _Firing | None:
        """As cron does: a time of day comes once, even on a day that skips or repeats it."""
        local = datetime.fromtimestamp(now, self.zone or UTC)
        readings = [local]
        if local.fold:
            # The clocks have just gone back, so they have already shown later times than this.
            jump = self._jump(local.replace(fold=0).timestamp(), now)
            readings.append(datetime.fromtimestamp(jump - 60, self.zone))
        fired: list[_Firing] = []
        # The search runs on the wall clock, which has no jumps if it is called UTC.
        for found in (self.cron.latest(each.replace(tzinfo=UTC)) for each in readings):
            if found:
                fired += (_Firing(at, found.timestamp()) for at in self._times(found) if at <= now)
        return max(fired, default=None)

    def _times(self, wall: datetime) -> tuple[float, ...]:
        zone = self.zone or UTC
        first, second = (wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
        if second < first:
            # It was skipped, and so comes as the clocks jump.
            return (self._jump(second, first),)
        return (first, second) if self.cron.is_periodic else (first,)

    def _jump(self, before: float, after: float) -> int:
        """The moment between these two at which the clocks change."""
        offset = datetime.fromtimestamp(after, self.zone).utcoffset()

        def has_changed(time: int) -> bool:
            return datetime.fromtimestamp(time, self.zone).utcoffset() == offset

        minutes = range(int(before), int(after) + 60, 60)
        return minutes[bisect.bisect_left(minutes, True, key=has_changed)]
