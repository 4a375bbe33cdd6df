"""What a task group requires of a node, apart from room."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import eq
from typing import Any, NamedTuple

from autoscaler.decide.settings import parse_bool
from autoscaler.nodes.placement import devices, operators
from autoscaler.nodes.placement.resources import networks_of
from autoscaler.nomad.jobspec_api import Constraint, GroupSpec, JobSpec, VolumeRequest
from autoscaler.nomad.node_api import Node

NODE_ID = "${node.unique.id}"
ACROSS_NODES = ("distinct_hosts", "distinct_property")
_OWN = {
    NODE_ID: "id",
    "${node.unique.name}": "name",
    "${node.datacenter}": "datacenter",
    "${node.class}": "node_class",
    "${node.pool}": "node_pool",
}
_UNIQUE = ("${node.unique.", "${attr.unique.", "${meta.unique.")
# A cloud chooses these for each instance, so a new node's may be any.
_CHOSEN = ("${attr.platform.aws.placement.", "${attr.platform.gce.zone", "${attr.platform.azure.zo")


class Requirement(NamedTuple):
    """Equal ones are judged once, and each only once for all the nodes that `read` finds alike."""

    text: str
    """It follows "it needs"."""
    read: Callable[[Node, Any], Hashable]
    key: Hashable
    """For `read`."""
    test: Callable[[Any, Any], bool | None]
    wanted: Hashable
    """For `test`, after what was read."""
    on_a_new_node: bool | None = None
    """Set if the group's other nodes tell nothing about that."""

    @property
    def is_about_the_zone(self) -> bool:
        return is_the_zone(self.text)


def fact(node: Node, target: str) -> str | None:
    """What a side of a constraint stands for, or None if the node has no such attribute."""
    if not target.startswith("${"):
        return target
    if target in _OWN:
        return str(getattr(node, _OWN[target]))
    kind, _, key = target[2:].removesuffix("}").partition(".")
    return {"attr": node.attributes, "meta": node.meta}.get(kind, {}).get(key)


def is_the_zone(target: str) -> bool:
    return target.startswith(_CHOSEN)


def differs_on_each_node(target: str) -> bool:
    return target.startswith(_UNIQUE + _CHOSEN)


def of_job(job: JobSpec) -> Iterator[Requirement]:
    if (pool := job.node_pool or "default") != "all":
        yield Requirement(f'node pool "{pool}"', fact, "${node.pool}", eq, pool)
    if patterns := job.datacenters:
        text = f"one of the datacenters {', '.join(patterns)}"
        yield Requirement(text, fact, "${node.datacenter}", _matches_any, patterns)
    yield from _constraints(job.constraints)


def of_group(group: GroupSpec, origin: Node | None, index: str | None) -> Iterator[Requirement]:
    """`origin` is the node that the allocation runs on, and `index` its own, such as "[2]"."""
    yield from _constraints(group.constraints)
    for task in group.tasks:
        yield from _constraints(task.constraints)
        if task.driver:
            yield Requirement(f'the driver "{task.driver}"', _driver, task.driver, eq, True)
        for each in task.resources.devices:
            yield Requirement(f'the device "{each.name}"', device_list, None, devices.suit, each)
        if task.resources.numa.affinity == "require":
            yield _not_modelled("cores of one NUMA node")
    for network in networks_of(group):
        if (mode := network.mode or "host") not in ("host", "none"):
            yield Requirement(f'the network mode "{mode}"', _network_mode, mode, eq, True)
        for port in (*network.reserved_ports, *network.dynamic_ports):
            if (alias := port.host_network or "default") != "default":
                yield Requirement(f'the host network "{alias}"', _alias, alias, eq, True)
        for port in network.reserved_ports:
            yield Requirement(f"port {port.value}", _reserved_ports, None, _omits, port.value)
    for volume in group.volumes.values():
        yield _csi_volume(volume, origin) if volume.type == "csi" else _host_volume(volume, index)


def device_list(node: Node, _: None) -> Hashable:
    return node.node_resources.devices


def _constraints(constraints: Iterable[Constraint]) -> Iterator[Requirement]:
    return (_constraint(each) for each in constraints if each.operand not in ACROSS_NODES)


def _constraint(constraint: Constraint) -> Requirement:
    left, operand, right = constraint.left, constraint.operand, constraint.right
    # A new node is not the one that is named.
    named = left.startswith(_UNIQUE) and operand in operators.EQUAL
    new = not named if differs_on_each_node(left) else None
    text = f"{left} {operand} {right}".rstrip()
    if right.startswith("${"):
        return Requirement(text, _facts, (left, right), _holds_between, operand, new)
    return Requirement(text, fact, left, _holds, (operand, right), new)


def _host_volume(volume: VolumeRequest, index: str | None) -> Requirement:
    if volume.sticky:
        return _not_modelled(f'its own sticky volume "{volume.source}"')._replace(
            on_a_new_node=False
        )
    if volume.per_alloc and index is None:
        return _not_modelled(f'a host volume "{volume.source}" of its own')
    name = volume.source + (index or "") * volume.per_alloc
    return Requirement(f'the host volume "{name}"', _volume, name, _may_mount, volume.read_only)


def _csi_volume(volume: VolumeRequest, origin: Node | None) -> Requirement:
    """A job does not name its volume's plugin or zone, and reading the volume takes another right.
    But its present node reaches it, and so does any with the same plugins in the same place."""
    text = f'the CSI volume "{volume.source}"'
    reached = _csi_plugins(origin, None) if origin else frozenset()
    healthy = origin and all(each.healthy for each in origin.csi_plugins.values())
    return Requirement(text, _csi_plugins, None, _reaches, reached if healthy else frozenset())


def _not_modelled(text: str) -> Requirement:
    return Requirement(text, fact, "", _cannot_tell, None)


def _facts(node: Node, targets: tuple[str, str]) -> Hashable:
    return tuple(fact(node, each) for each in targets)


def _driver(node: Node, name: str) -> bool:
    if driver := node.drivers.get(name):
        return driver.detected and driver.healthy
    return bool(parse_bool(node.attributes.get(f"driver.{name}", "")))


def _network_mode(node: Node, mode: str) -> bool:
    return any(each.mode == mode for each in node.node_resources.networks)


def _alias(node: Node, alias: str) -> bool:
    networks = node.node_resources.node_networks
    return fact(node, alias) in {each.alias for network in networks for each in network.addresses}


def _reserved_ports(node: Node, _: None) -> str:
    networks = node.node_resources.node_networks
    own = (each.reserved_ports for network in networks for each in network.addresses)
    return ",".join([node.reserved_resources.networks.reserved_host_ports, *own])


def _volume(node: Node, name: str) -> Hashable:
    found = node.host_volumes.get(name)
    return found and (found.read_only, bool(found.id))


def _csi_plugins(node: Node, _: None) -> frozenset[Hashable]:
    return frozenset(
        (name, frozenset(plugin.node_info.accessible_topology.segments.items()))
        for name, plugin in node.csi_plugins.items()
        if plugin.healthy
    )


def _cannot_tell(found: object, wanted: object) -> None:
    return None


def _matches_any(datacenter: str, patterns: Iterable[str]) -> bool:
    return any(operators.glob(pattern, datacenter) for pattern in patterns)


def _holds(left: str | None, rest: tuple[str, str]) -> bool | None:
    return operators.holds(left, *rest)


def _holds_between(sides: tuple[str | None, str | None], operand: str) -> bool | None:
    return operators.holds(sides[0], operand, sides[1])


def _omits(ranges: str, port: int) -> bool | None:
    try:
        spans = [[*map(int, each.split("-"))] for each in ranges.split(",") if each.strip()]
    except ValueError:
        return None
    return not any(span[0] <= port <= span[-1] for span in spans)


def _may_mount(found: tuple[bool, bool] | None, only_reads: bool) -> bool | None:
    if found is None:
        return False
    read_only, dynamic = found
    # A dynamic volume was made for one node's data, and has access modes that the node omits.
    return None if dynamic else only_reads or not read_only


def _reaches(has: frozenset[Hashable], reached: frozenset[Hashable]) -> bool | None:
    return bool(has) and (bool(reached and reached <= has) or None)
