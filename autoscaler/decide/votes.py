"""Turns what each check found into a vote, and the votes into a winner."""

from collections.abc import Mapping, Sequence

from attrs import evolve, field, frozen

from autoscaler.decide.policy import Check, OnError, Policy
from autoscaler.decide.readings import NoData
from autoscaler.sdk import Direction, Proposal, Series, Status

_RANK = {Direction.DOWN: 0, Direction.NONE: 1, Direction.UP: 2}
_NOTHING = NoData()


@frozen(kw_only=True)
class Vote:
    """The count that one check asks for, and why."""

    check: Check
    direction: Direction
    count: int
    """Within min and max, unless the target itself is not."""
    reason: str
    metric: float | None = None
    no_data: bool = False
    missing: str = ""
    """What a partial answer left out. Such a vote is "up" or "none"."""
    warming: bool = False
    """Only instances that have just started are missing, which is not a fault."""
    stale: bool = False
    """Its reading is from before the count last changed."""
    urgent: bool = False
    """`metric` came from a series that is marked urgent."""
    uncapped: Proposal | None = None
    """What the check asked for, if min or max changed it."""
    meta: Mapping[str, object] = field(factory=dict)
    instead_of: "Ballot | None" = None
    """For a fallback, what the check itself came to."""


@frozen(kw_only=True)
class Failure:
    """A check that could not vote, and why."""

    check: Check
    reason: str
    partial: bool = False
    """It had an answer, with a part missing."""


Ballot = Vote | Failure


def as_found(ballot: Ballot) -> Ballot:
    return ballot.instead_of or ballot if isinstance(ballot, Vote) else ballot


def is_partial(ballot: Ballot) -> bool:
    found = as_found(ballot)
    return found.partial if isinstance(found, Failure) else bool(found.missing)


def is_blind(ballot: Ballot) -> bool:
    """Whether data that could have asked for more was missing."""
    return isinstance(ballot, Failure) or ballot.no_data or bool(ballot.missing)


def no_data(check: Check, status: Status, found: NoData = _NOTHING) -> Ballot:
    vote = Vote(
        check=check,
        direction=Direction.NONE,
        count=status.desired,
        reason=found.reason,
        no_data=True,
    )
    return _if_partial(vote, status, found.partial)


def cast(
    policy: Policy, check: Check, status: Status, proposal: Proposal, series: Series | None
) -> Ballot:
    direction = proposal.direction
    count, reason, uncapped = status.desired, proposal.reason, None
    if direction is not Direction.NONE:
        # A relative vote starts from `running`, which can be on either side of `desired`.
        toward = max if direction is Direction.UP else min
        wanted = toward(max(proposal.count, 0), status.desired)
        count = max(policy.min, min(wanted, policy.max_for(status)))
        if count != wanted:
            uncapped = evolve(proposal, count=wanted)
            reason = f"capped count from {wanted} to {count} to stay within limits"
    vote = Vote(
        check=check,
        direction=direction,
        count=count,
        reason=reason,
        metric=series.points[-1].value if series and series.points else None,
        urgent=bool(series and series.urgent),
        uncapped=uncapped,
        meta=proposal.meta,
    )
    return _if_partial(vote, status, series)


def _if_partial(vote: Vote, status: Status, series: Series | None) -> Ballot:
    if series is None or not series.missing:
        return vote
    why = series.missing if series.warming else f"its data is incomplete: {series.missing}"
    if vote.check.on_error is OnError.FAIL and not series.warming:
        return Failure(check=vote.check, reason=why, partial=True)
    if vote.direction is not Direction.UP:
        vote = evolve(
            vote, direction=Direction.NONE, count=status.desired, reason=why, uncapped=None
        )
    return evolve(vote, missing=series.missing, warming=series.warming)


def finalists(votes: Sequence[Vote]) -> Sequence[Vote]:
    """The votes that count: within a group, "none" gives way to any other vote.

    A "none" for lack of data does so only under `ignore`, or missing data would shrink the target.
    One on partial data never does, nor does a fallback's, and no "none" gives way to a fallback.
    """
    if len(votes) == 1:
        return votes
    real = (vote for vote in votes if not vote.instead_of)
    moving = {vote.check.group for vote in real if vote.direction is not Direction.NONE} - {""}
    return [
        vote
        for vote in votes
        if vote.direction is not Direction.NONE
        or vote.check.group not in moving
        or vote.instead_of
        or vote.missing
        or (vote.no_data and vote.check.on_error is not OnError.IGNORE)
    ]


def best(votes: Sequence[Vote]) -> Vote | None:
    """Up beats none beats down; then the higher count; then the check written first."""
    if len(votes) < 2:
        return votes[0] if votes else None
    return max(votes, key=lambda vote: (_RANK[vote.direction], vote.count))
