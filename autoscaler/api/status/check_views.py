"""Each check's part in a decision, as the status shows it."""

from collections.abc import Iterator

from autoscaler.api.status.views import CheckView
from autoscaler.decide.decision import Decision, needs_checks
from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.reasoning import strategy_of
from autoscaler.decide.votes import Failure, Vote
from autoscaler.events.wording import advice_in


def checks_of(policy: Policy, decision: Decision | None) -> Iterator[CheckView]:
    ballots = list(decision.ballots) if decision else []
    for check in policy.checks:
        ballot = next((each for each in ballots if each.check == check), None)
        vote, reason, value, count = "skipped", _why_skipped(check, policy, decision), None, None
        if isinstance(ballot, Vote):
            vote, reason = ballot.direction, ballot.reason
            value, count = ballot.metric, ballot.count
            reason = advice_in(ballot) if policy.resource else reason
        elif isinstance(ballot, Failure):
            vote, reason = "failed", ballot.reason
        yield CheckView(
            name=check.name,
            group=check.group,
            source=None if check.query is None else check.source,
            query=check.query,
            strategy=strategy_of(check),
            vote=str(vote),
            value=value,
            count=count,
            reason=reason,
        )


def _why_skipped(check: Check, policy: Policy, decision: Decision | None) -> str:
    if decision and not (policy.is_active(decision.time) and check.is_active(decision.time)):
        return "it is outside its schedule"
    if decision and not (decision.status and needs_checks(decision.policy, decision.status)):
        return "its vote could not matter"
    return "it has not been run yet"
