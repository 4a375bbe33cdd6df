"""The controller for sizes.

A task's reservation is one number with limits, a cooldown and pauses, as a count is. So it runs the
loop of the controller for counts, with a target, a source and a strategy made for the one policy.
"""

from collections.abc import Awaitable, Mapping

import trio
from attrs import evolve, field, frozen

from autoscaler.config.rules import Rules
from autoscaler.decide.readings import Uses
from autoscaler.decide.sizing.strategies import rule_of
from autoscaler.horizontal.controller import CountController
from autoscaler.runtime.context import Plugins
from autoscaler.runtime.controller import PolicyRun
from autoscaler.tasks import bugs
from autoscaler.vertical.adviser import Adviser, ReadTurns
from autoscaler.vertical.rivals import Rivals
from autoscaler.vertical.state import SizeState
from autoscaler.vertical.target import SizingPlugin, TaskTarget

_WHILE_IT_ROLLS_OUT, _AFTERWARDS = 15.0, 60.0


@frozen
class SizeController:
    """Takes the policies that size tasks, and hands the others to `counts`."""

    targets: Mapping[str, SizingPlugin]
    rules: Rules
    counts: CountController = field(factory=CountController)
    _rivals: Rivals = field(factory=Rivals)
    _turns: ReadTurns = field(factory=ReadTurns)

    def control(self, run: PolicyRun, nursery: trio.Nursery, /) -> Awaitable[None]:
        if adviser := self._adviser(run):
            learning = adviser.learn_forever, adviser.begin()
            nursery.start_soon(bugs.keep_running, *learning, name="usage")
            if adviser.target.applies:
                nursery.start_soon(bugs.keep_running, _watch_resizes, run, name="resizes")
            run = _with_its_own_plugins(run, adviser)
        return self.counts.control(run, nursery)

    async def rehearse(self, run: PolicyRun, /) -> None:
        if adviser := self._adviser(run):
            await adviser.learn(adviser.begin(), run.runtime.now())
            run = _with_its_own_plugins(run, adviser)
        await self.counts.rehearse(run)

    def _adviser(self, run: PolicyRun) -> Adviser | None:
        if (resource := run.policy.resource) is None:
            return None
        plugin, (check,) = self.targets[run.policy.target], run.policy.checks
        rule = rule_of(self.rules.driver("strategy", check.strategy), check.strategy_config)
        rule = evolve(rule, evaluate_after=plugin.settings.evaluate_after)
        return Adviser(TaskTarget(plugin, run, resource, self._rivals), rule, self._turns)


def _with_its_own_plugins(run: PolicyRun, adviser: Adviser) -> PolicyRun:
    (check,) = run.policy.checks
    plugins = Plugins(
        sources={check.source: adviser},
        strategies={check.strategy: adviser},
        targets={run.policy.target: adviser.target},
        uses={check.strategy: Uses.NONE},
    )
    return evolve(run, plugins=plugins)


async def _watch_resizes(run: PolicyRun) -> None:
    """A resize that does harm is soon undone, however long the policy's interval."""
    own = run.state.of(SizeState)
    while True:
        await trio.sleep(_WHILE_IT_ROLLS_OUT)
        is_open = own.resize and not own.resize.closed
        if is_open and not own.is_rolling:
            await trio.sleep(_AFTERWARDS - _WHILE_IT_ROLLS_OUT)
        if is_open and (own.is_rolling or run.policy.interval > _AFTERWARDS):
            run.state.wake()
