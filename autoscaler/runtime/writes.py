"""Whose turn it is to write to a target. A write that has begun belongs to the agent."""

import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from typing import TypeVar

import trio
from attrs import define

from autoscaler.runtime.leases import Lease, Leases
from autoscaler.sdk import PluginError, Refused
from autoscaler.tasks import bugs, fence
from autoscaler.tasks.concurrency import Semaphores
from autoscaler.tasks.deadline import Failed, bounded

T = TypeVar("T")


# A write that the lease's end cuts short has an unknown outcome, so it is better not sent.
_LEAST_LEASE_LEFT = 1.0


@define(weakref_slot=False)
class Pace:
    """Whether a policy's turns are slow, as when its scale call or the read before it hangs."""

    slow_after: float = math.inf
    is_slow: bool = False

    @contextlib.contextmanager
    def timing(self, turn: "WriteTurn") -> Iterator[None]:
        began = trio.current_time()
        try:
            yield
        finally:
            took_long = trio.current_time() - began >= self.slow_after
            # Only a write shows that all is well: a reload may have cut the turn short.
            self.is_slow = took_long or (self.is_slow and not turn.has_written)


@define(eq=False)
class WriteTurn:
    """A hold on one target, under which one write may be sent."""

    _nursery: trio.Nursery
    _held: contextlib.ExitStack
    _lease: Lease
    has_written: bool = False

    async def write(self, call: Callable[[], Awaitable[None]]) -> None:
        """Run `call`, which must use `bounded`, to its end. A cancel stops only our waiting."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if not self._lease.holds():
            return
        held, done = self._held.pop_all(), trio.Event()
        self._lease.writes += 1
        self.has_written = True

        async def run() -> None:
            with held:
                held.callback(done.set)
                with bugs.contained() as bug:
                    await call()
                if bug.error:
                    self._lease.note_unanswered_write()
                # One that is abandoned still counts, since it may yet land.
                self._lease.writes -= 1

        self._nursery.start_soon(run, name="write")
        await done.wait()

    def is_ending(self) -> bool:
        """Whether the lease is over, or too near its end for a write."""
        return self._lease.seconds_left() < _LEAST_LEASE_LEFT

    async def bounded(self, seconds: float, call: Callable[[], Awaitable[T]]) -> T | Failed:
        """Under the lease as well as a deadline."""

        async def under_the_lease() -> T:
            with self._lease.scope(), fence.fenced(self._lease.holds):
                fence.check()
                if self.is_ending():
                    raise Refused("the lease is about to end, so nothing was sent")
                return await call()
            raise PluginError("the lease ended before there was an answer")

        result = await bounded(seconds, under_the_lease)
        if isinstance(result, Failed) and not isinstance(result.error, Refused):
            self._lease.note_unanswered_write()
        return result


class Writes:
    """The queue of writes: one at a time for each target, and a few for each type of policy."""

    def __init__(self, nursery: trio.Nursery, leases: Leases, *, forbidden: bool = False) -> None:
        """If writes are `forbidden`, nobody ever gets a turn."""
        self._nursery, self._leases, self._forbidden = nursery, leases, forbidden
        # Not Locks: the task that takes one is not the one that gives it back.
        self._targets = Semaphores(1)
        self._slots: dict[str, trio.CapacityLimiter] = {}
        self._slow_slots: dict[str, trio.CapacityLimiter] = {}

    def set_slots(self, slots: Mapping[str, int]) -> None:
        """How many writes of each policy type may run at once. Those in flight still count."""
        for kind, total in slots.items():
            self._slots.setdefault(kind, trio.CapacityLimiter(1)).total_tokens = total
            # Slow policies leave a quarter to the rest, who need them only for moments.
            share = max(total * 3 // 4, 1)
            self._slow_slots.setdefault(kind, trio.CapacityLimiter(1)).total_tokens = share

    def has_slots(self, kind: str) -> bool:
        return self._slots[kind].total_tokens > 0

    def slots_in_use(self) -> dict[str, int]:
        return {kind: slots.borrowed_tokens for kind, slots in self._slots.items()}

    @contextlib.asynccontextmanager
    async def turn(
        self,
        target: str,
        kind: str | None,
        patience: float,
        policy_id: str = "",
        pace: Pace | None = None,
    ) -> AsyncIterator[WriteTurn | None]:
        """Hold the target and a slot of `kind`, or yield None if they or the lease are lacking."""
        if self._forbidden or (lease := self._leases.of(target)) is None:
            yield None
            return
        with contextlib.ExitStack() as held:
            turn = WriteTurn(self._nursery, held, lease)
            with trio.move_on_after(patience) as waiting:
                # An edit can change what a policy's target is called, and not what it is.
                for name in filter(None, (policy_id, target)):
                    free = held.enter_context(self._targets.using(name))
                    await free.acquire()
                    held.callback(free.release)
                if kind is not None:
                    share = [self._slow_slots[kind]] if pace and pace.is_slow else []
                    for slots in (*share, self._slots[kind]):
                        await slots.acquire_on_behalf_of(turn)
                        held.callback(slots.release_on_behalf_of, turn)
                if pace:
                    held.enter_context(pace.timing(turn))
            yield None if waiting.cancelled_caught else turn
