"""What Nomad's scheduler has placed, and what it has failed to place."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from attrs import Factory, frozen

from autoscaler.nomad.api import named, reduce_on_reading
from autoscaler.nomad.jobspec_api import GroupKey, JobKey, Lifecycle
from autoscaler.nomad.node_api import Amounts, Port


class Size(NamedTuple):
    """An amount of CPU in MHz, memory and disk in MB, and cores."""

    cpu: int = 0
    memory: int = 0
    cores: int = 0
    disk: int = 0

    def __str__(self) -> str:
        units = ("MHz", "MB", "cores", "MB of disk")
        return ", ".join(f"{n} {unit}" for n, unit in zip(self, units, strict=True) if n)


def total(sizes: Iterable[Size]) -> Size:
    return Size(*map(sum, zip(*sizes, strict=True)))


def at_its_peak(tasks: Sequence[tuple[Size, Lifecycle | None]]) -> Size:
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


@frozen(kw_only=True)
class _SharedResources:
    disk_mb: int = 0
    ports: tuple[Port, ...] = ()


@frozen(kw_only=True)
class _Allocated:
    tasks: dict[str, Amounts] = Factory(dict)
    task_lifecycles: dict[str, Lifecycle | None] = Factory(dict)
    shared: _SharedResources = Factory(_SharedResources)


class Held(NamedTuple):
    """What an allocation holds of its node.

    Nomad's own form takes ten objects, and the garbage collector pauses every policy while it
    visits those of a large cluster.
    """

    size: Size = Size()
    ports: tuple[int, ...] = ()
    devices: tuple[str, ...] = ()
    """The type of each."""


_shared_size = functools.lru_cache(maxsize=4096)(Size)


def _held(given: _Allocated) -> Held:
    sizes, ports, devices = [], list(given.shared.ports), list[str]()
    for name, task in given.tasks.items():
        size = Size(task.cpu.shares, task.memory.memory_mb, len(task.cpu.pinned))
        sizes.append((size, given.task_lifecycles.get(name)))
        ports += (
            port for each in task.networks for port in each.reserved_ports + each.dynamic_ports
        )
        devices += (each.type for each in task.devices for _ in each.ids)
    size = _shared_size(*at_its_peak(sizes)[:3], given.shared.disk_mb)
    return Held(size, tuple({port.value for port in ports}), tuple(devices))


reduce_on_reading(_Allocated, Held, _held)


@frozen(kw_only=True)
class PlacedAllocation:
    """An allocation, with what the placement model needs of it."""

    id: str
    node_id: str
    job_id: str
    task_group: str
    job_type: str
    desired_status: str
    client_status: str
    namespace: str = "default"
    name: str = ""
    eval_id: str = ""
    job_version: int = 0
    create_index: int = 0
    create_time: int = 0
    """In nanoseconds, by the server's clock."""
    held: Held = named("AllocatedResources", Held())

    @property
    def stopping(self) -> bool:
        return self.desired_status != "run"

    @property
    def system(self) -> bool:
        return self.job_type == "system"

    @property
    def batch(self) -> bool:
        """A drain does not move it: it finishes, or it is killed."""
        return self.job_type in ("batch", "sysbatch")

    @property
    def job(self) -> JobKey:
        return self.namespace, self.job_id

    @property
    def group(self) -> GroupKey:
        return self.namespace, self.job_id, self.task_group


@frozen(kw_only=True)
class Failures:
    """Why the scheduler could not place a task group."""

    coalesced_failures: int = 0
    constraint_filtered: dict[str, int] = Factory(dict)


@frozen(kw_only=True)
class JobPlan:
    """The result of Nomad's dry run of a job."""

    failed: dict[str, Failures] = named("FailedTGAllocs", Factory(dict))


@frozen(kw_only=True)
class Evaluation:
    """One run of Nomad's scheduler for a job, which stays blocked while work has no place."""

    id: str
    job_id: str
    status: str
    namespace: str = "default"
    type: str = ""
    create_index: int = 0
    failed: dict[str, Failures] = named("FailedTGAllocs", Factory(dict))
    quota_limit_reached: str = ""

    @property
    def job(self) -> JobKey:
        return self.namespace, self.job_id
