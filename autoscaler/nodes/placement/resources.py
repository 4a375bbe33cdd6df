"""What nodes offer, what allocations hold, and what task groups ask for."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from autoscaler.nomad.node_api import GroupSpec, Lifecycle, Network, Node, PlacedAllocation

UNLIMITED = 2**62
_DYNAMIC_PORTS = (20_000, 32_000)


class Size(NamedTuple):
    cpu: int = 0
    memory: int = 0
    cores: int = 0
    disk: int = 0

    def __str__(self) -> str:
        units = ("MHz", "MB", "cores", "MB of disk")
        return ", ".join(f"{n} {unit}" for n, unit in zip(self, units, strict=True) if n)


Vector = tuple[int, ...]
"""A Size, then allocations, dynamic ports and CSI volumes, then each type of device."""
COUNTED = ("allocations", "dynamic ports", "CSI volumes")


def total(sizes: Iterable[Size]) -> Size:
    return Size(*map(sum, zip(*sizes, strict=True)))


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
    return total(held_size(each) for each in allocations if not each.stopping)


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
    given = [
        each for task in allocation.allocated_resources.tasks.values() for each in task.devices
    ]
    devices = (sum(len(each.ids) for each in given if each.type == kind) for kind in device_types)
    counts = 1, len(allocation.ports), _csi_volumes(group) if group else 0
    return (*held_size(allocation), *counts, *devices)


def asked(group: GroupSpec, mhz_per_core: int, device_types: Sequence[str]) -> Vector:
    tasks, devices = [], defaultdict[str, int](int)
    for task in group.tasks:
        asks = task.resources
        # A task that reserves a core takes all of that core's CPU.
        size = Size(asks.cores * mhz_per_core or asks.cpu, asks.memory_mb, asks.cores)
        tasks.append((size, task.lifecycle))
        for request in asks.devices:
            devices[device_name(request.name)[1]] += request.count
    size = _at_its_peak(tasks)._replace(disk=group.ephemeral_disk.size_mb)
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


def held_size(allocation: PlacedAllocation) -> Size:
    given = allocation.allocated_resources
    tasks = [
        (
            Size(task.cpu.shares, task.memory.memory_mb, len(task.cpu.pinned)),
            given.task_lifecycles.get(name),
        )
        for name, task in given.tasks.items()
    ]
    return Size(*_at_its_peak(tasks)[:3], given.shared.disk_mb)


def _at_its_peak(tasks: Sequence[tuple[Size, Lifecycle | None]]) -> Size:
    """Tasks that end before the main ones start, or start after they stop, share their room."""
    if len(tasks) == 1:
        return tasks[0][0]
    phases: dict[str, list[Size]] = {"sidecar": [], "prestart": [], "main": [], "poststop": []}
    for size, lifecycle in tasks:
        if lifecycle is None or lifecycle.hook not in ("prestart", "poststop"):
            phases["main"].append(size)
        else:
            phases["sidecar" if lifecycle.sidecar else lifecycle.hook].append(size)
    sidecars, *in_turn = map(total, phases.values())
    return total([sidecars, Size(*map(max, *in_turn))])
