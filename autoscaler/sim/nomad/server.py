"""The simulated Nomad's HTTP API: routes, ACLs, blocking queries and the connection limit."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping

import trio
from attrs import Factory, define

from autoscaler.sim.nomad import job_views, plans
from autoscaler.sim.nomad.events import Refusal, Subscription
from autoscaler.sim.nomad.jobs import Json, SimAllocation, SimJob, SimTaskGroup
from autoscaler.sim.nomad.node_routes import LISTS, NodeRoutes
from autoscaler.sim.nomad.state import State
from autoscaler.sim.nomad.variables import SimVariables
from autoscaler.sim.wire import Request, Response, json_reply, reply, streamed
from autoscaler.text.duration import parse_duration

CONNECTION_LIMIT = 100
JOB_MAX_COUNT = 50_000
NODES, VARIABLES = "(nodes)", "(variables)"
EVENTS_PATH = "/v1/event/stream"
LIST_PATH = "/v1/scaling/policies"
EVALUATIONS_PATH = "/v1/evaluations"
NAMESPACES_PATH = "/v1/namespaces"
WITH_TASK_POLICIES = "any TaskGroups as g { any g.Tasks as t { t.ScalingPolicies is not empty } }"
WITH_KILLS = (
    "any TaskStates as _, state { any state.Events as event "
    '{ ("oom_killed" in event.Details and event.Details.oom_killed == "true") '
    'or ("signal" in event.Details and event.Details.signal == "9") } }'
)
NO_STATS: Json = {"ResourceUsage": {"CpuStats": {}, "MemoryStats": {}}, "Timestamp": 0}

_READ = {"list-scaling-policies", "read-scaling-policy", "read-job-scaling", "read-job"}
_CAPABILITIES = {
    "scale": _READ | {"scale-job"},
    "read": _READ | {"list-jobs"},
    "write": _READ | {"scale-job", "list-jobs", "submit-job"},
}
_ACL_POLICY = "of-this-token"
_WITHOUT_ACLS = {"*": "write", NODES: "write", VARIABLES: "read write list destroy"}
_JOB_READS: Mapping[str, Callable[[SimJob], object]] = {
    "": lambda job: job_views.version(job, job.newest),
    "scale": job_views.scale_status,
    "allocations": job_views.allocations,
    "deployment": job_views.latest_deployment,
    "deployments": job_views.deployments,
    "evaluations": job_views.evaluations,
    "summary": job_views.summary,
    "versions": lambda job: {"Versions": [job_views.version(job, each) for each in job.versions]},
}
_JOB_FILTERS: Mapping[str, Callable[[SimJob], bool]] = {
    "": lambda job: True,
    'Type == "system"': lambda job: job.type == "system",
    WITH_TASK_POLICIES: lambda job: any(
        task.get("ScalingPolicies") for group in job.groups.values() for task in group.spec["Tasks"]
    ),
}
_JOB_WRITES = {"": "submit-job", "scale": "scale-job"}
_JOB_ROUTES = [each for each in (*_JOB_READS, *_JOB_WRITES, "plan", "submission") if each]
_OF_NO_JOB: dict[str, object] = {"allocations": [], "evaluations": [], "deployments": []}
_OF_NO_JOB["deployment"] = None
_NAMESPACED_TOPICS = ("Job", "Allocation", "Deployment", "Evaluation")
_STUB_KEYS = ("ID", "Enabled", "Type", "Target", "ModifyIndex")


class _Error(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


def job_route(path: str) -> tuple[str, str]:
    """Split `/v1/job/<id>[/<action>]`. An ID may hold slashes, so the suffix decides."""
    rest = path.removeprefix("/v1/job/")
    action = next((each for each in _JOB_ROUTES if rest.endswith(f"/{each}")), "")
    return rest.removesuffix(f"/{action}") if action else rest, action


def _enforce(index: int, job: SimJob | None) -> None:
    if index == (job.newest.index if job else 0):
        return
    why = "job already exists" if job else "job does not exist"
    if job and index:
        why = f"job exists with conflicting job modify index: {job.newest.index}"
    raise _Error(500, f"Enforcing job modify index {index}: {why}")


@functools.cache
def _capabilities_in(rule: str) -> frozenset[str]:
    policy, _, more = rule.partition(" ")
    return frozenset((*_CAPABILITIES.get(policy, ()), *more.split()))


@define
class SimNomad:
    """The simulated Nomad's HTTP API."""

    state: State
    tokens: dict[str, Mapping[str, str]] = Factory(dict)
    """For each secret, its ACL policy ("scale", "read" or "write") by namespace, "*" or NODES, and
    its capabilities on VARIABLES. More capabilities may follow a namespace's policy. Without any
    token, ACLs are off."""
    nodes: NodeRoutes | None = None
    answers_plans: bool = True
    """If not, no token has that right, and the agent's own placement model is all that it has."""
    stats: Callable[[SimAllocation], Json] = lambda allocation: NO_STATS
    on_scale: Callable[[SimTaskGroup, Json], None] = lambda group, event: None
    before_scale: Callable[[SimJob], None] = lambda job: None
    before_fail: Callable[[SimJob], None] = lambda job: None
    before_register: Callable[[SimJob, Request], None] = lambda job, request: None
    """These three are called for a request that is about to change the job."""
    on_register: Callable[[SimJob], None] = lambda job: None
    variables: SimVariables = Factory(lambda self: SimVariables(self.state), takes_self=True)
    _abandoned: list[tuple[float, int, str]] = Factory(list)

    @property
    def shows_all_work(self) -> bool:
        """Whether every token may read the jobs of every namespace."""
        return all(
            "read-job" in _capabilities_in(rule)
            for grants in self.tokens.values()
            for name, rule in {"*": "", **grants}.items()
            if name not in (NODES, VARIABLES)
        )

    def admits(self, connections: int) -> bool:
        """A blocking query counts until it ends, even if its client has gone."""
        now = trio.current_time()
        self._abandoned = [
            (until, after, path)
            for until, after, path in self._abandoned
            if until > now and after >= self._index_of(path)
        ]
        return connections + len(self._abandoned) <= CONNECTION_LIMIT

    async def handle(self, request: Request) -> Response:
        after = int(request.params.get("index", 0))
        if after and request.path in (LIST_PATH, EVALUATIONS_PATH):
            wait = parse_duration(request.params.get("wait", "5m"))
            until = trio.current_time() + wait * (1 + self.state.chance.random() / 16)
            try:
                with trio.move_on_at(until):
                    while self._index_of(request.path) <= after:
                        await self.state.changes.wait()
            except trio.Cancelled:
                self._abandoned.append((until, after, request.path))
                raise
        elif request.path.startswith("/v1/var") and "index" in request.params:
            await self.variables.wait(request)
        return self.answer(request)

    def _index_of(self, path: str) -> int:
        return self.state.policy_index if path == LIST_PATH else self.state.evaluation_index

    def answer(self, request: Request) -> Response:
        try:
            return self._route(request, request.params.get("namespace") or "default")
        except _Error as refusal:
            return reply(refusal.status, refusal.message)

    def _route(self, request: Request, namespace: str) -> Response:
        path = request.path
        if path == EVENTS_PATH:
            return self._stream(request, namespace)
        if self.tokens and request.token not in ("", *self.tokens):
            raise _Error(403, "Permission denied")
        if path.startswith("/v1/var"):
            return self.variables.answer(request, self._grants(request).get(VARIABLES, ""))
        if path.startswith("/v1/job/"):
            return self._job(request, namespace, *job_route(path))
        if path == LIST_PATH:
            visible = self._visible(request, namespace, "list-scaling-policies")
            found = (g.policy for g in self._groups() if g.policy and visible(g.key[0]))
            stubs = [{key: policy[key] for key in _STUB_KEYS} for policy in found]
            return reply(200, json.dumps(stubs), {"X-Nomad-Index": str(self.state.policy_index)})
        if path.startswith("/v1/scaling/policy/"):
            self._require(request, namespace, "read-scaling-policy")
            owner = self.state.groups_by_policy.get(path.rpartition("/")[2])
            return json_reply(owner.policy) if owner else reply(404, "policy not found")
        if path.startswith("/v1/client/allocation/") and path.endswith("/stats"):
            if (allocation := self.state.allocations.get(path.split("/")[4])) is None:
                raise _Error(404, "Unknown allocation")
            self._require(request, allocation.group.key[0], "read-job")
            return json_reply(self.stats(allocation))
        if path.startswith("/v1/allocation/"):
            return json_reply(self._allocation(request, path.rpartition("/")[2]))
        if path.startswith("/v1/deployment/") and request.method != "GET":
            return json_reply(self._change_deployment(request, *path.split("/")[3:5]))
        if path == "/v1/jobs":
            return self._jobs(request, namespace)
        if path in LISTS[1:] and "prefix" in request.params:
            self._visible(request, namespace, "read-job")
            # Each change of a job makes an evaluation, which is written after it.
            changed = self.state.changed_at
            is_of_jobs = path == EVALUATIONS_PATH
            index = changed.get("Job", 0) + 1 if is_of_jobs else changed.get("Allocation", 1)
            return reply(200, "[]", {"X-Nomad-Index": str(index)})
        if path == "/v1/allocations" and request.params.get("filter") == WITH_KILLS:
            visible = self._visible(request, namespace, "read-job")
            jobs = (job for job in self.state.jobs.values() if visible(job.namespace))
            return json_reply([each for job in jobs for each in job_views.with_kills(job)])
        if self.nodes and (path in LISTS or path.startswith("/v1/node/")):
            node_policy = self._grants(request).get(NODES, "")
            asked = namespace if path in LISTS[1:] else "*"
            visible = self._visible(request, asked, "read-job")
            answer = self.nodes.answer(request, node_policy, visible)
            is_reversed = path == EVALUATIONS_PATH and request.params.get("reverse") == "true"
            return self._newest_first(answer, request) if is_reversed else answer
        if path == NAMESPACES_PATH:
            known = (each for each in sorted(self._namespaces()) if self._rights(request, each))
            return json_reply([{"Name": each} for each in known])
        if path.startswith("/v1/acl/polic"):
            return self._acl_policy(request)
        raise _Error(404, "the simulated Nomad has no such route")

    def _newest_first(self, listed: Response, request: Request) -> Response:
        found = sorted(json.loads(listed.read()), key=lambda each: -each["CreateIndex"])
        page = found[: int(request.params.get("per_page", len(found)))]
        return reply(200, json.dumps(page), {"X-Nomad-Index": str(self.state.evaluation_index)})

    def _groups(self) -> Iterator[SimTaskGroup]:
        return (group for job in self.state.jobs.values() for group in job.groups.values())

    def _namespaces(self) -> set[str]:
        return {"default", *(key[0] for key in self.state.jobs)}

    def _grants(self, request: Request) -> Mapping[str, str]:
        return self.tokens.get(request.token, {}) if self.tokens else _WITHOUT_ACLS

    def _rights(self, request: Request, namespace: str) -> frozenset[str]:
        """A namespace's own rule replaces the wildcard's."""
        grants = self._grants(request)
        return _capabilities_in(grants.get(namespace) or grants.get("*", ""))

    def _may(self, request: Request, namespace: str, capability: str) -> bool:
        return capability in self._rights(request, namespace)

    def _require(self, request: Request, namespace: str, capability: str) -> None:
        if not self._may(request, namespace, capability):
            raise _Error(403, "Permission denied")

    def _require_or_submit(self, request: Request, namespace: str, capability: str) -> None:
        """For one of those that `submit-job` includes."""
        if not self._may(request, namespace, capability):
            self._require(request, namespace, "submit-job")

    def _visible(self, request: Request, asked: str, capability: str) -> Callable[[str], bool]:
        """Asking for "*" is never refused: it gives what the token may see."""
        if asked != "*":
            self._require(request, asked, capability)
        return lambda each: asked in ("*", each) and self._may(request, each, capability)

    def _acl_policy(self, request: Request) -> Response:
        """How a token finds out what it may see. Its rules make up one policy."""
        if not self.tokens:
            raise _Error(400, "ACL support disabled")
        rules = [
            {"Name": name, "Policy": text.partition(" ")[0]}
            for name, text in self._grants(request).items()
            if name not in (NODES, VARIABLES)
        ]
        if request.path == "/v1/acl/policies":
            return json_reply([{"Name": _ACL_POLICY}] if rules else [])
        if request.path != f"/v1/acl/policy/{_ACL_POLICY}" or not rules:
            raise _Error(403, "Permission denied")
        return json_reply({"Name": _ACL_POLICY, "RulesJSON": {"Namespaces": rules}})

    def _jobs(self, request: Request, namespace: str) -> Response:
        if request.method == "GET":
            visible = self._visible(request, namespace, "list-jobs")
            jobs = [job for job in self.state.jobs.values() if visible(job.namespace)]
            if (passes := _JOB_FILTERS.get(request.params.get("filter", ""))) is None:
                raise _Error(400, "the simulated Nomad does not know this filter")
            return json_reply([job_views.stub(job) for job in jobs if passes(job)])
        body = request.json()
        key = body["Job"].get("Namespace") or namespace, body["Job"]["ID"]
        self._require_or_submit(request, key[0], "register-job")
        before = self.state.jobs.get(key)
        if body.get("EnforceIndex"):
            _enforce(body.get("JobModifyIndex", 0), before)
        if before:
            self.before_register(before, request)
        job = self.state.register(
            body["Job"],
            preserve_counts=bool(body.get("PreserveCounts")),
            preserve_resources=bool(body.get("PreserveResources")),
            source=body.get("Submission"),
        )
        self.on_register(job)
        return json_reply({"JobModifyIndex": job.newest.index})

    def _stream(self, request: Request, namespace: str) -> Response:
        topics = [value for key, value in request.query if key == "topic"] or ["*"]
        # Unlike a list, "*" stands for the namespaces that exist now, and needs them all.
        asked = self._namespaces() if namespace == "*" else {namespace}
        # The other topics need more than a namespace's policy.
        namespaced = all(topic.partition(":")[0] in _NAMESPACED_TOPICS for topic in topics)
        if not (namespaced and all(self._may(request, each, "read-job") for each in asked)):
            return streamed(Refusal())
        index = int(request.params.get("index", 0))
        return streamed(Subscription(self.state.changes, topics, index, asked.__contains__))

    def _job(self, request: Request, namespace: str, name: str, action: str) -> Response:
        writes = request.method != "GET"
        if writes and action == "plan":
            if not self.answers_plans:
                raise _Error(403, "Permission denied")
            self._require_or_submit(request, namespace, "plan-job")
            return json_reply(plans.plan(self.state, request.json()["Job"]))
        if action == "submission" and not writes:
            return json_reply(self._source(request, namespace, name))
        if action not in (_JOB_WRITES if writes else _JOB_READS):
            raise _Error(405, "Invalid method")
        self._require(request, namespace, _JOB_WRITES[action] if writes else "read-job")
        if (job := self.state.jobs.get((namespace, name))) is None:
            if action in _OF_NO_JOB:
                return json_reply(_OF_NO_JOB[action])
            raise _Error(404, "job not found")
        if writes and action == "scale":
            return json_reply(self._scale(job, request.json()))
        if writes:
            self.state.stop(job, purge=request.params.get("purge") == "true")
            return json_reply({"JobModifyIndex": job.newest.index})
        if action not in job.replies:
            job.replies[action] = json.dumps(_JOB_READS[action](job)).encode()
        return reply(200, job.replies[action])

    def _source(self, request: Request, namespace: str, name: str) -> Json:
        if not (version := request.params.get("version", "")).isdecimal():
            raise _Error(400, "Unable to parse job submission version parameter")
        self._require(request, namespace, "read-job")
        job = self.state.jobs.get((namespace, name))
        if job is None or (source := job.sources.get(int(version))) is None:
            raise _Error(404, "job source not found")
        return source

    def _allocation(self, request: Request, allocation_id: str) -> Json:
        ended = (each for g in self._groups() for each in g.listed() if each.id == allocation_id)
        allocation = self.state.allocations.get(allocation_id) or next(ended, None)
        if allocation is None or (job := self.state.jobs.get(allocation.group.key[:2])) is None:
            raise _Error(404, "alloc not found")
        self._require(request, job.namespace, "read-job")
        return job_views.allocation_in_full(job, allocation)

    def _change_deployment(self, request: Request, action: str, deployment_id: str = "") -> Json:
        if action not in ("fail", "pause", "promote"):
            raise _Error(404, "the simulated Nomad has no such route")
        if (job := self.state.deployments.jobs.get(deployment_id)) is None:
            raise _Error(500, "deployment not found")
        self._require_or_submit(request, job.namespace, f"{action}-deployment")
        if not (job.deployment and job.deployment.id == deployment_id and job.deploying):
            raise _Error(500, f"can't {action} terminal deployment")
        watcher, reverted = self.state.deployments, None
        if action == "fail":
            self.before_fail(job)
            reverted = watcher.fail(job)
        elif action == "pause":
            watcher.pause(job, paused=request.json()["Pause"])
        elif refusal := watcher.promote(job):
            raise _Error(500, refusal)
        return {"RevertedJobVersion": reverted.number if reverted else None}

    def _scale(self, job: SimJob, body: Json) -> Json:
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
            if body.get("JobModifyIndex") not in (None, 0, job.newest.index):
                raise _Error(500, "job exists with conflicting job modify index")
            self.before_scale(job)
        details = {key: body[key] for key in ("Message", "Meta", "Error") if key in body}
        self.state.scale(job, group, count, **details)
        self.on_scale(group, group.events[0])
        index = job.modify_index if count is None else job.newest.index
        return {"JobModifyIndex": index, "EvalID": group.events[0]["EvalID"] or ""}
