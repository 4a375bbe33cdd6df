"""The one way to call a plugin: under a deadline, with any failure returned as a value."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio
from attrs import frozen

from autoscaler.tasks.bugs import triage
from autoscaler.tasks.tracebacks import drop_frames
from autoscaler.text.duration import format_duration

T = TypeVar("T")


@frozen
class Failed:
    """A call that raised or timed out, as a value."""

    reason: str
    error: BaseException | None = None
    """None if the deadline passed."""


async def bounded(seconds: float, call: Callable[[], Awaitable[T]]) -> T | Failed:
    """A failure that is no PluginError is our bug, and is logged as one."""
    try:
        with trio.CancelScope(deadline=trio.current_time() + seconds):
            return await call()
    except* (Exception, SystemExit) as group:
        error, reason = triage(group)
        drop_frames(error)
        failed = Failed(reason, error)
    else:
        failed = Failed(f"timed out after {format_duration(seconds)}")
    return failed
