"""The fake Nomad's allocations and their stats, built from Nomad 1.11's API."""


def usage(*, percent=0.0, ticks=0.0, memory=0, rss=0, timestamp=10**18):
    cpu, used = {"Percent": percent, "TotalTicks": ticks}, {"Usage": memory, "RSS": rss}
    return {"ResourceUsage": {"CpuStats": cpu, "MemoryStats": used}, "Timestamp": timestamp}


def listed(jobs, job):
    return [
        {
            "ID": f"{jobs.index(job)}-{number}",
            "NodeID": f"node-{number}",
            "JobVersion": len(job.versions) - 1,
            "TaskGroup": job.group,
            "DesiredStatus": "run",
            "ClientStatus": "running",
            "TaskStates": {"task": {"StartedAt": "1970-01-01T00:00:00.123456789Z"}},
        }
        for number in range(len(job.stats))
    ]


def read(jobs, path):
    position, number = path.split("/")[4].split("-")
    return jobs[int(position)].stats[int(number)]
