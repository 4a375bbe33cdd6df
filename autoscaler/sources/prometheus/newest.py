"""Finds a window's newest point without asking again for the part that has been seen.

An instant query would cost no less, and would miss a second series earlier in the window, which
fails a check. So the part since the last answer is asked for, and the whole window
whenever that part is anything but more of the same one series.
"""

import hashlib
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import trio
from attrs import define, field

from autoscaler.sdk import Point, Query, Series
from autoscaler.sources.prometheus.promql import ignores_its_range
from autoscaler.tasks import time_slices

# Prometheus's own points are a second apart, so an answer this recent is as good as another.
_SHARED_FOR = 0.5
_MOST_REMEMBERED = 50_000


class Labelled(NamedTuple):
    """One series of a reply, with what tells it from the others."""

    labels: object
    """Equal only for the same series."""
    pairs: Sequence[tuple[float, str]]
    """Time and value, as Prometheus sends them."""
    missing: str = ""

    async def series(self) -> Series:
        return Series(
            points=tuple(await time_slices.mapped(self.pairs, _point)), missing=self.missing
        )


def _point(pair: tuple[float, str]) -> Point:
    time, value = pair
    return Point(float(time), float(value))


Ask = Callable[[float], Awaitable[Sequence[Labelled]]]
"""Runs the query from the given time to its end."""


class _Seen(NamedTuple):
    """From `start` to `end`, the query had one series."""

    start: float
    end: float
    labels: object
    newest: Point


@define
class Newest:
    """A cache of each query's newest point, by digest, since a query's text may be long."""

    _seen: dict[bytes, _Seen] = field(factory=dict)
    _shortens: dict[bytes, bool] = field(factory=dict)
    _under_way: dict[str, trio.Event] = field(factory=dict)

    async def query(self, query: Query, ask: Ask) -> Sequence[Series]:
        text = query.text
        if (under_way := self._under_way.get(text)) is not None:
            # Only briefly, and for a good answer: each policy's failures stay its own.
            left = trio.current_effective_deadline() - trio.current_time()
            with trio.move_on_after(max(min(_SHARED_FOR, left / 10), 0)):
                await under_way.wait()
            return await self._query(query, ask)
        self._under_way[text] = trio.Event()
        try:
            return await self._query(query, ask)
        finally:
            self._under_way.pop(text).set()

    async def _query(self, query: Query, ask: Ask) -> Sequence[Series]:
        key = hashlib.sha256(query.text.encode(errors="surrogatepass")).digest()
        seen, part = self._seen.get(key), None
        if seen and seen.start <= query.start < seen.end <= query.end:
            if query.end - seen.end < _SHARED_FOR:
                return [Series(points=(seen.newest,))]
            # A whole number of steps, so that the points are those that the window has.
            part = await ask(query.start + math.floor(seen.end - query.start))
            if (newest := _newest(part, query.end)) and part[0].labels == seen.labels:
                self._seen[key] = _Seen(seen.start, query.end, seen.labels, newest)
                return [Series(points=(newest,))]
            self._seen.pop(key, None)
        whole = await ask(query.start)
        newest = _newest(whole, query.end)
        if newest and self._may_shorten(key, query.text, failed=part == []):
            self._seen[key] = _Seen(query.start, query.end, whole[0].labels, newest)
            return [Series(points=(newest,))]
        return [await each.series() for each in whole]

    def _may_shorten(self, key: bytes, text: str, *, failed: bool) -> bool:
        """`failed`: the part was empty and the window is not, as VictoriaMetrics has it."""
        if failed or key not in self._shortens:
            if len(self._shortens) >= _MOST_REMEMBERED:
                self._shortens.clear()
                self._seen.clear()
            self._shortens[key] = not failed and ignores_its_range(text)
        return self._shortens[key]


def _newest(result: Sequence[Labelled], end: float) -> Point | None:
    """None unless there is one series, which is complete and lasts to the end."""
    if len(result) != 1 or result[0].missing or not (pairs := result[0].pairs):
        return None
    times, values = zip(*pairs, strict=True)
    newest = Point(float(times[-1]), float(values[-1]))
    return newest if max(times) == times[-1] and end - newest.time <= 1 else None
