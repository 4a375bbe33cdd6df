"""What is remembered of one resource of one task: eight days of samples, in about 10 KB."""

import math
from array import array
from collections.abc import Iterable

from attrs import define, field

from autoscaler.decide.sizing.values import STEP, Kill, Resource, Sample

DAY = 86_400.0
MEMORY_SPAN = 8 * DAY
"""A week and a day, so that a weekly peak that comes late is still expected."""
_STEPS = round(MEMORY_SPAN / STEP)
_MOST_KILLS = 16
_ABSURD = 1e12


@define
class Usage:
    """A task's samples and kills."""

    resource: Resource
    newest: float = field(default=-math.inf, init=False)
    """The time of the last sample that was taken."""
    kills: list[Kill] = field(factory=list, init=False)
    _uses: "array[float]" = field(factory=lambda: array("f"), init=False)

    def observe(self, samples: Iterable[Sample]) -> None:
        """In time order. One that is not newer than `newest`, or is no amount, is left out."""
        for time, use, _ in samples:
            if self.newest < time < _ABSURD and 0 <= use < _ABSURD:
                self._uses.append(use)
                self.newest = time
        del self._uses[:-_STEPS]

    def killed(self, kill: Kill) -> None:
        if kill not in self.kills:
            self.kills = sorted([*self.kills, kill])[-_MOST_KILLS:]

    def uses(self) -> list[float]:
        return self._uses.tolist()
