"""Gives a check that keeps failing the vote that its author chose for that case."""

from collections.abc import Sequence

from attrs import evolve

from autoscaler.decide import votes
from autoscaler.decide.behavior import Fallback
from autoscaler.decide.policy import Policy
from autoscaler.decide.stabilization import StabilizationWindow
from autoscaler.decide.votes import Ballot, Failure, Vote
from autoscaler.sdk import Direction, Proposal, Status


def with_fallbacks(
    policy: Policy, status: Status, ballots: Sequence[Ballot], stabilization: StabilizationWindow
) -> tuple[list[Ballot], StabilizationWindow]:
    counted, failures = [], {}
    # Those that are being decided again have been through here before.
    for ballot in map(votes.as_found, ballots):
        check, fallback = ballot.check, ballot.check.fallback
        if fallback and _has_failed(ballot, fallback):
            key = (check.name, check.query)
            failures[key] = times = stabilization.failures.get(key, 0) + 1
            if times >= fallback.after_failures:
                keeps = fallback.at_least_current or votes.is_partial(ballot)
                count = max(fallback.count, status.desired * keeps)
                ballot = _fallen_back(policy, status, ballot, count, times)
        counted.append(ballot)
    return counted, evolve(stabilization, failures=failures)


def _has_failed(ballot: Ballot, fallback: Fallback) -> bool:
    if isinstance(ballot, Failure):
        return True
    if ballot.missing:
        return ballot.direction is Direction.NONE and not ballot.warming
    return ballot.no_data and fallback.on_no_data


def _fallen_back(policy: Policy, status: Status, ballot: Ballot, count: int, times: int) -> Ballot:
    direction = Direction.between(status.desired, count)
    why = f'check "{ballot.check.name}" falls back to {count} after {times} failures in a row'
    reason = why if direction is Direction.NONE else f"scaling {direction} because {why}"
    proposal = Proposal(direction=direction, count=count, reason=reason)
    vote = votes.cast(policy, ballot.check, status, proposal, None)
    assert isinstance(vote, Vote)
    return evolve(vote, instead_of=ballot)
