"""From a query's answer to a check's ballot. The agent and `tune` both vote through this."""

from collections.abc import Sequence
from typing import Protocol

from attrs import evolve

from autoscaler.decide import freshness, votes
from autoscaler.decide.policy import Check
from autoscaler.decide.readings import NoData, Reading, Uses
from autoscaler.decide.votes import Ballot, Failure, Vote
from autoscaler.sdk import Point, Series, Status, StrategyInput
from autoscaler.tasks.deadline import Failed

Answer = Reading | NoData | Failed | None
"""None for a check that has no query."""


class CheckCalls(Protocol):
    """The calls of plugins that a vote needs."""

    async def run_strategy(self, check: Check, status: Status, series: Series | None) -> Ballot: ...

    async def without_repeats(self, points: Sequence[Point], changed: float) -> Sequence[Point]:
        """Less the points that only repeat a sample from before the count changed."""


async def ballot_of(
    check: Check,
    uses: Uses,
    status: Status,
    answer: Answer,
    calls: CheckCalls,
    changed: float,
    now: float,
) -> Ballot:
    """A vote for a change is marked as stale unless it rests on data from after `changed`."""
    if isinstance(answer, Failed):
        return Failure(check=check, reason=answer.reason)
    if isinstance(answer, NoData):
        return votes.no_data(check, status, answer)
    vote = await calls.run_strategy(check, status, answer.series if answer else None)
    if not (answer and isinstance(vote, Vote)) or vote.count == status.desired or uses is Uses.NONE:
        return vote
    if fresh := freshness.taken_since(answer, changed, check.offset, now):
        fresh = await calls.without_repeats(fresh, changed)
    stands = bool(fresh)
    if uses is Uses.EACH and 0 < len(fresh) < len(answer.series.points):
        again = await calls.run_strategy(check, status, evolve(answer.series, points=tuple(fresh)))
        stands = isinstance(again, Vote) and again.count == vote.count
    return vote if stands else evolve(vote, stale=True)


def strategy_input(check: Check, status: Status, series: Series | None) -> StrategyInput:
    return StrategyInput(
        config=check.strategy_config,
        points=series.points if series else (),
        desired=status.desired,
        running=status.running,
        unusable=status.unusable,
        warm_share=series.warm_share if series else 1.0,
        strategy=check.strategy,
        check=check.name,
        source=check.source,
        query=check.query or "",
        window=check.window,
    )
