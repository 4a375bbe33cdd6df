"""Turns what each check found into a vote, and the votes into a winner."""

import math
from collections.abc import Mapping, Sequence
from operator import attrgetter

from attrs import evolve, field, frozen

from autoscaler.decide.policy import Check, OnError, Policy
from autoscaler.sdk import Direction, PluginError, Proposal, Series, Status

_RANK = {Direction.DOWN: 0, Direction.NONE: 1, Direction.UP: 2}


@frozen(kw_only=True)
class Vote:
    check: Check
    direction: Direction
    count: int
    """Within min and max, unless the target itself is not."""
    reason: str
    metric: float | None = None
    no_data: bool = False
    warming: bool = False
    """It is "none" because instances that have just started are set aside."""
    uncapped: Proposal | None = None
    """What the check asked for, if min or max changed it."""
    meta: Mapping[str, object] = field(factory=dict)
    instead_of: "Ballot | None" = None
    """For a fallback, what the check itself came to."""

    @property
    def is_blind(self) -> bool:
        """It cannot tell whether the load is low."""
        return self.no_data or self.warming


@frozen(kw_only=True)
class Failure:
    check: Check
    reason: str


Ballot = Vote | Failure


def as_found(ballot: Ballot) -> Ballot:
    return ballot.instead_of or ballot if isinstance(ballot, Vote) else ballot


def usable_series(result: Sequence[Series]) -> Series | None:
    """The one series in a query's result, oldest point first; None if there is no data."""
    found = [series for series in result if series.points]
    if not found:
        return next((series for series in result if series.warming), None)
    if len(found) > 1:
        raise PluginError(f"it returned {len(found)} series; aggregate them into one")
    points = found[0].points
    if not all(map(math.isfinite, map(attrgetter("value"), points))):
        is_nan = any(math.isnan(point.value) for point in points)
        raise PluginError(f"it returned {'NaN' if is_nan else 'infinity'}")
    return evolve(found[0], points=tuple(sorted(points, key=attrgetter("time"))))


def no_data(check: Check, status: Status) -> Vote:
    reason = "the query returned no data"
    return Vote(
        check=check, direction=Direction.NONE, count=status.desired, reason=reason, no_data=True
    )


def warming(check: Check, status: Status, series: Series) -> Vote:
    return Vote(
        check=check,
        direction=Direction.NONE,
        count=status.desired,
        reason=series.missing,
        metric=series.points[-1].value if series.points else None,
        warming=True,
    )


def cast(
    policy: Policy, check: Check, status: Status, proposal: Proposal, series: Series | None
) -> Ballot:
    direction = proposal.direction
    if series and series.warming and direction is not Direction.UP:
        return warming(check, status, series)
    partial = series is not None and series.missing and not series.warming
    if series and partial and (direction is not Direction.UP or check.on_error is OnError.FAIL):
        return Failure(check=check, reason=f"its data is incomplete: {series.missing}")

    count, reason, uncapped = status.desired, proposal.reason, None
    if direction is not Direction.NONE:
        # A relative vote starts from `running`, which can be on either side of `desired`.
        toward = max if direction is Direction.UP else min
        wanted = toward(max(proposal.count, 0), status.desired)
        count = max(policy.min, min(wanted, policy.max))
        if count != wanted:
            uncapped = evolve(proposal, count=wanted)
            reason = f"capped count from {wanted} to {count} to stay within limits"
    return Vote(
        check=check,
        direction=direction,
        count=count,
        reason=reason,
        metric=series.points[-1].value if series else None,
        uncapped=uncapped,
        meta=proposal.meta,
    )


def finalists(votes: Sequence[Vote]) -> list[Vote]:
    """The votes that count: within a group, "none" gives way to any other vote.

    A "none" for lack of data does so only under `ignore`, or missing data would shrink the target.
    A fallback's or a warm-up's never does, and no "none" gives way to a fallback.
    """
    real = (vote for vote in votes if not vote.instead_of)
    moving = {vote.check.group for vote in real if vote.direction is not Direction.NONE} - {""}
    return [
        vote
        for vote in votes
        if vote.direction is not Direction.NONE
        or vote.check.group not in moving
        or vote.instead_of
        or vote.warming
        or (vote.no_data and vote.check.on_error is not OnError.IGNORE)
    ]


def best(votes: Sequence[Vote]) -> Vote | None:
    """Up beats none beats down; then the higher count; then the check written first."""
    return max(votes, key=lambda vote: (_RANK[vote.direction], vote.count), default=None)
