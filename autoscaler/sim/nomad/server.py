"""The simulated Nomad's HTTP API: routes, ACLs, blocking queries and the connection limit."""

import json
from collections.abc import Callable, Mapping

import trio
from attrs import Factory, define

from autoscaler.config.duration import parse_duration
from autoscaler.sim.nomad.events import Refusal, Subscription
from autoscaler.sim.nomad.node_routes import LISTS, NodeRoutes
from autoscaler.sim.nomad.state import Group, Job, Json, State
from autoscaler.sim.nomad.variables import Variables
from autoscaler.sim.wire import Request, Response, json_reply, reply, streamed

CONNECTION_LIMIT = 100
JOB_MAX_COUNT = 50_000
NODES, VARIABLES = "(nodes)", "(variables)"
EVENTS_PATH = "/v1/event/stream"
LIST_PATH = "/v1/scaling/policies"
NO_STATS: Json = {"ResourceUsage": {"CpuStats": {}, "MemoryStats": {}}, "Timestamp": 0}

_SCALE = {
    "list-scaling-policies",
    "read-scaling-policy",
    "read-job-scaling",
    "scale-job",
    "read-job",
}
_CAPABILITIES = {
    "scale": _SCALE,
    "read": _SCALE - {"scale-job"} | {"list-jobs"},
    "write": _SCALE | {"list-jobs", "submit-job"},
}
_JOB_ROUTES = ("scale", "allocations", "deployment", "summary", "versions")
_NAMESPACED_TOPICS = ("Job", "Allocation", "Deployment", "Evaluation")
_STUB_KEYS = ("ID", "Enabled", "Type", "Target", "ModifyIndex")


class _Error(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


def job_route(path: str) -> tuple[str, str]:
    """Split `/v1/job/<id>[/<action>]`. An ID may hold slashes, so the suffix decides."""
    name, _, action = path.removeprefix("/v1/job/").rpartition("/")
    return (name, action) if name and action in _JOB_ROUTES else (path.removeprefix("/v1/job/"), "")


@define
class Server:
    state: State
    tokens: dict[str, Mapping[str, str]] = Factory(dict)
    """For each secret, its ACL policy ("scale", "read" or "write") by namespace, "*" or NODES, and
    its capabilities on VARIABLES."""
    nodes: NodeRoutes | None = None
    stats: Callable[[Group], Json] = lambda group: NO_STATS
    on_scale: Callable[[Group, Json], None] = lambda group, event: None
    variables: Variables = Factory(lambda self: Variables(self.state), takes_self=True)
    _abandoned: list[tuple[float, int]] = Factory(list)

    def admits(self, connections: int) -> bool:
        """A blocking query counts until it ends, even if its client has gone."""
        now, index = trio.current_time(), self.state.policy_index
        self._abandoned = [each for each in self._abandoned if each[0] > now and each[1] >= index]
        return connections + len(self._abandoned) <= CONNECTION_LIMIT

    async def handle(self, request: Request) -> Response:
        if request.path == LIST_PATH and (after := int(request.params.get("index", 0))):
            wait = parse_duration(request.params.get("wait", "5m"))
            until = trio.current_time() + wait * (1 + self.state.chance.random() / 16)
            waiting = (until, after)
            try:
                with trio.move_on_at(until):
                    while self.state.policy_index <= after:
                        await self.state.changes.wait()
            except trio.Cancelled:
                self._abandoned.append(waiting)
                raise
        elif request.path.startswith("/v1/var") and "index" in request.params:
            await self.variables.wait(request)
        return self.answer(request)

    def answer(self, request: Request) -> Response:
        try:
            return self._route(request, request.params.get("namespace") or "default")
        except _Error as refusal:
            return reply(refusal.status, refusal.message)

    def _route(self, request: Request, namespace: str) -> Response:
        path = request.path
        if path == EVENTS_PATH:
            return self._stream(request, namespace)
        if request.token not in ("", *self.tokens):
            raise _Error(403, "Permission denied")
        if path.startswith("/v1/var"):
            return self.variables.answer(
                request, self.tokens.get(request.token, {}).get(VARIABLES, "")
            )
        if path.startswith("/v1/job/"):
            return self._job(request, namespace, *job_route(path))
        if path == LIST_PATH:
            visible = self._visible(request, namespace, "list-scaling-policies")
            found = (p for p in self._policies() if visible(p["Target"]["Namespace"]))
            stubs = [{key: policy[key] for key in _STUB_KEYS} for policy in found]
            return reply(200, json.dumps(stubs), {"X-Nomad-Index": str(self.state.policy_index)})
        if path.startswith("/v1/scaling/policy/"):
            self._require(request, namespace, "read-scaling-policy")
            owner = self.state.groups_by_policy.get(path.rpartition("/")[2])
            return json_reply(owner.policy) if owner else reply(404, "policy not found")
        if path.startswith("/v1/client/allocation/") and path.endswith("/stats"):
            if (group := self.state.groups_by_allocation.get(path.split("/")[4])) is None:
                raise _Error(404, "Unknown allocation")
            self._require(request, group.key[0], "read-job")
            return json_reply(self.stats(group))
        if path == "/v1/jobs":
            return self._jobs(request, namespace)
        if self.nodes and (path in LISTS or path.startswith("/v1/node/")):
            node_policy = self.tokens.get(request.token, {}).get(NODES, "")
            asked = namespace if path in LISTS[1:] else "*"
            return self.nodes.answer(
                request, node_policy, self._visible(request, asked, "read-job")
            )
        raise _Error(404, "the simulated Nomad has no such route")

    def _may(self, request: Request, namespace: str, capability: str) -> bool:
        grants = self.tokens.get(request.token, {})
        return capability in _CAPABILITIES.get(grants.get(namespace) or grants.get("*", ""), ())

    def _require(self, request: Request, namespace: str, capability: str) -> None:
        if not self._may(request, namespace, capability):
            raise _Error(403, "Permission denied")

    def _visible(self, request: Request, asked: str, capability: str) -> Callable[[str], bool]:
        """Asking for "*" is never refused: it gives what the token may see."""
        if asked != "*":
            self._require(request, asked, capability)
        return lambda each: asked in ("*", each) and self._may(request, each, capability)

    def _policies(self) -> list[Json]:
        return [g.policy for j in self.state.jobs.values() for g in j.groups.values() if g.policy]

    def _jobs(self, request: Request, namespace: str) -> Response:
        if request.method == "GET":
            visible = self._visible(request, namespace, "list-jobs")
            return json_reply([j.stub() for j in self.state.jobs.values() if visible(j.namespace)])
        spec = request.json()["Job"]
        self._require(request, spec.get("Namespace") or namespace, "submit-job")
        return json_reply({"JobModifyIndex": self.state.register(spec).spec_index})

    def _stream(self, request: Request, namespace: str) -> Response:
        topics = [value for key, value in request.query if key == "topic"] or ["*"]
        # Unlike a list, "*" stands for the namespaces that exist now, and needs them all.
        asked = (
            {"default", *(key[0] for key in self.state.jobs)} if namespace == "*" else {namespace}
        )
        # The other topics need more than a namespace's policy.
        namespaced = all(topic.partition(":")[0] in _NAMESPACED_TOPICS for topic in topics)
        if not (namespaced and all(self._may(request, each, "read-job") for each in asked)):
            return streamed(Refusal())
        index = int(request.params.get("index", 0))
        return streamed(Subscription(self.state.changes, topics, index, asked.__contains__))

    def _job(self, request: Request, namespace: str, name: str, action: str) -> Response:
        writes = request.method != "GET"
        capability = ("scale-job" if action else "submit-job") if writes else "read-job"
        self._require(request, namespace, capability)
        job = self.state.jobs.get((namespace, name))
        if action == "allocations":
            return json_reply(_allocations(job) if job else [])
        if action == "deployment":
            return json_reply(job and job.deployment)
        if job is None:
            raise _Error(404, "job not found")
        if action == "summary":
            queued = {name: {"Queued": group.queued} for name, group in job.groups.items()}
            return json_reply({"Summary": queued, "ModifyIndex": job.index})
        if action == "versions":
            return json_reply({"Versions": list(job.versions)})
        if request.method == "DELETE":
            self.state.stop(job, purge=request.params.get("purge") == "true")
        elif writes:
            return json_reply(self._scale(job, request.json()))
        elif action:
            job.status_reply = job.status_reply or json.dumps(_status(job)).encode()
            return reply(200, job.status_reply)
        return json_reply(job.versions[0])

    def _scale(self, job: Job, body: Json) -> Json:
        count, name = body.get("Count"), body["Target"].get("Group")
        if (group := job.groups.get(name)) is None:
            raise _Error(400, f'task group "{name}" specified for scaling does not exist in job')
        if count is not None:
            if group.policy and count < group.policy["Min"]:
                raise _Error(400, "group count was less than scaling policy minimum")
            if group.policy and count > group.policy["Max"]:
                raise _Error(400, "group count was greater than scaling policy maximum")
            if count > JOB_MAX_COUNT:
                raise _Error(500, "total count was greater than configured job_max_count")
            if job.deploying:
                raise _Error(400, "job scaling blocked due to active deployment")
            if body.get("JobModifyIndex") not in (None, 0, job.spec_index):
                raise _Error(500, "job exists with conflicting job modify index")
        details = {key: body[key] for key in ("Message", "Meta", "Error") if key in body}
        self.state.scale(job, group, count, **details)
        self.on_scale(group, group.events[0])
        return {"JobModifyIndex": job.spec_index, "EvalID": group.events[0]["EvalID"] or ""}


def _status(job: Job) -> Json:
    groups = {
        name: {
            "Desired": group.count,
            "Placed": len(group.allocations),
            "Running": group.running,
            "Events": list(group.events) or None,
        }
        for name, group in job.groups.items()
    }
    # This JobModifyIndex is not the job's own, on real Nomad either.
    return {"JobStopped": job.stopped, "JobModifyIndex": job.index, "TaskGroups": groups}


def _allocations(job: Job) -> list[Json]:
    return [
        {"ID": each.id, "TaskGroup": name, "ClientStatus": "running" if each.running else "pending"}
        for name, group in job.groups.items()
        for each in group.allocations
    ]
