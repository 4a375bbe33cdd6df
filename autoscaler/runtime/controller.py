"""What the runtime asks of a controller, and the nursery that each policy's controllers share."""

from collections.abc import Awaitable, Callable, Sequence

import trio
from attrs import frozen

from autoscaler.decide.policy import Policy
from autoscaler.runtime.context import Plugins, Runtime
from autoscaler.runtime.state import PolicyState
from autoscaler.runtime.tick_scheduler import TickScheduler
from autoscaler.tasks import bugs
from autoscaler.tasks.backoff import Backoff


@frozen
class PolicyRun:
    """One version of a policy, and all that a controller needs to act on it."""

    policy: Policy
    state: PolicyState
    plugins: Plugins
    runtime: Runtime
    scheduler: TickScheduler


Controller = Callable[[PolicyRun, trio.Nursery], Awaitable[None]]
"""Starts its tasks in the policy's nursery, or none if the policy is not of its kind.

Controllers are called in turn. The last may keep the calling task, which saves one per policy.
"""


async def run_policy(run: PolicyRun, controllers: Sequence[Controller]) -> None:
    """Run until cancelled. Not even a bug of ours leaves the policy."""
    backoff = Backoff(run.runtime.chance)
    while True:
        with bugs.contained() as bug:
            async with trio.open_nursery() as nursery:
                for control in controllers:
                    await control(run, nursery)
                await trio.sleep_forever()
        run.state.ticks.settle()
        run.state.conditions.report("bug", "cannot evaluate", bug.error, level="debug")
        await backoff.wait()
