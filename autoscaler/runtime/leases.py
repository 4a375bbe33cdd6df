"""Until when this agent may act on which targets. Without high availability, for ever on all."""

import contextlib
import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator

import trio

# A write that got no answer is given this long to land before another agent is let in.
SETTLES_WITHIN = 30.0


def shard_of(target: str, shards: int) -> int:
    """Agents of every release must agree on this."""
    return int.from_bytes(hashlib.sha256(target.encode(errors="replace")).digest()[:8]) % shards


class Lease:
    """One unbroken term. Once it has lapsed, nothing revives it."""

    def __init__(self, until: float, now: Callable[[], float]) -> None:
        self.writes = 0
        self._settled_at = -math.inf
        self._clock, self._now = trio.lowlevel.current_clock().current_time, now
        self._scopes: set[trio.CancelScope] = set()
        self.extend(until)

    def holds(self) -> bool:
        # trio's clock stands still while the machine is suspended, and the wall clock does not.
        return self._clock() < self._until and self._now() < self._until_on_the_wall

    def seconds_left(self) -> float:
        return min(self._until - self._clock(), self._until_on_the_wall - self._now())

    def extend(self, until: float) -> None:
        self._until, self._until_on_the_wall = until, self._now() + until - self._clock()
        for scope in self._scopes:
            scope.deadline = until

    def note_unanswered_write(self) -> None:
        self._settled_at = self._clock() + SETTLES_WITHIN

    def is_idle(self) -> bool:
        return self.writes == 0 and self._clock() >= self._settled_at

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Its deadline is the lease's."""
        with trio.CancelScope(deadline=self._until) as scope:
            self._scopes.add(scope)
            try:
                yield
            finally:
                self._scopes.remove(scope)


class Leases:
    """The agent's lease on each shard, which `ha` grants and policies wait for."""

    def __init__(self, shards: int | None, now: Callable[[], float]) -> None:
        self.shards = shards
        """None without high availability."""
        self.on_gained: Callable[[int], None] = lambda shard: None
        self._now = now
        self._held = {} if shards else {0: Lease(math.inf, now)}
        self._gained: dict[int, trio.Event] = defaultdict(trio.Event)

    def shard(self, target: str) -> int:
        return shard_of(target, self.shards) if self.shards else 0

    def active(self) -> list[int]:
        return sorted(shard for shard in self._held if self._open(shard))

    def holds(self, shard: int) -> bool:
        return self._open(shard) is not None

    def of(self, target: str) -> Lease | None:
        return self._open(self.shard(target))

    async def wait_for(self, target: str) -> Lease:
        shard = self.shard(target)
        while (lease := self._open(shard)) is None:
            await self._gained[shard].wait()
        return lease

    def grant(self, shard: int, until: float) -> None:
        """Also ends a lease, given a time that has passed."""
        if (lease := self._held.get(shard)) and lease.holds():
            lease.extend(until)
            return
        if lease:
            lease.extend(-math.inf)
        if until > trio.current_time():
            self._held[shard] = Lease(until, self._now)
            self.on_gained(shard)
            self._gained.pop(shard, trio.Event()).set()

    def end_if_idle(self, shard: int) -> bool:
        """True if it may now be handed over. If a write may still land, its policies go on."""
        if (lease := self._held.get(shard)) and not lease.is_idle():
            return False
        self.grant(shard, -math.inf)
        return True

    def _open(self, shard: int) -> Lease | None:
        lease = self._held.get(shard)
        return lease if lease and lease.holds() else None
