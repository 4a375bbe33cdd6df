"""Internal: for a source whose points may repeat an older sample under a newer time."""

from typing import Protocol, runtime_checkable

from autoscaler.sdk._values import Query

LOOKBACK = 300.0
"""For how long Prometheus repeats a sample, unless it is set up otherwise."""


@runtime_checkable
class RepeatsSamples(Protocol):
    """A source that evaluates a query at any moment from the last samples before it."""

    async def repeats_until(self, query: Query, since: float) -> float:
        """The time of the query's last point that rests on samples taken before `since`.

        It is `since` if no later point does, and infinite if the newest one does.
        """
