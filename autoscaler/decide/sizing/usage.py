"""What is remembered of one resource of one task: a week of samples in 9 KB, and its kills."""

import math
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from attrs import define, field

from autoscaler.decide.sizing.profile import GAP, HOUR, Profile, ProfileCache
from autoscaler.decide.sizing.values import STEP, Kill, Resource, Sample

SPAN = 7 * 86_400.0 + 6 * 3600.0
"""A week and six hours, so that a weekly peak that comes late is still expected."""
LONG_SPAN = 30 * 86_400.0
"""For kills and start-ups, which the samples of a quiet week do not show."""

_SPAN_STEPS = round(SPAN / STEP)
_MOST_EVENTS = 16
_START_STEPS = 3
_STANDS_OUT = 1.25
# No time or size comes near it, and anything below it fits the array.
_ABSURD = 1e12


class Rise(NamedTuple):
    """The task's reservation was raised."""

    time: float
    before: float
    after: float


@define
class Usage:
    """A task's samples, and the events that bear on its size."""

    resource: Resource
    newest: float = field(default=-math.inf, init=False)
    """The time of the last sample that was taken."""
    oldest: float = field(default=math.inf, init=False)
    """That of the first, which may be forgotten by now."""
    reserved: float | None = field(default=None, init=False)
    reserved_at: float = field(default=-math.inf, init=False)
    """These two are of the last sample that told what the task reserved."""
    kills: Sequence[Kill] = field(default=(), init=False)
    """The latest at each limit."""
    rises: Sequence[Rise] = field(default=(), init=False)
    start_up: Sample | None = field(default=None, init=False)
    """The peak of the last start that used clearly more than the rest of its first hour."""
    _uses: "array[float]" = field(factory=lambda: array("f"), init=False, repr=False)
    """One for each step up to `_last`. The first and the last are no gaps."""
    _last: int = field(default=0, init=False)
    _gaps: int = field(default=0, init=False)
    _starts: list[int] = field(factory=list, init=False)
    """The steps at which it may have started, until their first hour is over."""
    _cache: ProfileCache = field(factory=ProfileCache, init=False, repr=False, eq=False)

    def observe(self, samples: Iterable[Sample]) -> None:
        """In time order. One that is not newer than `newest`, or is no amount, is left out."""
        uses = self._uses
        for time, use, reserved in samples:
            if not (self.newest < time and abs(time) < _ABSURD and 0 <= use < _ABSURD):
                continue
            step = math.ceil(time / STEP)
            if step == self._last + 1 and uses:
                uses.append(use)
            else:
                self._place(step, use, time)
            self._last, self.newest = step, time
            if reserved and 0 < reserved < _ABSURD:
                self.reserved_at = time
                if reserved != self.reserved:
                    self._resized(reserved)
            if self._starts and step >= self._starts[0] + HOUR - 1:
                self._judge_start()
        self._forget()

    def killed(self, kill: Kill) -> None:
        """The same kill may be told any number of times."""
        if not (abs(kill.time) < _ABSURD and 0 < kill.limit < _ABSURD) or kill in self.kills:
            return
        latest = {each.limit: each for each in sorted([*self.kills, kill])}
        self.kills = sorted(latest.values())[-_MOST_EVENTS:]

    def profile(self, released: float | None) -> Profile | None:
        return self._cache.of(self._uses, self._last, released) if self._uses else None

    @property
    def history(self) -> float:
        """The seconds from its first sample to its last, gaps and all."""
        return max(self.newest - self.oldest + STEP, 0.0)

    @property
    def samples(self) -> int:
        return len(self._uses) - self._gaps

    def coverage(self, seconds: float = math.inf) -> float:
        """The share of steps with a sample, of those kept from the last `seconds`."""
        if seconds >= len(self._uses) * STEP or not self._gaps:
            return self.samples / max(len(self._uses), 1)
        steps = max(math.ceil(seconds / STEP), 1)
        return 1 - self._uses[-steps:].count(GAP) / steps

    def _place(self, step: int, use: float, time: float) -> None:
        """A sample that is not in the step after the last."""
        uses, skipped = self._uses, step - self._last - 1
        if uses and skipped < 0:
            uses[-1] = max(uses[-1], use)
            self._cache = ProfileCache()
            return
        if not uses or skipped >= _SPAN_STEPS:
            del uses[:]
            self.oldest, self._gaps = time, 0
        else:
            uses.extend(array("f", [GAP]) * skipped)
            self._gaps += skipped
        uses.append(use)
        self._starts = [step]

    def _resized(self, reserved: float) -> None:
        if self.reserved is not None:
            self._starts.append(self._last)
            if reserved > self.reserved:
                rise = Rise(self.newest, self.reserved, reserved)
                self.rises = [*self.rises, rise][-_MOST_EVENTS:]
        self.reserved = reserved

    def _judge_start(self) -> None:
        step = self._starts.pop(0)
        hour = self._uses[step - self._last - 1 :]
        if (peak := max(hour[:_START_STEPS])) > _STANDS_OUT * max(hour[_START_STEPS:]):
            self.start_up = Sample(step * STEP, peak)

    def _forget(self) -> None:
        """By whole hours of the clock, so that any two agents keep the same samples."""
        uses = self._uses
        if (excess := len(uses) - _SPAN_STEPS - self._last % HOUR) > 0:
            while uses[excess] == GAP:
                excess += 1
            self._gaps -= uses[:excess].count(GAP)
            del uses[:excess]
