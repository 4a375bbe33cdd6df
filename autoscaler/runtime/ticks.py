"""When a policy's next tick is due, and whether its last one got done. On trio's clock."""

import functools
import hashlib
import math

import trio
from attrs import define, field

from autoscaler.runtime.tick_scheduler import Sleeper

_STARVED_AFTER = 30.0
# Policies that tick together share the waking of the agent and of the servers that it asks, which
# saves about a third of their CPU.
_SLOT = 1 / 8
# Only queries that are due together can share a request, so a fleet's ticks fall on wider slots.
_WIDE_SLOTS = (2.5, 1, 1 / 2, 1 / 4)
_FEWEST_TO_WIDEN, _MOST_IN_A_WIDE_SLOT, _FEWEST_SLOTS = 30, 250, 4


@define
class Ticks:
    """A tick is owed from when it begins until it ends in no action, or its write is sent."""

    interval: float
    due: float
    _owed_since: float | None = None
    _cut_short: int = 0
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
        """Move the phase back to the start of its slot, so that no tick is put off."""
        if slot := _wide_slot(self.interval, policies):
            self.due -= (self.due - _SLOT / 2) % slot

    def resume(self, policy_id: str, interval: float) -> None:
        """Carry on under a new task, and perhaps a new interval."""
        if interval != self.interval:
            self.interval, self.due = interval, min(self.due, self.first(policy_id, interval).due)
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
        self.began = now = trio.current_time()
        if self._owed_since is None:
            self._owed_since = now
        if self.due <= now:
            # Keep the phase, and skip the ticks that an overrun has missed.
            self.due += (math.floor((now - self.due) / self.interval) + 1) * self.interval

    def settle(self) -> None:
        self._owed_since, self._cut_short = None, 0


@functools.lru_cache(maxsize=64)
def _wide_slot(interval: float, policies: int) -> float | None:
    """The widest that suits an agent with so many policies."""
    if policies < _FEWEST_TO_WIDEN:
        return None
    widest = interval / max(policies / _MOST_IN_A_WIDE_SLOT, _FEWEST_SLOTS)
    return next((each for each in _WIDE_SLOTS if each <= widest and interval % each == 0), None)
