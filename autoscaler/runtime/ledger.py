"""What is kept of each policy above the generations, so that a reload loses nothing."""

import hashlib
import math
from collections import deque

from attrs import define, field

from autoscaler.decide.decision import Decision
from autoscaler.decide.history import History
from autoscaler.decide.policy import Policy
from autoscaler.runtime.troubles import Troubles

_RECENT = 4
_STARVED_AFTER = 30.0


@define
class Record:
    """`next_tick`, `owed_since` and `blocked_since` are on trio's clock."""

    policy: Policy
    target: str
    next_tick: float
    history: History = field(factory=History)
    decisions: deque[Decision] = field(factory=lambda: deque(maxlen=_RECENT))
    troubles: Troubles = field(factory=Troubles)
    writing: bool = False
    warned_of_overlap: bool = False
    blocked_since: float | None = None
    owed_since: float | None = None
    """When a tick began that has neither ended nor sent its write."""
    cut_short: int = 0
    """How many times in a row that tick was cancelled."""

    def start_tick(self, now: float) -> None:
        if self.owed_since is None:
            self.owed_since = now

    def end_tick(self) -> None:
        self.owed_since, self.cut_short = None, 0

    def schedule_after(self, now: float) -> None:
        """Keep the phase, and skip the ticks that an overrun has missed."""
        if self.next_tick <= now:
            missed = math.floor((now - self.next_tick) / self.policy.interval)
            self.next_tick += (missed + 1) * self.policy.interval

    def is_starving(self, now: float) -> bool:
        """Whether reloads are coming too fast for the policy to finish a tick."""
        if self.owed_since is None or self.cut_short < 2:
            return False
        return now - self.owed_since > min(self.policy.interval, _STARVED_AFTER)


@define
class Ledger:
    records: dict[str, Record] = field(factory=dict)
    source_troubles: Troubles = field(factory=Troubles)

    def open(self, policy: Policy, target: str, now: float) -> Record:
        """The policy's record, brought up to date with this version of it."""
        first_tick = now + policy.interval * phase(policy.id)
        record = self.records.get(policy.id)
        if record is None or record.target != target:
            record = self.records[policy.id] = Record(policy, target, first_tick)
        if policy.interval != record.policy.interval:
            record.next_tick = min(record.next_tick, first_tick)
        if record.owed_since is not None:
            record.cut_short += 1
        record.policy = policy
        return record


def phase(policy_id: str) -> float:
    """A fraction of the interval, which spreads the policies' ticks evenly."""
    return int.from_bytes(hashlib.sha256(policy_id.encode()).digest()[:4]) / 2**32
