"""The parts that we read of Nomad's replies about nodes and the work on them."""

import functools
from datetime import UTC, datetime
from typing import Any

from attrs import Factory, frozen

from autoscaler.nomad.api import Resources, named

UNKNOWN_TIME = datetime.min.replace(tzinfo=UTC)


@frozen(kw_only=True)
class Cpu:
    shares: int = named("CpuShares", 0)
    reservable: tuple[int, ...] = named("ReservableCpuCores", ())
    withheld: tuple[int, ...] = named("ReservedCpuCores", ())
    pinned: tuple[int, ...] = named("ReservedCores", ())


@frozen(kw_only=True)
class Memory:
    memory_mb: int = 0


@frozen(kw_only=True)
class Disk:
    disk_mb: int = 0


@frozen(kw_only=True)
class Amounts:
    """Of a node, of what it reserves for itself, or of a task."""

    cpu: Cpu = named("Cpu", Factory(Cpu))
    memory: Memory = Factory(Memory)
    disk: Disk = Factory(Disk)
    devices: Any = None


@frozen(kw_only=True)
class LastDrain:
    status: str
    # Nomad gives null for a time that it does not know.
    started_at: datetime = UNKNOWN_TIME
    updated_at: datetime = UNKNOWN_TIME
    meta: dict[str, str] = Factory(dict)


@frozen(kw_only=True)
class DrainStrategy:
    force_deadline: datetime | None = None
    """If there is none, Nomad gives null or the year 1."""


@frozen(kw_only=True)
class NodeEvent:
    message: str = ""
    timestamp: datetime | None = None


@frozen(kw_only=True)
class Driver:
    healthy: bool = False


@frozen(kw_only=True)
class Node:
    id: str
    status: str
    scheduling_eligibility: str
    name: str = ""
    datacenter: str = ""
    node_class: str = ""
    node_pool: str = "default"
    drain: bool = False
    last_drain: LastDrain | None = None
    create_index: int = 0
    modify_index: int = 0
    node_resources: Amounts = Factory(Amounts)
    reserved_resources: Amounts = Factory(Amounts)
    drivers: dict[str, Driver] = Factory(dict)
    # The list of nodes leaves out the rest.
    attributes: dict[str, str] = Factory(dict)
    meta: dict[str, str] = Factory(dict)
    events: tuple[NodeEvent, ...] = ()
    """Oldest first. Nomad keeps ten."""
    drain_strategy: DrainStrategy | None = None

    @property
    def eligible(self) -> bool:
        return self.scheduling_eligibility == "eligible"

    @property
    def usable(self) -> bool:
        return self.status == "ready" and self.eligible and not self.drain

    @property
    def down(self) -> bool:
        """A disconnected node is not: its allocations may still be running."""
        return self.status == "down"

    @property
    def title(self) -> str:
        return f"{self.name} ({self.id[:8]})"


@frozen(kw_only=True)
class Lifecycle:
    hook: str = ""
    sidecar: bool = False


@frozen(kw_only=True)
class Port:
    value: int = 0


@frozen(kw_only=True)
class Network:
    reserved_ports: tuple[Port, ...] = ()


@frozen(kw_only=True)
class Shared:
    disk_mb: int = 0
    networks: tuple[Network, ...] = ()


@frozen(kw_only=True)
class Allocated:
    tasks: dict[str, Amounts] = Factory(dict)
    task_lifecycles: dict[str, Lifecycle | None] = Factory(dict)
    shared: Shared = Factory(Shared)


@frozen(kw_only=True)
class Placed:
    """An allocation."""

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
    allocated_resources: Allocated = Factory(Allocated)

    @property
    def stopping(self) -> bool:
        return self.desired_status != "run"

    @property
    def system(self) -> bool:
        return self.job_type == "system"

    @property
    def job(self) -> tuple[str, str]:
        return self.namespace, self.job_id


@frozen(kw_only=True)
class Failures:
    coalesced_failures: int = 0


@frozen(kw_only=True)
class Evaluation:
    id: str
    job_id: str
    status: str
    namespace: str = "default"
    type: str = ""
    create_index: int = 0
    failed: dict[str, Failures] = named("FailedTGAllocs", Factory(dict))
    quota_limit_reached: str = ""

    @property
    def job(self) -> tuple[str, str]:
        return self.namespace, self.job_id


@frozen(kw_only=True)
class Constraint:
    left: str = named("LTarget", "")
    operand: str = "="
    right: str = named("RTarget", "")


@frozen(kw_only=True)
class TaskSpec:
    driver: str = ""
    resources: Resources = Factory(Resources)
    lifecycle: Lifecycle | None = None
    constraints: tuple[Constraint, ...] = ()


@frozen(kw_only=True)
class EphemeralDisk:
    size_mb: int = 0


@frozen(kw_only=True)
class GroupSpec:
    name: str
    ephemeral_disk: EphemeralDisk = Factory(EphemeralDisk)
    tasks: tuple[TaskSpec, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    networks: tuple[Network, ...] = ()


@frozen(kw_only=True)
class JobSpec:
    id: str
    namespace: str = "default"
    type: str = ""
    stop: bool = False
    job_modify_index: int = 0
    node_pool: str = ""
    datacenters: tuple[str, ...] = ()
    # The list of jobs leaves out the rest.
    constraints: tuple[Constraint, ...] = ()
    task_groups: tuple[GroupSpec, ...] = ()

    def group(self, name: str) -> GroupSpec | None:
        return self._groups.get(name)

    @functools.cached_property
    def _groups(self) -> dict[str, GroupSpec]:
        return {group.name: group for group in self.task_groups}
