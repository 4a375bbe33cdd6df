"""Counts the looks at a group that has a `look_every`, to leave enough for the status."""

import math

from attrs import define

_BURST = 36
_PER_SECOND = 12 / 60
# For a status and a scale-out, even if the cloud adds a whole minute's reads only as it ends.
_RESERVE = 16


@define
class ReadBudget:
    """A token bucket that mirrors the cloud's. Times are on trio's clock."""

    _left: float = _BURST
    _at: float = -math.inf

    def spend(self, now: float) -> None:
        self._left, self._at = max(self._level(now) - 1, 0), now

    def spare(self, now: float) -> float:
        """How many looks may go to what can wait."""
        return self._level(now) - _RESERVE

    def _level(self, now: float) -> float:
        return min(self._left + (now - self._at) * _PER_SECOND, _BURST)
