"""`nomad-apm`'s group queries: the use of CPU and memory, from allocations' stats."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

import trio
from attrs import Factory, frozen

from autoscaler.config.nomad_query import GroupQuery
from autoscaler.net.limits import for_each
from autoscaler.nomad.allocations import Allocation, Stats, list_allocations, read_job
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.stats import StatsReader
from autoscaler.sdk import PluginError, Point, Series

_AT_ONCE = 4
# Nomad reports no CPU use for a busy task's first seconds.
_WARM_UP = 15.0
_NO_STATS = "no stats; its client needs telemetry { publish_allocation_metrics = true }"
_COMBINE: Mapping[str, Callable[[Sequence[float]], float]] = {
    "avg": statistics.fmean,
    "max": max,
    "min": min,
    "sum": sum,
}


@frozen
class NomadMetrics:
    client: NomadClient
    _stats: StatsReader = Factory(StatsReader)

    async def measure(self, asked: GroupQuery, now: float) -> Sequence[Series]:
        running = [
            allocation
            for allocation in await list_allocations(self.client, asked.namespace, asked.job)
            if allocation.task_group == asked.group and allocation.client_status == "running"
        ]
        if not running:
            return []
        scale = 100 / await self._reserved(asked) if asked.metric.endswith("-allocated") else 1
        readings = await self._read_all(asked, running)
        values = [value * scale for value in readings.values() if not isinstance(value, str)]
        missing = ""
        if gaps := [(key, why) for key, why in readings.items() if isinstance(why, str)]:
            first = f"allocation {gaps[0][0][:8]}: {gaps[0][1]}"
            missing = f"{len(gaps)} of {len(running)} allocations gave no value ({first})"
        if not values:
            raise PluginError(missing)
        point = Point(now, _COMBINE[asked.operation](values))
        return [Series(points=(point,), missing=missing)]

    async def _reserved(self, asked: GroupQuery) -> int:
        job = await read_job(self.client, asked.namespace, asked.job)
        groups = job.task_groups if job else []
        tasks = [task.resources for g in groups if g.name == asked.group for task in g.tasks]
        cpu = asked.metric == "cpu-allocated"
        reserved = sum(task.cpu if cpu else task.memory_mb for task in tasks)
        if not reserved:
            what = "cpu (cores do not count)" if cpu else "memory"
            raise PluginError(f'group "{asked.group}" reserves no {what}')
        return reserved

    async def _read_all(
        self, asked: GroupQuery, running: Sequence[Allocation]
    ) -> dict[str, float | str]:
        """Each allocation's value, or why there is none."""
        readings: dict[str, float | str] = {each.id: "no answer in time" for each in running}

        async def read(allocation: Allocation) -> None:
            try:
                stats = await self._stats.read(self.client, asked.namespace, allocation)
                value = _value(asked.metric, allocation, stats) if stats else "it is gone"
            except PluginError as error:
                value = str(error)
            readings[allocation.id] = value

        # Stop short of the deadline, so that one hung node does not cost the other readings.
        left = trio.current_effective_deadline() - trio.current_time()
        with trio.move_on_after(max(0.9 * left, 0)):
            await for_each(running, _AT_ONCE, read)
        return readings


def _is_new(allocation: Allocation, stats: Stats) -> bool:
    starts = (state.started_at for state in allocation.task_states.values() if state.started_at)
    newest = max((datetime.fromisoformat(start).timestamp() for start in starts), default=-math.inf)
    return stats.timestamp / 1e9 - newest < _WARM_UP


def _value(metric: str, allocation: Allocation, stats: Stats) -> float | str:
    cpu, memory = stats.resource_usage.cpu_stats, stats.resource_usage.memory_stats
    if metric.startswith("cpu"):
        value = cpu.percent if metric == "cpu" else cpu.total_ticks
        if not value and stats.timestamp and _is_new(allocation, stats):
            return "it has only just started"
        # An idle task has a timestamp. A client that collects nothing answers with all zeros.
        return value if value or stats.timestamp else _NO_STATS
    # Some drivers report only RSS. Nothing that runs uses no memory.
    if not (used := memory.usage or memory.rss):
        return "its driver reports no memory use" if stats.timestamp else _NO_STATS
    return used if metric == "memory" else used // 2**20
