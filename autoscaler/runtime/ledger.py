"""What is kept of each policy above the generations, so that a reload loses nothing."""

from collections import deque

from attrs import define, field

from autoscaler.decide.decision import Decision
from autoscaler.decide.history import History
from autoscaler.decide.policy import Policy
from autoscaler.runtime.ticks import Ticks
from autoscaler.runtime.troubles import Troubles

_RECENT = 4


@define
class Record:
    policy: Policy
    target: str
    ticks: Ticks
    history: History = field(factory=History)
    decisions: deque[Decision] = field(factory=lambda: deque(maxlen=_RECENT))
    troubles: Troubles = field(factory=Troubles)
    writing: bool = False
    warned_of_overlap: bool = False
    blocked_since: float | None = None
    """On trio's clock."""


@define
class Ledger:
    records: dict[str, Record] = field(factory=dict)
    troubles: Troubles = field(factory=Troubles)
    """Those of policy sources and plugins."""

    def open(self, policy: Policy, target: str) -> Record:
        """The policy's record, brought up to date with this version of it."""
        ticks, record = Ticks.first(policy.id, policy.interval), self.records.get(policy.id)
        if record is None or record.target != target:
            record = self.records[policy.id] = Record(policy, target, ticks)
        record.ticks.resume(ticks)
        record.policy = policy
        return record
