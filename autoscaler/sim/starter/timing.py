"""When a first scenario starts, and how long its phases are."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from attrs import frozen

from autoscaler.decide.cron import Cron
from autoscaler.decide.policy import Policy
from autoscaler.decide.schedule import Schedule
from autoscaler.sim.load import DAY
from autoscaler.sim.scenario.reader import A_MONDAY

_SHORTEST, _LONGEST = 1200, 6 * 3600
_MOST_SCHEDULES = 20


@frozen
class Timing:
    """One phase of calm, two of a peak, and two of calm again."""

    start: datetime | None
    """None where no schedule makes it matter."""
    phase: float
    closed: Sequence[Schedule]
    """Those that are not open as the peak begins."""

    @property
    def duration(self) -> float:
        return 5 * self.phase


def timing_for(policies: Sequence[Policy]) -> Timing:
    slowest = max(wait for policy in policies for wait in _waits(policy))
    phase = min(max(math.ceil(2 * slowest / 600) * 600, _SHORTEST), _LONGEST)
    # A policy's own come first, since it does nothing at all outside them.
    own = [each.schedule for each in policies if each.schedule]
    others = [check.schedule for each in policies for check in each.checks if check.schedule]
    others += [floor.schedule for each in policies for floor in each.scheduled_mins]
    schedules = list(dict.fromkeys([*own, *others]))
    if not (openings := [t for t in map(_opening, schedules[:_MOST_SCHEDULES]) if t is not None]):
        return Timing(None, phase, schedules)
    peak = max(openings, key=lambda t: [sum(s.is_open(t) for s in each) for each in (own, others)])
    closed = [each for each in schedules if not each.is_open(peak)]
    return Timing(datetime.fromtimestamp(peak - phase, UTC), phase, closed)


def _waits(policy: Policy) -> Iterator[float]:
    yield from (policy.cooldown, policy.cooldown_on_scale_up, 3 * policy.interval)
    yield from (check.window + check.offset for check in policy.checks)
    if policy.behavior:
        yield from (policy.behavior.up.window, policy.behavior.down.window)


def _opening(schedule: Schedule) -> float | None:
    """A time at which it opens, in the first week if it does so then. The year is a leap year."""
    cron, zone = Cron.parse(schedule.start), schedule.timezone or UTC
    for days in (1, 7, 31, 366):
        # The search runs on the wall clock, called UTC.
        found = cron.latest(datetime.fromtimestamp(A_MONDAY + days * DAY - 60, UTC))
        if found and found.timestamp() >= A_MONDAY:
            return found.replace(tzinfo=zone).timestamp()
    return None
