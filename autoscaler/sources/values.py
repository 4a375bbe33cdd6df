"""Reads a source's reply, within limits, since that takes CPU from every policy."""

import itertools
import math
from collections.abc import Iterable, Sequence, Sized
from typing import Any, TypeVar

from attrs import frozen

from autoscaler.sdk import PluginError, Point, Query, Series
from autoscaler.tasks import time_slices
from autoscaler.text.truncation import cut

_LONGEST_MESSAGE = 500


def number(value: object) -> float | None:
    """None unless it is a number, or a string that holds one."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return float(value)
    except ValueError:
        return None
    except OverflowError:
        return math.inf


@frozen
class RawSeries:
    """One series as it came. Its times are in milliseconds."""

    rows: Sequence[Any] | None
    columns: tuple[int, int] | None = None
    """Where a row has its time and its value. None if it must be a pair of just those."""
    missing: str = ""
    period: float = 0.0

    async def series(self) -> Series:
        points = await time_slices.mapped(self.rows or (), self._point)
        return Series(points=tuple(filter(None, points)), missing=self.missing, period=self.period)

    def _point(self, row: Any) -> Point | None:
        """A row without both is a gap, and not a zero."""
        if not row or (len(row) <= max(self.columns) if self.columns else len(row) != 2):
            return None
        at, value = (number(row[column]) for column in self.columns or (0, 1))
        return None if at is None or value is None else Point(at / 1000, value)


def one_line(message: object) -> str:
    return cut(" ".join(cut(str(message), 8 * _LONGEST_MESSAGE).split()), _LONGEST_MESSAGE)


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
