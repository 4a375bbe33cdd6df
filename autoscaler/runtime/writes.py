"""Whose turn it is to write to a target. A write that has begun belongs to the agent."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping

import trio
from attrs import define, field


@define
class _Target:
    # Not a Lock: the task that takes it is not the one that gives it back.
    free: trio.Semaphore = field(factory=lambda: trio.Semaphore(1))
    users: int = 0


@define(eq=False)
class Turn:
    _nursery: trio.Nursery
    _held: contextlib.ExitStack

    async def write(self, call: Callable[[], Awaitable[None]]) -> None:
        """Run `call`, which must have a deadline, to its end. A cancel stops only our waiting."""
        await trio.lowlevel.checkpoint_if_cancelled()
        held, done = self._held.pop_all(), trio.Event()

        async def run() -> None:
            with held:
                held.callback(done.set)
                await call()

        self._nursery.start_soon(run, name="write")
        await done.wait()


class Writes:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._targets: dict[str, _Target] = {}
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
    async def turn(self, target: str, kind: str, patience: float) -> AsyncIterator[Turn | None]:
        """Hold the target and a slot, or yield None if they do not come free in time."""
        with contextlib.ExitStack() as held:
            turn = Turn(self._nursery, held)
            with trio.move_on_after(patience) as waiting:
                free = held.enter_context(self._using(target))
                await free.acquire()
                held.callback(free.release)
                await self._slots[kind].acquire_on_behalf_of(turn)
                held.callback(self._slots[kind].release_on_behalf_of, turn)
            yield None if waiting.cancelled_caught else turn

    @contextlib.contextmanager
    def _using(self, name: str) -> Iterator[trio.Semaphore]:
        target = self._targets.setdefault(name, _Target())
        target.users += 1
        try:
            yield target.free
        finally:
            target.users -= 1
            if target.users == 0:
                del self._targets[name]
