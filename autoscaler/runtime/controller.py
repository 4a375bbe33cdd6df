"""What the runtime asks of a controller, and the nursery that each policy's controllers share."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

import trio
from attrs import frozen

from autoscaler.decide.pause import Pause
from autoscaler.decide.policy import Policy
from autoscaler.runtime.context import Plugins, Runtime, count_failure
from autoscaler.runtime.state import PolicyState
from autoscaler.runtime.tick_scheduler import TickScheduler
from autoscaler.runtime.write_guard import WriteGuard
from autoscaler.sdk import NotReady
from autoscaler.tasks import bugs
from autoscaler.tasks.backoff import Backoff
from autoscaler.tasks.deadline import Failed, bounded

T = TypeVar("T")

_TIMERS = {
    "status": "plugin.target.status.invoke_ms",
    "query": "plugin.apm.query.invoke_ms",
    "strategy": "plugin.strategy.run.invoke_ms",
}


@frozen
class PolicyRun:
    """One version of a policy, and all that a controller needs to act on it."""

    policy: Policy
    state: PolicyState
    plugins: Plugins
    runtime: Runtime
    scheduler: TickScheduler

    def in_force(self) -> Policy:
        """With the limits that a pin or a schedule gives it now."""
        return self.runtime.store.pauses.applied_to(self.policy, self.runtime.now())

    def pause(self) -> Pause | None:
        """As the watch last saw it."""
        return self.runtime.store.pauses.of(self.policy, self.runtime.now())

    def guard(self, in_force: Policy) -> WriteGuard:
        """For a write that was decided on this result of `in_force`."""
        return WriteGuard(self.policy, in_force.pin, self.runtime)

    async def step(
        self, step: str, plugin: str, what: str, seconds: float, call: Callable[[], Awaitable[T]]
    ) -> T | Failed:
        """A "status", "query" or "strategy" call, under its deadline and in the metrics.

        `what` names it in the debug dump.
        """
        meter, policy_id, waits = self.runtime.meter, self.policy.id, self.state.waits
        # Not `waiting_for`, whose generator would cost every step of every tick.
        waits.append(wait := (what, began := trio.current_time()))
        try:
            result = await bounded(seconds, call)
        finally:
            waits.remove(wait)
        labels = {"plugin_name": plugin, "policy_id": policy_id}
        meter.time(_TIMERS[step], trio.current_time() - began, labels)
        # A target that is changing has not failed.
        if isinstance(result, Failed) and not (
            step == "status" and isinstance(result.error, NotReady)
        ):
            count_failure(meter, policy_id, step, result)
        return result

    def next_tick(self) -> Awaitable[None]:
        """Wait until one is due, or the policy is woken."""
        self.state.ticks.gather(len(self.runtime.store.states))
        return self.scheduler.sleep_until(self.state.ticks.due, self.state.ticks.sleeper)


class Controller(Protocol):
    """Looks after one aspect of policies, such as their count. It passes over other kinds."""

    def control(self, run: PolicyRun, nursery: trio.Nursery, /) -> Awaitable[None]:
        """Start its tasks in the policy's nursery.

        Controllers are called in turn. The last may keep the calling task, which saves one task
        for each policy.
        """

    async def rehearse(self, run: PolicyRun, /) -> None:
        """Do the work of one tick now, for a policy that is a dry run."""


async def run_policy(run: PolicyRun, controllers: Sequence[Controller]) -> None:
    """Run until cancelled. Not even a bug of ours leaves the policy."""
    backoff = None
    while True:
        # Not `bugs.contained`, whose generator every policy would hold.
        try:
            async with trio.open_nursery() as nursery:
                for controller in controllers:
                    await controller.control(run, nursery)
                await trio.sleep_forever()
        except* Exception as errors:
            cause = bugs.log_caught(errors)
            run.state.conditions.report("bug", "cannot evaluate", cause, level="debug")
        run.state.ticks.settle()
        backoff = backoff or Backoff(run.runtime.chance)
        await backoff.wait()
