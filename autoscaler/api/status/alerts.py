"""What about a policy needs a person. Webhooks and Prometheus's rules both go by this."""

from collections.abc import Iterator
from typing import NamedTuple

import trio

from autoscaler.api.status import size_views
from autoscaler.api.status.views import Size
from autoscaler.config.catalog import ListedPolicy
from autoscaler.decide.decision import Decision, Hold
from autoscaler.decide.pause import Order, Pause
from autoscaler.decide.readings import EMPTY
from autoscaler.decide.votes import Vote, as_found
from autoscaler.events.wording import reason_of
from autoscaler.horizontal.action import BLOCKED_WARNING_AFTER
from autoscaler.horizontal.evaluation import HELD_UNTIL_SOMEONE_ACTS
from autoscaler.horizontal.state import CountState
from autoscaler.runtime.state import PolicyState
from autoscaler.sdk import Status

_LASTING = 300.0
# Or one good reading in every five minutes would keep an alert from ever firing.
_LINGERS = 60.0
# As long as a node may take to join, by default.
_UNMET_AFTER = 900.0
# A task that can grow has done so by then.
_AT_RISK_AFTER = 900.0
_FORGOTTEN_AFTER = 24 * 3600.0
_FORGOTTEN_WITHOUT_AN_END_AFTER = 4 * 3600.0


class Alert(NamedTuple):
    """The cause of an alert, from the moment that it appears."""

    name: str
    """One of config.agent.ALERTS."""
    message: str
    cause: str
    wait: float = 0.0
    """For how much longer than when it is first seen it has to stand, to be worth a webhook."""


def of_its_text(listed: ListedPolicy, refusal: str | None, *, runs: bool) -> Iterator[Alert]:
    if listed.switched_off:
        return
    error = next((f"{p.place}: {p.message}" for p in listed.problems if p.is_error), None)
    if cause := error or (refusal and f"its target refuses it: {refusal}"):
        outcome = "its last good version runs" if runs else "it is not run"
        yield Alert("invalid", f"the policy is invalid, and {outcome}", cause)


def of_its_running(state: PolicyState, order: Order | None, now: float) -> Iterator[Alert]:
    own = state.of(CountState)
    # The last that had a status, since one read that fails does not end a hold.
    seen, blockage = own.evaluations.last_with_status, own.actions.blockage
    if seen and seen.hold in HELD_UNTIL_SOMEONE_ACTS:
        name = "release-failed" if seen.hold is Hold.RELEASE_FAILED else "blocked"
        yield Alert(name, HELD_UNTIL_SOMEONE_ACTS[seen.hold], seen.reason)
    elif state.is_stalled(now):
        fault = next(state.conditions.standing(now - state.last_success), None)
        why = f"{fault.message}: {fault.cause}" if fault else "no evaluation has finished"
        yield Alert("stalled", "stalled", why)
    elif blockage and not blockage.expected:
        wait = BLOCKED_WARNING_AFTER - (trio.current_time() - blockage.since)
        yield Alert("blocked", "stalled", f"scaling is blocked: {blockage.reason}", wait)
    elif own.actions.error:
        yield Alert("blocked", "stalled", f"scale calls fail: {own.actions.error}", _LASTING)
    if size := size_views.size_of(state):
        yield from _of_its_size(state, size, now)
        # A limit or a pause holds nothing back where nothing is applied.
        if size.only_advises:
            return
    blind, short = own.evaluations.last_without_data, own.evaluations.last_short
    lately = now - max(_LINGERS, 1.5 * state.policy.interval)
    if blind and blind.time >= lately and (why := _without_data(blind)):
        yield Alert("no-data", "a check has no data", why, _LASTING)
    if short and short.time >= lately:
        yield Alert("short-at-max", "it needs more than its max", reason_of(short), _LASTING)
    if seen and (status := seen.status) and (why := _unmet(status)):
        yield Alert("unmet", "fewer run than are desired", why, _UNMET_AFTER)
    if order and order.is_active(now):
        patience = _FORGOTTEN_AFTER if order.until else _FORGOTTEN_WITHOUT_AN_END_AFTER
        # Only a variable that was written by hand does not say when it began.
        if now - (order.since or state.term_began) >= patience:
            what = "pause" if isinstance(order, Pause) else "pin"
            yield Alert("forgotten", f"a {what} has lasted over {patience / 3600:g}h", str(order))


def _of_its_size(state: PolicyState, size: Size, now: float) -> Iterator[Alert]:
    if failure := size_views.failed_resize(state, now):
        yield Alert("resize-failed", "a resize has failed", failure)
    if size.at_risk and (latest := state.of(CountState).evaluations.latest):
        why = "; ".join(dict.fromkeys((size.reason, reason_of(latest))))
        yield Alert("at-risk", "the task is at risk, and has not grown", why, _AT_RISK_AFTER)


def _without_data(decision: Decision) -> str:
    votes = [each for each in map(as_found, decision.ballots) if isinstance(each, Vote)]
    blind = [vote for vote in votes if vote.no_data and not vote.warming]
    # At zero, a check that measures the instances has nothing to measure, and another wakes it.
    at_zero = decision.status and decision.status.desired == 0
    if not blind or (at_zero and len(blind) < len(votes)):
        return ""
    why = "its query matches nothing" if blind[0].reason == EMPTY else blind[0].reason
    return f'check "{blind[0].check.name}": {why}'


def _unmet(status: Status) -> str:
    # A finished batch job and a failed release each have a state that says more.
    if status.stopped or status.restriction or status.running + status.unusable >= status.desired:
        return ""
    counts = f"{status.running} of {status.desired} run"
    return f"{counts}: {status.waiting_for}" if status.waiting_for else counts
