"""The values that the routes about the past serve. A field is never renamed or removed."""

from attrs import define, frozen

from autoscaler.api.status.views import AgentView
from autoscaler.events.decision_log.entries import Entry, Led, Totals
from autoscaler.text.about import about

MOST_ENTRIES = 5000


@frozen(kw_only=True)
class Period:
    """What a request for the history or the report asks for."""

    since: float
    until: float
    policy: str = ""
    """As an operator names one. Empty for all."""
    limit: int = 200
    is_local: bool = False
    """The other agents and Nomad are not asked."""


@frozen(kw_only=True)
class History:
    """What happened in a period."""

    agent: AgentView | None = about("Null if it was read from a file.", None)
    since: float
    until: float
    entries: tuple[Entry, ...] = about("Newest first.", ())
    more: bool = about("The period has older entries than these.", False)
    earlier: tuple[Entry, ...] = about(
        "For a named policy, its last change of count and of state before the period.", ()
    )
    hours: tuple[Totals, ...] = about("For a named policy, oldest first. A gap has none.", ())
    led: tuple[Led, ...] = about("From each log that was read.", ())
    gaps: tuple[str, ...] = about("Why something may be missing.", ())


@define(kw_only=True)
class Usage(Totals):
    """A policy's row in the report."""

    instance_hours: float
    fixed_instance_hours: float = about("Those of a count fixed at its peak, for the same time.")


@frozen(kw_only=True)
class GroupCost:
    """What a node group's launched machines cost while an agent watched them."""

    id: str = about("That of its policy, as is name.")
    name: str
    machine_hours: float
    peak: int = about("The most machines at once.")
    price: float | None = about("The mean, for a machine and an hour. Null if it never had one.")
    cost: float | None = about("Null, as is fixed_cost, if it never had a price.")
    fixed_cost: float | None = about("That of its peak of machines, for the same time and prices.")
    unpriced_seconds: float = about("Time watched with no price on record. Its cost is left out.")


@frozen(kw_only=True)
class Costs:
    """What the node groups cost. An order that was never launched costs nothing."""

    cost: float | None = about("Null, as is fixed_cost, if no group had a price.")
    fixed_cost: float | None
    unpriced: int = about("How many groups had no price for a time, which the sums leave out.")
    groups: tuple[GroupCost, ...] = about("All of them whatever the limit, the dearest first.")


@frozen(kw_only=True)
class Report:
    """What each policy has cost and suffered in a period of whole hours."""

    agent: AgentView | None = about("Null if it was read from a file.", None)
    since: float
    until: float
    matched: int = about("How many policies of counts it has anything on.", 0)
    policies: tuple[Usage, ...] = about("Worst first.", ())
    sizes_matched: int = about("How many policies of tasks' sizes it has anything on.", 0)
    sizes: tuple[Totals, ...] = about("Those, worst first. None of them is among policies.", ())
    costs: Costs | None = about("Null if nothing is recorded of a node group.", None)
    verdict: str | None = about("For a shadow, how it compares over all policies.", None)
    led: tuple[Led, ...] = about("From each log that was read.", ())
    gaps: tuple[str, ...] = about("Why something may be missing.", ())
