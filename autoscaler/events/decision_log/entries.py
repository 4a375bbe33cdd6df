"""What the decision log holds. The routes serve these values, so a field is never renamed."""

import enum

from attrs import define, frozen

from autoscaler.decide.reasoning import Step
from autoscaler.text.about import about

HOUR = 3600


class EntryKind(enum.StrEnum):
    """What an entry tells of."""

    SCALED = "scaled"
    WOULD_SCALE = "would-scale"
    FAILED = "failed"
    OBSERVED = "observed"
    """Someone else changed the count."""
    MISSED = "missed"
    """A shadow has long wanted a change that nobody made."""
    HELD = "held"
    DRAIN = "drain"
    CONDITION = "condition"
    ALERT = "alert"
    CLEARED = "cleared"
    AGENT = "agent"


CHANGES = (EntryKind.SCALED, EntryKind.OBSERVED)
"""The kinds after which the count is another."""


@frozen(kw_only=True)
class Entry:
    """One thing that happened."""

    time: float
    id: str = about("The policy's. Empty, as is name, for the agent as a whole.", "")
    name: str = ""
    kind: str = about(f"One of {', '.join(EntryKind)}.")
    state: str | None = about(
        "The state that began, the write's outcome, the drain's step or the alert. The outcome of "
        "a task's new size is resized, or undone if it puts an earlier one back.",
        None,
    )
    before: int | None = None
    count: int | None = None
    wanted: int | None = about(
        "For a change that a shadow observed, what it would have set. For a task's size that is "
        "held, the advice.",
        None,
    )
    unit: str | None = about("MHz or MB, if before, count and wanted are a task's sizes.", None)
    reason: str
    steps: tuple[Step, ...] = about("From the metrics to the final count.", ())
    agent: str = about("Who recorded it. Empty if it is one of Nomad's scaling events.", "")


@frozen
class Led:
    """For how much of an hour one agent was scaling, and so has a log."""

    time: float = about("The hour's start.")
    seconds: float = about("With shards, times its share of them.")


@define(kw_only=True)
class Spending:
    """A node group's machines and their price, summed over time. An order is no machine."""

    machine_seconds: float = about("The launched machines, summed over the time watched.", 0.0)
    priced_seconds: float = about("For how much of that time a price was known.", 0.0)
    cost: float = about("Of the machines in that part, at each moment's price.", 0.0)
    cost_of_one: float = about("Of one machine that ran throughout that part.", 0.0)
    peak: int = about("The most machines at once.", 0)

    def add(self, other: "Spending") -> None:
        self.peak = max(self.peak, other.peak)
        for name in SPENDING_SUMS:
            setattr(self, name, getattr(self, name) + getattr(other, name))


@define(kw_only=True)
class Totals:
    """One policy's sums over an hour, or over a report's period."""

    id: str
    name: str
    unit: str | None = about("MHz or MB, if its count is what a task reserves.", None)
    time: float = about("The start of its first hour.")
    seconds: float = about("For how long an agent evaluated it, and knew its count.", 0.0)
    instance_seconds: float = about("The desired count, summed over those.", 0.0)
    low: int | None = None
    peak: int | None = None
    short_seconds: float = about("At max, while a check wanted more.", 0.0)
    blocked_seconds: float = about("A change could not be written, or a release had failed.", 0.0)
    failing_seconds: float = about("Held by a failed check, or with no status.", 0.0)
    actions: int = 0
    reversals: int = about(
        "Actions against the direction of one in the 30 minutes before. For a task's size, the "
        "actions that undid a resize.",
        0,
    )
    agreed: int = about("For a shadow, real changes that it would have made too.", 0)
    differed: int = about("Real changes to another count.", 0)
    missed: int = about("Changes that it long wanted, and nobody made.", 0)
    spending: Spending | None = about("Null unless it is known to scale a node group.", None)

    def include(self, count: int) -> None:
        self.low = count if self.low is None else min(self.low, count)
        self.peak = count if self.peak is None else max(self.peak, count)

    def add(self, other: "Totals") -> None:
        self.time, self.unit = min(self.time, other.time), self.unit or other.unit
        for name in SUMS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for count in (each for each in (other.low, other.peak) if each is not None):
            self.include(count)
        if other.spending:
            self.spend(other.spending)

    def spend(self, more: Spending) -> None:
        self.spending = self.spending or Spending()
        self.spending.add(more)


SUMS = (
    *("seconds", "instance_seconds", "short_seconds", "blocked_seconds", "failing_seconds"),
    *("actions", "reversals", "agreed", "differed", "missed"),
)
SPENDING_SUMS = ("machine_seconds", "priced_seconds", "cost", "cost_of_one")
