"""Why an allocation cannot go on a node, in the words of Nomad's placement metrics."""

from collections import Counter
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TypeAlias

from attrs import frozen

from autoscaler.sim.nomad import constraints
from autoscaler.sim.nomad.jobs import SimJob, SimTaskGroup
from autoscaler.sim.nomad.needs import Needs, SimConstraint, SimSize
from autoscaler.sim.nomad.nodes import Machine, SimNode


@frozen(kw_only=True)
class CsiVolume:
    """A registered CSI volume."""

    plugin: str
    zone: str = ""
    """Without one, every node that has the plugin can reach it."""


Volumes: TypeAlias = Mapping[str, CsiVolume]


def in_scope(needs: Needs, machine: Machine) -> bool:
    """Nomad does not even look at the other nodes."""
    return needs.node_pool in ("all", machine.node_pool) and (
        not needs.datacenters or any(fnmatchcase(machine.datacenter, p) for p in needs.datacenters)
    )


def unsuitable(needs: Needs, node: SimNode, volumes: Volumes) -> str:
    """What rules the node out even when nothing runs on it."""
    machine = node.machine
    for left, operand, right, _ in needs.constraints:
        if not constraints.holds(operand, node.resolve(left), node.resolve(right)):
            return f"{left} {operand} {right}"
    if not needs.drivers <= machine.drivers:
        return "missing drivers"
    if needs.devices and pick_devices(needs, machine, ()) is None:
        return "missing devices"
    if not needs.host_volumes <= machine.host_volumes:
        return "missing compatible host volumes"
    for name in needs.csi_volumes:
        if (volume := volumes.get(name)) is None:
            return f"missing CSI Volume {name}"
        if volume.plugin not in machine.csi_plugins:
            return f"CSI plugin {volume.plugin} is missing from client {node.id}"
        if volume.zone not in ("", machine.zone):
            return "did not meet topology requirement"
    return ""


def not_distinct(
    job: SimJob, group: SimTaskGroup, needs: Needs, node: SimNode, nodes: Mapping[str, SimNode]
) -> str:
    """Which `distinct_hosts` or `distinct_property` its other allocations would break."""
    for each in needs.distinct:
        groups = job.groups.values() if each.job_wide else (group,)
        if each.operand == "distinct_hosts":
            if any(a.group in groups and not a.stopping for a in node.allocations):
                return "distinct_hosts"
        elif why := _property_is_used_up(each, node, uses(each.left, groups, nodes)):
            return why
    return ""


def uses(
    attribute: str, groups: Iterable[SimTaskGroup], nodes: Mapping[str, SimNode]
) -> Counter[str | None]:
    """How many live allocations of these groups there are for each value of the attribute."""
    live = (each for group in groups for each in group.listed() if each.live)
    return Counter(nodes[a.node_id].resolve(attribute) for a in live if a.node_id in nodes)


def exhausted(needs: Needs, node: SimNode, left: SimSize) -> str:
    """What the node has too little of, given what would be `left`."""
    machine, others = node.machine, node.allocations
    if min(left) < 0:
        return next(name for name, amount in zip(SimSize._fields, left, strict=True) if amount < 0)
    if 0 < machine.max_allocs <= len(others):
        return "max allocation exceeded"
    if needs.ports and any(needs.ports & each.ports for each in others):
        return "network: reserved port collision"
    if needs.devices and free_devices(needs, node) is None:
        return "devices: no devices match request"
    return ""


def free_devices(needs: Needs, node: SimNode) -> dict[str, list[str]] | None:
    held = (ids for each in node.allocations for ids in each.devices.values())
    return pick_devices(needs, node.machine, (each for ids in held for each in ids))


def pick_devices(
    needs: Needs, machine: Machine, held: Iterable[str]
) -> dict[str, list[str]] | None:
    """The IDs that it would get, by model. One request is never split between models."""
    taken = set(held)
    picked: dict[str, list[str]] = {}
    for name, count in needs.devices:
        for model in machine.devices:
            free = [each for each in machine.device_ids(model) if each not in taken][:count]
            if _names(name, model) and len(free) == count:
                picked.setdefault(model, []).extend(free)
                taken.update(free)
                break
        else:
            return None
    return picked


def _names(asked: str, model: str) -> bool:
    vendor, kind, _ = model.split("/", 2)
    return asked in (kind, f"{vendor}/{kind}", model)


def _property_is_used_up(rule: SimConstraint, node: SimNode, used: Counter[str | None]) -> str:
    if (value := node.resolve(rule.left)) is None:
        return f'missing property "{rule.left}"'
    if used[value] >= int(rule.right or 1):
        return f"distinct_property: {rule.left}={value} used by {used[value]} allocs"
    return ""
