"""Runs a policy's checks side by side, with one query for those that can share it."""

from collections.abc import Awaitable, Sequence

import trio
from attrs import field, frozen

from autoscaler.decide import freshness
from autoscaler.decide.history import History
from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.readings import Uses
from autoscaler.decide.votes import Ballot
from autoscaler.horizontal.query_calls import QueryCalls, SharedQuery
from autoscaler.horizontal.state import CountState, QueryKey, QueryState
from autoscaler.runtime.controller import PolicyRun
from autoscaler.sdk import Status

# So that one policy's hung queries cannot take all of a source's connections.
_QUERIES_AT_ONCE = 8


def _by_query(run: PolicyRun, checks: Sequence[Check]) -> Sequence[SharedQuery]:
    grouped: dict[QueryKey, list[tuple[Check, Uses]]] = {}
    for check in checks:
        uses = run.plugins.uses.get(check.strategy, Uses.UNKNOWN)
        grouped.setdefault(QueryKey.of(check), []).append((check, uses))
    states = run.state.of(CountState).queries
    return tuple(
        SharedQuery(
            checks=tuple(sharing),
            newest_only=all(uses in (Uses.NONE, Uses.NEWEST) for _, uses in sharing),
            state=states.get(key) or states.setdefault(key, QueryState()),
        )
        for key, sharing in grouped.items()
    )


@frozen(weakref_slot=False)
class Checks:
    """One version of a policy's checks."""

    run: PolicyRun
    _always: Sequence[SharedQuery] | None = field(init=False)
    """All of them, unless a schedule says which are active."""

    @_always.default
    def _unless_scheduled(self) -> Sequence[SharedQuery] | None:
        policy = self.run.policy
        # A task is advised on at any time. Its target holds a resize to the schedule.
        is_scheduled = not policy.resource and any(each.schedule for each in policy.checks)
        return None if is_scheduled else _by_query(self.run, policy.checks)

    def vote(
        self, policy: Policy, status: Status, history: History, now: float
    ) -> Awaitable[list[Ballot]]:
        """One ballot for each active check, in the policy's order whatever the tasks' order.

        `policy` is the run's as it is in force, perhaps with shorter deadlines.
        """
        active, queries = policy.checks, self._always
        if queries is None or not active:
            active = tuple(each for each in active if each.is_active(now))
            queries = _by_query(self.run, active)
        changed = freshness.last_change(history, status)
        if len(queries) == 1:
            return QueryCalls(self.run, policy, queries[0], now).vote(status, changed)
        slots = trio.Semaphore(_QUERIES_AT_ONCE) if len(queries) > _QUERIES_AT_ONCE else None
        calls = [QueryCalls(self.run, policy, each, now, slots) for each in queries]
        return _side_by_side(calls, active, status, changed)


async def _side_by_side(
    calls: Sequence[QueryCalls], order: Sequence[Check], status: Status, changed: float
) -> list[Ballot]:
    ballots: dict[int, Ballot] = {}

    async def vote(one: QueryCalls) -> None:
        checks = (id(check) for check, _ in one.shared.checks)
        ballots.update(zip(checks, await one.vote(status, changed), strict=True))

    async with trio.open_nursery() as nursery:
        for each in calls:
            nursery.start_soon(vote, each, name="check")
    return [ballots[id(check)] for check in order]
