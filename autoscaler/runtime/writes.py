"""Whose turn it is to write to a target. A write that has begun belongs to the agent."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TypeVar

import trio
from attrs import define

from autoscaler.net import bugs, fence
from autoscaler.net.limits import Semaphores
from autoscaler.runtime.leases import Lease, Leases
from autoscaler.runtime.steps import Failed, bounded
from autoscaler.sdk import PluginError, Refused

T = TypeVar("T")


@define(eq=False)
class Turn:
    _nursery: trio.Nursery
    _held: contextlib.ExitStack
    _lease: Lease

    async def write(self, call: Callable[[], Awaitable[None]]) -> None:
        """Run `call`, which must use `bounded`, to its end. A cancel stops only our waiting."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if not self._lease.holds():
            return
        held, done = self._held.pop_all(), trio.Event()
        self._lease.writes += 1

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

    async def bounded(self, seconds: float, call: Callable[[], Awaitable[T]]) -> T | Failed:
        """Under the lease as well as a deadline."""

        async def under_the_lease() -> T:
            with self._lease.scope(), fence.fenced(self._lease.holds):
                fence.check()
                return await call()
            raise PluginError("the lease ended before there was an answer")

        result = await bounded(seconds, under_the_lease)
        if isinstance(result, Failed) and not isinstance(result.error, Refused):
            self._lease.note_unanswered_write()
        return result


class Writes:
    def __init__(self, nursery: trio.Nursery, leases: Leases, *, forbidden: bool = False) -> None:
        """If writes are `forbidden`, nobody ever gets a turn."""
        self._nursery, self._leases, self._forbidden = nursery, leases, forbidden
        # Not Locks: the task that takes one is not the one that gives it back.
        self._targets = Semaphores(1)
        self._slots: dict[str, trio.CapacityLimiter] = {}

    def set_slots(self, slots: Mapping[str, int]) -> None:
        """How many writes of each policy type may run at once. Those in flight still count."""
        for kind, total in slots.items():
            self._slots.setdefault(kind, trio.CapacityLimiter(1)).total_tokens = total

    def has_slots(self, kind: str) -> bool:
        return self._slots[kind].total_tokens > 0

    def slots_in_use(self) -> dict[str, int]:
        return {kind: slots.borrowed_tokens for kind, slots in self._slots.items()}

    @contextlib.asynccontextmanager
    async def turn(
        self, target: str, kind: str | None, patience: float, policy_id: str = ""
    ) -> AsyncIterator[Turn | None]:
        """Hold the target and a slot of `kind`, or yield None if they or the lease are lacking."""
        if self._forbidden or (lease := self._leases.of(target)) is None:
            yield None
            return
        with contextlib.ExitStack() as held:
            turn = Turn(self._nursery, held, lease)
            with trio.move_on_after(patience) as waiting:
                # An edit can change what a policy's target is called, and not what it is.
                for name in filter(None, (policy_id, target)):
                    free = held.enter_context(self._targets.using(name))
                    await free.acquire()
                    held.callback(free.release)
                if kind is not None:
                    await self._slots[kind].acquire_on_behalf_of(turn)
                    held.callback(self._slots[kind].release_on_behalf_of, turn)
            yield None if waiting.cancelled_caught else turn
