"""Blocking calls. A thread cannot be cancelled, so a caller that gives up leaves it running."""

import contextlib
import threading
from collections.abc import Callable
from typing import Protocol, TypeVar

import trio
from attrs import define, field

from autoscaler.tasks.limiter import Limiter, Overloaded, Slot

T = TypeVar("T")

# Longer than any SDK's own timeouts, so a thread that runs on past this may never end.
_WRITTEN_OFF_AFTER = 60.0
_MOST_ABANDONED = 1000


class RunBlocking(Protocol):
    """A way to run a blocking function: `in_thread`, or `inline` in a simulation."""

    async def __call__(self, function: Callable[[], T], /) -> T: ...


async def in_thread(function: Callable[[], T], /) -> T:
    """Run a blocking read. On cancel the thread is abandoned, so it must change nothing."""
    # A limiter of its own: the default one can fill up with calls that hang.
    limiter = trio.CapacityLimiter(1)
    return await trio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=limiter)


async def inline(function: Callable[[], T], /) -> T:
    """Stands in for `in_thread` on a mock clock, which does not wait for threads."""
    await trio.lowlevel.checkpoint()
    return function()


@define(eq=False)
class ThreadPool:
    """A limit on the threads of one kind of call, abandoned ones included. It outlives reloads.

    An abandoned thread keeps its slot until it ends, or for a minute. If it kept it for good, one
    outage that hangs a library without timeouts would take every slot until a restart.
    """

    limiter: Limiter
    run_blocking: RunBlocking = in_thread
    _abandoned: dict[Slot, float] = field(factory=dict)
    """Those that still run, and since when."""

    async def run(self, function: Callable[[], T], /, *, about: str = "") -> T:
        """A call that is cancelled or shed while it waits for a slot never starts."""
        self._write_off()
        slot, token = await self.limiter.acquire(about), trio.lowlevel.current_trio_token()
        # Whichever of the thread and its caller gets here second cleans up.
        first_to_finish = threading.Lock()
        started = False

        def call() -> T:
            nonlocal started
            started = True
            try:
                if first_to_finish.locked():
                    raise Overloaded("its caller has gone")
                return function()
            finally:
                if not first_to_finish.acquire(blocking=False):
                    with contextlib.suppress(trio.RunFinishedError):
                        token.run_sync_soon(self._ended, slot)

        try:
            return await self.run_blocking(call)
        finally:
            if first_to_finish.acquire(blocking=False) and started:
                self._abandoned[slot] = trio.current_time()
            else:
                slot.release()

    def _ended(self, slot: Slot) -> None:
        self._abandoned.pop(slot, None)
        slot.release(cancelled=True)

    def _write_off(self) -> None:
        now = trio.current_time()
        for slot, since in self._abandoned.items():
            if now - since >= _WRITTEN_OFF_AFTER:
                slot.release(cancelled=True)
        if len(self._abandoned) >= self.limiter.size + _MOST_ABANDONED:
            stuck = f"over {_MOST_ABANDONED:,} {self.limiter.what} have never returned"
            raise Overloaded(f"not sent, since {stuck}; only a restart ends them")
