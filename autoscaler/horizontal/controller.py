"""One policy's nursery: the loop, at most one action beside it, upkeep and warm-up."""

import trio

from autoscaler.decide.decision import Decision
from autoscaler.decide.policy import Policy
from autoscaler.horizontal.action import Actor
from autoscaler.horizontal.adaptive_warm_up import WarmUp
from autoscaler.horizontal.evaluation import Evaluator
from autoscaler.nodes.controller import tend_forever
from autoscaler.runtime.context import Plugins, Runtime
from autoscaler.runtime.state import PolicyState
from autoscaler.runtime.tick_scheduler import TickScheduler
from autoscaler.sdk._upkeep import Tended
from autoscaler.tasks import bugs
from autoscaler.tasks.backoff import Backoff


async def run_policy(
    policy: Policy, record: PolicyState, plugins: Plugins, runtime: Runtime, alarms: TickScheduler
) -> None:
    """Run until cancelled. Not even a bug of ours leaves the policy."""
    target = plugins.targets[policy.target]
    evaluator = Evaluator(policy, record, plugins, runtime)
    actor = Actor(policy, record, target, evaluator, runtime)
    backoff = Backoff(runtime.chance)
    while True:
        with bugs.contained() as bug:
            async with trio.open_nursery() as nursery:
                if isinstance(target, Tended):
                    arguments = (target, policy, record, plugins, runtime)
                    nursery.start_soon(bugs.keep_running, tend_forever, *arguments, name="upkeep")
                next_tick = runtime.now() + record.ticks.due - trio.current_time()
                WarmUp(policy, plugins, record.learned, runtime.now, next_tick).start(nursery)
                await _tick_forever(nursery, record, evaluator, actor, alarms)
        record.ticks.settle()
        record.troubles.report("bug", "cannot evaluate", bug.error, level="debug")
        await backoff.wait()


async def _tick_forever(
    nursery: trio.Nursery,
    record: PolicyState,
    evaluator: Evaluator,
    actor: Actor,
    alarms: TickScheduler,
) -> None:
    acting = False

    async def act(decision: Decision) -> None:
        nonlocal acting
        with bugs.contained() as bug:
            await actor.act(decision)
        record.scale_error = bug.error or record.scale_error
        record.ticks.settle()
        acting = False

    while True:
        # A tick that a reload cut short is made up at once.
        if acting or not record.ticks.owed:
            with record.waits.on("its next tick"):
                await alarms.sleep_until(record.ticks.due)
        record.ticks.begin()
        decision = await evaluator.evaluate()
        if decision.action is None:
            actor.rest(decision)
        elif not acting:
            acting = True
            nursery.start_soon(act, decision, name="action")
        # An action that has yet to send its write settles the tick itself.
        if not acting or record.writing:
            record.ticks.settle()
