"""A cache that forgets what is no longer asked for, such as the queries of policies that went."""

import math
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import trio
from attrs import define, field

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_KEPT_FOR = 3600.0
_MOST = 100_000


@define
class Recent(Generic[K, V]):
    """As new values come, those that have not been used for an hour go, or any past a limit."""

    _used: dict[K, V] = field(factory=dict)
    _used_before: dict[K, V] = field(factory=dict)
    _weight: float = 0.0
    _turns_at: float = -math.inf

    def __len__(self) -> int:
        return len(self._used) + len(self._used_before)

    def get(self, key: K, make: Callable[[], V], weight: float = 1) -> V:
        """A large value counts as `weight` small ones."""
        if (value := self._used.get(key)) is None:
            if (now := trio.current_time()) >= self._turns_at or self._weight >= _MOST:
                self._used, self._used_before = {}, self._used
                self._weight, self._turns_at = 0, now + _KEPT_FOR
            value = self._used[key] = self._used_before.pop(key, None) or make()
            self._weight += max(weight, 1)
        return value
