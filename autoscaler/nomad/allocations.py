"""A job's allocations, their resources and their stats, as far as `nomad-apm` reads them."""

from datetime import datetime

from attrs import Factory, frozen

from autoscaler.net.http import segment
from autoscaler.nomad.api import named
from autoscaler.nomad.client import STATS, NomadClient
from autoscaler.nomad.jobspec_api import Lifecycle
from autoscaler.nomad.node_api import UNKNOWN_TIME, Amounts


@frozen(kw_only=True)
class TaskState:
    """What the client last told the servers about one task."""

    state: str = "pending"
    failed: bool = False
    restarts: int = 0
    started_at: datetime = UNKNOWN_TIME
    """Its latest start, by the client's clock."""

    @property
    def is_running(self) -> bool:
        return self.state == "running"

    @property
    def is_down(self) -> bool:
        """It has failed or awaits a restart, as opposed to having finished or yet to start."""
        was_tried = self.restarts > 0 or self.started_at != UNKNOWN_TIME
        return self.failed or (self.state == "pending" and was_tried)


@frozen(kw_only=True)
class AllocDeploymentStatus:
    """An allocation's part in a deployment."""

    canary: bool = False
    """Promotion clears it."""
    healthy: bool | None = None
    timestamp: datetime = UNKNOWN_TIME
    """When its health was judged. Only the next deployment judges it again."""


@frozen(kw_only=True)
class Allocation:
    """An entry in a job's list of allocations."""

    id: str
    task_group: str
    client_status: str
    desired_status: str = "run"
    node_id: str = ""
    job_version: int = 0
    create_time: int = 0
    """In nanoseconds, by the server's clock."""
    next_allocation: str = ""
    deployment_status: AllocDeploymentStatus = Factory(AllocDeploymentStatus)
    task_states: dict[str, TaskState] = Factory(dict)


@frozen(kw_only=True)
class AllocatedResources:
    """What the scheduler gave an allocation. Another size takes another allocation."""

    tasks: dict[str, Amounts] = Factory(dict)
    task_lifecycles: dict[str, Lifecycle | None] = Factory(dict)

    def is_main(self, task: str) -> bool:
        lifecycle = self.task_lifecycles.get(task)
        return not (lifecycle and lifecycle.hook)

    @property
    def has_cores(self) -> bool:
        return any(task.cpu.pinned for task in self.tasks.values())


@frozen(kw_only=True)
class _WholeAllocation:
    allocated_resources: AllocatedResources = Factory(AllocatedResources)


@frozen(kw_only=True)
class CpuStats:
    """CPU use, in percent of one core and in MHz."""

    percent: float = 0.0
    total_ticks: float = 0.0


@frozen(kw_only=True)
class MemoryStats:
    """Memory use in bytes. Some drivers report only RSS."""

    usage: int = 0
    rss: int = 0


@frozen(kw_only=True)
class ResourceUsage:
    """What a task uses."""

    cpu_stats: CpuStats = named("CpuStats", Factory(CpuStats))
    memory_stats: MemoryStats = Factory(MemoryStats)


@frozen(kw_only=True)
class TaskStats:
    """A task's latest sample. The client keeps it after the task has stopped."""

    resource_usage: ResourceUsage = Factory(ResourceUsage)
    timestamp: int = 0
    """In nanoseconds, by the client's clock."""


@frozen(kw_only=True)
class Stats:
    """A client's samples of one allocation."""

    tasks: dict[str, TaskStats] = Factory(dict)


async def list_allocations(client: NomadClient, namespace: str, job: str) -> list[Allocation]:
    return await client.find_all(f"/v1/job/{segment(job)}/allocations", namespace, Allocation)


async def read_resources(
    client: NomadClient, namespace: str, allocation: str
) -> AllocatedResources | None:
    """A job's list has no resources, and the list that has them scans the whole namespace."""
    found = await client.find(f"/v1/allocation/{segment(allocation)}", namespace, _WholeAllocation)
    return found.allocated_resources if found else None


async def read_stats(client: NomadClient, namespace: str, allocation: str) -> Stats | None:
    path = f"/v1/client/allocation/{segment(allocation)}/stats"
    return await client.find(path, namespace, Stats, STATS)
