"""What can forbid a write: a pause, a new pin, or a policy that Nomad no longer has."""

from functools import partial

from attrs import frozen

from autoscaler.decide.pause import Pause, Pin
from autoscaler.decide.policy import Policy
from autoscaler.runtime.context import Runtime
from autoscaler.sdk import Direction
from autoscaler.tasks.deadline import Failed, bounded

_CONFIRM_DEADLINE = 10.0
_PIN_CHANGED = "its pin has just changed"


@frozen
class WriteGuard:
    """How a controller, and a target in the middle of a call, learns that it must not write."""

    policy: Policy
    pin: Pin | None
    """The one that the write was decided under."""
    runtime: Runtime

    def paused(self, direction: Direction) -> str:
        """What holds this change back, as far as the watch has seen."""
        pause = self.runtime.store.pauses.of(self.policy, self.runtime.now())
        if pause and pause.holds(direction):
            return str(pause)
        return _PIN_CHANGED if self._is_outdated() else ""

    async def obstacle(self, direction: Direction) -> Pause | Failed | None:
        """Ask Nomad what forbids the write, if anything.

        Call it after the target has been read. A jobspec that changes later then moves the job's
        index, which fails the write, and one that changed earlier is seen here.
        """
        policy, store = self.policy, self.runtime.store
        if confirm := store.confirmers.get(policy.feed):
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
        found = await store.pauses.afresh(policy, direction, self.runtime.now)
        return found or (Failed(_PIN_CHANGED) if self._is_outdated() else None)

    def _is_outdated(self) -> bool:
        return self.runtime.store.pauses.pin_of(self.policy, self.runtime.now()) != self.pin
