"""Bounds on how much runs at once."""

import contextlib
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from typing import TypeVar
from weakref import WeakValueDictionary

import trio
from attrs import define, field

T = TypeVar("T")


async def for_each(items: Sequence[T], at_once: int, call: Callable[[T], Awaitable[None]]) -> None:
    """Start the calls in order, from a few tasks and not one for each item."""
    queue = iter(items)

    async def work_through() -> None:
        for item in queue:
            await call(item)

    async with trio.open_nursery() as nursery:
        for _ in range(min(at_once, len(items))):
            nursery.start_soon(work_through)


@define
class Semaphores:
    """A semaphore for each key, kept only while someone holds it or waits for it."""

    size: int
    _in_use: WeakValueDictionary[Hashable, trio.Semaphore] = field(factory=WeakValueDictionary)

    @contextlib.contextmanager
    def using(self, key: Hashable) -> Iterator[trio.Semaphore]:
        """The caller acquires and releases it, within this block."""
        # The name keeps it alive until the block ends.
        semaphore = self._in_use.setdefault(key, trio.Semaphore(self.size))
        yield semaphore
