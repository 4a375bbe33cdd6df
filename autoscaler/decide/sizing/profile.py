"""The figures of a task's use that advice is made from.

They are worked out from a run of samples, one for each step, oldest first.
"""

import bisect
import itertools
import math
import operator
from array import array
from collections.abc import Sequence
from functools import cache

from attrs import define, evolve, field, frozen

from autoscaler.decide.sizing.values import STEP

GAP = -1.0
"""Stands for a step without a sample. It is below any use, so `max` passes over it."""
HOUR, DAY = round(3600 / STEP), round(86_400 / STEP)
"""In steps."""
_HALF_LIFE = 2 * DAY


@frozen(kw_only=True)
class Profile:
    """How a task behaves. Where a sample is weighed, its weight halves every two days."""

    median: float
    mean: float
    """Weighed."""
    high: float
    higher: float
    """The weighed 95th and 97th percentiles."""
    busiest_hour: float
    """The most that it kept up for an hour, in all, of any two."""
    surge: float = 0.0
    """The most that it kept up for half of the last hour."""
    highest: tuple[float, ...]
    """Its three highest samples, the peak first."""
    repeated_peak: float
    """The second highest of its days' peaks, which a lone spike does not move."""
    by_load: Sequence[float] = field(repr=False)
    """For each whole percentile, the level at or under which that share of its work was done."""
    drop: float = 0.0
    """By how much its last release lowered its use. Older samples count for that much less."""

    @property
    def peak(self) -> float:
        return self.highest[0]


@define
class ProfileCache:
    """Sorting a week takes a millisecond, so it is done once for each hour of the clock.

    The samples since then count towards the peak and the busiest hour at once.
    """

    _settled: tuple[object, Profile] | None = None
    _latest: tuple[object, Profile] | None = None

    def of(self, uses: Sequence[float], last: int, released: float | None) -> Profile:
        """`last` is the step of the last of `uses`."""
        if self._latest and self._latest[0] == (last, released):
            return self._latest[1]
        first = last - len(uses) + 1
        old = 0 if released is None else min(max(math.ceil(released / STEP) - first, 0), len(uses))
        # While a task or its release is new, each sample changes the picture.
        fresh = last % HOUR if len(uses) - old > DAY else 0
        if not self._settled or self._settled[0] != (last - fresh, old):
            self._settled = (last - fresh, old), _profile(uses[: len(uses) - fresh], old)
        profile = self._settled[1]
        if fresh:
            hour = _busiest_hour(uses[-fresh - 2 * HOUR + 1 :], profile.busiest_hour)
            highest = sorted([*profile.highest, *uses[-fresh:]], reverse=True)[:3]
            profile = evolve(profile, busiest_hour=hour, highest=_without_gaps(highest))
        lately = sorted(uses[max(len(uses) - HOUR, old) :], reverse=True)
        profile = evolve(profile, surge=max([0.0, *lately[HOUR // 2 - 1 : HOUR // 2]]))
        self._latest = (last, released), profile
        return profile


def _profile(given: Sequence[float], old: int) -> Profile:
    """The first `old` samples are from before the last release."""
    uses = list(given)
    if drop := _drop(uses[:old], uses[old:]):
        uses[:old] = (use if use == GAP else max(use - drop, 0.0) for use in uses[:old])
    order = sorted(range(len(uses)), key=uses.__getitem__)[uses.count(GAP) :]
    ranked = list(map(uses.__getitem__, order))
    weights = list(map(_weights()[: len(uses)].__getitem__, order))
    time = list(itertools.accumulate(weights))
    work = list(itertools.accumulate(map(operator.mul, ranked, weights)))
    days = sorted(max(uses[max(end - DAY, 0) : end]) for end in range(len(uses), 0, -DAY))
    return Profile(
        median=ranked[len(ranked) // 2],
        mean=work[-1] / time[-1],
        high=ranked[bisect.bisect_left(time, 0.95 * time[-1])],
        higher=ranked[bisect.bisect_left(time, 0.97 * time[-1])],
        busiest_hour=_busiest_hour(uses, 0.0),
        highest=tuple(ranked[:-4:-1]),
        repeated_peak=_without_gaps(days)[-2:][0],
        by_load=array(
            "f", (ranked[bisect.bisect_left(work, n / 100 * work[-1])] for n in range(101))
        ),
        drop=drop,
    )


def _drop(before: Sequence[float], after: Sequence[float]) -> float:
    """How far its high use now lies under its low use before. A mere weekend leaves no gap."""
    if not (before := sorted(_without_gaps(before))):
        return 0.0
    if not (after := sorted(_without_gaps(after), reverse=True)):
        return 0.0
    low, high = before[len(before) // 20], after[len(after) // 20]
    return low - high if high < 0.9 * low else 0.0


def _busiest_hour(uses: Sequence[float], best: float) -> float:
    for end, use in enumerate(uses, 1):
        # Only a sample above the best so far can make an hour that beats it.
        if use > best and end >= HOUR:
            best = max(best, sorted(uses[max(end - 2 * HOUR, 0) : end])[-HOUR])
    return best


def _without_gaps(uses: Sequence[float]) -> tuple[float, ...]:
    return tuple(use for use in uses if use != GAP)


@cache
def _weights() -> Sequence[float]:
    """Only their ratios matter, so they double from the oldest sample on."""
    return [2 ** (step / _HALF_LIFE) for step in range(8 * DAY)]
