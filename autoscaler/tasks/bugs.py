"""Keeps a bug of ours from spreading, and logs it as one.

A fault of a server, an input or a plugin is a PluginError. Any other exception is our bug.
"""

import contextlib
import random
import traceback
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVarTuple

import structlog
import trio
from attrs import define

from autoscaler.sdk import PluginError
from autoscaler.sdk._checks import encodable
from autoscaler.tasks.backoff import Backoff
from autoscaler.tasks.tracebacks import drop_frames
from autoscaler.text.truncation import cut

log = structlog.get_logger(module="runtime")

Arguments = TypeVarTuple("Arguments")

EVENT_NAME = "agent.bug"
"""Of the log line. It is written directly, since the bug may be in a subscriber."""
_QUIET_PERIOD = 600.0
# Both fit in one value of a log line.
_LONGEST_MESSAGE = 8000
_LONGEST_TRACEBACK = 6000


@define
class _LoggedBug:
    logged: float
    repeats: int = 0


@define
class BugReport:
    """The outcome of a `contained` block."""

    error: str = ""
    """What to tell an operator, if a bug ended the block."""


# By the line that raised, not by policy: one bug in ten thousand policies is one bug.
_seen = trio.lowlevel.RunVar[dict[object, _LoggedBug]]("bugs")


@contextlib.contextmanager
def contained() -> Iterator[BugReport]:
    """Log any exception as a bug, and go on after the block. A cancel passes through."""
    outcome = BugReport()
    try:
        yield outcome
    except* Exception as errors:
        outcome.error = log_caught(errors)


async def keep_running(call: Callable[[*Arguments], Awaitable[object]], *given: *Arguments) -> None:
    """Run a task until it returns, and start it again after each bug."""
    # Every policy waits in here, so nothing is made before there has been a bug.
    backoff = None
    while True:
        try:
            await call(*given)
            return
        except* Exception as errors:
            log_caught(errors)
        backoff = backoff or Backoff(random.Random(0))
        await backoff.wait()


def triage(error: BaseException) -> tuple[BaseException, str]:
    """The error that matters most in a group, and its words. If it is a bug, it is logged."""
    worst = _worst(error)
    return worst, describe(worst) if isinstance(worst, PluginError) else _log(worst)


def explain(error: BaseException) -> str:
    """The words for an error that was caught broadly. If it is a bug, it is logged."""
    return triage(error)[1]


def describe(error: BaseException) -> str:
    """The words for any error, even a plugin's whose `__str__` fails. It logs nothing."""
    error = innermost(error)
    name = type(error).__name__
    try:
        text = encodable(cut(str(error), _LONGEST_MESSAGE))
    except Exception:
        return f"{name}, whose message cannot be read"
    return text if isinstance(error, PluginError) else f"{name}: {text}"


def innermost(error: BaseException) -> BaseException:
    return next(_leaves(error))


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
    else:
        yield error


def _worst(error: BaseException) -> BaseException:
    return min(_leaves(error), key=lambda each: isinstance(each, PluginError))


def log_caught(errors: BaseException) -> str:
    """Log any exception as a bug, and return its words."""
    words = _log(_worst(errors))
    drop_frames(errors)
    return words


def _log(error: BaseException) -> str:
    cause = describe(error)
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if (repeats := _repeats_if_due((type(error), *frames[-2:]))) is not None:
        found = {"error": cause, "repeats": repeats or None, "traceback": _trace(error)}
        log.error("internal error", event_name=EVENT_NAME, **found)
    return f"internal error: {cause}"


def _repeats_if_due(place: object) -> int | None:
    """How often it has come since it was last logged, or None if that was a short time ago."""
    if not trio.lowlevel.in_trio_run():
        return 0
    _seen.set(known := _seen.get({}))
    now, last = trio.current_time(), known.get(place)
    if last and now - last.logged < _QUIET_PERIOD:
        last.repeats += 1
        return None
    known[place] = _LoggedBug(now)
    return last.repeats if last else 0


def _trace(error: BaseException) -> str:
    """A long one loses its first frames, since the last are those that tell."""
    text = "".join(traceback.format_tb(error.__traceback__))
    if len(text) > _LONGEST_TRACEBACK:
        text = "  ...\n" + text[-_LONGEST_TRACEBACK:].partition("\n")[2]
    return f"Traceback (most recent call last):\n{text}"
