"""What earlier evaluations asked for, as far as a policy's behavior depends on it."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from attrs import evolve, field, frozen

from autoscaler.decide.behavior import LONGEST
from autoscaler.decide.history import History
from autoscaler.decide.policy import Policy
from autoscaler.sdk import Status

_MISSED_TICKS = 3


class Recommendation(NamedTuple):
    """The count that one evaluation asked for."""

    time: float
    wanted: float
    """Infinite where nothing is known of the time before."""


@frozen(kw_only=True)
class StabilizationWindow:
    """The recent recommendations, idleness and failures that a behavior or fallback needs."""

    time: float
    desired: int
    highs: tuple[Recommendation, ...]
    """Each is higher than all that came after it, so the first within a window is its highest."""
    lows: tuple[Recommendation, ...]
    recent: tuple[Recommendation, ...] = ()
    """Those of the stable window, before they were averaged."""
    panicked: float = -math.inf
    """When the panic threshold was last reached."""
    active: float
    """When the target was last not known to be idle."""
    failures: Mapping[tuple[str, str | None], int] = field(factory=dict)
    """Each check's failures in a row, by its name and query."""
    outside_change: float = -math.inf
    """`History.outside_change`, as the last evaluation saw it."""

    def with_recommendation(
        self, count: int, now: float, *, blind: bool = False
    ) -> "StabilizationWindow":
        """A `blind` count, for which data was missing, holds back shrinking and never growth."""
        highs = (each for each in self.highs if each.wanted > count and now - each.time < LONGEST)
        lows = (each for each in self.lows if each.wanted < count and now - each.time < LONGEST)
        new = Recommendation(now, count)
        return evolve(self, highs=(*highs, new), lows=self.lows if blind else (*lows, new))


def resumed(
    stabilization: StabilizationWindow | None,
    policy: Policy,
    status: Status,
    history: History,
    now: float,
) -> StabilizationWindow:
    """After a start, a spell without evaluations or a step of the clock, every window is empty."""
    desired, write, outside = status.desired, history.write, history.outside_change
    slowest = policy.interval + sum(map(policy.deadline, ("status", "query", "strategy")))
    if stabilization and 0 <= now - stabilization.time <= max(
        _MISSED_TICKS * policy.interval, slowest
    ):
        zeroed = (
            write and write.count == 0 and write.time >= stabilization.time and not write.dry_run
        )
        woken = desired > 0 and (stabilization.desired == 0 or (zeroed and status.settled))
        # Idleness is known only of the time for which it was looked for.
        active = now if woken or not policy.to_zero else stabilization.active
        if outside != stabilization.outside_change:
            # Whoever set that count wanted it, and the windows owe it the same time as a check's.
            active = now if desired > stabilization.desired else active
            stabilization = stabilization.with_recommendation(desired, now)
        return evolve(
            stabilization, time=now, desired=desired, active=active, outside_change=outside
        )
    return StabilizationWindow(
        time=now,
        desired=desired,
        highs=(Recommendation(now, math.inf),),
        lows=(Recommendation(now, -math.inf),),
        active=now,
        failures=stabilization.failures if stabilization else {},
        outside_change=outside,
    )


def extreme(
    recommendations: tuple[Recommendation, ...], window: float, now: float
) -> Recommendation:
    """The first of `highs` or `lows` in the window. The newest counts even in a window of zero."""
    return next((each for each in recommendations if now - each.time < window), recommendations[-1])
