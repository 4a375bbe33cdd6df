"""Every call runs under a deadline. When it passes, an async call is cancelled.

A Sync plugin's calls run in threads, several at once. One that passes its deadline is left to end.
"""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from autoscaler.sdk._values import (
    Action,
    Config,
    Proposal,
    Query,
    Series,
    Skipped,
    Status,
    StrategyInput,
)


class Source(Protocol):
    """A metric source: it answers queries."""

    async def query(self, query: Query, /) -> Sequence[Series]:
        """Return every series that matches. No data is an empty result, never a zero."""


class Strategy(Protocol):
    """Turns a metric into the count that a check votes for."""

    async def run(self, given: StrategyInput, /) -> Proposal:
        """Propose a count. The agent applies min, max and the cooldown."""


class Target(Protocol):
    """`config` is the policy's `target` block."""

    def identify(self, config: Config, /) -> str:
        """Name the thing to be scaled, without I/O. Policies that share a name write in turn."""

    async def status(self, config: Config, /) -> Status | None:
        """Return None if the thing to be scaled does not exist."""

    async def scale(self, action: Action, config: Config, /) -> Skipped | None:
        """Set the count. A reload does not cancel this call; its deadline does."""


@runtime_checkable
class ConfirmingTarget(Target, Protocol):
    """A target that has a more thorough status, for just before a write."""

    async def confirm(self, config: Config, /) -> Status | None:
        """Stand in for `status` just before a write, where a costlier read is worth it."""


class SyncSource(Protocol):
    """A `Source` that blocks. It is called in a thread."""

    def query(self, query: Query, /) -> Sequence[Series]: ...


class SyncStrategy(Protocol):
    """A `Strategy` that blocks. It is called in a thread."""

    def run(self, given: StrategyInput, /) -> Proposal: ...


class SyncTarget(Protocol):
    """A `Target` that blocks. It is called in a thread."""

    def identify(self, config: Config, /) -> str: ...

    def status(self, config: Config, /) -> Status | None: ...

    def scale(self, action: Action, config: Config, /) -> Skipped | None: ...


LOOKBACK = 300.0
"""For how long Prometheus repeats a sample, unless it is set up otherwise."""


@runtime_checkable
class RepeatsSamples(Protocol):
    """A source that evaluates a query at any moment from the last samples before it."""

    async def repeats_until(self, query: Query, since: float) -> float:
        """The time of the query's last point that rests on samples taken before `since`.

        It is `since` if no later point does, and infinite if the newest one does.
        """
