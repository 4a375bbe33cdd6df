"""Which state a policy is in, why, and how much that matters."""

from typing import NamedTuple

from autoscaler.config.catalog import ListedPolicy
from autoscaler.decide.decision import Decision, Hold
from autoscaler.decide.pause import Pause
from autoscaler.decide.votes import Failure, Vote, as_found
from autoscaler.events.decision_log import DecisionLog
from autoscaler.horizontal.state import ActionState, CountState
from autoscaler.nodes.summaries import GroupSummary
from autoscaler.runtime.conditions import Condition
from autoscaler.runtime.pauses import Pauses
from autoscaler.runtime.state import PolicyState
from autoscaler.sdk import Status
from autoscaler.text.duration import format_duration

_ERRORS = ("invalid", "no-status", "failed-check", "scale-failed")
_OFF = ("disabled", "standby", "stopped", "schedule", "not-scalable")
_MORE_THAN_A_PAUSE = (Hold.NO_STATUS, Hold.FAILED_CHECK, Hold.PAUSED, Hold.RELEASE_FAILED)
# Not every fault is told when it ends.
_OVER_AFTER = 60.0
_SLOW_TO_CONVERGE_AFTER = 300.0


class ShownState(NamedTuple):
    """A policy's row in `status`."""

    state: str
    severity: str
    reason: str
    note: str | None = None


def of_one_that_does_not_run(listed: ListedPolicy, refusal: str | None) -> ShownState:
    errors = [problem for problem in listed.problems if problem.is_error]
    if listed.switched_off:
        return ShownState("disabled", "off", "it says enabled = false")
    if errors:
        return ShownState("invalid", "error", errors[0].message)
    if refusal is not None:
        return ShownState("invalid", "error", f"its target refuses it: {refusal}")
    if why := next((each for each in listed.problems if each.disables), None):
        return ShownState("disabled", "warning", why.message)
    return ShownState("disabled", "off", "its scaling block has no policy")


def of_one_that_runs(
    listed: ListedPolicy,
    running: PolicyState,
    log: DecisionLog,
    pauses: Pauses,
    *,
    leased: bool,
    now: float,
) -> ShownState:
    own = running.of(CountState)
    decision = own.evaluations.latest if leased else None
    pause = pauses.of(running.policy, now)
    if not leased:
        state, reason = "standby", "another agent holds the lock for it"
    else:
        state, reason = _state(own.actions, decision, pause)
    ballots = decision.ballots if decision else ()
    if state in _ERRORS:
        return ShownState(state, "error", reason)
    if error := next((problem for problem in listed.problems if problem.is_error), None):
        note = f"its last good version runs; {error.place}: {error.message}"
        return ShownState(state, "error", reason, note)
    if not leased:
        return ShownState(state, "off", reason)
    if failure := next((b for b in map(as_found, ballots) if isinstance(b, Failure)), None):
        note = f'check "{failure.check.name}" failed: {failure.reason}'
        return ShownState(state, "error", reason, note)
    if running.is_stalled(now):
        note = "it has stalled: no evaluation has been clean lately"
        return ShownState(state, "error", reason, note)
    short = state == "bounds" and any(
        isinstance(vote, Vote) and vote.uncapped and vote.uncapped.count > vote.count
        for vote in ballots
    )
    blocked = state == "blocked" and not (own.actions.blockage and own.actions.blockage.expected)
    if short or blocked or state in ("paused", "release-failed"):
        return ShownState(state, "warning", reason)
    if conditions := conditions_of(running):
        return ShownState(state, "warning", reason, f"{conditions[0].title}: {conditions[0].cause}")
    if pause:
        return ShownState(state, "warning", reason, str(pause))
    if state in _OFF:
        return ShownState(state, "off", reason)
    status = decision.status if decision else None
    if status and (slow := _slow_to_converge(running, log, status, now)):
        return ShownState(state, "warning", reason, slow)
    if status and status.waiting_for and state in ("steady", "converging"):
        return ShownState(state, "ok", reason, status.waiting_for)
    return ShownState(state, "ok", reason)


def conditions_of(state: PolicyState) -> list[Condition]:
    return list(state.conditions.standing(max(2 * state.policy.interval, _OVER_AFTER)))


def _slow_to_converge(
    state: PolicyState, log: DecisionLog, status: Status, now: float
) -> str | None:
    # A drain has a deadline of its own.
    if status.running == status.desired or state.of(GroupSummary).drains:
        return None
    columns, since = log.columns(), now
    samples = zip(log.times(), next(columns), next(columns), strict=True)
    for time, desired, running in reversed(list(samples)):
        if desired is not None and desired == running:
            break
        since = since if desired is None else time
        if now - since >= _SLOW_TO_CONVERGE_AFTER:
            long = format_duration(_SLOW_TO_CONVERGE_AFTER)
            note = f"{_counts(status)}, and the two have differed for over {long}"
            return f"{note}: {status.waiting_for}" if status.waiting_for else note
    return None


def _counts(status: Status) -> str:
    return f"{status.desired} are desired while {status.running} run"


def _state(actions: ActionState, decision: Decision | None, pause: Pause | None) -> tuple[str, str]:
    hold = decision and decision.hold
    # A pause or its end shows at once, and not at the next evaluation.
    if pause and not (pause.only or actions.writing or hold in _MORE_THAN_A_PAUSE):
        return "paused", str(pause)
    if decision is None:
        return "starting", "it has not been evaluated yet"
    if hold is Hold.PAUSED and pause is None:
        return "starting", "no pause holds it now, and it has not been evaluated since"
    if hold is Hold.STEADY and (status := decision.status) and status.running != status.desired:
        return "converging", f"{_counts(status)}; {decision.reason}"
    if (action := decision.action) is None:
        return str(hold), decision.reason
    wanted = f"{action.count} is wanted"
    if actions.blockage:
        return "blocked", f"{wanted}, but {actions.blockage.reason}"
    if actions.error:
        return "scale-failed", f"{wanted}, but the scale call failed: {actions.error}"
    move = f"from {action.basis.desired} to {action.count}: {action.reason}"
    return "would-scale" if action.dry_run else "scaling", move
