"""Tells whether a reading was taken since the count last changed.

A strategy that is given a reading from before a change answers the same load twice: 4 instances
at half their target become 2, and then 1.
"""

import bisect
import math
from collections.abc import Sequence
from operator import attrgetter

from autoscaler.decide.history import History
from autoscaler.decide.readings import Reading
from autoscaler.sdk import Point, Status

LONGEST_WAIT = 3600.0
"""After this any new point counts, or a query that reads last week would act once a week."""


def last_change(history: History, status: Status) -> float:
    """When anyone last set the count. The target's event makes it outlive a restart."""
    # A release leaves no event, and nor do some clouds.
    time = history.outside_change if status.set_by_release or not status.last_event else -math.inf
    if event := status.last_event:
        seen = history.event_seen if event.time == history.event_time else math.inf
        time = max(time, min(event.time, seen))
    write = history.unconfirmed or history.write
    return max(time, write.time) if write and not write.dry_run else time


def taken_since(reading: Reading, changed: float, offset: float, now: float) -> Sequence[Point]:
    """The points that are newer than a change. A check with an offset sees that one as late."""
    series = reading.series
    # A source whose clock runs ahead dates an old point after the change.
    if reading.progress.first_seen <= changed:
        return ()
    if now - changed > LONGEST_WAIT:
        return series.points
    # A bucket counts from its start, since it sums up all of its time.
    return after(series.points, changed - offset - (0.001 if series.period else 0))


def after(points: Sequence[Point], time: float) -> Sequence[Point]:
    return points[bisect.bisect_right(points, time, key=attrgetter("time")) :]
