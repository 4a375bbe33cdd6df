"""Which state a policy is in, why, and how much that matters."""

from collections.abc import Sequence
from typing import NamedTuple

from autoscaler.api.status import size_views
from autoscaler.config.catalog import ListedPolicy
from autoscaler.decide.decision import HELD_BY_A_PIN, Decision, Hold
from autoscaler.decide.pause import Pause, Pin
from autoscaler.decide.votes import Failure, as_found
from autoscaler.events.decision_log.recent import RecentPast
from autoscaler.events.wording import reason_of, unit_of, wanted_but
from autoscaler.horizontal.state import ActionState, CountState
from autoscaler.nodes.summaries import Drain, GroupSummary
from autoscaler.runtime.conditions import Condition
from autoscaler.runtime.pauses import Pauses
from autoscaler.runtime.state import PolicyState
from autoscaler.sdk import Status
from autoscaler.text.amounts import amount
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
    if listed.job_stopped:
        return ShownState("stopped", "off", "its job is stopped")
    if listed.job_stopped is None:
        return ShownState("disabled", "off", "it says enabled = false, or its job is stopped")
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
    log: RecentPast,
    pauses: Pauses,
    *,
    standby: str,
    now: float,
) -> ShownState:
    """`standby` is why the agent does not hold its lease, and empty if it does."""
    own, leased = running.of(CountState), not standby
    decision = own.evaluations.latest if leased else None
    pause, pin = pauses.of(running.policy, now), pauses.pin_of(running.policy, now)
    if not leased:
        state, reason = "standby", standby
    else:
        state, reason = _state(own.actions, decision, pause, pin)
    if (
        leased
        and state in ("steady", "converging", "unsettled")
        and (drains := running.of(GroupSummary).drains)
    ):
        if state == "unsettled":
            reason = f"{reason}; {_leaving(drains)}"
        else:
            state, reason = "draining", _leaving(drains)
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
    if running.policy.resource and (harm := _harm(running, now)):
        return ShownState(state, "warning", reason, harm)
    short = decision and decision.is_short
    blocked = state == "blocked" and not (own.actions.blockage and own.actions.blockage.expected)
    if pin and (why := pin.beyond(running.policy.min, running.policy.max)):
        return ShownState(state, "warning", reason, f"its pin is cut to its limits: {why}")
    if short or blocked or state in ("paused", "pinned", "release-failed"):
        return ShownState(state, "warning", reason)
    if conditions := conditions_of(running):
        return ShownState(state, "warning", reason, f"{conditions[0].title}: {conditions[0].cause}")
    if pause or pin:
        return ShownState(state, "warning", reason, str(pause or pin))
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


def _harm(state: PolicyState, now: float) -> str:
    if failure := size_views.failed_resize(state, now):
        return f"a resize has failed, {failure}"
    size = size_views.size_of(state)
    return f"the task is at risk: {size.reason}" if size and size.at_risk else ""


def _slow_to_converge(
    state: PolicyState, log: RecentPast, status: Status, now: float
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


def _leaving(drains: Sequence[Drain]) -> str:
    names = ", ".join(each.node for each in drains[:3])
    more = f" and {len(drains) - 3} more" if len(drains) > 3 else ""
    waits = next((f": {each.waiting_for}" for each in drains if each.waiting_for), "")
    return f"{names}{more} {'is' if len(drains) == 1 else 'are'} leaving{waits}"


def _counts(status: Status) -> str:
    return f"{status.desired} are desired while {status.running} run"


def _state(
    actions: ActionState, decision: Decision | None, pause: Pause | None, pin: Pin | None
) -> tuple[str, str]:
    hold = decision and decision.hold
    # A pause or its end shows at once, and not at the next evaluation.
    if pause and not (pause.only or actions.writing or hold in _MORE_THAN_A_PAUSE):
        return "paused", str(pause)
    if decision is None:
        return "starting", "it has not been evaluated yet"
    if pin and hold in HELD_BY_A_PIN:
        return "pinned", str(pin)
    if hold is Hold.PAUSED and pause is None:
        return "starting", "no pause holds it now, and it has not been evaluated since"
    if hold is Hold.STEADY and (status := decision.status) and status.running != status.desired:
        return "converging", f"{_counts(status)}; {decision.reason}"
    if (action := decision.action) is None:
        return str(hold), reason_of(decision)
    policy, unit = decision.policy, unit_of(decision.policy)
    if actions.blockage:
        return "blocked", wanted_but(policy, action.count, actions.blockage.reason)
    if actions.error:
        failed = f"the {'resize' if unit else 'scale call'} failed: {actions.error}"
        return "scale-failed", wanted_but(policy, action.count, failed)
    move = f"from {amount(action.basis.desired, unit)} to {amount(action.count, unit)}"
    return "would-scale" if action.dry_run else "scaling", f"{move}: {reason_of(decision)}"
