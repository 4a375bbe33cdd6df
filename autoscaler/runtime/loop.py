"""One policy's nursery: the loop, and at most one action beside it."""

import traceback

import trio

from autoscaler.decide.decision import Decision
from autoscaler.decide.policy import Policy
from autoscaler.net.backoff import Backoff
from autoscaler.runtime.actions import Actor
from autoscaler.runtime.checks import timed
from autoscaler.runtime.context import Plugins, Runtime
from autoscaler.runtime.evaluation import Evaluator
from autoscaler.runtime.ledger import Record
from autoscaler.runtime.steps import describe


async def run_policy(policy: Policy, record: Record, plugins: Plugins, runtime: Runtime) -> None:
    """Run until cancelled. Not even a bug of ours leaves the policy."""
    labels = {"plugin_name": policy.target, "plugin_type": "target"}
    with timed(runtime.meter, "plugin.manager.access_ms", **labels):
        target = plugins.targets[policy.target]
    evaluator = Evaluator(policy, record, plugins, runtime)
    actor = Actor(policy, record, target, evaluator, runtime)
    backoff = Backoff(runtime.chance)
    while True:
        try:
            await _tick_forever(record, evaluator, actor)
        except* Exception as group:
            record.end_tick()
            details = "".join(traceback.format_exception(group))
            record.troubles.report(
                "bug", "internal error", describe(group), level="error", traceback=details
            )
        await backoff.wait()


async def _tick_forever(record: Record, evaluator: Evaluator, actor: Actor) -> None:
    acting = False

    async def act(decision: Decision) -> None:
        nonlocal acting
        await actor.act(decision)
        record.end_tick()
        acting = False

    async with trio.open_nursery() as nursery:
        while True:
            # A tick that a reload cut short is made up at once.
            if acting or record.owed_since is None:
                await trio.sleep_until(record.next_tick)
            record.start_tick(trio.current_time())
            record.schedule_after(trio.current_time())
            decision = await evaluator.evaluate()
            if decision.action is None:
                actor.rest(decision)
            elif not acting:
                acting = True
                nursery.start_soon(act, decision, name="action")
            if not acting or record.writing:
                record.end_tick()
