"""The one way to call a plugin: under a deadline, with any failure returned as a value."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio
from attrs import frozen

from autoscaler.config.duration import format_duration
from autoscaler.net.frames import drop_frames
from autoscaler.sdk import PluginError

T = TypeVar("T")


@frozen
class Failed:
    reason: str
    error: BaseException | None = None
    """None if the deadline passed."""


async def bounded(seconds: float, call: Callable[[], Awaitable[T]]) -> T | Failed:
    try:
        with trio.CancelScope(deadline=trio.current_time() + seconds):
            return await call()
    except* (Exception, SystemExit) as group:
        error = innermost(group)
        drop_frames(error)
        failed = Failed(describe(error), error)
    else:
        failed = Failed(f"timed out after {format_duration(seconds)}")
    return failed


def innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> str:
    error = innermost(error)
    return str(error) if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
