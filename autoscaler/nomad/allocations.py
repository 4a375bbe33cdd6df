"""A job's allocations and their stats, as far as `nomad-apm` reads them."""

from attrs import Factory, frozen

from autoscaler.net.http import segment
from autoscaler.nomad.api import Resources, named
from autoscaler.nomad.client import STATS, NomadClient


@frozen(kw_only=True)
class Task:
    resources: Resources = Factory(Resources)


@frozen(kw_only=True)
class TaskGroup:
    name: str
    tasks: list[Task] = Factory(list)


@frozen(kw_only=True)
class Job:
    task_groups: list[TaskGroup] = Factory(list)


@frozen(kw_only=True)
class TaskState:
    started_at: str = ""


@frozen(kw_only=True)
class Allocation:
    id: str
    task_group: str
    client_status: str
    node_id: str = ""
    task_states: dict[str, TaskState] = Factory(dict)


@frozen(kw_only=True)
class CpuStats:
    percent: float = 0.0
    total_ticks: float = 0.0


@frozen(kw_only=True)
class MemoryStats:
    usage: int = 0
    rss: int = 0


@frozen(kw_only=True)
class ResourceUsage:
    cpu_stats: CpuStats = named("CpuStats", Factory(CpuStats))
    memory_stats: MemoryStats = Factory(MemoryStats)


@frozen(kw_only=True)
class Stats:
    resource_usage: ResourceUsage = Factory(ResourceUsage)
    timestamp: int = 0


async def read_job(client: NomadClient, namespace: str, job: str) -> Job | None:
    return await client.find(f"/v1/job/{segment(job)}", namespace, Job)


async def list_allocations(client: NomadClient, namespace: str, job: str) -> list[Allocation]:
    return await client.find_all(f"/v1/job/{segment(job)}/allocations", namespace, Allocation)


async def read_stats(client: NomadClient, namespace: str, allocation: str) -> Stats | None:
    path = f"/v1/client/allocation/{segment(allocation)}/stats"
    return await client.find(path, namespace, Stats, STATS)
