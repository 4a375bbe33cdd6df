"""Cost against shortage: the part of the plane that is worth showing, and a chart in text."""

import math
from collections.abc import Iterator

from attrs import frozen

from autoscaler.sim.score import Score
from autoscaler.tune.search import shortage
from autoscaler.tune.tuning import Tuning

_ROWS = 12
_GUTTER = 10


@frozen
class Frame:
    """The part of the plane of cost and shortage that a chart shows."""

    most_short: float
    least_hours: float
    most_hours: float

    @classmethod
    def of(cls, tuning: Tuning) -> "Frame":
        """Trials far from the budget would squeeze the ones that matter into a corner."""
        marked = (tuning.written.first, tuning.best.first)
        right = max(3 * tuning.budget, *(1.1 * shortage(each) for each in marked), 0.001)
        right = min(_round_up(right / 4) * 4, 1.0)
        shown = [hours(each.score) for each in tuning.trials if each.shortage <= right]
        top = min(max(shown), 1.25 * max(map(hours, marked)))
        step = _round_up(max(top - min(shown), 0.02 * top, 0.1) / 4)
        # The bottom is rounded down, which may take the next size of step.
        while (low := math.floor(min(shown) / step) * step) + 4 * step < top:
            step = _round_up(1.01 * step)
        return cls(right, low, low + 4 * step)

    def place(self, score: Score) -> tuple[float, float] | None:
        """As shares of the width and of the height. None if it is outside."""
        across = shortage(score) / self.most_short
        up = (hours(score) - self.least_hours) / (self.most_hours - self.least_hours)
        return (across, max(up, 0)) if max(across, up) <= 1 + 1e-9 else None

    def short_label(self, share: float) -> str:
        return f"{100 * share * self.most_short:.4g}%"

    def hours_label(self, share: float) -> str:
        value = self.least_hours + share * (self.most_hours - self.least_hours)
        return f"{value:,.2f}".rstrip("0").rstrip(".")


def hours(score: Score) -> float:
    return score.instance_seconds / 3600


def draw(tuning: Tuning, best_name: str, width: int) -> Iterator[str]:
    frame, last = Frame.of(tuning), max(min(width, 100) - _GUTTER - 6, 32) // 4 * 4
    grid = [[" "] * (last + 1) for _ in range(_ROWS + 1)]
    for row in grid:
        row[round(tuning.budget / frame.most_short * last)] = ":"
    marks = [
        *((each.score, ".") for each in tuning.trials),
        *((each.score, "o") for each in tuning.unbeaten),
        (tuning.written.first, "W"),
        (tuning.best.first, "*"),
    ]
    for score, mark in marks:
        if place := frame.place(score):
            grid[round(place[1] * _ROWS)][round(place[0] * last)] = mark
    yield "Instance-hours against time short, on the first part"
    for number in reversed(range(_ROWS + 1)):
        label = "" if number % (_ROWS // 4) else frame.hours_label(number / _ROWS)
        yield f"{label:>{_GUTTER - 2}} |{''.join(grid[number])}".rstrip()
    yield " " * (_GUTTER - 1) + "+" + "-" * (last + 1)
    labels = (frame.short_label(quarter / 4).ljust(last // 4) for quarter in range(5))
    yield (" " * _GUTTER + "".join(labels)).rstrip()
    yield f"{'':{_GUTTER}}* {best_name}  W as written  o unbeaten  . other trials  : budget"


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return power * next(each for each in (1, 1.5, 2, 2.5, 5, 10) if each * power >= value)
