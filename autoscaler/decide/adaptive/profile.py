import math
from collections import deque

DAY = 86_400.0
_MOST_BINS = 96
_DAYS_AVERAGED = 7
# Today's bins are filed late, or the profile around now would only echo the last minutes.
_HELD_BACK = 3


class Profile:
    """The usual level of the load at each time of day."""

    def __init__(self, step: float) -> None:
        bins = max(min(int(DAY / step), _MOST_BINS), 1)
        self._bins_a_step = bins * step / DAY
        self._levels, self._days = [0.0] * bins, [0] * bins
        self._open: deque[tuple[int, list[float]]] = deque()

    def learn(self, step: int, level: float) -> None:
        index = math.floor((step + 0.5) * self._bins_a_step) % len(self._levels)
        if not self._open or self._open[-1][0] != index or self._is_full(self._open[-1][1]):
            self._open.append((index, []))
        self._open[-1][1].append(level)
        if len(self._open) > _HELD_BACK:
            index, levels = self._open.popleft()
            days = self._days[index] = min(self._days[index] + 1, _DAYS_AVERAGED)
            self._levels[index] += (sum(levels) / len(levels) - self._levels[index]) / days

    def at(self, step: int) -> float | None:
        """None for a time of day that it has not seen."""
        whole, share = divmod((step + 0.5) * self._bins_a_step - 0.5, 1)
        before = int(whole) % len(self._levels)
        after = (before + 1) % len(self._levels)
        if not (self._days[before] and self._days[after]):
            return None
        return self._levels[before] * (1 - share) + self._levels[after] * share

    def _is_full(self, levels: list[float]) -> bool:
        """Gaps of whole days, or a clock that keeps stepping back, return to the same bin."""
        return len(levels) * self._bins_a_step > 2
