"""Notices the policies that have stopped getting anywhere, and when they go on."""

import trio

from autoscaler.horizontal.action import BLOCKED_WARNING_AFTER
from autoscaler.horizontal.evaluation import HELD_UNTIL_SOMEONE_ACTS
from autoscaler.horizontal.state import CountState
from autoscaler.runtime.context import Runtime
from autoscaler.runtime.events import PolicyRecovered, PolicyStalled, emit
from autoscaler.runtime.state import PolicyState

_LOOK_EVERY = 5.0


async def look_for_stalls(runtime: Runtime, stalled: dict[str, str]) -> None:
    """It runs apart from the policies, so it also notices one that has stopped ticking.

    `stalled` has, by policy ID, the message that was last emitted for each that is.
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
            if message == stalled.get(key, ""):
                continue
            policy, target = state.policy, state.target
            if message:
                stalled[key] = message
                emit(PolicyStalled(policy=policy, target=target, message=message, cause=why))
            else:
                del stalled[key]
                emit(PolicyRecovered(policy=policy, target=target))


def _stall(state: PolicyState, now: float) -> tuple[str, str]:
    """A message and its cause, or nothing."""
    own = state.of(CountState)
    # The last that had a status, since one read that fails does not end a hold.
    seen, blockage = own.evaluations.last_with_status, own.actions.blockage
    if seen and seen.hold in HELD_UNTIL_SOMEONE_ACTS:
        return HELD_UNTIL_SOMEONE_ACTS[seen.hold], seen.reason
    if state.is_stalled(now):
        fault = next(state.conditions.standing(now - state.last_success), None)
        why = f"{fault.message}: {fault.cause}" if fault else "no evaluation has finished"
        return "stalled", why
    lasts = blockage and trio.current_time() - blockage.since >= BLOCKED_WARNING_AFTER
    if blockage and lasts and not blockage.expected:
        return "stalled", f"scaling is blocked: {blockage.reason}"
    return "", ""
