"""The fake Nomad's allocations and their stats, built from Nomad 1.11's API."""

from datetime import UTC, datetime

from attrs import Factory, define

MIB = 2**20


@define(kw_only=True)
class Task:
    percent: float = 0.0
    ticks: float = 0.0
    memory: int = 0
    rss: int = 0
    sampled: bool | float = True
    """Whether its client has a sample, or the time of one that is not new."""
    state: str = "running"
    started: float | None = 1.0
    """By its client's clock."""
    restarts: int = 0
    failed: bool = False
    hook: str = ""
    sidecar: bool = False
    mhz: int = 500
    megabytes: int = 256
    megabytes_max: int = 0
    cores: tuple = ()


@define(kw_only=True)
class Allocation:
    tasks: dict
    skew: float = 0.0
    """How far its client's clock is ahead."""
    listed: dict = Factory(dict)
    """What differs from a running allocation of the job's current version, in Nomad's words."""


def usage(**task):
    """An allocation with one task."""
    return Allocation(tasks={"task": Task(**task)})


def listed(jobs, job):
    return [
        {
            "ID": f"{jobs.index(job)}-{number}",
            "NodeID": f"node-{number}",
            "JobVersion": len(job.versions) - 1,
            "TaskGroup": job.group,
            "DesiredStatus": "run",
            "ClientStatus": "running",
            "DeploymentStatus": None,
            "NextAllocation": "",
            "CreateTime": 10**9,
            "TaskStates": {name: _state(task) for name, task in each.tasks.items()} or None,
        }
        | each.listed
        for number, each in enumerate(job.stats)
    ]


def read(jobs, path, now):
    position, number = path.removesuffix("/stats").rpartition("/")[2].split("-")
    allocation = jobs[int(position)].stats[int(number)]
    return stats(allocation, now) if path.endswith("/stats") else whole(allocation)


def whole(allocation):
    tasks = {
        name: {
            "Cpu": {"CpuShares": task.mhz, "ReservedCores": list(task.cores) or None},
            "Memory": {"MemoryMB": task.megabytes, "MemoryMaxMB": task.megabytes_max},
        }
        for name, task in allocation.tasks.items()
    }
    lifecycles = {
        name: {"Hook": task.hook, "Sidecar": task.sidecar} if task.hook else None
        for name, task in allocation.tasks.items()
    }
    return {"AllocatedResources": {"Tasks": tasks, "TaskLifecycles": lifecycles}}


def stats(allocation, now):
    def sample(task):
        cpu = {"Percent": task.percent, "TotalTicks": task.ticks}
        memory = {"Usage": task.memory, "RSS": task.rss}
        time = now + allocation.skew if task.sampled is True else task.sampled
        used = {"CpuStats": cpu, "MemoryStats": memory}
        return {"ResourceUsage": used, "Timestamp": round(time * 1e9)}

    return {"Tasks": {name: sample(t) for name, t in allocation.tasks.items() if t.sampled}}


def _state(task):
    started = task.started and datetime.fromtimestamp(task.started, UTC).isoformat()
    counts = {"Failed": task.failed, "Restarts": task.restarts}
    return {"State": task.state, "StartedAt": started or "0001-01-01T00:00:00Z"} | counts
