"""A decision, told from the metrics to the final count."""

import math
from collections.abc import Iterator

from attrs import frozen

from autoscaler.decide.decision import Decision, Hold, needs_checks, skips_the_cooldown
from autoscaler.decide.policy import Check, OnError
from autoscaler.decide.readings import EMPTY
from autoscaler.decide.strategies import RULES
from autoscaler.decide.votes import Failure, Vote
from autoscaler.sdk import Direction
from autoscaler.text.about import about
from autoscaler.text.duration import format_duration

_KEYS_THAT_HOLD_NO_SECRET = {key for rule in RULES.values() for key in rule.KEYS}
_ON_ERROR = {
    OnError.HOLD_DOWN: "the others may grow the target, and not shrink it",
    OnError.IGNORE: "its vote is dropped",
    OnError.FAIL: "nothing is scaled",
}


@frozen
class Step:
    """One line of a decision's reasoning."""

    stage: str = about(
        "status, pin, check, votes, limits, behavior, release, undo, apply, pause, settling, "
        "cooldown, reading or result."
    )
    text: str = about("What happened at that stage.")


def steps_of(
    decision: Decision, *, outcome: str = "", cooldown: float | None = None
) -> Iterator[Step]:
    """`outcome` is why its action did not happen, and `cooldown` how much of that is left now."""
    policy, pause = decision.policy, decision.pause
    if (status := decision.status) is None:
        yield Step("status", decision.reason)
        yield Step("result", "nothing is scaled")
        return
    limits = f"min is {policy.min} and max is {policy.max}"
    yield Step("status", f"{status.desired} desired, {status.running} running; {limits}")
    if policy.pin:
        yield Step("pin", str(policy.pin))
    if raised := policy.raised_by:
        yield Step("limits", f'the schedule "{raised.schedule.start}" raises min to {raised.min}')
    for ballot in decision.ballots:
        yield Step("check", _told(ballot))
    wanted = status.desired if decision.wanted is None else decision.wanted
    stage = "votes" if needs_checks(policy, status) else "limits"
    if decision.ballots and not any(isinstance(each, Vote) for each in decision.ballots):
        yield Step(stage, "no check has voted")
    elif wanted == status.desired:
        yield Step(stage, decision.choice)
    else:
        yield Step(stage, f"{_winner(decision, wanted)}{wanted} is wanted")
    for adjustment in decision.adjustments:
        yield Step("behavior", f"{adjustment.why}, which makes it {adjustment.count}")
    if decision.restores is not None:
        text = f"a release reset the count from {decision.restores} to {status.desired}"
        yield Step("release", f"{text}, and the way back waits for no cooldown")
    if status.restriction and decision.hold == status.restriction.state:
        yield Step("release", status.restriction.reason)
    elif decision.shaped != status.desired:
        if decision.hold is Hold.PAUSED or pause:
            yield Step("pause", decision.reason if decision.hold is Hold.PAUSED else str(pause))
        if not status.settled:
            held = decision.hold is Hold.UNSETTLED
            yield Step("settling", decision.reason if held else "the target has not settled")
        if decision.hold is Hold.COOLDOWN and cooldown is None:
            yield Step("cooldown", decision.reason)
        elif decision.hold is Hold.COOLDOWN and cooldown is not None:
            left = format_duration(math.ceil(cooldown))
            yield Step("cooldown", f"it has {left} left" if cooldown else "it has just ended")
        elif decision.action and decision.restores is None:
            ignored = skips_the_cooldown(policy, status)
            yield Step(
                "cooldown", f"it does not apply at {status.desired}" if ignored else "it is over"
            )
    if decision.hold is Hold.STALE:
        yield Step("reading", decision.reason)
    if decision.action is None:
        result = f"stay at {status.desired}"
    elif outcome:
        result = outcome
    else:
        verb = "would scale" if decision.action.dry_run else "scale"
        result = (
            f"{verb} {decision.action.direction} from {status.desired} to {decision.action.count}"
        )
    yield Step("result", result)


def _winner(decision: Decision, wanted: int) -> str:
    votes = [each for each in decision.ballots if isinstance(each, Vote)]
    vote = next((v for v in votes if (v.count, v.reason) == (wanted, decision.choice)), None)
    if vote is None:
        return f"{decision.choice.partition(' because ')[2]}, so "
    if len(votes) == 1:
        return f'check "{vote.check.name}" is the only vote, so '
    how = (
        "asks for the most"
        if vote.direction is Direction.UP
        else "keeps the most, and none objects"
    )
    return f'check "{vote.check.name}" {how}, so '


def _told(ballot: Vote | Failure) -> str:
    check = ballot.check
    name = f'"{check.name}"' + (f' in group "{check.group}"' if check.group else "")
    if isinstance(ballot, Failure):
        return f"{name} failed, so {_ON_ERROR[check.on_error]}: {ballot.reason}"
    if ballot.instead_of:
        return f"{name} failed ({ballot.instead_of.reason}), and its fallback votes {ballot.count}"
    if ballot.missing and ballot.direction is Direction.NONE:
        return f"{name} votes none, because {ballot.reason}"
    if ballot.no_data:
        why = "" if ballot.reason == EMPTY else f": {ballot.reason}"
        return f"{name} has no data, so it votes none{why}"
    reads = "" if ballot.metric is None else f" reads {ballot.metric:.6g}, and"
    asked = ballot.uncapped or ballot
    vote = "none" if asked.direction is Direction.NONE else f"{asked.direction} to {asked.count}"
    why = asked.reason.removeprefix(f"scaling {asked.direction} because ")
    limit = "max" if asked.count > ballot.count else "min"
    capped = f", which {limit} makes {ballot.count}" if ballot.uncapped else ""
    return f"{name}{reads} by {strategy_of(check)} votes {vote} ({why}){capped}"


def strategy_of(check: Check) -> str:
    config = check.strategy_config
    keys = ", ".join(f"{key} {config[key]}" for key in config if key in _KEYS_THAT_HOLD_NO_SECRET)
    return f"{check.strategy} [{keys}]" if keys else check.strategy
