"""Short ways to put jobs into the simulated Nomad, and to see what became of them.

It answers no request itself. Tasks start, stop and prove healthy at once, so a deployment is over
as it begins unless a test holds it up.
"""

import contextlib
import math
import random

import trio
from attrs import frozen

from autoscaler.sim.clock import Timers
from autoscaler.sim.nomad.clients import Workload
from autoscaler.sim.nomad.fleet import Fleet
from autoscaler.sim.nomad.jobs import SimJob, SimTaskGroup
from autoscaler.sim.nomad.needs import SimSize
from autoscaler.sim.nomad.nodes import Machine
from autoscaler.sim.nomad.server import VARIABLES, SimNomad
from autoscaler.sim.nomad.state import State

MIB = 2**20
AT_ONCE = {"MinHealthyTime": 0, "ProgressDeadline": 0}
NO_DEPLOYMENTS = {"MaxParallel": 0}
ONE_ON_EACH_NODE = {"Operand": "distinct_hosts"}


def task(name="task", *, hook="", sidecar=False, **resources):
    lifecycle = {"Lifecycle": {"Hook": hook, "Sidecar": sidecar}} if hook else {}
    return {"Name": name, "Resources": {"CPU": 500, "MemoryMB": 256} | resources} | lifecycle


def only_on(node):
    return {"LTarget": "${node.unique.id}", "Operand": "=", "RTarget": node.id}


def usage(*, percent=0.0, ticks=0.0, memory=0, rss=0):
    """What a client measures of one task."""
    cpu = {"Percent": percent, "TotalTicks": ticks}
    return {"CpuStats": cpu, "MemoryStats": {"Usage": memory, "RSS": rss}}


@frozen(eq=False)
class Job:
    """A view of a job that has one group."""

    stored: SimJob
    group: SimTaskGroup
    policy_id: str | None

    @property
    def id(self):
        return self.stored.id

    @property
    def namespace(self):
        return self.stored.namespace

    @property
    def target(self):
        return {"Namespace": self.namespace, "Job": self.id, "Group": self.group.name}

    @property
    def desired(self):
        return self.group.count

    @property
    def events(self):
        return self.group.events

    @property
    def allocations(self):
        return self.group.allocations

    @contextlib.contextmanager
    def tampered_with(self):
        """For changes to what Nomad stores that no call makes. They take no index."""
        yield self.stored
        self.stored.replies.clear()


class _Instant(Workload):
    def __init__(self):
        self.room = {}

    def startup(self, group):
        return 0

    def shutdown(self, allocation):
        return 0

    def has_room(self, group):
        room = self.room.get(group.key)
        return room is None or sum(each.live for each in group.listed()) < room


class Nomad:
    def __init__(self, nursery, now):
        self._timers, self._workload, self._usage = Timers(), _Instant(), {}
        nursery.start_soon(self._timers.run)
        self.state = State(self._timers, now, random.Random(0), self._workload)
        self.server = SimNomad(
            self.state, stats=self._stats, on_scale=self._scaled, before_fail=self._failing
        )
        self.handle, self.variables = self.server.handle, self.server.variables
        self.writes = []
        """(time, job, count) of each scale request that was applied."""
        self.failed = []
        """(time, job) of each deployment that was failed through the API."""

    def register(
        self,
        name,
        policy=None,
        *,
        count=1,
        low=1,
        high=20,
        enabled=True,
        namespace="default",
        group="app",
        tasks=None,
        running=None,
        deploying=False,
        stats=(None,),
        **fields,
    ):
        """A new job has long been running. `fields` are further ones of its spec, such as Type.

        With `running` there is room for only so many, and no deployment waits for the others.
        With `deploying` its deployment lasts until `finish_deployment`.
        `stats` has a `usage()` for each allocation, or one for each of its tasks by name, or None
        for no sample. The last also stands for any further allocations.
        """
        written = {"Name": group, "Count": count, "Tasks": tasks or [task()]}
        if policy is not None:
            limits = {"Enabled": enabled, "Min": low, "Max": high}
            written["Scaling"] = limits | {"Policy": policy or None}
        spec = {"ID": name, "Namespace": namespace, "TaskGroups": [written], "Update": AT_ONCE}
        key = (namespace, name, group)
        self._usage[key] = stats
        if running is not None:
            self._workload.room[key], spec["Update"] = running, NO_DEPLOYMENTS
        stored = self._submit(spec | fields, deploying)
        kept = stored.groups[group]
        return Job(stored, kept, kept.policy and kept.policy["ID"])

    def release(self, job, *, cpu=None, count=None, deploying=False, **fields):
        """Run the job's spec again, with these changes."""
        group = job.group.spec | {"Count": job.desired if count is None else count}
        if cpu is not None:
            group["Tasks"] = [task(CPU=cpu)]
        # Nomad has merged the job's earlier block into the group's, which would win.
        if "Update" in fields:
            group["Update"] = fields["Update"]
        self._submit(job.stored.spec | {"TaskGroups": [group]} | fields, deploying)

    def finish_deployment(self, job):
        job.stored.deployment.not_before = 0
        self.state.deployments.pause(job.stored, paused=False)
        self._timers.catch_up()

    def scale(self, job, count, **event):
        """Someone else's scale call. It is not among the `writes`."""
        self.state.scale(job.stored, job.group, count, **event)
        self._timers.catch_up()

    def stop(self, job):
        self.state.stop(job.stored, purge=False)

    def purge(self, job):
        self.state.stop(job.stored, purge=True)

    def set_room(self, job, room):
        """From now on at most so many of its allocations run. None is no limit."""
        self._workload.room[job.group.key] = room
        live = [each for each in job.allocations if each.live]
        for allocation in [] if room is None else live[room:]:
            self.state.reconciler.evict(job.stored, allocation)
        self.state.reconciler.reconcile(job.stored, job.group)
        self._timers.catch_up()

    def forget_events(self, job):
        with job.tampered_with():
            job.events.clear()

    def add_nodes(self, count):
        """From now on allocations need nodes. Each of these has room for all."""
        fleet, machine = Fleet.of(self.state), Machine(size=SimSize(10**6, 10**6))
        return [fleet.join(f"node-{number}", machine, {}) for number in range(count)]

    def allow_on_variables(self, capabilities):
        """Turn ACLs on, for an agent that has no token."""
        self.server.tokens[""] = {"*": "write", VARIABLES: capabilities}

    def counts(self, job):
        return [count for _, name, count in self.writes if name == job.id]

    def _submit(self, spec, deploying):
        warm = not deploying and (spec["Namespace"], spec["ID"]) not in self.state.jobs
        stored = self.state.register(spec, warm=warm, lasts=math.inf if deploying else 0)
        self._timers.catch_up()
        return stored

    def _scaled(self, group, event):
        self.writes.append((trio.current_time(), group.key[1], event["Count"]))
        self._timers.catch_up()

    def _failing(self, job):
        self.failed.append((trio.current_time(), job.id))

    def _stats(self, allocation):
        listed = self._usage[allocation.group.key]
        used = listed[min(allocation.number, len(listed) - 1)] or {}
        by_task = {"task": used} if "CpuStats" in used else used
        return {
            "Tasks": {
                name: {"ResourceUsage": each, "Timestamp": round(self.state.now() * 1e9)}
                for name, each in by_task.items()
            }
        }
