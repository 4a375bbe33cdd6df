"""Turns a source's points into one value for each step, and those into a trace's CSV."""

import itertools
import math
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from attrs import define, field

from autoscaler.sdk import PluginError, Point

_LARGEST = 1e15


@define
class StepMeans:
    """A step's value is the mean of the points from its time until the next step's."""

    start: int
    end: int
    step: int
    partial: list[str] = field(factory=list)
    """What the source said that its answers leave out."""
    _sums: dict[int, tuple[float, int]] = field(factory=dict)

    @property
    def steps(self) -> range:
        return range(self.start, self.end, self.step)

    @property
    def rows(self) -> int:
        return len(self._sums)

    def add(self, points: Iterable[Point]) -> None:
        for time, value in points:
            if not math.isfinite(value):
                continue  # As from a division by zero. It is a gap, and not a load.
            if not 0 <= value <= _LARGEST:
                raise PluginError(
                    f"the query gives {value:g} at {stamp(time)}, and a load is from 0 to 1e15"
                )
            step = int(time - (time - self.start) % self.step + 0.5)
            total, count = self._sums.get(step, (0.0, 0))
            self._sums[step] = total + value, count + 1

    def gaps(self) -> list[range]:
        runs = itertools.groupby(self.steps, self._sums.__contains__)
        empty = (list(steps) for has_value, steps in runs if not has_value)
        return [range(each[0], each[-1] + self.step, self.step) for each in empty]

    def csv(self) -> Iterator[str]:
        """A gap has no row."""
        yield "time,value\n"
        for step, (total, count) in sorted(self._sums.items()):
            yield f"{stamp(step)},{total / count:.15g}\n"


def stamp(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"
