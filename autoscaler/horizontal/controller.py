"""The controller for counts: a policy's loop, with at most one action beside it."""

import trio

from autoscaler.decide.decision import Decision
from autoscaler.horizontal.action import Actor
from autoscaler.horizontal.adaptive_warm_up import WarmUp
from autoscaler.horizontal.evaluation import Evaluator
from autoscaler.runtime.controller import PolicyRun
from autoscaler.tasks import bugs


async def control_count(run: PolicyRun, nursery: trio.Nursery) -> None:
    """Evaluate on every tick, in the calling task, until cancelled."""
    policy, state, plugins, runtime = run.policy, run.state, run.plugins, run.runtime
    evaluator = Evaluator(policy, state, plugins, runtime)
    actor = Actor(policy, state, plugins.targets[policy.target], evaluator, runtime)
    next_tick = runtime.now() + state.ticks.due - trio.current_time()
    WarmUp(policy, plugins, state.learned, runtime.now, next_tick).start(nursery)
    acting = False

    async def act(decision: Decision) -> None:
        nonlocal acting
        with bugs.contained() as bug:
            await actor.act(decision)
        state.scale_error = bug.error or state.scale_error
        state.ticks.settle()
        acting = False

    while True:
        # A tick that a reload cut short is made up at once.
        if acting or not state.ticks.owed:
            with state.waits.on("its next tick"):
                await run.scheduler.sleep_until(state.ticks.due)
        state.ticks.begin()
        decision = await evaluator.evaluate()
        if decision.action is None:
            actor.rest(decision)
        elif not acting:
            acting = True
            nursery.start_soon(act, decision, name="action")
        # An action that has yet to send its write settles the tick itself.
        if not acting or state.writing:
            state.ticks.settle()
