"""Tells wild samples from a change in the load, which only later samples can do.

A sample far from those before it is learned at once, since it may begin a real surge. If the load
soon returns, the model goes back to a checkpoint and learns the usual load in its place.
"""

import copy
import math
import statistics
from collections import deque
from typing import Generic, NamedTuple, TypeVar

State = TypeVar("State")

# Enough for a counter reset inside `rate(x[15m])`, or one sample that fills the longest gap.
_LONGEST_RUN = 15
# Of so many steps, the median is not wild.
_MAJORITY = 2 * _LONGEST_RUN + 1
_RANGE_STEPS = 120
_LEVEL_STEPS = 5


class Sample(NamedTuple):
    """The load at one step, in instances."""

    step: int
    load: float


class Rewind(NamedTuple, Generic[State]):
    """A state to go back to, and the samples to learn from there."""

    state: State
    samples: list[Sample]


class _Usual(NamedTuple):
    """The range that the load has kept to, and the load that stands in for a wild one."""

    low: float
    high: float
    load: float

    def rejects(self, load: float) -> bool:
        return _is_far_above(load, self.high) or _is_far_above(self.low, load)


class OutlierFilter(Generic[State]):
    """A filter that keeps a checkpoint of the model while some samples are in doubt."""

    def __init__(self, budget: float) -> None:
        # Bursts that recur are the load's nature, and need headroom. So only as many steps are
        # dismissed as would fit in half of the shortage budget.
        self._allowance, self._refill = float(_LONGEST_RUN), budget / 2
        self._believed: deque[float] = deque(maxlen=_RANGE_STEPS)
        self._doubted: list[Sample] = []
        self._checkpoint: State | None = None

    def observe(self, sample: Sample, state: State) -> Rewind[State] | None:
        """`state` has yet to learn the sample. A rewind's samples end with this one."""
        self._allowance = min(self._allowance + self._refill, _LONGEST_RUN)
        if self._checkpoint is None:
            if self._fits(sample.load):
                self._believed.append(sample.load)
                return None
            self._checkpoint = copy.deepcopy(state)
        self._doubted.append(sample)
        usual = self._usual(sample.load)
        if usual is None and len(self._doubted) < 2 * _MAJORITY:
            return None
        rewind = self._without_wild(self._checkpoint, usual) if usual else None
        self._believed.extend(each.load for each in (rewind.samples if rewind else self._doubted))
        self._checkpoint, self._doubted = None, []
        return rewind

    def _fits(self, load: float) -> bool:
        """The first sample has nothing to be compared with, so it is always in doubt."""
        if not self._believed:
            return False
        last = self._believed[-1]
        # Nearly every sample is near the last, which saves looking for the range.
        return not (_Usual(last, last, last).rejects(load) and self._before().rejects(load))

    def _before(self) -> _Usual:
        loads = list(self._believed)
        return _Usual(min(loads), max(loads), statistics.median(loads[-_LEVEL_STEPS:]))

    def _usual(self, newest: float) -> _Usual | None:
        """Known once the load is back in its range, or has stayed somewhere else."""
        if self._fits(newest):
            return self._before()
        if len(self._doubted) < _MAJORITY:
            return None
        loads = [each.load for each in self._doubted]
        median = statistics.median_low(loads)
        usual = _Usual(median, median, median)
        # Wild samples drag the median to one end of the others.
        typical = statistics.median(each for each in loads if not usual.rejects(each))
        return None if usual.rejects(newest) else usual._replace(load=typical)

    def _without_wild(self, checkpoint: State, usual: _Usual) -> Rewind[State] | None:
        wild = sum(usual.rejects(each.load) for each in self._doubted)
        if not 0 < wild <= self._allowance:
            return None
        self._allowance -= wild
        samples = [
            Sample(step, usual.load if usual.rejects(load) else load)
            for step, load in self._doubted
        ]
        return Rewind(checkpoint, samples)


def _is_far_above(load: float, other: float) -> bool:
    """Over 2.25 times, and more at small loads, where chance alone gives such ratios."""
    return math.sqrt(load) > 1.5 * math.sqrt(other) + 0.5
