"""Runs a policy's checks side by side: each is a query, then a strategy, under deadlines."""

import copy
import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar, TypeVarTuple

import trio
from attrs import define

from autoscaler.decide import freshness, readings, votes
from autoscaler.decide.history import History
from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.readings import NoData, Reading, Uses
from autoscaler.decide.votes import Ballot, Failure
from autoscaler.horizontal.adaptive_warm_up import learning_of
from autoscaler.horizontal.state import CountState, QueryKey, QueryState
from autoscaler.horizontal.voting import Answer, ballot_of, strategy_input
from autoscaler.runtime.context import count_failure
from autoscaler.runtime.controller import PolicyRun
from autoscaler.sdk import Direction, PluginError, Point, Proposal, Query, Series, Status
from autoscaler.sdk._plugins import LOOKBACK, RepeatsSamples
from autoscaler.tasks.deadline import Failed, bounded

T = TypeVar("T")
Given = TypeVarTuple("Given")

# So that one policy's hung queries cannot take all of a source's connections.
_QUERIES_AT_ONCE = 8
# A built-in strategy never waits, and a hundred checks may each go through the same points.
_POINTS_WORTH_A_YIELD = 500
# The longest range in a query that is followed back to its samples, and the lookback before it.
_LONGEST_REPEAT = freshness.LONGEST_WAIT + LOOKBACK


async def run_checks(
    run: PolicyRun, policy: Policy, status: Status, history: History, now: float
) -> list[Ballot]:
    """One ballot for each active check, in the policy's order whatever the tasks' order.

    `policy` is the run's, perhaps with shorter deadlines.
    """
    by_query: dict[QueryKey, list[Check]] = {}
    # A task is advised on at any time. Its target holds a resize to the schedule.
    active = [each for each in policy.checks if policy.resource or each.is_active(now)]
    for check in active:
        by_query.setdefault(QueryKey.of(check), []).append(check)
    changed = freshness.last_change(history, status)
    if len(by_query) == 1:
        return await _QueryCalls(run, policy, *by_query.popitem(), now).vote(status, changed)
    slots = trio.Semaphore(_QUERIES_AT_ONCE) if len(by_query) > _QUERIES_AT_ONCE else None
    ballots: dict[int, Ballot] = {}

    async def share_a_query(key: QueryKey, checks: Sequence[Check]) -> None:
        cast = await _QueryCalls(run, policy, key, checks, now, slots).vote(status, changed)
        ballots.update(zip(map(id, checks), cast, strict=True))

    async with trio.open_nursery() as nursery:
        for key, checks in by_query.items():
            nursery.start_soon(share_a_query, key, checks, name="check")
    return [ballots[id(check)] for check in active]


@define
class _QueryCalls:
    """One evaluation's calls for one query, and for the strategies of the checks that share it."""

    run: PolicyRun
    policy: Policy
    key: QueryKey
    checks: Sequence[Check]
    now: float
    slots: trio.Semaphore | None = None
    _query: Query | None = None
    _deadline: float = 0.0
    _repeats_end: float | None = None

    async def vote(self, status: Status, changed: float) -> list[Ballot]:
        uses = [self.run.plugins.uses.get(each.strategy, Uses.UNKNOWN) for each in self.checks]
        answer = await self._ask(newest_only=Uses.EACH not in uses and Uses.UNKNOWN not in uses)
        ballots = []
        for check, its_uses in zip(self.checks, uses, strict=True):
            ballots.append(
                await ballot_of(check, its_uses, status, answer, self, changed, self.now)
            )
            if isinstance(answer, Reading) and len(answer.series.points) > _POINTS_WORTH_A_YIELD:
                await trio.lowlevel.checkpoint()
        return ballots

    async def _ask(self, *, newest_only: bool) -> Answer:
        check, policy = self.checks[0], self.policy
        if check.query is None:
            return None
        end, seconds = self.now - check.offset, policy.deadline("query")
        self._deadline = trio.current_time() + seconds
        query = self._query = Query(
            text=check.query,
            start=end - check.window,
            end=end,
            warmup=check.warmup,
            target=policy.target_config,
            newest_only=newest_only,
        )

        async def call() -> Reading | NoData:
            answer = await self._in_turn(self.run.plugins.sources[check.source].query, query)
            state = self._state()
            found = readings.read(answer, state.progress, end, self.now)
            state.progress = found.progress
            return found

        what = f'the query of check "{check.name}"'
        return await self.run.step("query", check.source, what, seconds, call)

    async def run_strategy(self, check: Check, status: Status, series: Series | None) -> Ballot:
        policy, uses = self.policy, self.run.plugins.uses.get(check.strategy, Uses.UNKNOWN)
        try:
            series = readings.finite(series, uses) if series else None
        except PluginError as error:
            count_failure(self.run.runtime.meter, policy.id, "query", Failed(str(error), error))
            return Failure(check=check, reason=str(error))

        async def call() -> Ballot:
            proposal = await self._propose(check, status, series)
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

    def _state(self) -> QueryState:
        known = self.run.state.of(CountState).queries
        return known.get(self.key) or known.setdefault(self.key, QueryState())

    async def _in_turn(self, call: Callable[[*Given], Awaitable[T]], *given: *Given) -> T:
        if self.slots is None:
            return await call(*given)
        async with self.slots:
            return await call(*given)

    async def _propose(self, check: Check, status: Status, series: Series | None) -> Proposal:
        plugins, given = self.run.plugins, strategy_input(check, status, series)
        if (strategy := plugins.learning.get(check.strategy)) is None:
            return await plugins.strategies[check.strategy].run(given)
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
        check, query, state = self.checks[0], self._query, self._state()
        source = self.run.plugins.sources[check.source]
        if not (
            query and self.now - changed < _LONGEST_REPEAT and isinstance(source, RepeatsSamples)
        ):
            return -math.inf
        if state.repeated and state.repeated[0] == changed:
            return state.repeated[1]
        since = changed - check.offset
        call = partial(self._in_turn, source.repeats_until, query, since)
        with self.run.state.waits.on(f'the times of the samples of check "{check.name}"'):
            found = await bounded(max(self._deadline - trio.current_time(), 0), call)
        if isinstance(found, Failed):
            return since + LOOKBACK
        if found < query.end:
            state.repeated = (changed, found)
        return found
