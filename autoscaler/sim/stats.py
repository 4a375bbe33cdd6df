"""Allocations' stats, from which nomad-apm arrives at the values of a service's metrics."""

from autoscaler.sim.nomad.job_views import cpu_of, task_state
from autoscaler.sim.nomad.jobs import Json, SimAllocation, task_name
from autoscaler.sim.nomad.server import NO_STATS
from autoscaler.sim.service import LiveService


def allocation_stats(
    service: LiveService, allocation: SimAllocation, time: float, now: float
) -> Json:
    values: dict[str, float] = {}
    for metric in service.spec.metrics:
        for operation, name in metric.stats:
            if (value := service.sample(metric, time)) is None:
                return NO_STATS
            values[name] = value / (max(service.running, 1) if operation == "sum" else 1)
    running = [t for t in allocation.spec["Tasks"] if task_state(allocation, t) == "running"]
    if allocation.started is None or not running:
        return NO_STATS
    if (warmup := service.spec.warmup) and now - allocation.started < warmup.lasts:
        values |= {name: warmup.cpu for name in values if name.startswith("cpu")}
    timestamp = round(now * 1e9)
    usages = {task_name(task): _usage(values, [task], 1 / len(running)) for task in running}
    return {
        "ResourceUsage": _usage(values, running, 1),
        "Tasks": {
            name: {"ResourceUsage": usage, "Timestamp": timestamp} for name, usage in usages.items()
        },
        "Timestamp": timestamp,
    }


def _usage(values: dict[str, float], tasks: list[Json], share: float) -> Json:
    """`share` is these tasks' part of what is not measured against their own size."""
    cpu: Json = {}
    memory: Json = {}
    for name, value in values.items():
        if name == "cpu":
            cpu["Percent"] = value * share
        elif name == "cpu-allocated":
            cpu["TotalTicks"] = value / 100 * sum(map(cpu_of, tasks))
        else:
            percent = 2**20 / 100 * sum(task["Resources"]["MemoryMB"] for task in tasks)
            # No process uses no memory, and the agent takes 0 for missing data.
            memory["Usage"] = max(round(value * (share if name == "memory" else percent)), 1)
    return {"CpuStats": cpu, "MemoryStats": memory}
