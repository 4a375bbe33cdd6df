"""Sends the queries that are due together in one request, and keeps their failures apart.

No task belongs to a batch. Its first caller sends it, and each of the others waits under its own
deadline. Whoever gets no answer from it asks alone, with the time that was set aside for that.

- A query joins only if its last answer was sound and small, so one that fails or is huge stays
  alone. A new one goes alone too, unless many new ones in a row were well, as at a start. It then
  joins only other new ones.
- It joins only queries that were about as quick, and only if there would be time to ask again.
- A server may work through a batch in turn. So batches start small, grow while they are prompt,
  and shrink when one fails or is late.
- Some queries fail only in company, or only now and then. So those whose batches keep failing sit
  out at random, which parts the one at fault from its neighbours.
"""

import contextlib
import math
import random
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import structlog
import trio
from attrs import define, field, frozen

from autoscaler.sdk import PluginError, Query, Refused
from autoscaler.sources.recent import Recent
from autoscaler.sources.values import about

log = structlog.get_logger(module="sources")

A = TypeVar("A")

_QUICK = 0.25
# Seconds more than its queries needed alone.
_LATE_AFTER, _ABANDONED_AFTER = 0.75, 2.0
_FIRST_SIZE, _LARGEST_SIZE = 4, 256
_MOST_STRIKES = 8
_NEW_ONES_IN_A_ROW = 50
# One that spoils more than about a ninth of its batches sits out for ever longer.
_FORGIVEN = 1 / 8


class Seat(NamedTuple):
    """What a query needs of a batch."""

    group: Hashable
    """Equal for queries that can go in one request, such as those over the same range."""
    share: float
    """How much of a request's room it takes, where 1 is all."""


class Sender(Protocol[A]):
    """What a source does for its batcher. `A` is one query's answer."""

    def seat(self, query: Query, /) -> Seat | None:
        """None unless it is certain that the query can neither change nor read another's answer."""

    async def alone(self, query: Query, /) -> A:
        """`Refused` says that the failure is not the query's own."""

    async def together(self, queries: Sequence[Query], /) -> Sequence[A | None]:
        """An answer for each, or None to have it asked alone. A PluginError is None for all."""

    def is_ordinary(self, answer: A, /) -> bool:
        """Whether it is complete, and small enough for a batch."""


@frozen(kw_only=True)
class Gathering:
    """When a source's queries wait for each other."""

    seconds: float
    """How long the first of a batch waits."""
    fewest_queries: int
    """While the source has fewer than this, none waits."""
    fewest_for_new_ones: int = 0
    """While it has fewer than this, a new one goes alone, and so has all of its time."""


@define(weakref_slot=False)
class _Standing:
    """How one query has fared."""

    speed: float | None = None
    """The time that its last answer needed, as `_speed` rounds it. None if it must go alone."""
    strikes: float = 0.0
    sits_out: int = 0
    """How many more times it goes alone."""
    answered_at: float = -math.inf
    """When a request for it last came to an end, well or not."""

    @property
    def is_new(self) -> bool:
        return self.answered_at == -math.inf


class _Lane(NamedTuple):
    """Queries that are trusted alike."""

    speed: float
    is_new: bool


@define
class BatchMemory:
    """What a source's batches have shown. It outlives reloads."""

    standings: Recent[int, _Standing] = field(factory=Recent)
    """By a hash, since a query's text may be long."""
    sizes: dict[_Lane, int] = field(factory=dict)
    """The most queries in a batch."""
    _new_speed: float | None = None
    _new_in_a_row: int = 0

    def lane_of(self, standing: _Standing) -> _Lane | None:
        """None if it must go alone."""
        if not standing.is_new:
            return None if standing.speed is None else _Lane(standing.speed, is_new=False)
        if self._new_speed is None or self._new_in_a_row < _NEW_ONES_IN_A_ROW:
            return None
        return _Lane(self._new_speed, is_new=True)

    def note_new(self, speed: float | None) -> None:
        """How the first answer to a query went."""
        self._new_in_a_row = self._new_in_a_row + 1 if speed == self._new_speed else 1
        self._new_speed = speed


@define
class _Batch(Generic[A]):
    key: Hashable
    lane: _Lane
    most: int
    queries: list[Query] = field(factory=list)
    standings: list[_Standing] = field(factory=list)
    share: float = 0.0
    deadline: float = math.inf
    """The earliest of its queries'."""
    answers: Sequence[A | None] = ()
    over: trio.Event = field(factory=trio.Event)


@define
class Batcher(Generic[A]):
    """Asks one source's queries, in batches where it can."""

    _sender: Sender[A]
    _gathering: Gathering | None
    """None turns batching off."""
    _memory: BatchMemory
    _chance: random.Random
    _wait_turn: Callable[[str, float | None], Awaitable[None]] | None = None
    """Waits for the source's rate limit before each use of the sender, or raises `Refused`.

    Its time does not count, or a rate that is enough only for batches would make every query seem
    too slow to join one. It takes the request's name, and how long its queries have had no answer,
    by which they take turns when the rate is too low.
    """
    _open: dict[Hashable, _Batch[A]] = field(factory=dict)

    async def ask(self, query: Query) -> A:
        if self._gathering is None or query.step is not None:
            # A query with a step reads history, which is long and has a range of its own.
            if self._wait_turn:
                await self._wait_turn(about(query), None)
            return await self._sender.alone(query)
        # With the target, so that policies which share a text count, and are judged, one by one.
        key = hash((query.text, round(query.end - query.start), *query.target.values()))
        standing = self._memory.standings.get(key, _Standing)
        if joined := self._join(query, standing, self._gathering):
            batch, place = joined
            await (batch.over.wait() if place else self._lead(batch, self._gathering.seconds))
            if batch.answers and (answer := batch.answers[place]) is not None:
                return answer
        return await self._alone(query, standing)

    async def _alone(self, query: Query, standing: _Standing) -> A:
        if self._wait_turn:
            await self._wait_turn(about(query), trio.current_time() - standing.answered_at)
        before, speed, began = standing.speed, None, trio.current_time()
        standing.speed = None
        try:
            answer = await self._sender.alone(query)
            if self._sender.is_ordinary(answer):
                speed = _speed(trio.current_time() - began)
            return answer
        except Refused:
            speed = before
            raise
        finally:
            if standing.is_new:
                self._memory.note_new(speed)
            standing.speed, standing.answered_at = speed, trio.current_time()

    def _join(
        self, query: Query, standing: _Standing, gathering: Gathering
    ) -> tuple[_Batch[A], int] | None:
        """A batch and its place in it, unless it must go alone."""
        if standing.sits_out:
            standing.sits_out -= 1
            return None
        lane = self._memory.lane_of(standing)
        if lane is None:
            return None
        fewest = gathering.fewest_for_new_ones if lane.is_new else gathering.fewest_queries
        if len(self._memory.standings) < fewest:
            return None
        left = (deadline := trio.current_effective_deadline()) - trio.current_time()
        if left < gathering.seconds + lane.speed + _ABANDONED_AFTER + 1.25 * lane.speed:
            return None
        if (seat := self._sender.seat(query)) is None:
            return None
        # A batch can wait for the rate only as long as its most hurried query.
        hurry = round(math.log2(min(left, 64))) if self._wait_turn else None
        batch = self._open.get(key := (lane, hurry, seat.group))
        if batch is None or len(batch.queries) >= batch.most or batch.share + seat.share > 1:
            batch = self._open[key] = _Batch(key, lane, self._memory.sizes.get(lane, _FIRST_SIZE))
        place = len(batch.queries)
        batch.queries.append(query)
        batch.standings.append(standing)
        batch.share += seat.share
        batch.deadline = min(batch.deadline, deadline)
        return batch, place

    async def _lead(self, batch: _Batch[A], wait: float) -> None:
        """If it is cancelled, the others ask alone at once."""
        try:
            try:
                await trio.sleep(wait)
            finally:
                if self._open.get(batch.key) is batch:
                    del self._open[batch.key]
            if len(batch.queries) > 1 and await self._gets_a_turn(batch):
                await self._send(batch)
        finally:
            batch.over.set()

    async def _gets_a_turn(self, batch: _Batch[A]) -> bool:
        if self._wait_turn is None:
            return True
        oldest = min(standing.answered_at for standing in batch.standings)
        with trio.move_on_at(batch.deadline), contextlib.suppress(Refused):
            await self._wait_turn("", trio.current_time() - oldest)
            return True
        return False

    async def _send(self, batch: _Batch[A]) -> None:
        began, cause = trio.current_time(), "no answer in time"
        try:
            with trio.move_on_after(batch.lane.speed + _ABANDONED_AFTER):
                batch.answers = await self._sender.together(batch.queries)
        except Refused:
            return
        except PluginError as error:
            cause = str(error)
        except trio.Cancelled:
            # After a long wait for the rate limit, its callers' time runs out before its own.
            if (now := trio.current_time()) >= batch.deadline and now - began > batch.lane.speed:
                self._learn(batch, now - began)
            raise
        took = trio.current_time() - began
        if not batch.answers:
            # Debug, since the cause may quote the queries of other jobs.
            log.debug("a batch of queries failed", queries=len(batch.queries), error=cause)
        self._learn(batch, took)

    def _learn(self, batch: _Batch[A], took: float) -> None:
        sizes, lane, late = self._memory.sizes, batch.lane, batch.lane.speed + _LATE_AFTER
        size, most = len(batch.queries), sizes.get(lane, _FIRST_SIZE)
        has_failed, now = not batch.answers or took > late, trio.current_time()
        if has_failed:
            sizes[lane] = min(most, max(size // 2, 2))
        elif took < late / 2:
            sizes[lane] = min(max(most, 2 * size), _LARGEST_SIZE)
        # New ones have never been timed alone, and only that can tell which was slow.
        is_untimed = lane.is_new and _speed(took) > lane.speed
        speed = None if is_untimed else min(lane.speed, _speed(took))
        for standing, answer in zip(batch.standings, batch.answers or [None] * size, strict=True):
            if answer is not None:
                standing.answered_at = now
            if has_failed or answer is None:
                is_sound = False
                self._strike(standing, was_answered=has_failed and bool(batch.answers))
            else:
                is_sound = self._sender.is_ordinary(answer)
                standing.speed = speed if is_sound else None
                standing.strikes = standing.strikes and max(standing.strikes - _FORGIVEN, 0)
            if lane.is_new and not is_sound:
                self._memory.note_new(None)

    def _strike(self, standing: _Standing, *, was_answered: bool) -> None:
        standing.strikes = min(standing.strikes + 1, _MOST_STRIKES)
        standing.sits_out = self._chance.randint(0, int(2**standing.strikes) - 2)
        if was_answered:
            # Only its own time can tell whether it is the slow one.
            standing.speed = None


def _speed(seconds: float) -> float:
    """A quarter of a second, a half, one, two and so on, whichever is enough."""
    return _QUICK if seconds <= _QUICK else math.exp2(math.ceil(math.log2(seconds)))
