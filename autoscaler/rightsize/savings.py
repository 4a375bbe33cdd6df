"""What the advice is worth, in resources and in money, and the order that follows from it."""

import statistics
from collections.abc import Iterable, Mapping, Sequence

from attrs import evolve, frozen

from autoscaler.config.node_groups import NodeFilter
from autoscaler.decide.sizing.values import Resource
from autoscaler.nomad.node_api import Node
from autoscaler.rightsize.inventory import Task
from autoscaler.rightsize.views import TaskLine, Total, Totals
from autoscaler.text.money import HOURS_A_MONTH, priced_sum

Rates = Mapping[str, Mapping[Resource, float]]
"""By node ID, the monthly price of one MHz and of one MB."""


@frozen
class Price:
    """What each of some nodes costs for an hour."""

    nodes: NodeFilter
    hourly: float


def rates_of(nodes: Iterable[Node], prices: Sequence[Price]) -> Rates:
    """The first price that fits a node holds. Half of it is for CPU, and half for memory."""
    rates = {}
    for node in nodes:
        place = node.node_class, node.datacenter, node.node_pool
        price = next((each for each in prices if each.nodes.holds(*place)), None)
        has, keeps = node.node_resources, node.reserved_resources
        room = {
            Resource.CPU: has.cpu.shares - keeps.cpu.shares,
            Resource.MEMORY: has.memory.memory_mb - keeps.memory.memory_mb,
        }
        if price and min(room.values()) > 0:
            rates[node.id] = {k: price.hourly * HOURS_A_MONTH / 2 / n for k, n in room.items()}
    return rates


def priced(line: TaskLine, task: Task, rates: Rates) -> TaskLine:
    """Its allocations on nodes without a price are taken to cost what its others do."""
    if not (known := [rates[each.node] for each in task.running if each.node in rates]):
        return line
    amount = sum(
        each.saving * statistics.fmean(rate[resource] for rate in known)
        for resource, each in line.resources.items()
    )
    return evolve(line, monthly_saving=round(amount, 4))


def totals_of(lines: Sequence[TaskLine], tasks: Sequence[Task]) -> Totals:
    granted = [each.granted for task in tasks for each in task.holders]

    def total(resource: Resource, reserved: int) -> Total:
        savings = [each.resources[resource].saving for each in lines]
        freed = sum(each for each in savings if each > 0)
        return Total(reserved=reserved, freed=freed, added=freed - sum(savings))

    return Totals(
        tasks=len(lines),
        to_change=sum(each.changes for each in lines),
        at_risk=sum(each.at_risk for each in lines),
        memory=total(Resource.MEMORY, sum(each.memory.memory_mb for each in granted)),
        cpu=total(Resource.CPU, sum(each.cpu.shares for each in granted)),
        monthly_saving=priced_sum(each.monthly_saving for each in lines),
    )


def ranked(lines: Sequence[TaskLine], totals: Totals) -> list[TaskLine]:
    """Those at risk, then the changes by their saving, then the rest by what they leave unused.

    Without a price for every saving, MHz and MB weigh by their share of all that is reserved.
    """
    whole = {"MHz": totals.cpu.reserved or 1, "MB": totals.memory.reserved or 1}
    saves = (each for each in lines if each.memory.saving or each.cpu.saving)
    by_money = all(each.monthly_saving is not None for each in saves)

    def rank(line: TaskLine) -> tuple[object, ...]:
        share = sum(each.saving / whole[of.unit] for of, each in line.resources.items())
        saving = (line.monthly_saving or 0) if by_money else share
        measured = (each for each in line.resources.values() if each.unit in whole)
        unused = sum((e.reserved - e.peak) / whole[e.unit] for e in measured if e.peak is not None)
        return (
            *(not line.at_risk, -line.kills * line.at_risk, not line.changes),
            *(-abs(saving) if line.at_risk else -saving, -unused * line.allocations, line.key),
        )

    return sorted(lines, key=rank)
