"""The opt-in settings that shape what the checks ask for."""

import bisect
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from attrs import frozen

from autoscaler.sdk import Direction

LONGEST = 86_400.0
"""No window or period is longer."""


class Change(NamedTuple):
    """A past change of the count, as a rate limit counts it."""

    time: float
    by: int


@frozen(kw_only=True)
class RateLimit:
    """The most that a count may change in a period: either `count` or `percent`."""

    period: float
    count: int | None = None
    percent: float | None = None

    def step_from(self, start: int) -> int:
        if self.percent is None:
            return self.count or 0
        # Rounded up either way, and at least 1, or nothing could leave zero.
        return max(math.ceil(start * Fraction(str(self.percent)) / 100), 1)


@frozen(kw_only=True)
class ScalingRules:
    """A `scale_up` or `scale_down` block: a stabilization window and rate limits."""

    direction: Direction
    window: float
    limits: tuple[RateLimit, ...]
    select: str = "max"
    """Whether the limit that allows the largest change applies, or with "min", the smallest."""
    disabled: bool = False

    def furthest(
        self, current: int, changes: Sequence[Change], now: float
    ) -> tuple[int, RateLimit]:
        """The count that the limits allow, and the limit that decides it."""
        sign = 1 if self.direction is Direction.UP else -1
        # A day can hold tens of thousands, so they are added up once for all the limits.
        newest_first = sorted(changes, reverse=True)
        totals = [0, *itertools.accumulate(each.by for each in newest_first)]

        def room(limit: RateLimit) -> int:
            moved = totals[
                bisect.bisect_left(newest_first, limit.period, key=lambda c: now - c.time)
            ]
            return max(limit.step_from(max(current - moved, 0)) - sign * moved, 0)

        limit = (max if self.select == "max" else min)(self.limits, key=room)
        return current + sign * room(limit), limit


# The defaults are those of Kubernetes.
UP = ScalingRules(
    direction=Direction.UP,
    window=0.0,
    limits=(RateLimit(count=4, period=15.0), RateLimit(percent=100, period=15.0)),
)
DOWN = ScalingRules(
    direction=Direction.DOWN, window=300.0, limits=(RateLimit(percent=100, period=15.0),)
)


@frozen(kw_only=True)
class Panic:
    """A `panic` block: grow at once when a short average is far above what runs."""

    window: float = 6.0
    stable_window: float = 60.0
    threshold: float = 2.0


@frozen(kw_only=True)
class Behavior:
    """A policy's `behavior` block: how fast it may scale each way."""

    up: ScalingRules = UP
    down: ScalingRules = DOWN
    panic: Panic | None = None

    @property
    def longest_period(self) -> float:
        return max(limit.period for way in (self.up, self.down) for limit in way.limits)


@frozen(kw_only=True)
class ToZero:
    """A policy's `scale_to_zero` block: when a target is idle, and what wakes it."""

    idle_period: float = 300.0
    activation_threshold: float = 0.0


@frozen(kw_only=True)
class Fallback:
    """A check's `fallback` block: its vote once it keeps failing."""

    after_failures: int = 3
    count: int = 0
    at_least_current: bool = False
    on_no_data: bool = False
