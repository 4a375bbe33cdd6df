"""The controller for counts: a policy's loop, with at most one action beside it."""

from collections.abc import Awaitable

import trio
from attrs import define, field, frozen

from autoscaler.decide.decision import Decision
from autoscaler.horizontal.action import Actor
from autoscaler.horizontal.adaptive_warm_up import HistoryTurns, WarmUp
from autoscaler.horizontal.evaluation import Evaluator
from autoscaler.horizontal.state import CheckKey, CountState
from autoscaler.runtime.controller import PolicyRun


@frozen
class CountController:
    """Sets each target's count from its policy's checks. There is one for each generation."""

    _history_turns: HistoryTurns = field(factory=dict)

    def control(self, run: PolicyRun, nursery: trio.Nursery, /) -> Awaitable[None]:
        """Evaluate on every tick, in the calling task, until cancelled."""
        own = run.state.of(CountState)
        run.state.conditions.retain(CheckKey, set(map(CheckKey.of, run.policy.checks)))
        own.keep_queries_of(run.policy)
        WarmUp(run, own.models, self._history_turns).start(nursery)
        return _Loop(Actor(run, own, Evaluator(run, own)), nursery).tick_forever()

    async def rehearse(self, run: PolicyRun, /) -> None:
        own = run.state.of(CountState)
        evaluator = Evaluator(run, own)
        if (decision := await evaluator.evaluate()).action:
            await Actor(run, own, evaluator).is_blocked_in_advance(decision)


@define(weakref_slot=False)
class _Loop:
    actor: Actor
    nursery: trio.Nursery
    _acting: bool = False

    async def tick_forever(self) -> None:
        actor, ticks = self.actor, self.actor.run.state.ticks
        while True:
            # A tick that a reload cut short is made up at once.
            if self._acting or not (ticks.owed or ticks.woken):
                await actor.run.next_tick()
            # A tick beside an action cannot act, so an extra one waits for the action to end.
            if not self._acting:
                ticks.woken = False
            elif trio.current_time() < ticks.due:
                continue
            ticks.begin()
            decision = await actor.evaluator.evaluate()
            ticks.evaluated()
            if decision.action is None:
                actor.rest(decision)
            elif not self._acting:
                self._acting = True
                self.nursery.start_soon(self._act, decision, name="action")
            # An action that has yet to send its write settles the tick itself.
            if not self._acting or actor.own.actions.writing:
                ticks.settle()

    async def _act(self, decision: Decision) -> None:
        await self.actor.act(decision)
        ticks, self._acting = self.actor.run.state.ticks, False
        ticks.settle()
        if ticks.woken:
            ticks.sleeper.wake()
