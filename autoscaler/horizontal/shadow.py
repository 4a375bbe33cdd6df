"""Sets what a shadow wants beside what really happens, leaving out the luck of tick timing."""

import math

from autoscaler.decide import settings
from autoscaler.decide.decision import Decision, Hold, decide, needs_checks
from autoscaler.decide.history import History
from autoscaler.horizontal.checks import Checks
from autoscaler.horizontal.state import CountState
from autoscaler.runtime.controller import PolicyRun
from autoscaler.runtime.events import ShadowUnfollowed, emit
from autoscaler.sdk import Direction, Status
from autoscaler.text.duration import span

# The other autoscaler asked its source about this long before its scaling event.
_QUERY_TO_EVENT = (5.0, 2.0, 1.0, 0.01)
_NOISE = 0.1
_OF_ITS_OWN_TICKS = (Hold.COOLDOWN, Hold.STALE, Hold.UNSETTLED)


async def in_its_place(
    run: PolicyRun, own: CountState, known: History, changed: Status
) -> tuple[int | None, str]:
    """What the shadow would have made of the old count, and why. None if it cannot tell.

    The other autoscaler decided at some time between the shadow's last tick and the change. So the
    two agree if the shadow would have chosen that very count at one of those times.
    """
    earlier, count = own.evaluations.last_with_status, changed.desired
    if changed.set_by_release:
        return None, "a deploy set the count"
    if earlier is None or (status := earlier.status) is None:
        return None, "there is no earlier evaluation to compare it with"
    pauses, now = run.runtime.store.pauses, run.runtime.now()
    # The other may have heard of a pin first.
    await pauses.afresh(run.policy, Direction.UP, run.runtime.now)
    then = min(changed.last_event.time, now) if changed.last_event else now
    is_live = not set(run.policy.plugin_names("apm")).isdisjoint(run.plugins.without_history)
    backs = _QUERY_TO_EVENT[-1:] if is_live else _QUERY_TO_EVENT
    asked = [
        (time, pauses.applied_to(run.policy, time))
        for time in sorted({max(then - back, earlier.time) for back in backs})
    ]
    if (latest := run.in_force()) != asked[-1][1]:
        asked.append((asked[-1][0], latest))
    decisions, window = [earlier], own.evaluations.stabilization
    for time, policy in asked:
        asks = needs_checks(policy, status)
        ballots = await Checks(run).vote(policy, status, known, time) if asks else ()
        decisions.append(decide(policy, status, ballots, known, time, run.pause(), window))
        if _explains(run, decisions[-1], status, count):
            break
    for each in decisions[::-1]:
        if _explains(run, each, status, count):
            return count, _why(each)
    if any(each.is_blind for each in decisions):
        return None, decisions[-1].reason
    wants, noise = [_wants(each, status) for each in decisions], math.ceil(_NOISE * count)
    if is_live and min(wants) - noise <= count <= max(wants) + noise:
        return None, "its source tells only the present, and a moment's change could explain it"
    return wants[-1], _why(decisions[-1])


def _explains(run: PolicyRun, decision: Decision, status: Status, count: int) -> bool:
    wanted = _wants(decision, status)
    # A node group shrinks in steps.
    in_steps = run.policy.target in run.plugins.node_groups and wanted < count < status.desired
    return count == wanted or in_steps


def _why(decision: Decision) -> str:
    return decision.choice if decision.hold in _OF_ITS_OWN_TICKS else decision.reason


def note_whether_followed(run: PolicyRun, own: CountState, decision: Decision) -> None:
    """Emit once if a change stays wanted for longer than any cooldown of the other could last."""
    policy, status, actions = run.policy, decision.status, own.actions
    if status is None:
        return
    wanted = _wants(decision, status)
    # Only a real scale-in finds out whether a node can go. Nor does anyone act on a dry run.
    cannot_tell = wanted < status.desired and policy.target in run.plugins.node_groups
    is_dry = settings.parse_bool(policy.target_config.get("dry-run", ""))
    is_due = decision.action or decision.hold is Hold.COOLDOWN
    if not is_due or wanted == status.desired or actions.blockage or cannot_tell or is_dry:
        actions.unfollowed_since = None
        return
    actions.unfollowed_since = since = actions.unfollowed_since or decision.time
    patience = max(policy.cooldown, policy.cooldown_on_scale_up) + 3 * policy.interval + 60
    if decision.time - since >= patience:
        actions.unfollowed_since = math.inf
        why = (
            f"{wanted} is wanted, and the count has stayed at {status.desired} for {span(patience)}"
        )
        target, count = run.state.target, status.desired
        emit(
            ShadowUnfollowed(
                policy=policy, target=target, decision=decision, count=count, reason=why
            )
        )


def _wants(decision: Decision, status: Status) -> int:
    """The shadow's own cooldowns and readings run on its own ticks, so those waits do not count."""
    if decision.action:
        return decision.action.count
    waits = decision.hold in _OF_ITS_OWN_TICKS
    return decision.shaped if waits and decision.shaped is not None else status.desired
