"""The plugin calls behind a vote: a query, and then each check's strategy, under deadlines."""

import copy
import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar, TypeVarTuple

import trio
from attrs import define, frozen

from autoscaler.decide import freshness, readings, votes
from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.readings import NoData, Reading, Uses
from autoscaler.decide.votes import Ballot, Failure
from autoscaler.horizontal.adaptive_warm_up import learning_of
from autoscaler.horizontal.state import CountState, QueryState
from autoscaler.horizontal.voting import Answer, ballot_of, strategy_input
from autoscaler.runtime.context import LearningStrategy, count_failure
from autoscaler.runtime.controller import PolicyRun
from autoscaler.sdk import (
    Direction,
    PluginError,
    Point,
    Proposal,
    Query,
    Series,
    Status,
    StrategyInput,
)
from autoscaler.sdk._plugins import LOOKBACK, RepeatsSamples
from autoscaler.tasks.deadline import Failed, bounded

T = TypeVar("T")
Given = TypeVarTuple("Given")

# A built-in strategy never waits, and a hundred checks may each go through the same points.
_POINTS_WORTH_A_YIELD = 500
# The longest range in a query that is followed back to its samples, and the lookback before it.
_LONGEST_REPEAT = freshness.LONGEST_WAIT + LOOKBACK


@frozen
class SharedQuery:
    """The checks that share one query, each with the points that its strategy looks at."""

    checks: Sequence[tuple[Check, Uses]]
    newest_only: bool
    state: QueryState


@define
class QueryCalls:
    """One evaluation's calls for one query, and for the strategies of the checks that share it."""

    run: PolicyRun
    policy: Policy
    shared: SharedQuery
    now: float
    slots: trio.Semaphore | None = None
    _query: Query | None = None
    _deadline: float = 0.0
    _repeats_end: float | None = None

    async def vote(self, status: Status, changed: float) -> list[Ballot]:
        first = self.shared.checks[0][0]
        answer: Answer = None
        if first.query is not None:
            what, seconds = f'the query of check "{first.name}"', self.policy.deadline("query")
            self._deadline = trio.current_time() + seconds
            read = partial(self._read, first, first.query)
            answer = await self.run.step("query", first.source, what, seconds, read)
        ballots = []
        for check, uses in self.shared.checks:
            ballots.append(await ballot_of(check, uses, status, answer, self, changed, self.now))
            if isinstance(answer, Reading) and len(answer.series.points) > _POINTS_WORTH_A_YIELD:
                await trio.lowlevel.checkpoint()
        return ballots

    async def _read(self, check: Check, text: str) -> Reading | NoData:
        end, state = self.now - check.offset, self.shared.state
        query = self._query = Query(
            text=text,
            start=end - check.window,
            end=end,
            warmup=check.warmup,
            target=self.policy.target_config,
            newest_only=self.shared.newest_only,
        )
        answer = await self._in_turn(self.run.plugins.sources[check.source].query, query)
        found = readings.read(answer, state.progress, end, self.now)
        state.progress = found.progress
        return found

    async def run_strategy(self, check: Check, status: Status, series: Series | None) -> Ballot:
        policy, uses = self.policy, self.run.plugins.uses.get(check.strategy, Uses.UNKNOWN)
        try:
            series = readings.finite(series, uses) if series else None
        except PluginError as error:
            count_failure(self.run.runtime.meter, policy.id, "query", Failed(str(error), error))
            return Failure(check=check, reason=str(error))

        async def call() -> Ballot:
            plugins, given = self.run.plugins, strategy_input(check, status, series)
            if learner := plugins.learning.get(check.strategy):
                proposal = await self._learn_and_propose(learner, check, given, series)
            else:
                proposal = await plugins.strategies[check.strategy].run(given)
            return votes.cast(policy, check, status, proposal, series)

        what, seconds = f'the strategy of check "{check.name}"', policy.deadline("strategy")
        ballot = await self.run.step("strategy", check.strategy, what, seconds, call)
        if isinstance(ballot, Failed):
            return Failure(check=check, reason=f'strategy "{check.strategy}": {ballot.reason}')
        return ballot

    async def without_repeats(self, points: Sequence[Point], changed: float) -> Sequence[Point]:
        if self._repeats_end is None:
            self._repeats_end = await self._repeats_until(changed)
        return freshness.after(points, self._repeats_end)

    async def _in_turn(self, call: Callable[[*Given], Awaitable[T]], *given: *Given) -> T:
        if self.slots is None:
            return await call(*given)
        async with self.slots:
            return await call(*given)

    async def _learn_and_propose(
        self, strategy: LearningStrategy, check: Check, given: StrategyInput, series: Series | None
    ) -> Proposal:
        learning = learning_of(self.policy, check, self.run.state.of(CountState).models)
        # Incomplete data may grow the target, but must teach nothing.
        model = copy.deepcopy(learning.model) if series and series.missing else learning.model
        proposal = await strategy.run_with(given, model)
        if learning.expects_history and proposal.direction is Direction.DOWN:
            why = "it shrinks nothing while it reads the load's history"
            return Proposal(direction=Direction.NONE, count=given.desired, reason=why)
        return proposal

    async def _repeats_until(self, changed: float) -> float:
        """It asks only until the samples are new, and within what is left of the query's time."""
        check, query, state = self.shared.checks[0][0], self._query, self.shared.state
        source = self.run.plugins.sources[check.source]
        if not (
            query and self.now - changed < _LONGEST_REPEAT and isinstance(source, RepeatsSamples)
        ):
            return -math.inf
        if state.repeated and state.repeated[0] == changed:
            return state.repeated[1]
        since = changed - check.offset
        call = partial(self._in_turn, source.repeats_until, query, since)
        with self.run.state.waiting_for(f'the times of the samples of check "{check.name}"'):
            found = await bounded(max(self._deadline - trio.current_time(), 0), call)
        if isinstance(found, Failed):
            return since + LOOKBACK
        if found < query.end:
            state.repeated = (changed, found)
        return found
