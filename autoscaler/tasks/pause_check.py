"""Lets a scale call that reads for long learn of a pause that has come since it began.

Unlike the fence, it is asked only where nothing is half done.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

_ask: contextvars.ContextVar[Callable[[], str]] = contextvars.ContextVar("pause check")


@contextlib.contextmanager
def provided_by(ask: Callable[[], str]) -> Iterator[None]:
    token = _ask.set(ask)
    try:
        yield
    finally:
        _ask.reset(token)


def pause_reason() -> str:
    """Why no further change may begin, or nothing."""
    return _ask.get(lambda: "")()
