"""One of Nomad's locks, and until when it is surely ours.

Nomad frees a silent holder after twice the TTL, and then the delay. We count on one TTL from when
our last successful call was sent, which leaves the rest for a write that is on its way.
"""

import math
import random
import uuid
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import trio
from attrs import define, frozen

from autoscaler.config.agent import HighAvailability
from autoscaler.ha.peers import Peer
from autoscaler.nomad.variables import VariableClient
from autoscaler.sdk import PluginError

T = TypeVar("T")

FORMAT_VERSION = 1
_SKEW = 0.1


@frozen
class Locking:
    """The client, settings and identity that all of an agent's locks share."""

    variables: Callable[[], VariableClient]
    """It follows the config, so that a reload can change the token."""
    settings: HighAvailability
    agent: Peer
    chance: random.Random
    now: Callable[[], float]

    def cluster(self) -> object:
        """A lock that was granted by one cluster says nothing about another."""
        return self.variables().nomad.cluster

    def new_id(self) -> str:
        return str(uuid.UUID(int=self.chance.getrandbits(128), version=4))

    async def ask(self, call: Callable[[VariableClient], Awaitable[T]], *, wait: float = 0) -> T:
        """A call that hangs must leave time to try again within the lease."""
        patience = min(self.settings.lock_ttl / 4, 10)
        with trio.move_on_after(patience + wait * 17 / 16):
            return await call(self.variables())
        raise PluginError(f"Nomad did not answer in {patience:g}s")


@frozen
class _Sent:
    """When a call about a lock was sent, and where to."""

    locking: Locking
    lock_id: str
    cluster: object
    on_trios_clock: float
    on_the_wall: float

    @classmethod
    def now(cls, locking: Locking, lock_id: str) -> "_Sent":
        return cls(locking, lock_id, locking.cluster(), trio.current_time(), locking.now())

    @property
    def time(self) -> float:
        """On trio's clock, and earlier by as long as that stood still in a suspended machine."""
        if self.cluster != self.locking.cluster():
            return -math.inf
        by_the_wall = trio.current_time() - (self.locking.now() - self.on_the_wall)
        return by_the_wall if by_the_wall < self.on_trios_clock - _SKEW else self.on_trios_clock

    def is_within(self, seconds: float) -> bool:
        return trio.current_time() < self.time + seconds


@define
class Lock:
    """One lock in Nomad, which this agent may hold."""

    locking: Locking
    path: str
    _granted: _Sent | None = None
    _ttl: float = 0.0
    _unanswered: _Sent | None = None
    """An attempt that may have won the lock."""

    @property
    def id(self) -> str | None:
        return self._granted.lock_id if self._granted else None

    @property
    def until(self) -> float:
        return self._granted.time + self._ttl if self._granted else -math.inf

    @property
    def renew_at(self) -> float:
        return self._granted.time + self._ttl / 3 if self._granted else math.inf

    @property
    def held(self) -> bool:
        return trio.current_time() < self.until

    async def acquire(self, items: Callable[[str], Mapping[str, str]] = lambda _: {}) -> bool:
        """`items` makes the variable's further contents from the lock's ID."""
        settings, earlier = self.locking.settings, self._unanswered
        recent = earlier and earlier.is_within(2 * settings.lock_ttl)
        if earlier and recent and await self.join(earlier.lock_id):
            return True
        # Always a new ID. Nomad would accept an old one even as it is about to free that lock.
        lock_id = self.locking.new_id()
        contents = {"format": str(FORMAT_VERSION), **self.locking.agent.items(), **items(lock_id)}
        times = settings.lock_ttl, settings.lock_delay
        self._unanswered = sent = _Sent.now(self.locking, lock_id)
        won = await self.locking.ask(lambda v: v.acquire(self.path, lock_id, *times, contents))
        self._unanswered = earlier
        if won:
            self._hold(sent, settings.lock_ttl)
        return won

    async def join(self, lock_id: str) -> bool:
        """Renew it under this ID, and if Nomad agrees, hold it."""
        sent = _Sent.now(self.locking, lock_id)
        ttl = await self.locking.ask(lambda variables: variables.renew(self.path, lock_id))
        if ttl is not None:
            self._hold(sent, min(ttl, self.locking.settings.lock_ttl))
        return ttl is not None

    async def keep(self) -> None:
        """Renew it if that is due. After a lapse too, since it may still be ours."""
        if self.id and trio.current_time() >= self.renew_at and not await self.join(self.id):
            self._forget()

    async def release(self, *, stopping: bool = False) -> None:
        """Never after a lapse: Nomad, about to free the lock, would then free the next holder's."""
        lock_id = self.id if self.held else None
        if self._unanswered and self._unanswered.is_within(self.locking.settings.lock_ttl):
            lock_id = lock_id or self._unanswered.lock_id
        if lock_id:
            await self.locking.ask(lambda v: v.release(self.path, lock_id, stopping=stopping))
        self._forget()

    def _forget(self) -> None:
        self._granted = self._unanswered = None

    def _hold(self, sent: _Sent, ttl: float) -> None:
        self._granted, self._ttl, self._unanswered = sent, ttl, None
