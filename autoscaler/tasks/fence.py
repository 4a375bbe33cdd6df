"""The last check before a write is sent: that its task still holds the lease.

A deadline is not enough. A process that was paused goes on from where it stood, and a thread
cannot be cancelled.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

from autoscaler.sdk import Refused

_holds: contextvars.ContextVar[Callable[[], bool]] = contextvars.ContextVar("fence")


@contextlib.contextmanager
def fenced(holds: Callable[[], bool]) -> Iterator[None]:
    """`holds` may be called from any thread."""
    token = _holds.set(holds)
    try:
        yield
    finally:
        _holds.reset(token)


def holds() -> bool:
    return _holds.get(lambda: True)()


def check() -> None:
    if not holds():
        raise Refused("the lease has ended, so nothing was sent")
