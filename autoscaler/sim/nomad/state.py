"""The simulated Nomad's jobs, and the calls that make new versions of them."""

import random
import uuid
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from attrs import Factory, define

from autoscaler.sim.clock import Timers
from autoscaler.sim.nomad.clients import LONG_AGO, SimClients, Workload
from autoscaler.sim.nomad.deployments import DeploymentWatcher
from autoscaler.sim.nomad.events import StreamEvents
from autoscaler.sim.nomad.job_specs import canonical, with_counts_of, with_resources_of
from autoscaler.sim.nomad.jobs import (
    GroupKey,
    Json,
    SimAllocation,
    SimJob,
    SimJobVersion,
    SimTaskGroup,
)
from autoscaler.sim.nomad.reconciler import Reconciler

if TYPE_CHECKING:
    from autoscaler.sim.nomad.scheduler import Scheduler

_Cause: TypeAlias = Literal["register", "scale", "revert", "stop"]


@define
class State:
    """Everything that Nomad knows of jobs."""

    timers: Timers
    now: Callable[[], float]
    chance: random.Random
    workload: Workload = Factory(Workload)
    on_counts: Callable[[SimTaskGroup], None] = lambda group: None
    on_revert: Callable[[SimJob, bool], None] = lambda job, automatic: None
    """Called before the job goes back to an earlier version."""
    on_start: Callable[[SimAllocation], None] = lambda allocation: None
    """Called each time that its main task starts."""
    jobs: dict[tuple[str, str], SimJob] = Factory(dict)
    allocations: dict[str, SimAllocation] = Factory(dict)
    """Those that have not ended."""
    groups_by_policy: dict[str, SimTaskGroup] = Factory(dict)
    changes: StreamEvents = Factory(StreamEvents)
    index: int = 10
    policy_index: int = 1
    evaluation_index: int = 0
    """Here only blocked evaluations move it, as they come and go."""
    changed_at: dict[str, int] = Factory(dict)
    """By topic, the index of its latest event."""
    _blocked: set[tuple[str, str]] = Factory(set)
    room: "Scheduler | None" = None
    """Without it there is room for all, and no nodes."""
    reconciler: Reconciler = Factory(Reconciler, takes_self=True)
    clients: SimClients = Factory(SimClients, takes_self=True)
    deployments: DeploymentWatcher = Factory(DeploymentWatcher, takes_self=True)

    def group(self, key: GroupKey) -> SimTaskGroup:
        return self.jobs[key[:2]].groups[key[2]]

    def register(
        self,
        spec: Mapping[str, Any],
        *,
        warm: bool = False,
        lasts: float = 0,
        preserve_counts: bool = False,
        preserve_resources: bool = False,
        source: Json | None = None,
    ) -> SimJob:
        """With `warm` the job is already running. Its deployment `lasts` at least so long."""
        stored = canonical(spec)
        namespace, name = stored["Namespace"], stored["ID"]
        job = self.jobs.setdefault((namespace, name), SimJob(namespace, name, self.index + 1))
        stored = with_counts_of(job, stored) if preserve_counts else stored
        stored = with_resources_of(job, stored) if preserve_resources else stored
        # Nomad's own slip: it looks the source up by the version in the request, which has none.
        self._add_version(job, stored, "register", source or job.sources.get(0), stable=False)
        if warm:
            job.newest.submit_time -= round(LONG_AGO * 1e9)
        self.reconciler.roll_out(job, warm=warm, lasts=lasts)
        return job

    def scale(self, job: SimJob, group: SimTaskGroup, count: int | None, **details: Any) -> None:
        """It registers the newest spec again, whatever became of that spec's deployment."""
        event: Json = {"Error": False, "Message": "", "Meta": None} | details
        event |= {"Time": self._submit_time(job), "Count": count, "PreviousCount": group.count}
        event["EvalID"] = None if count is None or job.is_parent else f"evaluation-{self.index}"
        if count is not None:
            groups = [
                each | {"Count": count} if each["Name"] == group.name else each
                for each in job.spec["TaskGroups"]
            ]
            spec = job.spec | {"TaskGroups": groups}
            self._add_version(job, spec, "scale", job.source, stable=job.newest.stable)
            job.newest.scale_meta = event["Meta"]
        group.events.appendleft(event | {"CreateIndex": self.advance(job)})
        if count is not None:
            self.reconciler.roll_out(job)

    def revert(self, job: SimJob, version: SimJobVersion, *, automatic: bool = False) -> None:
        """The counts go back too."""
        self.on_revert(job, automatic)
        self._add_version(
            job, version.spec, "revert", job.sources.get(version.number), stable=automatic
        )
        if automatic:
            job.newest.submit_time = version.submit_time
        self.reconciler.roll_out(job)

    def stop(self, job: SimJob, *, purge: bool) -> None:
        self._add_version(
            job, job.spec | {"Stop": True}, "stop", job.source, stable=job.newest.stable
        )
        self.reconciler.roll_out(job)
        if purge:
            for group in job.groups.values():
                self._set_policy(group, None)
            del self.jobs[job.namespace, job.id]

    def reset_indexes(self) -> None:
        """As when the cluster is rebuilt: the same jobs, and indexes that start again."""
        self.index = self.policy_index = self.evaluation_index = 1
        self.changed_at.clear()
        for job in self.jobs.values():
            job.create_index = 1
            for version in job.versions:
                version.index = 1
            job.newest.index = job.modify_index = self.advance(job)
            for group in job.groups.values():
                for event in group.events:
                    made_newest = event["Time"] == job.newest.submit_time
                    event["CreateIndex"] = self.advance(job) if made_newest else 1
                if group.policy:
                    group.policy = group.policy | {"ModifyIndex": job.newest.index}
                    self.policy_index = job.newest.index

    def new_id(self) -> str:
        return str(uuid.UUID(int=self.chance.getrandbits(128)))

    def advance(self, job: SimJob) -> int:
        """Take the next index for a change to the job or to something of it."""
        self.index = job.index = self.index + 1
        job.replies.clear()
        return self.index

    def modify(self, job: SimJob, kind: str) -> None:
        """The job's own record has changed."""
        job.modify_index = self.advance(job)
        self.publish(job, "Job", kind, job.id, {"ID": job.id})

    def announce_blocked(self, job: SimJob) -> None:
        assert job.blocked is not None
        payload = {"ID": job.blocked["ID"], "JobID": job.id, "Type": job.type, "Status": "blocked"}
        self.publish(job, "Evaluation", "EvaluationUpdated", job.blocked["ID"], payload)

    def publish(self, job: SimJob, topic: str, kind: str, key: str, payload: Json) -> None:
        job.replies.clear()
        name = job.namespace, job.id
        if topic == "Evaluation" or (name in self._blocked and job.blocked is None):
            self.evaluation_index = max(self.index, self.evaluation_index + 1)
            (self._blocked.add if job.blocked else self._blocked.discard)(name)
        # Not every change here takes an index of its own, as each does in Nomad.
        self.changed_at[topic] = max(self.index, max(self.changed_at.values(), default=0) + 2)
        event = {
            "Index": self.changed_at[topic],
            "Topic": topic,
            "Type": kind,
            "Key": key,
            "Namespace": job.namespace,
            "FilterKeys": None if topic == "Job" else [job.id],
            "Payload": {topic: payload},
        }
        self.changes.publish(event)

    def _add_version(
        self, job: SimJob, spec: Json, cause: _Cause, source: Json | None, *, stable: bool
    ) -> None:
        version = SimJobVersion(
            number=job.newest.number + 1 if job.versions else 0,
            index=self.index + 1,
            spec=spec,
            submit_time=self._submit_time(job),
            stable=stable,
        )
        job.keep(version, source)
        self.modify(job, "JobDeregistered" if cause == "stop" else "JobRegistered")
        earlier, job.groups = job.groups, {}
        for written in spec["TaskGroups"]:
            key = (job.namespace, job.id, written["Name"])
            group = job.groups[key[2]] = earlier.pop(key[2], SimTaskGroup(key, written))
            group.spec, group.count = written, written["Count"]
            # A scale call does not move the default of `min`, which was set at registration.
            if cause != "scale":
                self._set_policy(group, _policy(group, stopped=spec["Stop"]))
        for group in earlier.values():
            self._set_policy(group, None)
            self.reconciler.retire(job, group)

    def _submit_time(self, job: SimJob) -> int:
        """On the mock clock two calls can come at one instant. On a real one they cannot."""
        return max([round(self.now() * 1e9), *(each.submit_time + 1 for each in job.versions)])

    def _set_policy(self, group: SimTaskGroup, policy: Json | None) -> None:
        kept = {key: group.policy[key] for key in ("ID", "ModifyIndex")} if group.policy else {}
        if (policy and policy | kept) != group.policy:
            identity = {"ID": kept.get("ID") or self.new_id(), "ModifyIndex": self.index}
            group.policy, self.policy_index = policy and policy | identity, self.index
            self.groups_by_policy.pop(kept.get("ID", ""), None)
            if group.policy:
                self.groups_by_policy[group.policy["ID"]] = group


def _policy(group: SimTaskGroup, *, stopped: bool) -> Json | None:
    if not (scaling := group.spec.get("Scaling")):
        return None
    return {
        "Type": scaling.get("Type") or "horizontal",
        "Enabled": scaling.get("Enabled") is not False and not stopped,
        "Min": group.count if scaling.get("Min") is None else scaling["Min"],
        "Max": scaling["Max"],
        "Target": dict(zip(("Namespace", "Job", "Group"), group.key, strict=True)),
        "Policy": scaling.get("Policy"),
    }
