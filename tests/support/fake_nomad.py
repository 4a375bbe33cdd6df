"""A fake of the few Nomad routes that the agent uses, built from Nomad 1.11's API."""

import random
import uuid

import httpx
import trio
from attrs import Factory, define

from autoscaler.sim import wire
from autoscaler.sim.clock import Timers
from autoscaler.sim.nomad import events
from autoscaler.sim.nomad.state import State
from autoscaler.sim.nomad.variables import SimVariables
from tests.support import fake_allocations

# So that a write which carries the wrong one of a job's two indexes is refused.
_AHEAD = 10**6


@define
class Job:
    """A job with one group."""

    id: str
    namespace: str
    group: str
    desired: int
    index: int
    policy_id: str
    scaling: dict | None = None
    running: int | None = None
    """None keeps it equal to `desired`."""
    type: str = "service"
    stopped: bool = False
    deploying: bool = False
    deployment: dict = Factory(dict)
    """Fields of the latest, over those of one that has succeeded or, if `deploying`, runs."""
    fields: dict = Factory(dict)
    """Further ones of the job, such as ParentID."""
    allocations: list | None = None
    """In place of one that runs for each of `stats`."""
    evaluations: list = Factory(list)
    submitted: int = 0
    events: list = Factory(list)
    stats: list = Factory(list)
    """One `fake_allocations.usage()` for each allocation."""
    resources: dict = Factory(lambda: {"CPU": 500, "MemoryMB": 256})
    versions: list = Factory(list)
    """Newest first."""

    @property
    def target(self):
        return {"Namespace": self.namespace, "Job": self.id, "Group": self.group}


class FakeNomad:
    def __init__(self, now):
        self.now = now
        self.jobs = {}
        self.index = self.policy_index = 1
        self.writes = []
        """(time, job, count) of each scale request that was applied."""
        self._changed = trio.Event()
        self.variables = SimVariables(State(Timers(), now, random.Random(0)))
        self.variable_rights = "read write list destroy"
        self.changes = events.StreamEvents()
        self.checks_index = True
        """Before 1.8.2, a scale call's JobModifyIndex is ignored."""
        self.scaling_deploys = False
        """Whether a scale call begins a deployment, which then runs until a test ends it."""
        self.failed = []
        """(time, job) of each deployment that was failed through the API."""
        self.during_scale = lambda: None
        """Runs after a scale call has copied the job, and before it registers the copy."""

    def register(self, name, policy=None, *, count=1, low=1, high=20, enabled=True, **details):
        namespace, group = details.pop("namespace", "default"), details.pop("group", "app")
        policy_id = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{namespace}/{name}"))
        self.index += 1
        job = Job(name, namespace, group, count, self.index, policy_id, **details)
        job = self.jobs.setdefault((namespace, name), job)
        self._new_version(job, count)
        if policy is not None:
            job.scaling = {
                "ID": policy_id,
                "Type": "horizontal",
                "Enabled": enabled,
                "Target": job.target,
                "ModifyIndex": self.index,
                "Min": low,
                "Max": high,
                "Policy": policy or None,
            }
            self._policies_changed()
        return job

    def release(self, job, *, cpu, count=None):
        self.index += 1
        job.resources = job.resources | {"CPU": cpu}
        self._new_version(job, job.desired if count is None else count)

    def _new_version(self, job, count):
        job.desired, job.index, job.submitted = count, self.index, int(self.now() * 1e9)
        job.versions.insert(0, self._read(job) | {"Version": len(job.versions)})
        self._publish(job, "Job")

    def purge(self, job):
        del self.jobs[job.namespace, job.id]
        self.index += 1
        self._publish(job, "Job")
        self._policies_changed()

    def set_running(self, job, count):
        job.running = count
        self.index += 1
        self._publish(job, "Allocation")

    def _publish(self, job, topic):
        key, filters = (job.id, ()) if topic == "Job" else ("an-allocation", (job.id, ""))
        self.changes.publish(
            events.StreamEvent(self.index, topic, "", key, job.namespace, filters, {})
        )

    def scale(self, job, count, **event):
        stamp = {"Time": int(self.now() * 1e9), "Count": count, "PreviousCount": job.desired}
        job.events.insert(0, stamp | event)
        if count is not None:
            self.index += 1
            job.events[0]["EvalID"] = f"evaluation-{self.index}"
            job.events[0]["CreateIndex"] = self.index + 1
            self._new_version(job, count)
            if self.scaling_deploys:
                job.deploying, job.deployment = True, {}

    def counts(self, job):
        return [count for _, name, count in self.writes if name == job.id]

    async def handle(self, request):
        path, namespace = request.path, request.params.get("namespace", "default")
        if path == "/v1/scaling/policies":
            return await self._list(request, namespace)
        if path == "/v1/event/stream":
            seen = {each for each, _ in self.jobs} if namespace == "*" else {namespace}
            topics = [value for key, value in request.query if key == "topic"]
            return wire.streamed(events.Subscription(self.changes, topics, 0, seen.__contains__))
        if path.startswith("/v1/var"):
            if "index" in request.params:
                await self.variables.wait(request)
            return self.variables.answer(request, self.variable_rights)
        if path.startswith("/v1/scaling/policy/"):
            found = (j.scaling for j in self.jobs.values() if path.endswith(j.policy_id))
            return _json(next(found, None))
        if path.startswith(("/v1/allocation/", "/v1/client/allocation/")):
            return _json(fake_allocations.read(list(self.jobs.values()), path, self.now()))
        if path.startswith("/v1/deployment/fail/"):
            return self._fail(path.rpartition("/")[2])
        name, _, action = path.removeprefix("/v1/job/").rpartition("/")
        if action not in ("scale", "allocations", "deployment", "versions", "evaluations"):
            name, action = path.removeprefix("/v1/job/"), "read"
        if (job := self.jobs.get((namespace, name))) is None:
            return httpx.Response(404, text="job not found")
        if request.method == "PUT":
            return self._write(job, request.json())
        return _json(getattr(self, f"_{action}")(job))

    def _policies_changed(self):
        self.policy_index = self.index
        self._changed.set()
        self._changed = trio.Event()

    async def _list(self, request, namespace):
        with trio.move_on_after(int(request.params.get("wait", "0ms")[:-2]) / 1000):
            while self.policy_index <= int(request.params.get("index", 0)):
                await self._changed.wait()
        stubs = [
            {key: job.scaling[key] for key in ("ID", "Enabled", "Type", "Target", "ModifyIndex")}
            for job in self.jobs.values()
            if job.scaling and namespace in ("*", job.namespace)
        ]
        return httpx.Response(200, json=stubs, headers={"X-Nomad-Index": str(self.policy_index)})

    def _read(self, job):
        groups = [
            {"Name": job.group, "Count": job.desired, "Tasks": [{"Resources": job.resources}]}
        ]
        numbers = {"JobModifyIndex": job.index, "Version": len(job.versions) - 1}
        numbers |= {"ModifyIndex": job.index + _AHEAD, "SubmitTime": job.submitted, "Stable": True}
        return {"ID": job.id, "Type": job.type, "TaskGroups": groups} | numbers | job.fields

    def _versions(self, job):
        return {"Versions": job.versions[:6]}

    def _scale(self, job):
        running = job.desired if job.running is None else job.running
        group = {"Desired": job.desired, "Running": running, "Events": job.events[:20] or None}
        # This JobModifyIndex is the job's ModifyIndex, on real Nomad too.
        head = {"JobStopped": job.stopped, "JobModifyIndex": job.index + _AHEAD}
        return head | {"TaskGroups": {job.group: group}}

    def _deployment(self, job):
        return {
            "ID": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{job.policy_id}/{job.index}")),
            "JobVersion": len(job.versions) - 1,
            "Status": "running" if job.deploying else "successful",
        } | job.deployment

    def _fail(self, deployment):
        job = next(j for j in self.jobs.values() if self._deployment(j)["ID"] == deployment)
        job.deploying, job.deployment = False, {"Status": "failed"}
        self.failed.append((trio.current_time(), job.id))
        return _json({})

    def _evaluations(self, job):
        return job.evaluations

    def _allocations(self, job):
        if job.allocations is not None:
            return job.allocations
        return fake_allocations.listed(list(self.jobs.values()), job)

    def _write(self, job, body):
        count = body["Count"]
        if count is not None:
            if job.scaling and not job.scaling["Min"] <= count <= job.scaling["Max"]:
                return httpx.Response(400, text="group count was outside the scaling policy")
            if job.deploying:
                return httpx.Response(400, text="job scaling blocked due to active deployment")
            if self.checks_index and body["JobModifyIndex"] not in (0, job.index):
                return httpx.Response(500, text="job exists with conflicting job modify index: 1")
        copied = job.resources
        self.during_scale()
        job.resources = copied
        self.scale(job, count, Message=body["Message"], Meta=body["Meta"])
        self.writes.append((trio.current_time(), job.id, count))
        return _json({"JobModifyIndex": job.index, "EvalID": job.events[0].get("EvalID", "")})


def _json(data):
    return httpx.Response(404, text="not found") if data is None else httpx.Response(200, json=data)
