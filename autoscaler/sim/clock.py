"""The mock clock, a repeatable task order, and the world's timers."""

import gc
import heapq
import itertools
import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar, cast

import trio
import trio.testing
from trio._core import _run

T = TypeVar("T")


def run_seeded(main: Callable[[], Awaitable[T]], seed: int) -> T:
    """trio shuffles runnable tasks, and has only these private hooks to seed that."""
    scheduler: Any = _run
    before = scheduler._ALLOW_DETERMINISTIC_SCHEDULING, scheduler._r.getstate()
    scheduler._ALLOW_DETERMINISTIC_SCHEDULING = True
    scheduler._r.seed(seed)
    # A run makes short-lived objects by the million, and hardly any cycles.
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        return trio.run(main, clock=_mock_clock())
    finally:
        gc.set_threshold(*thresholds)
        scheduler._ALLOW_DETERMINISTIC_SCHEDULING = before[0]
        scheduler._r.setstate(before[1])


def _mock_clock() -> trio.testing.MockClock:
    """As with `autojump_threshold=0`, less the work of allowing for real time and real I/O."""
    clock: Any = trio.testing.MockClock()

    def jump_to(deadline: float) -> float:
        # trio asks how long to sleep only when no task can run.
        if deadline == math.inf:
            return math.inf
        clock._virtual_base = max(deadline, clock._virtual_base)
        return 0

    clock.deadline_to_sleep_time = jump_to
    clock.current_time = partial(getattr, clock, "_virtual_base")
    return cast(trio.testing.MockClock, clock)


class Timers:
    """Calls functions at set times, in a fixed order."""

    def __init__(self) -> None:
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._sleep = trio.CancelScope()

    def at(self, time: float, call: Callable[[], object]) -> None:
        heapq.heappush(self._due, (time, next(self._order), call))
        self._sleep.deadline = self._due[0][0]

    def after(self, seconds: float, call: Callable[[], object]) -> None:
        self.at(trio.current_time() + seconds, call)

    def catch_up(self) -> None:
        while self._due and self._due[0][0] <= trio.current_time():
            heapq.heappop(self._due)[2]()

    async def run(self) -> None:
        while True:
            with self._sleep:
                await trio.sleep_forever()
            self.catch_up()
            self._sleep = trio.CancelScope(deadline=self._due[0][0] if self._due else math.inf)
