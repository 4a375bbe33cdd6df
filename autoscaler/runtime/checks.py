"""Runs a policy's checks side by side: each is a query, then a strategy."""

import contextlib
import copy
from collections.abc import Sequence

import trio
from attrs import evolve, frozen

from autoscaler.decide import votes
from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.votes import Ballot, Failure
from autoscaler.runtime.context import Meter, Plugins, Timer, count_failure
from autoscaler.runtime.learning import learning_of
from autoscaler.runtime.steps import Failed, bounded
from autoscaler.runtime.waits import Waits
from autoscaler.sdk import Direction, Proposal, Query, Series, Status, Strategy, StrategyInput

# So that one policy's hung queries cannot take all of a source's connections.
_QUERIES_AT_ONCE = 8
# A built-in strategy never waits, and a hundred checks may each go through the same points.
_POINTS_WORTH_A_YIELD = 500


@frozen
class Checks:
    policy: Policy
    plugins: Plugins
    meter: Meter
    waits: Waits
    learned: dict[object, object]

    async def run(self, status: Status, now: float) -> list[Ballot]:
        """One ballot for each active check, in the policy's order whatever the tasks' order."""
        by_query: dict[object, list[int]] = {}
        for index, check in enumerate(self.policy.checks):
            if check.is_active(now):
                key = (check.source, check.query, check.window, check.offset, check.warmup)
                by_query.setdefault(key, []).append(index)
        ballots: dict[int, Ballot] = {}
        slots = trio.Semaphore(_QUERIES_AT_ONCE) if len(by_query) > _QUERIES_AT_ONCE else None

        async def share_a_query(indexes: Sequence[int]) -> None:
            checks = [self.policy.checks[index] for index in indexes]
            newest_only = self.plugins.newest_only.issuperset([each.strategy for each in checks])
            found = await self._query(checks[0], now, slots, newest_only)
            for index in indexes:
                ballots[index] = await self._vote(self.policy.checks[index], status, found)
                if isinstance(found, Series) and len(found.points) > _POINTS_WORTH_A_YIELD:
                    await trio.lowlevel.checkpoint()

        if len(by_query) == 1:
            await share_a_query(*by_query.values())
        else:
            async with trio.open_nursery() as nursery:
                for indexes in by_query.values():
                    nursery.start_soon(share_a_query, indexes, name="check")
        return [ballots[index] for index in sorted(ballots)]

    async def _query(
        self, check: Check, now: float, slots: trio.Semaphore | None, newest_only: bool
    ) -> Series | Failed | None:
        if check.query is None:
            return None
        end = now - check.offset
        query = Query(
            text=check.query,
            start=end - check.window,
            end=end,
            warmup=check.warmup,
            target=self.policy.target_config,
            newest_only=newest_only,
        )

        async def call() -> Series | None:
            source = await self.plugins.ready(self.plugins.sources[check.source])
            async with slots or contextlib.nullcontext():
                return votes.usable_series(await source.query(query))

        labels = {"plugin_name": check.source, "policy_id": self.policy.id}
        with (
            Timer(self.meter, "plugin.apm.query.invoke_ms", **labels),
            self.waits.on(f'the query of check "{check.name}"'),
        ):
            found = await bounded(self.policy.deadline("query"), call)
        count_failure(self.meter, self.policy.id, "query", found)
        return found

    async def _vote(self, check: Check, status: Status, found: Series | Failed | None) -> Ballot:
        if isinstance(found, Failed):
            return Failure(check=check, reason=found.reason)
        if found is None and check.query is not None:
            return votes.no_data(check, status)
        if found and not found.points:
            return votes.warming(check, status, found)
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
            self.waits.on(f'the strategy of check "{check.name}"'),
        ):
            ballot = await bounded(self.policy.deadline("strategy"), call)
        if isinstance(ballot, Failed):
            count_failure(self.meter, self.policy.id, "strategy", ballot)
            return Failure(check=check, reason=f'strategy "{check.strategy}": {ballot.reason}')
        return ballot

    async def _with_model(
        self, check: Check, strategy: Strategy, given: StrategyInput, found: Series | None
    ) -> Proposal:
        learning = learning_of(self.policy, check, self.learned)
        # Incomplete data may grow the target, but must teach nothing.
        model = copy.deepcopy(learning.model) if found and found.missing else learning.model
        proposal = await strategy.run(evolve(given, learned=model))
        if learning.expects_history and proposal.direction is Direction.DOWN:
            why = "it shrinks nothing while it reads the load's history"
            return Proposal(direction=Direction.NONE, count=given.desired, reason=why)
        return proposal
