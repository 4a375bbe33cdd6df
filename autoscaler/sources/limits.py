"""Bounds what a job author's query may bring, since reading it takes CPU from every policy."""

import itertools
from collections.abc import Iterable, Sequence, Sized
from typing import TypeVar

from autoscaler.sdk import PluginError, Query

T = TypeVar("T")

LARGEST_REPLY = 4 * 2**20
MOST_SERIES = 1000
# A point for each second of a day fits.
MOST_POINTS = 100_000


def about(query: Query) -> str:
    """Names a query to a limiter. Another policy or window may take longer over the same text."""
    return f"{query.target} {query.end - query.start:.0f} {query.text}"


def within_limit(series: Iterable[T] | None) -> list[T]:
    """It refuses too many before it has gone through them all."""
    found = list(itertools.islice(series or (), MOST_SERIES + 1))
    if len(found) > MOST_SERIES:
        raise PluginError(f"the query gives more than {MOST_SERIES:,} series; aggregate them")
    return found


def check_size(series: Sequence[Sized | None]) -> None:
    """Call it with each series' samples as they came, before making points of them."""
    if sum(len(each) for each in within_limit(series) if each) > MOST_POINTS:
        raise PluginError(
            f"the query gives more than {MOST_POINTS:,} points; aggregate them or shorten its range"
        )
