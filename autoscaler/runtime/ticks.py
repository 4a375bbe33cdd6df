"""When a policy's next tick is due, and whether its last one got done. On trio's clock."""

import functools
import hashlib
import math
from typing import NamedTuple

import trio
from attrs import define, field

from autoscaler.runtime.tick_scheduler import Sleeper

_STARVED_AFTER = 30.0
# Policies that tick together share the waking of the agent and of the servers that it asks, which
# saves about a third of their CPU.
_SLOT = 1 / 8
# Only queries that are due together can share a request, so a fleet's ticks fall on wider slots.
_WIDE_SLOTS = (2.5, 1, 1 / 2, 1 / 4)
_FEWEST_TO_WIDEN = 30
_QUICK, _QUICK_IN_A_ROW = 0.25, 3


class _Crowding(NamedTuple):
    """How closely ticks may gather."""

    widest_slot: float
    most_in_a_slot: int
    fewest_slots: int


# An evaluation that waits holds a connection or a turn, and too many at once would be shed.
_IF_SLOW, _IF_QUICK = _Crowding(1, 100, 10), _Crowding(2.5, 250, 4)


@define
class Ticks:
    """A tick is owed from when it begins until it ends in no action, or its write is sent."""

    interval: float
    due: float
    _owed_since: float | None = None
    _cut_short: int = 0
    _early: float = 0.0
    """How far `due` lies before the policy's own phase."""
    _quick_in_a_row: int = 0
    began: float = -math.inf
    """When the latest began."""
    woken: bool = False
    """An extra tick is wanted, and has not begun."""
    sleeper: Sleeper = field(factory=Sleeper, eq=False)

    @classmethod
    def first(
        cls, policy_id: str, interval: float, wall: float | None = None, waited: float = 0.0
    ) -> "Ticks":
        """The phase comes from the ID, which spreads the policies over their interval.

        Given the wall clock, every agent finds the same one, so a handover costs no tick.
        The time that the policy has `waited` to be loaded counts, so it may be due already.
        """
        phase = int.from_bytes(hashlib.sha256(policy_id.encode()).digest()[:4]) / 2**32
        start, offset = trio.current_time() - waited, 0 if wall is None else wall - waited
        # A slot's middle, so that in a simulation no tick ties with an event at a round time.
        slot = ((start + (interval * phase - offset) % interval) // _SLOT + 0.5) * _SLOT
        return cls(interval, slot if slot >= start else slot + _SLOT)

    def gather(self, policies: int) -> None:
        """Fall due at the start of the slot that holds the policy's own phase."""
        crowding = _IF_QUICK if self._quick_in_a_row >= _QUICK_IN_A_ROW else _IF_SLOW
        own, slot = self.due + self._early, _slot_for(self.interval, policies, crowding)
        self._early = (own - _SLOT / 2) % slot if slot else 0.0
        self.due = own - self._early

    def resume(self, policy_id: str, interval: float) -> None:
        """Carry on under a new task, and perhaps a new interval."""
        if interval != self.interval:
            self.interval, self._early = interval, 0.0
            self.due = min(self.due, self.first(policy_id, interval).due)
        self._cut_short += self.owed

    @property
    def owed(self) -> bool:
        return self._owed_since is not None

    @property
    def starving(self) -> bool:
        """Whether reloads are coming too fast for a tick to finish."""
        if self._owed_since is None or self._cut_short < 2:
            return False
        return trio.current_time() - self._owed_since > min(self.interval, _STARVED_AFTER)

    def wake(self) -> None:
        self.woken = True
        self.sleeper.wake()

    def begin(self) -> None:
        is_first, now = self.began == -math.inf, trio.current_time()
        self.began = now
        if self._owed_since is None:
            self._owed_since = now
        if self.due <= now:
            # Keep the phase, and skip the ticks that an overrun has missed.
            self.due += (math.floor((now - self.due) / self.interval) + 1) * self.interval
            # A policy that was slow to load begins at any point of its interval.
            if is_first and self.due - now < self.interval / 2:
                self.due += self.interval

    def evaluated(self) -> None:
        is_quick = trio.current_time() - self.began < _QUICK
        self._quick_in_a_row = min(self._quick_in_a_row + 1, _QUICK_IN_A_ROW) if is_quick else 0

    def settle(self) -> None:
        self._owed_since, self._cut_short = None, 0


@functools.lru_cache(maxsize=64)
def _slot_for(interval: float, policies: int, crowding: _Crowding) -> float | None:
    """The widest that suits an agent with so many policies."""
    if policies < _FEWEST_TO_WIDEN:
        return None
    slots = max(policies / crowding.most_in_a_slot, crowding.fewest_slots)
    widest = min(interval / slots, crowding.widest_slot)
    return next((each for each in _WIDE_SLOTS if each <= widest and interval % each == 0), None)
