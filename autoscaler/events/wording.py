"""A decision in words, for every view. `decide/` speaks of counts, so a size is told anew here."""

from collections.abc import Iterator

from autoscaler.decide import reasoning
from autoscaler.decide.decision import Decision, Hold
from autoscaler.decide.policy import NO_MAX, Policy
from autoscaler.decide.reasoning import Step, strategy_of
from autoscaler.decide.votes import Failure, Vote
from autoscaler.runtime.events import Scaled
from autoscaler.sdk import Action, Direction, Status
from autoscaler.text.amounts import amount
from autoscaler.text.duration import span

_ONLY_ADVISES = "it only advises: "
_STAGES = {Hold.ADVISED: "apply", Hold.PAUSED: "pause", Hold.COOLDOWN: "cooldown"}


def unit_of(policy: Policy) -> str | None:
    """None for a policy that sets a count."""
    return policy.resource.unit if policy.resource else None


def max_of(policy: Policy) -> int | None:
    return None if policy.resource and policy.max == NO_MAX else policy.max


def why_it_only_advises(status: Status) -> str | None:
    """None if the task may be resized, at least in one direction."""
    found = status.restriction
    return found.reason if found and found.only is None else None


def wanted_but(policy: Policy, count: int | None, obstacle: str) -> str:
    unit = unit_of(policy)
    return f"{amount(count, unit)} is {'advised' if unit else 'wanted'}, but {obstacle}"


def outcome_of(resize: Action) -> str:
    return "undone" if resize.basis.undo else "resized"


def message_of(event: Scaled) -> str:
    if not event.policy.resource:
        return event.message
    if event.action.dry_run:
        return event.message.replace("would scale", "would resize")
    return "undid a resize" if event.action.basis.undo else f"resized {event.action.direction}"


def reason_of(decision: Decision) -> str:
    """Of its hold, or of its action."""
    if not (decision.policy.resource and (status := decision.status)):
        return decision.reason
    if obstacle := decision.obstacle:
        return wanted_but(decision.policy, decision.wanted, obstacle.removeprefix(_ONLY_ADVISES))
    if decision.action or decision.hold in (Hold.STEADY, Hold.BOUNDS):
        return _choice(decision, status)
    if decision.hold in (Hold.WARMING_UP, Hold.PARTIAL) and (vote := _vote(decision)):
        return f"it shrinks nothing yet: {vote.missing}"
    return decision.reason


def steps_of(
    decision: Decision, *, outcome: str = "", cooldown: float | None = None
) -> Iterator[Step]:
    """`outcome` is why its action did not happen, and `cooldown` how much of that is left now."""
    unit, status = unit_of(decision.policy), decision.status
    if unit is None or status is None:
        yield from reasoning.steps_of(decision, outcome=outcome, cooldown=cooldown)
        return
    policy, size = decision.policy, amount(status.desired, unit)
    limits = {"min": policy.min, "max": max_of(policy)}
    told = " and ".join(f"{key} is {amount(each, unit)}" for key, each in limits.items() if each)
    yield Step("status", f"{size} is reserved" + f"; {told}" * bool(told))
    for ballot in decision.ballots:
        yield Step("check", _told(ballot, unit))
    vote = _vote(decision)
    if status.undo or (vote.uncapped if vote else decision.wanted != status.desired):
        yield Step("undo" if status.undo else "limits", _choice(decision, status))
    if decision.hold is Hold.COOLDOWN and cooldown:
        yield Step("cooldown", f"it has {span(cooldown)} left")
    elif decision.hold and decision.obstacle:
        yield Step(_STAGES.get(decision.hold, "apply"), decision.obstacle)
    if (action := decision.action) is None:
        yield Step("result", f"stay at {size}")
    else:
        verb = "would resize" if action.dry_run else "resize"
        yield Step("result", outcome or f"{verb} from {size} to {amount(action.count, unit)}")


def _vote(decision: Decision) -> Vote | None:
    """A task's policy has one check."""
    return next((each for each in decision.ballots if isinstance(each, Vote)), None)


def advice_in(vote: Vote) -> str:
    asked = vote.uncapped or vote
    return asked.reason.removeprefix(f"scaling {asked.direction} because ")


def _choice(decision: Decision, status: Status) -> str:
    policy, unit = decision.policy, unit_of(decision.policy)
    if status.undo:
        return status.undo.reason
    if (vote := _vote(decision)) is None:
        is_low = status.desired < policy.min
        return f"min is {amount(policy.min, unit)}" if is_low else decision.choice
    if vote.uncapped is None:
        return advice_in(vote)
    key, limit = ("max", policy.max) if vote.uncapped.count > vote.count else ("min", policy.min)
    asked = amount(vote.uncapped.count, unit)
    return f"its use asks for {asked}, but {key} is {amount(limit, unit)}"


def _told(ballot: Vote | Failure, unit: str) -> str:
    name = f'"{ballot.check.name}"'
    if isinstance(ballot, Failure):
        return f"{name} failed: {ballot.reason}"
    asked = ballot.uncapped or ballot
    size = "no change" if asked.direction is Direction.NONE else amount(asked.count, unit)
    return f"{name}, by {strategy_of(ballot.check)}, advises {size}: {advice_in(ballot)}"
