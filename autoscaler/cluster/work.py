"""What Nomad's nodes offer and its allocations take, in the terms of `packing`. Pure."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from autoscaler.cluster.packing import Bin, Size, Work, total
from autoscaler.decide.settings import parse_bool
from autoscaler.nomad.node_api import (
    Amounts,
    Constraint,
    GroupSpec,
    JobSpec,
    Lifecycle,
    Network,
    Node,
    Placed,
)

Jobs = Mapping[tuple[str, str], JobSpec]

# They are searched again for each group and each allocation.
_MOST_CONSTRAINTS = 200


def by_node(allocations: Iterable[Placed]) -> dict[str, list[Placed]]:
    found = defaultdict(list)
    for each in allocations:
        found[each.node_id].append(each)
    return dict(found)


def capacity_of(node: Node) -> Size:
    has, keeps = node.node_resources, node.reserved_resources
    cores = len(set(has.cpu.reservable) - set(keeps.cpu.withheld))
    cpu, memory = has.cpu.shares - keeps.cpu.shares, has.memory.memory_mb - keeps.memory.memory_mb
    return Size(cpu, memory, cores, has.disk.disk_mb - keeps.disk.disk_mb)


def claimed_by(allocations: Iterable[Placed]) -> Size:
    """What the scheduler holds for those that are meant to run."""
    return total(_held_for(each) for each in allocations if not each.stopping)


def placed_work(allocation: Placed, jobs: Jobs) -> Work:
    given = allocation.allocated_resources
    claims = _ports(given.shared.networks)
    if (job := jobs.get(allocation.job)) and (group := job.group(allocation.task_group)):
        claims |= _distinct_hosts(job, group)
    # A drain does not move batch work, and we do not know which nodes have a device to spare.
    movable = allocation.job_type != "batch" and not any(t.devices for t in given.tasks.values())
    size = _held_for(allocation)._replace(disk=given.shared.disk_mb)
    return Work(size, claims, (*allocation.job, allocation.task_group), movable)


def planned_work(job: JobSpec, group: GroupSpec, shape: Size) -> Work:
    # A task that reserves a core takes all of that core's CPU.
    per_core = shape.cpu // shape.cores if shape.cores else 0
    tasks = [
        (Size(asks.cores * per_core or asks.cpu, asks.memory_mb, asks.cores), task.lifecycle)
        for task in group.tasks
        for asks in (task.resources,)
    ]
    claims = _ports(group.networks) | _distinct_hosts(job, group)
    # A shape that comes from the config says nothing of the disk.
    disk = group.ephemeral_disk.size_mb if shape.disk else 0
    return Work(
        _at_its_peak(tasks)._replace(disk=disk), claims, (job.namespace, job.id, group.name)
    )


def as_bin(node: Node, allocations: Iterable[Placed], jobs: Jobs) -> Bin:
    """System jobs take room, but are no work to be moved."""
    into = Bin(capacity_of(node), node.id)
    for each in (each for each in allocations if not each.stopping):
        into.add(placed_work(each, jobs))
        if each.system or each.job_type == "sysbatch":
            into.work.pop()
    return into


def _size(task: Amounts) -> Size:
    return Size(task.cpu.shares, task.memory.memory_mb, len(task.cpu.pinned))


def _held_for(allocation: Placed) -> Size:
    given = allocation.allocated_resources
    lifecycles = given.task_lifecycles
    return _at_its_peak([(_size(task), lifecycles.get(name)) for name, task in given.tasks.items()])


def _at_its_peak(tasks: Sequence[tuple[Size, Lifecycle | None]]) -> Size:
    """Tasks that end before the main ones start, or start after they stop, share their room."""
    phases: dict[str, list[Size]] = {"sidecar": [], "prestart": [], "main": [], "poststop": []}
    for size, lifecycle in tasks:
        if lifecycle is None or lifecycle.hook not in ("prestart", "poststop"):
            phases["main"].append(size)
        else:
            phases["sidecar" if lifecycle.sidecar else lifecycle.hook].append(size)
    sidecars, *in_turn = map(total, phases.values())
    return total([sidecars, Size(*map(max, *in_turn))])


def _ports(networks: Iterable[Network]) -> frozenset[str]:
    return frozenset(f"port {port.value}" for each in networks for port in each.reserved_ports)


def _distinct_hosts(job: JobSpec, group: GroupSpec) -> frozenset[str]:
    if _is_distinct(job.constraints):
        return frozenset([repr((job.namespace, job.id))])
    if _is_distinct(group.constraints):
        return frozenset([repr((job.namespace, job.id, group.name))])
    return frozenset()


def _is_distinct(constraints: Iterable[Constraint]) -> bool:
    return any(
        each.operand == "distinct_hosts" and parse_bool(each.right) is not False
        for each in itertools.islice(constraints, _MOST_CONSTRAINTS)
    )
