"""Tends a target beside its policy's loop, so that a long scale-in holds up no evaluation."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import trio
from attrs import frozen

from autoscaler.decide.policy import Policy
from autoscaler.runtime import write_guard
from autoscaler.runtime.conditions import Conditions
from autoscaler.runtime.context import Runtime
from autoscaler.runtime.controller import PolicyRun
from autoscaler.runtime.notices import Notice
from autoscaler.runtime.state import PolicyState
from autoscaler.runtime.writes import WriteTurn
from autoscaler.sdk import Direction
from autoscaler.sdk._upkeep import Drain, PlanSummary, Reconciler, ReconcileRequest
from autoscaler.tasks import bugs
from autoscaler.tasks.deadline import Failed, bounded

T = TypeVar("T")

_EVERY = 5.0
_READ_DEADLINE = 30.0
_PATIENCE = 120.0


@frozen
class RuntimeContext:
    runtime: Runtime
    conditions: Conditions
    write_deadline: float = 20.0
    state: PolicyState | None = None

    async def read(self, call: Callable[[], Awaitable[T]]) -> T | None:
        result = await bounded(_READ_DEADLINE, call)
        cause = result.reason if isinstance(result, Failed) else ""
        self.warn("cannot follow the drains; retrying", cause)
        return None if isinstance(result, Failed) else result

    async def write(self, target: str, call: Callable[[], Awaitable[object]]) -> None:
        async def run(turn: WriteTurn) -> None:
            message, result = (
                "a step of a scale-in failed",
                await turn.bounded(self.write_deadline, call),
            )
            if not isinstance(result, Failed):
                self.conditions.clear(message)
            elif self.conditions.report(message, message, result.reason):
                policy, now = self.state.policy if self.state else None, self.runtime.now()
                self.runtime.announce(
                    Notice(
                        event="failure",
                        time=now,
                        message=message,
                        reason=result.reason,
                        policy=policy,
                    )
                )

        # It takes no worker: what has been begun must be finished even if there are none.
        async with self.runtime.writes.turn(target, None, _PATIENCE) as turn:
            # An edit may have come since the pass began.
            if turn and not (self.state and self.state.policy.dry_run):
                await turn.write(functools.partial(run, turn))

    def warn(self, message: str, cause: str) -> None:
        if cause:
            self.conditions.report(message, message, cause)
        else:
            self.conditions.clear(message)

    def gauge(self, name: str, value: float) -> None:
        if self.state:
            self.runtime.meter.gauge(name, value, policy_id=self.state.policy.id)

    def show(self, drains: Sequence[Drain]) -> None:
        if self.state:
            self.state.drains = drains

    def show_plan(self, node_plan: PlanSummary | None) -> None:
        if self.state:
            self.state.node_plan = node_plan


async def reconcile_once(
    target: Reconciler, policy: Policy, state: PolicyState, runtime: Runtime
) -> None:
    pauses = runtime.store.pauses
    context = RuntimeContext(runtime, state.conditions, policy.deadline("scale"), state)

    def paused() -> bool:
        pause = pauses.of(policy, runtime.now())
        return pause is not None and pause.holds(Direction.DOWN)

    async def paused_in_nomad() -> bool | None:
        found = await write_guard.obstacle(policy, Direction.DOWN, runtime)
        context.warn("a termination has to wait", found.reason if isinstance(found, Failed) else "")
        return None if isinstance(found, Failed) else found is not None

    request = ReconcileRequest(
        policy_id=policy.id,
        config=policy.target_config,
        min=policy.min,
        max=policy.max,
        wanted=state.decision.shaped if state.decision else None,
        dry_run=policy.dry_run,
        paused=paused,
        paused_in_nomad=paused_in_nomad,
    )
    await target.reconcile(request, context)


async def control_nodes(run: PolicyRun, nursery: trio.Nursery) -> None:
    """Reconcile the policy's node group, if its target is one."""
    target = run.plugins.targets[run.policy.target]
    if isinstance(target, Reconciler):
        nursery.start_soon(bugs.keep_running, _reconcile_forever, target, run, name="upkeep")


async def _reconcile_forever(target: Reconciler, run: PolicyRun) -> None:
    await run.plugins.ready(target)
    while True:
        await reconcile_once(target, run.policy, run.state, run.runtime)
        await trio.sleep(min(run.policy.interval, _EVERY))
