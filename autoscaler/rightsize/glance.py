"""Reads what the tasks use at this moment from Nomad's clients, for want of a history."""

import itertools
from collections.abc import Callable, Sequence

from autoscaler.decide.sizing.values import STEP, Resource, Sample, TaskKey
from autoscaler.nomad.allocations import Allocation, TaskStats
from autoscaler.nomad.client import STATS, NomadClient
from autoscaler.nomad.stats import StatsReader
from autoscaler.rightsize.inventory import Running, Task
from autoscaler.rightsize.observations import Observed, Take
from autoscaler.sdk import PluginError
from autoscaler.tasks.concurrency import for_each

# Each takes a request that Nomad forwards to its node.
_ALLOCATIONS_OF_A_GROUP = 5
_GLANCE = "this is only a glance"


async def read(
    client: NomadClient,
    tasks: Sequence[Task],
    now: float,
    take: Take,
    progress: Callable[[float], None],
) -> list[str]:
    """Return what could not be read."""
    wanted: dict[str, tuple[TaskKey, Running]] = {
        each.allocation: (task.key, each)
        for task in tasks
        for each in task.running[:_ALLOCATIONS_OF_A_GROUP]
    }
    seen: dict[TaskKey, list[TaskStats]] = {}
    failures: list[str] = []
    reader, done = StatsReader(), itertools.count(1)

    async def read_one(item: tuple[TaskKey, Running]) -> None:
        key, part = item
        allocation = Allocation(
            id=part.allocation, node_id=part.node, task_group=key.group, client_status="running"
        )
        try:
            stats = await reader.read(client, key.namespace, allocation)
        except PluginError as error:
            failures.append(str(error))
        else:
            for name, each in stats.tasks.items() if stats else ():
                seen.setdefault(key._replace(task=name), []).append(each)
        progress(next(done) / len(wanted))

    await for_each(list(wanted.values()), STATS.size, read_one)
    for task in tasks:
        take(task, _observed(seen.get(task.key, ()), now // STEP * STEP))
    count = f"{len(failures):,} of {len(wanted):,} allocations"
    return [f"cannot read the stats of {count}: {each}" for each in failures[:1]]


def _observed(stats: Sequence[TaskStats], time: float) -> dict[Resource, Observed]:
    # A client that collects no stats answers with zeros.
    uses = [each.resource_usage for each in stats]
    uses = [each for each in uses if each.memory_stats.rss or each.memory_stats.usage]
    if not uses:
        return dict.fromkeys(Resource, Observed((), _GLANCE))
    cpu = max(each.cpu_stats.total_ticks for each in uses)
    memory = max((each.memory_stats for each in uses), key=lambda each: each.rss or each.usage)
    megabytes = (memory.rss or memory.usage) / 2**20
    return {
        Resource.CPU: Observed([Sample(time, cpu)], _GLANCE, is_fleeting=True),
        Resource.MEMORY: Observed(
            [Sample(time, megabytes)], _GLANCE, has_page_cache=not memory.rss
        ),
    }
