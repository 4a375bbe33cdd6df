"""A stand-in for the reads of Nomad that `rightsize` makes, with Nomad 1.11's field names."""

import re
from urllib.parse import unquote

from tests.support.fake_server import FakeServer

CORE = 2500
NODE = {
    "ID": "node",
    "Status": "ready",
    "SchedulingEligibility": "eligible",
    "NodeClass": "small",
    "NodeResources": {"Cpu": {"CpuShares": 10_000}, "Memory": {"MemoryMB": 20_000}},
}


def a_task(name="server", *, cpu=1000, memory=1000, cores=0, memory_max=0, **more):
    sizes = {"CPU": 0 if cores else cpu, "Cores": cores, "MemoryMB": memory}
    return {"Name": name, "Resources": sizes | {"MemoryMaxMB": memory_max}, **more}


class FakeJobReads(FakeServer):
    """It ignores filters but that of kills, so the reader must not count on them."""

    def __init__(self):
        super().__init__()
        self.jobs, self.allocations, self.stats = {}, [], {}
        self.refused = None
        """A pattern for the `namespace path?filter` of requests that get a 403."""

    def add(self, job, *tasks, namespace="default", running=1, **more):
        """A job with the one group "app". Return its allocations."""
        tasks = tasks or [a_task()]
        group = {"Name": "app", "Count": running, "Tasks": list(tasks)}
        spec = {"ID": job, "Name": job, "Namespace": namespace, "Type": "service"} | more
        self.jobs[namespace, job] = spec | {"TaskGroups": [group]}
        resources = {
            "Tasks": {each["Name"]: _granted(each["Resources"]) for each in tasks},
            "TaskLifecycles": {each["Name"]: each.get("Lifecycle") for each in tasks},
        }
        common = {"Namespace": namespace, "JobID": job, "JobType": spec["Type"], "TaskGroup": "app"}
        common |= {"NodeID": "node", "ClientStatus": "running", "AllocatedResources": resources}
        added = [common | {"ID": f"a{len(self.allocations) + n}"} for n in range(running)]
        self.allocations += added
        return added

    def answer(self, request):
        namespace, only = request.params["namespace"], request.params.get("filter", "")
        if self.refused and re.search(self.refused, f"{namespace} {request.path}?{only}"):
            return 403, "Permission denied"
        match list(map(unquote, request.path.split("/")[2:])):
            case ["jobs"]:
                jobs = (job for key, job in self.jobs.items() if namespace in ("*", key[0]))
                return 200, [_stub(each) for each in jobs]
            case ["job", job, "versions"]:
                return 200, {"Versions": [self.jobs[namespace, job]]}
            case ["allocations"]:
                listed = (each for each in self.allocations if each["Namespace"] == namespace)
                return 200, [e for e in listed if "oom_killed" not in only or "TaskStates" in e]
            case ["client", "allocation", allocation, "stats"] if allocation in self.stats:
                return 200, self.stats[allocation]
            case ["acl", "policies"]:
                return 400, "ACL support disabled"
            case ["nodes"]:
                return 200, [NODE]
        return 500, "no path to node"


def kill(allocation, time, task="server"):
    events = [{"Time": int(time * 1e9), "Details": {"oom_killed": "true"}}]
    allocation["TaskStates"] = {task: {"Events": events}}


def live(cpu, **megabytes):
    """The stats of an allocation with the task "server"."""
    memory = {name: size * 2**20 for name, size in megabytes.items()}
    use = {"CpuStats": {"TotalTicks": cpu}, "MemoryStats": memory}
    return {"Tasks": {"server": {"ResourceUsage": use}}}


def _stub(job):
    kinds = {each: bool(job.get(each)) for each in ("Periodic", "ParameterizedJob")}
    return job | kinds | {"TaskGroups": None}


def _granted(asks):
    cpu = {"CpuShares": asks["CPU"] or asks["Cores"] * CORE}
    memory = {each: asks[each] for each in ("MemoryMB", "MemoryMaxMB")}
    return {"Cpu": cpu | {"ReservedCores": list(range(asks["Cores"]))}, "Memory": memory}
