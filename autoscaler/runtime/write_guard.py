"""What can forbid a write: a pause, or a policy that Nomad no longer has."""

from functools import partial

from attrs import frozen

from autoscaler.decide.pause import Pause
from autoscaler.decide.policy import Policy
from autoscaler.runtime.context import Runtime
from autoscaler.sdk import Direction
from autoscaler.tasks.deadline import Failed, bounded

_CONFIRM_DEADLINE = 10.0


@frozen
class WriteGuard:
    """How a controller, and a target in the middle of a call, learns that a policy is paused."""

    policy: Policy
    runtime: Runtime

    def pause(self) -> Pause | None:
        """As the watch last saw it."""
        return self.runtime.store.pauses.of(self.policy, self.runtime.now())

    def paused(self, direction: Direction) -> str:
        """That pause in words, if it holds this change back."""
        return str(pause) if (pause := self.pause()) and pause.holds(direction) else ""

    async def obstacle(self, direction: Direction) -> Pause | Failed | None:
        """Ask Nomad what forbids the write, if anything.

        Call it after the target has been read. A jobspec that changes later then moves the job's
        index, which fails the write, and one that changed earlier is seen here.
        """
        policy, store = self.policy, self.runtime.store
        if confirm := store.confirmers.get(policy.origin):
            same = await bounded(_CONFIRM_DEADLINE, partial(confirm, policy.id))
            if isinstance(same, Failed):
                why = (
                    "nothing is written until Nomad confirms that it has this version of the policy"
                )
                return Failed(f"{why}: {same.reason}")
            # A step of a scale-in outlives the version that began it.
            state = store.states.get(policy.id)
            if not (same and state and state.policy == policy):
                return Failed("Nomad no longer has this version of the policy")
        return await store.pauses.afresh(policy, direction, self.runtime.now)
