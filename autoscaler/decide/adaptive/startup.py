import statistics
from collections import deque

_ASSUMED = 120.0


class Startup:
    """An estimate of how long instances take to start, from when `running` reaches `desired`."""

    def __init__(self, stated: float | None) -> None:
        self.seconds = _ASSUMED if stated is None else stated
        self.is_known = self._is_stated = stated is not None
        self._measured: deque[float] = deque(maxlen=9)
        self._last: tuple[float, int] | None = None
        self._ordered: float | None = None

    def observe(self, time: float, desired: int, running: int) -> None:
        if self._is_stated:
            return
        then, was_desired = self._last or (time, desired)
        self._last = time, desired
        if desired < was_desired or time < then:
            self._ordered = None
        elif desired > was_desired:
            # Writes follow evaluations, so this one is as old as the last.
            self._ordered = then
        if self._ordered is not None and running >= desired:
            if time > self._ordered:
                self._measured.append((then + time) / 2 - self._ordered)
                # The first start may have been stuck, so a long one needs a second to confirm it.
                few = len(self._measured) < 3
                self.seconds = statistics.median_low((*self._measured, *[_ASSUMED] * few))
                self.is_known = not few or self.seconds != _ASSUMED
            self._ordered = None
