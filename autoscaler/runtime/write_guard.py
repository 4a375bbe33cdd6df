"""The last reads before a write: that the policy is still Nomad's, and is not paused."""

import functools

from autoscaler.decide.pause import Pause
from autoscaler.decide.policy import Policy
from autoscaler.runtime.context import Runtime
from autoscaler.sdk import Direction
from autoscaler.tasks.deadline import Failed, bounded

_CONFIRM_DEADLINE = 10.0


async def obstacle(policy: Policy, direction: Direction, runtime: Runtime) -> Pause | Failed | None:
    """What forbids the write, if anything.

    Call it after the target has been read. A jobspec that changes later then moves the job's
    index, which fails the write, and one that changed earlier is seen here.
    """
    store = runtime.store
    if confirm := store.confirmers.get(policy.origin):
        same = await bounded(_CONFIRM_DEADLINE, functools.partial(confirm, policy.id))
        if isinstance(same, Failed):
            why = "nothing is written until Nomad confirms that it has this version of the policy"
            return Failed(f"{why}: {same.reason}")
        # A step of a scale-in outlives the version that began it.
        state = store.states.get(policy.id)
        if not (same and state and state.policy == policy):
            return Failed("Nomad no longer has this version of the policy")
    return await store.pauses.afresh(policy, direction, runtime.now)
