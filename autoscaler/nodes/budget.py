"""How many of a cluster's nodes the disruption budgets let go at once. Pure."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from autoscaler.config.agent import DisruptionBudget
from autoscaler.nodes import drain_marks
from autoscaler.nomad.node_api import UNKNOWN_TIME, Node
from autoscaler.text.duration import format_duration
from autoscaler.text.moments import utc_minute

# A mark outlives its drain. So once its node should have ended this long ago, it counts only if
# the node's events show that the drain is still why it is ineligible.
_ENDS_WITHIN = 600.0
_NAMED = 3


class Allowance(NamedTuple):
    """What the tightest budget in force leaves."""

    left: float
    """How many more drains may begin. Infinite with no budget in force."""
    why: str
    """What keeps it from being more, and what would lift that. Empty with no budget in force."""


def allowance(
    budgets: Sequence[DisruptionBudget],
    nodes: Sequence[Node],
    now: float,
    claimed: Collection[str] = (),
) -> Allowance:
    """`nodes` is the whole cluster, with the marked ones in full.

    `claimed` are about to drain, though they may not show it.
    """
    if why := freeze(budgets, now):
        return Allowance(0, why)
    if (tightest := _tightest(budgets, nodes, now)) is None:
        return Allowance(math.inf, "")
    (most, limit), leaving = tightest, _leaving(nodes, now, claimed)
    if not leaving:
        return Allowance(most, f"{limit}; a higher budget would let more go")
    names = [_describe(node) for node in leaving[:_NAMED]]
    names += [f"{len(leaving) - _NAMED} more"] * (len(leaving) > _NAMED)
    lifted = "more can go when a drain ends or is cancelled, or with a higher budget"
    return Allowance(max(most - len(leaving), 0), f"{limit}, taken by {', '.join(names)}; {lifted}")


def freeze(budgets: Sequence[DisruptionBudget], now: float) -> str:
    """Why no node may go at all, if that is so."""
    for each in _in_force(budgets, now):
        if not each.nodes:
            ends = "its window closes" if each.schedule else "it is taken out of the agent's config"
            return f"{_title(each)} freezes scale-in until {ends}"
    return ""


def excess(
    budgets: Sequence[DisruptionBudget], nodes: Sequence[Node], now: float
) -> dict[str, str]:
    """By ID, why each of the leaving nodes that began last has no place in the budget.

    Agents that share nothing but Nomad all find the same ones.
    """
    if (tightest := _tightest(budgets, nodes, now)) is None:
        return {}
    most, limit = tightest
    why = freeze(budgets, now) or f"{limit}, and other drains began first"
    return {node.id: why for node in _leaving(nodes, now)[most:]}


def _in_force(budgets: Sequence[DisruptionBudget], now: float) -> list[DisruptionBudget]:
    return [each for each in budgets if not each.schedule or each.schedule.is_open(now)]


def _tightest(
    budgets: Sequence[DisruptionBudget], nodes: Sequence[Node], now: float
) -> tuple[int, str] | None:
    """How many nodes it allows, as a number and in words."""
    live = sum(not node.down for node in nodes)

    def most(budget: DisruptionBudget) -> int:
        return math.ceil(budget.nodes * live / 100) if budget.is_percent else budget.nodes

    if (budget := min(_in_force(budgets, now), key=most, default=None)) is None:
        return None
    count = most(budget)
    return count, f"{_title(budget)} allows {count} node{'s' * (count != 1)} at a time"


def _leaving(nodes: Sequence[Node], now: float, claimed: Collection[str] = ()) -> list[Node]:
    """In the order in which they began. Nomad gives that only to the second."""
    found = (n for n in nodes if not n.down and (n.id in claimed or _is_leaving(n, now)))
    return sorted(found, key=lambda n: (_began(n) or math.inf, n.id))


def _is_leaving(node: Node, now: float) -> bool:
    """An empty node's drain ends at once, so ours keep their places until the node is down."""
    if node.drain or (mark := drain_marks.listed_mark(node)) is None:
        return node.drain
    if node.status == "ready" and drain_marks.standing_mark(node):
        return True
    return now < drain_marks.patience_ends(node, mark) + _ENDS_WITHIN


def _began(node: Node) -> float | None:
    """None for a node that is only claimed, whose last drain is an earlier one."""
    drain = node.last_drain
    if drain is None or node.eligible or drain.started_at == UNKNOWN_TIME:
        return None
    return drain.started_at.timestamp()


def _describe(node: Node) -> str:
    if (began := _began(node)) is None:
        return node.title
    whose = "the agent's" if drain_marks.listed_mark(node) else "someone else's"
    return f"{node.title} in {whose} drain since {utc_minute(began)}"


def _title(budget: DisruptionBudget) -> str:
    title = f"the disruption budget of {budget.nodes}{'%' * budget.is_percent}"
    if (window := budget.schedule) is None:
        return title
    ends = f'to "{window.end}"' if window.end else f"for {format_duration(window.duration or 0)}"
    return f'{title} (from "{window.start}" {ends}, {window.timezone or "UTC"})'
