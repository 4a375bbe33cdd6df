"""What nodes offer, what allocations hold, and what task groups ask for."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from autoscaler.nomad.jobspec_api import GroupSpec
from autoscaler.nomad.node_api import Network, Node
from autoscaler.nomad.placement_api import PlacedAllocation, Size, at_its_peak, total

UNLIMITED = 2**62
_DYNAMIC_PORTS = (20_000, 32_000)


Vector = tuple[int, ...]
"""A Size, then allocations, dynamic ports and CSI volumes, then each type of device."""
COUNTED = ("allocations", "dynamic ports", "CSI volumes")


def capacity_of(node: Node) -> Size:
    has, keeps = node.node_resources, node.reserved_resources
    cores = len(set(has.cpu.reservable) - set(keeps.cpu.withheld))
    cpu, memory = has.cpu.shares - keeps.cpu.shares, has.memory.memory_mb - keeps.memory.memory_mb
    return Size(cpu, memory, cores, has.disk.disk_mb - keeps.disk.disk_mb)


def core_speed(node: Node) -> int:
    cpu = node.node_resources.cpu
    return cpu.shares // (cpu.total_cores or len(cpu.reservable) or 1)


def claimed_by(allocations: Iterable[PlacedAllocation]) -> Size:
    """What the scheduler holds for those that are meant to run."""
    return total(each.held.size for each in allocations if not each.stopping)


def offered(node: Node, device_types: Sequence[str]) -> Vector:
    has, devices = node.node_resources, defaultdict[str, int](int)
    for each in has.devices:
        devices[each.type] += sum(instance.healthy for instance in each.instances)
    low, high = (has.min_dynamic_port, has.max_dynamic_port)
    low, high = (low, high) if high else _DYNAMIC_PORTS
    # Each plugin has a limit of its own, and a job does not say which one its volume needs.
    limits = (plugin.node_info.max_volumes or UNLIMITED for plugin in node.csi_plugins.values())
    counts = node.node_max_allocs or UNLIMITED, high - low + 1, min(limits, default=UNLIMITED)
    return (*capacity_of(node), *counts, *(devices[kind] for kind in device_types))


def held(
    allocation: PlacedAllocation, group: GroupSpec | None, device_types: Sequence[str]
) -> Vector:
    size, ports, devices = allocation.held
    counts = 1, len(ports), _csi_volumes(group) if group else 0
    return (*size, *counts, *map(devices.count, device_types))


def asked(group: GroupSpec, mhz_per_core: int, device_types: Sequence[str]) -> Vector:
    tasks, devices = [], defaultdict[str, int](int)
    for task in group.tasks:
        asks = task.resources
        # A task that reserves a core takes all of that core's CPU.
        size = Size(asks.cores * mhz_per_core or asks.cpu, asks.memory_mb, asks.cores)
        tasks.append((size, task.lifecycle))
        for request in asks.devices:
            devices[device_name(request.name)[1]] += request.count
    size = at_its_peak(tasks)._replace(disk=group.ephemeral_disk.size_mb)
    counts = 1, sum(len(each.dynamic_ports) for each in networks_of(group)), _csi_volumes(group)
    return (*size, *counts, *(devices[kind] for kind in device_types))


def device_name(text: str) -> tuple[str, str, str]:
    """The vendor, the type and the model. One that is left out is empty."""
    parts = text.split("/", 2)
    vendor, kind, model = ["", text, ""] if len(parts) == 1 else [*parts, ""][:3]
    return vendor, kind, model


def networks_of(group: GroupSpec) -> list[Network]:
    return [*group.networks, *(each for task in group.tasks for each in task.resources.networks)]


def _csi_volumes(group: GroupSpec) -> int:
    return sum(each.type == "csi" for each in group.volumes.values())
