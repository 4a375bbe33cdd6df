"""What a pass over a node group's drains is given: its policy, and deadlines and turns to write."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import structlog
from attrs import Factory, frozen

from autoscaler.decide.policy import Policy
from autoscaler.runtime.conditions import Conditions
from autoscaler.runtime.context import Runtime
from autoscaler.runtime.controller import PolicyRun
from autoscaler.runtime.events import DrainFailed
from autoscaler.runtime.writes import WriteTurn
from autoscaler.sdk import Direction
from autoscaler.tasks.deadline import Failed, bounded

log = structlog.get_logger(module="pool")

T = TypeVar("T")

_READ_DEADLINE = 30.0
_WRITE_DEADLINE = 20.0
_PATIENCE = 120.0
_FAILED = "a step of a scale-in failed"
_CANNOT_READ = "cannot follow the drains; retrying"
_HAS_TO_WAIT = "a termination has to wait"


@frozen
class ReconcileContext:
    """Runs a pass's reads and writes, and reports their failures."""

    runtime: Runtime
    run: PolicyRun | None = None
    """None for the drains whose policy is gone."""

    @property
    def _conditions(self) -> Conditions:
        return (self.run.state if self.run else self.runtime.store).conditions

    async def read(self, call: Callable[[], Awaitable[T]]) -> T | None:
        """Run `call` under a deadline. A failure gives None."""
        result = await bounded(_READ_DEADLINE, call)
        cause = result.reason if isinstance(result, Failed) else ""
        self.warn(_CANNOT_READ, cause)
        return None if isinstance(result, Failed) else result

    async def holds(self, call: Callable[[], Awaitable[bool]]) -> bool:
        """Ask under a deadline, after a `read` that has failed and said why. A failure is a no."""
        return await bounded(_READ_DEADLINE, call) is True

    async def write(self, target: str, call: Callable[[], Awaitable[object]]) -> None:
        """Run `call` under a deadline, holding the target. A reload does not cancel it."""
        policy = self.run.policy if self.run else None
        deadline = policy.deadline("scale") if policy else _WRITE_DEADLINE

        async def write(turn: WriteTurn) -> None:
            if not isinstance(result := await turn.bounded(deadline, call), Failed):
                self._conditions.clear(_FAILED)
            elif turn.is_ending():
                log.info("a step of a scale-in is left to the next leader", reason=result.reason)
            else:
                failed = DrainFailed(message=_FAILED, cause=result.reason, policy=policy)
                self._conditions.report_event(_FAILED, failed)

        # It takes no worker: what has been begun must be finished even if there are none.
        async with self.runtime.writes.turn(target, None, _PATIENCE) as turn:
            # An edit may have come since the pass began.
            if turn and not (self.run and self.run.state.policy.dry_run):
                await turn.write(partial(write, turn))

    def nothing_is_left(self) -> None:
        """End the warnings about steps, since no later step will come to end them."""
        for message in (_FAILED, _CANNOT_READ, _HAS_TO_WAIT):
            self._conditions.clear(message)

    def warn(self, message: str, cause: str) -> None:
        """Keep a warning standing, or with an empty cause, end it."""
        if cause:
            self._conditions.report(message, message, cause)
        else:
            self._conditions.clear(message)


@frozen
class ReconcileRequest:
    """The policy on whose behalf a pass is made."""

    run: PolicyRun
    wanted: int | None
    """The count that it asked for when the pass began."""
    policy: Policy = Factory(lambda self: self.run.in_force(), takes_self=True)
    """With the limits that it had then."""

    @property
    def context(self) -> ReconcileContext:
        return ReconcileContext(self.run.runtime, self.run)

    def paused(self) -> bool:
        """Whether scale-in is known to be paused, so that what can be undone is undone."""
        pause = self.run.pause()
        return pause is not None and pause.holds(Direction.DOWN)

    def is_outdated(self) -> bool:
        """Whether a pin or a schedule has begun or ended since the pass began.

        That is no reason to undo anything. The step is left to the next pass, with the new limits.
        """
        now, then = self.run.in_force(), self.policy
        return (now.min, now.max, now.pin) != (then.min, then.max, then.pin)

    def may_terminate(self) -> bool:
        """The last check before a termination, which waits for nothing."""
        return not (self.paused() or self.is_outdated())

    async def paused_in_nomad(self) -> bool | None:
        """As `paused`, but read just before a termination.

        None if that has to wait, because the pause or the policy's version cannot be confirmed,
        or the pass is outdated.
        """
        found = await self.run.guard(self.policy).obstacle(Direction.DOWN)
        if self.is_outdated():
            return None
        cause = found.reason if isinstance(found, Failed) else ""
        self.context.warn(_HAS_TO_WAIT, cause)
        return None if isinstance(found, Failed) else found is not None
