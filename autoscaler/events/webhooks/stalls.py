"""Notices the policies that have stopped getting anywhere, and when they go on."""

import trio

from autoscaler.horizontal.action import BLOCKED_WARNING_AFTER
from autoscaler.horizontal.evaluation import HELD_UNTIL_SOMEONE_ACTS
from autoscaler.runtime.context import Runtime
from autoscaler.runtime.notices import Notice
from autoscaler.runtime.state import PolicyState

_LOOK_EVERY = 5.0
_RECOVERED = "recovered"


async def look_for_stalls(runtime: Runtime, stalled: dict[str, str]) -> None:
    """It runs apart from the policies, so it also notices one that has stopped ticking.

    `stalled` has, by policy ID, the message that was last sent for each that is.
    """
    while True:
        await trio.sleep(_LOOK_EVERY)
        now, states = runtime.now(), runtime.store.states
        ours = {
            key: each
            for key, each in states.items()
            if each.term and runtime.leases.of(each.target)
        }
        for key in stalled.keys() - ours.keys():
            del stalled[key]
        for key, state in ours.items():
            message, why = _stall(state, now)
            if message == stalled.get(key, _RECOVERED):
                continue
            if why:
                stalled[key] = message
            else:
                del stalled[key]
            event = "stall" if why else "recovery"
            runtime.announce(
                Notice(event=event, time=now, message=message, reason=why, policy=state.policy)
            )


def _stall(state: PolicyState, now: float) -> tuple[str, str]:
    """A webhook's message and reason."""
    # The last that had a status, since one read that fails does not end a hold.
    seen = state.last_with_status
    if seen and seen.hold in HELD_UNTIL_SOMEONE_ACTS:
        return HELD_UNTIL_SOMEONE_ACTS[seen.hold], seen.reason
    if state.is_stalled(now):
        fault = next(state.conditions.standing(now - state.last_success), None)
        why = f"{fault.message}: {fault.cause}" if fault else "no evaluation has finished"
        return "stalled", why
    blocked = state.blocked_since is not None and not state.blocked_as_expected
    if blocked and trio.current_time() - (state.blocked_since or 0) >= BLOCKED_WARNING_AFTER:
        return "stalled", f"scaling is blocked: {state.blocked_by}"
    return _RECOVERED, ""
