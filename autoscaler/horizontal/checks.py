"""Runs a policy's checks side by side: each is a query, then a strategy."""

import contextlib
import copy
import math
from collections.abc import Sequence
from typing import TypeGuard

import trio
from attrs import evolve, frozen

from autoscaler.decide import freshness, readings, votes
from autoscaler.decide.history import History
from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.readings import NoData, Reading, Uses
from autoscaler.decide.votes import Ballot, Failure, Vote
from autoscaler.horizontal.adaptive_warm_up import learning_of
from autoscaler.runtime.context import Meter, Plugins, Timer, count_failure
from autoscaler.runtime.state import PolicyState, QueryKey, QueryState
from autoscaler.sdk import (
    Direction,
    PluginError,
    Point,
    Proposal,
    Query,
    Series,
    Status,
    Strategy,
    StrategyInput,
)
from autoscaler.sdk._samples import LOOKBACK, RepeatsSamples
from autoscaler.tasks.deadline import Failed, bounded

# So that one policy's hung queries cannot take all of a source's connections.
_QUERIES_AT_ONCE = 8
# A built-in strategy never waits, and a hundred checks may each go through the same points.
_POINTS_WORTH_A_YIELD = 500
# The longest range in a query that is followed back to its samples, and the lookback before it.
_LONGEST_REPEAT = freshness.LONGEST_WAIT + LOOKBACK


@frozen
class Checks:
    """The checks of one evaluation."""

    policy: Policy
    plugins: Plugins
    meter: Meter
    state: PolicyState

    async def run(self, status: Status, history: History, now: float) -> list[Ballot]:
        """One ballot for each active check, in the policy's order whatever the tasks' order."""
        by_query: dict[QueryKey, list[int]] = {}
        for index, check in enumerate(self.policy.checks):
            if check.is_active(now):
                by_query.setdefault(QueryKey.of(check), []).append(index)
        ballots: dict[int, Ballot] = {}
        slots = trio.Semaphore(_QUERIES_AT_ONCE) if len(by_query) > _QUERIES_AT_ONCE else None
        changed = freshness.last_change(history, status)

        async def share_a_query(indexes: Sequence[int]) -> None:
            checks = [self.policy.checks[index] for index in indexes]
            newest_only = all(self._uses(each) in (Uses.NONE, Uses.NEWEST) for each in checks)
            query = self._query_of(checks[0], now, newest_only)
            until = trio.current_time() + self.policy.deadline("query")
            found = None if query is None else await self._read(checks[0], query, now, slots)
            fresh = None
            for index, check in zip(indexes, checks, strict=True):
                ballot = await self._vote(check, status, found)
                if query and isinstance(found, Reading) and self._acts_on_it(ballot, status):
                    if fresh is None:
                        fresh = freshness.taken_since(found, changed, check.offset, now)
                        if fresh and now - changed < _LONGEST_REPEAT:
                            repeats = await self._repeats_until(check, query, changed, until, slots)
                            fresh = freshness.after(fresh, repeats)
                    ballot = await self._unless_stale(ballot, status, found, fresh)
                ballots[index] = ballot
                if isinstance(found, Reading) and len(found.series.points) > _POINTS_WORTH_A_YIELD:
                    await trio.lowlevel.checkpoint()

        if len(by_query) == 1:
            await share_a_query(*by_query.values())
        else:
            async with trio.open_nursery() as nursery:
                for indexes in by_query.values():
                    nursery.start_soon(share_a_query, indexes, name="check")
        return [ballots[index] for index in sorted(ballots)]

    def _uses(self, check: Check) -> Uses:
        return self.plugins.uses.get(check.strategy, Uses.UNKNOWN)

    def _state(self, check: Check) -> QueryState:
        return self.state.queries.setdefault(QueryKey.of(check), QueryState())

    def _query_of(self, check: Check, now: float, newest_only: bool) -> Query | None:
        if check.query is None:
            return None
        end = now - check.offset
        return Query(
            text=check.query,
            start=end - check.window,
            end=end,
            warmup=check.warmup,
            target=self.policy.target_config,
            newest_only=newest_only,
        )

    async def _read(
        self, check: Check, query: Query, now: float, slots: trio.Semaphore | None
    ) -> Reading | NoData | Failed:
        async def call() -> Reading | NoData:
            source = await self.plugins.ready(self.plugins.sources[check.source])
            async with slots or contextlib.nullcontext():
                answer = await source.query(query)
            state = self._state(check)
            found = readings.read(answer, state.progress, query.end, now)
            state.progress = found.progress
            return found

        labels = {"plugin_name": check.source, "policy_id": self.policy.id}
        with (
            Timer(self.meter, "plugin.apm.query.invoke_ms", **labels),
            self.state.waits.on(f'the query of check "{check.name}"'),
        ):
            found = await bounded(self.policy.deadline("query"), call)
        count_failure(self.meter, self.policy.id, "query", found)
        return found

    def _acts_on_it(self, ballot: Ballot, status: Status) -> TypeGuard[Vote]:
        wants_a_change = isinstance(ballot, Vote) and ballot.count != status.desired
        return wants_a_change and self._uses(ballot.check) is not Uses.NONE

    async def _repeats_until(
        self, check: Check, query: Query, changed: float, until: float, slots: trio.Semaphore | None
    ) -> float:
        """It asks only until the samples are new, and within what is left of the query's time."""
        source, state = self.plugins.sources[check.source], self._state(check)
        if not isinstance(source, RepeatsSamples):
            return -math.inf
        if state.repeated and state.repeated[0] == changed:
            return state.repeated[1]
        since = changed - check.offset

        async def call() -> float:
            async with slots or contextlib.nullcontext():
                return await source.repeats_until(query, since)

        with self.state.waits.on(f'the times of the samples of check "{check.name}"'):
            found = await bounded(max(until - trio.current_time(), 0), call)
        if isinstance(found, Failed):
            return since + LOOKBACK
        if found < query.end:
            state.repeated = (changed, found)
        return found

    async def _unless_stale(
        self, vote: Vote, status: Status, reading: Reading, fresh: Sequence[Point]
    ) -> Vote:
        stands = bool(fresh)
        if self._uses(vote.check) is Uses.EACH and 0 < len(fresh) < len(reading.series.points):
            part = evolve(reading, series=evolve(reading.series, points=tuple(fresh)))
            again = await self._vote(vote.check, status, part)
            stands = isinstance(again, Vote) and again.count == vote.count
        return vote if stands else evolve(vote, stale=True)

    async def _vote(
        self, check: Check, status: Status, answer: Reading | NoData | Failed | None
    ) -> Ballot:
        if isinstance(answer, Failed):
            return Failure(check=check, reason=answer.reason)
        if isinstance(answer, NoData):
            return votes.no_data(check, status, answer)
        try:
            found = readings.finite(answer.series, self._uses(check)) if answer else None
        except PluginError as error:
            count_failure(self.meter, self.policy.id, "query", Failed(str(error), error))
            return Failure(check=check, reason=str(error))
        given = StrategyInput(
            config=check.strategy_config,
            points=found.points if found else (),
            desired=status.desired,
            running=status.running,
            unusable=status.unusable,
            warm_share=found.warm_share if found else 1.0,
            strategy=check.strategy,
            check=check.name,
            source=check.source,
            query=check.query or "",
            window=check.window,
        )

        async def call() -> Ballot:
            strategy = await self.plugins.ready(self.plugins.strategies[check.strategy])
            if check.strategy in self.plugins.adaptive:
                proposal = await self._with_model(check, strategy, given, found)
            else:
                proposal = await strategy.run(given)
            return votes.cast(self.policy, check, status, proposal, found)

        labels = {"plugin_name": check.strategy, "policy_id": self.policy.id}
        with (
            Timer(self.meter, "plugin.strategy.run.invoke_ms", **labels),
            self.state.waits.on(f'the strategy of check "{check.name}"'),
        ):
            ballot = await bounded(self.policy.deadline("strategy"), call)
        if isinstance(ballot, Failed):
            count_failure(self.meter, self.policy.id, "strategy", ballot)
            return Failure(check=check, reason=f'strategy "{check.strategy}": {ballot.reason}')
        return ballot

    async def _with_model(
        self, check: Check, strategy: Strategy, given: StrategyInput, found: Series | None
    ) -> Proposal:
        learning = learning_of(self.policy, check, self.state.learned)
        # Incomplete data may grow the target, but must teach nothing.
        model = copy.deepcopy(learning.model) if found and found.missing else learning.model
        proposal = await strategy.run(evolve(given, learned=model))
        if learning.expects_history and proposal.direction is Direction.DOWN:
            why = "it shrinks nothing while it reads the load's history"
            return Proposal(direction=Direction.NONE, count=given.desired, reason=why)
        return proposal
