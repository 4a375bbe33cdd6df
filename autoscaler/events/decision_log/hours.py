"""Adds up each policy's counts and troubles by the hour."""

import math
from collections.abc import Callable

from attrs import define, field

from autoscaler.decide.policy import Policy
from autoscaler.events.decision_log.entries import HOUR, Spending, Totals
from autoscaler.events.wording import unit_of
from autoscaler.nodes.machines import Machines
from autoscaler.sdk import Action, Direction

_REVERSAL_WITHIN = 1800.0
# It is advanced on every write, so at least once a minute.
_SURELY_FROZEN_AFTER = 180.0
_BLOCKED = ("blocked", "release-failed", "scale-failed")
_FAILING = ("failed-check", "no-status")


@define(weakref_slot=False)
class HourCounter:
    """One policy's. Whatever was last seen is taken to hold until the next evaluation."""

    policy: Policy
    desired: int | None = None
    machines: Machines | None = None
    state: str = "steady"
    is_short: bool = False
    _time: float = -math.inf
    _last_action: tuple[float, Direction] = (-math.inf, Direction.NONE)
    _open: list[Totals] = field(factory=list)

    def advance(self, now: float) -> bool:
        """Count the time since the last call. False after a gap, of which nothing is known."""
        start, self._time = self._time, now
        if not 0 <= now - start <= 3 * self.policy.interval + 60:
            self.desired = None
            return False
        while start < now:
            totals = self.at(start)
            seconds = min(now, totals.time + HOUR) - start
            if (desired := self.desired) is not None:
                totals.seconds += seconds
                totals.instance_seconds += desired * seconds
                if desired != totals.peak:
                    totals.include(desired)
                if self.machines:
                    totals.spend(_spending(self.machines, seconds))
            if self.is_short:
                totals.short_seconds += seconds
            if self.state in _BLOCKED:
                totals.blocked_seconds += seconds
            elif self.state in _FAILING:
                totals.failing_seconds += seconds
            start = totals.time + HOUR
        return True

    def acted(self, now: float, action: Action) -> None:
        (then, earlier), self._last_action = self._last_action, (now, action.direction)
        totals = self.at(now)
        totals.actions += 1
        if self.policy.resource:
            totals.reversals += action.basis.undo is not None
        else:
            totals.reversals += action.direction is not earlier and now - then <= _REVERSAL_WITHIN

    def at(self, time: float) -> Totals:
        if not (self._open and 0 <= time - self._open[-1].time < HOUR):
            policy, hour = self.policy, time // HOUR * HOUR
            # While the file cannot be written, a day's worth waits.
            del self._open[:-24]
            self._open.append(
                Totals(id=policy.id, name=policy.name, unit=unit_of(policy), time=hour)
            )
        return self._open[-1]

    def take(self) -> list[Totals]:
        """What has been counted since the last call."""
        taken, self._open = self._open, []
        return taken


def _spending(machines: Machines, seconds: float) -> Spending:
    cost_of_one = (machines.price or 0) * seconds / HOUR
    return Spending(
        machine_seconds=machines.count * seconds,
        priced_seconds=0 if machines.price is None else seconds,
        cost=machines.count * cost_of_one,
        cost_of_one=cost_of_one,
        peak=machines.count,
    )


@define
class LeadCounter:
    """For how long of each hour the agent led, so that a time in no log can be told from a calm.

    Its totals have no policy. Those of all agents add up to the hour, if one always led.
    """

    share: Callable[[], float] = lambda: 1.0
    """Of the shards."""
    _last: tuple[float, float] = (-math.inf, 0.0)
    _seconds: dict[float, float] = field(factory=dict)

    def advance(self, now: float) -> None:
        (start, share), self._last = self._last, (now, self.share())
        while share and 0 < now - start <= _SURELY_FROZEN_AFTER:
            hour = start // HOUR * HOUR
            led = share * (min(now, hour + HOUR) - start)
            self._seconds[hour] = self._seconds.get(hour, 0) + led
            start = hour + HOUR

    def take(self) -> list[Totals]:
        taken, self._seconds = self._seconds, {}
        return [Totals(id="", name="", time=hour, seconds=each) for hour, each in taken.items()]
