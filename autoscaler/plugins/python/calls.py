"""Calls a plugin's method on the loop if it is async, and in a thread if it is not."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any
from weakref import WeakValueDictionary

import trio
from attrs import field, frozen

from autoscaler.sdk import Busy, NotReady, PluginError, Refused
from autoscaler.tasks import fence
from autoscaler.tasks.bugs import describe
from autoscaler.tasks.sdk_threads import Threads
from autoscaler.tasks.threads import ThreadPool

_FIRST_PAUSE, _LONGEST_PAUSE = 30.0, 600.0
_KINDS = (Busy, Refused, NotReady, PluginError)
_Call = tuple[float, threading.Event]


@frozen
class GivenUp:
    """Threads that nobody waits for any more. They outlive reloads, and so does this."""

    write_locks: WeakValueDictionary[str, threading.Lock] = field(factory=WeakValueDictionary)
    """By target, for as long as a call has it."""
    reads: dict[int, list[_Call]] = field(factory=dict)
    """By the hash of the request: when each was given up, and whether it still runs."""


@frozen
class Caller:
    """The runner of one plugin's methods, which turns whatever they raise into PluginError."""

    name: str
    """Each plugin has threads of its own, so one that hangs starves no other."""
    threads: Threads
    given_up: GivenUp

    async def read(self, request: Hashable, method: Callable[..., Any], *arguments: object) -> Any:
        """`request` tells which calls ask the same."""
        key, running = hash((self.name, request)), threading.Event()

        def call() -> Any:
            running.set()
            try:
                # A generator's body would otherwise run on the loop.
                result = method(*arguments)
                return list(result) if isinstance(result, Iterator) else result
            finally:
                running.clear()

        with contained():
            if inspect.iscoroutinefunction(method):
                return await method(*arguments)
            self._spare_the_threads(key)
            try:
                return await _in_thread(self.threads.readers(self.name), call, str(request))
            except trio.Cancelled:
                if running.is_set():
                    self.given_up.reads.setdefault(key, []).append((trio.current_time(), running))
                raise

    async def write(self, target: str, method: Callable[..., Any], *arguments: object) -> Any:
        lock = self.given_up.write_locks.setdefault(target, threading.Lock())

        def call() -> Any:
            if not lock.acquire(blocking=False):
                raise Busy("the plugin has yet to return from a write that was given up")
            try:
                fence.check()
                return method(*arguments)
            finally:
                lock.release()

        with contained():
            if inspect.iscoroutinefunction(method):
                return await call()
            return await _in_thread(self.threads.writers(self.name), call, target)

    def _spare_the_threads(self, key: int) -> None:
        """A request that hangs on every tick would soon take them from all other policies."""
        reads = self.given_up.reads
        for known in [known for known, calls in reads.items() if not _running(calls)]:
            del reads[known]
        if hung := _running(reads.get(key, ())):
            reads[key] = hung
        pause = min(_FIRST_PAUSE * 2 ** (len(hung) - 2), _LONGEST_PAUSE)
        if hung[1:] and trio.current_time() - hung[-1][0] < pause:
            raise PluginError(f"the plugin has yet to return from {len(hung)} calls like this one")


def _running(calls: Iterable[_Call]) -> list[_Call]:
    return [each for each in calls if each[1].is_set()]


async def _in_thread(pool: ThreadPool, call: Callable[[], Any], about: str) -> Any:
    # A decorator can hide that a method is async, and trio takes no bare coroutine back.
    (result,) = await pool.run(lambda: [call()], about=about)
    return await result if inspect.isawaitable(result) else result


@contextlib.contextmanager
def contained() -> Iterator[None]:
    """Whatever a plugin raises becomes a PluginError, even asyncio's CancelledError."""
    try:
        yield
    except (trio.Cancelled, GeneratorExit):
        raise
    except PluginError as error:
        # As one of our own classes, since the plugin's may have a `__str__` that fails.
        kind = next(each for each in _KINDS if isinstance(error, each))
        raise kind(describe(error)) from None
    except BaseException as error:
        if isinstance(error, BaseExceptionGroup) and (cancels := error.subgroup(trio.Cancelled)):
            raise cancels from None
        # Never Refused: where one of its tasks was refused, another may have got through.
        raise PluginError(describe(error)) from None
