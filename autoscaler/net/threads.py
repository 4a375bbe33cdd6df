from collections.abc import Callable
from typing import Protocol, TypeVar

import trio

T = TypeVar("T")


class RunBlocking(Protocol):
    async def __call__(self, function: Callable[[], T], /) -> T: ...


async def in_thread(function: Callable[[], T], /) -> T:
    """Run a blocking read. On cancel the thread is abandoned, so it must change nothing."""
    # A limiter of its own: the default one can fill up with hung DNS lookups.
    limiter = trio.CapacityLimiter(1)
    return await trio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=limiter)


async def inline(function: Callable[[], T], /) -> T:
    """Stands in for `in_thread` on a mock clock, which does not wait for threads."""
    await trio.lowlevel.checkpoint()
    return function()
