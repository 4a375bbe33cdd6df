"""Jobs, and the allocations and deployments that follow from them."""

import functools
import math
import random
import uuid
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

import trio
from attrs import Factory, define

from autoscaler.cluster.packing import Size
from autoscaler.sim.clock import Timers
from autoscaler.sim.nomad.events import Change, Changes

Json: TypeAlias = dict[str, Any]
GroupKey: TypeAlias = tuple[str, str, str]
"""Namespace, job and group."""

_TRACKED_EVENTS = 20
_TRACKED_VERSIONS = 6


@define(eq=False)
class Allocation:
    id: str
    runs_at: float
    group: "Group"
    type: str
    index: int
    running: bool = False
    # The rest applies only where there are nodes.
    node_id: str = ""
    size: Size = Factory(Size)
    evaluation: str = ""
    stopping: bool = False


@define(eq=False)
class Group:
    key: GroupKey
    spec: Json
    count: int = 0
    wanted: float = 0
    """The count, less the batch work that is done. A system job wants all it can get."""
    queued: int = 0
    running: int = 0
    policy: Json | None = None
    allocations: list[Allocation] = Factory(list)
    events: deque[Json] = Factory(lambda: deque(maxlen=_TRACKED_EVENTS))


@define(eq=False)
class Job:
    namespace: str
    id: str
    type: str = "service"
    spec: Json = Factory(dict)
    groups: dict[str, Group] = Factory(dict)
    blocked: Json | None = None
    """Its blocked evaluation."""
    stopped: bool = False
    spec_index: int = 0
    """The job's own JobModifyIndex, which only a new version moves."""
    index: int = 0
    deployment: Json | None = None
    status_reply: bytes | None = None
    """Encoded once for each change, since the agent asks on every tick."""
    versions: deque[Json] = Factory(lambda: deque(maxlen=_TRACKED_VERSIONS))
    """Newest first."""

    def stub(self) -> Json:
        identity = {"Namespace": self.namespace, "ID": self.id, "Type": self.type}
        return identity | {"Stop": self.stopped, "JobModifyIndex": self.spec_index}

    def keep_version(self) -> None:
        groups = [group.spec | {"Count": group.count} for group in self.groups.values()]
        number = self.versions[0]["Version"] + 1 if self.versions else 0
        self.versions.appendleft(
            self.spec | self.stub() | {"Version": number, "TaskGroups": groups}
        )

    @property
    def deploying(self) -> bool:
        return self.deployment is not None and self.deployment["Status"] == "running"


class Room(Protocol):
    """Where allocations run."""

    def take(self, job: Job, group: Group, allocation: Allocation) -> bool: ...

    def release(self, allocation: Allocation) -> None: ...

    def settled(self, job: Job, *, anew: bool) -> None: ...


@define
class State:
    timers: Timers
    now: Callable[[], float]
    chance: random.Random
    startup: Callable[[GroupKey], float] = lambda key: 1.0
    on_counts: Callable[[Group], None] = lambda group: None
    jobs: dict[tuple[str, str], Job] = Factory(dict)
    groups_by_allocation: dict[str, Group] = Factory(dict)
    groups_by_policy: dict[str, Group] = Factory(dict)
    changes: Changes = Factory(Changes)
    index: int = 10
    policy_index: int = 1
    room: Room | None = None
    """Without it there is room for all, and no nodes."""

    def group(self, key: GroupKey) -> Group:
        return self.jobs[key[:2]].groups[key[2]]

    def register(self, spec: Mapping[str, Any], *, warm: bool = False, lasts: float = 0) -> Job:
        """With `warm` the job is already running. Its deployment `lasts` at least so long."""
        namespace, name = spec.get("Namespace") or "default", spec["ID"]
        job = self.jobs.setdefault((namespace, name), Job(namespace, name))
        job.type, job.stopped = spec.get("Type") or "service", False
        job.spec = {key: spec.get(key) for key in ("NodePool", "Datacenters", "Constraints")}
        job.spec_index = self._advance(job)
        earlier, job.groups = job.groups, {}
        for written in spec["TaskGroups"]:
            key = (namespace, name, written["Name"])
            group = job.groups[key[2]] = earlier.pop(key[2], Group(key, written))
            scaling, count = written.get("Scaling"), written.get("Count")
            if count is None:
                count = scaling["Min"] if scaling and scaling.get("Min") is not None else 1
            group.spec, group.count = written, count
            self._set_policy(group, scaling and _policy(group, scaling))
        for group in earlier.values():
            self._retire(job, group)
        job.keep_version()
        self._publish(job, "Job", "JobRegistered", job.id, {"ID": job.id})
        self._schedule(job, warm=warm, lasts=lasts)
        return job

    def scale(self, job: Job, group: Group, count: int | None, **details: object) -> None:
        event: Json = {
            "Time": round(self.now() * 1e9),
            "Count": count,
            "PreviousCount": group.count,
        }
        event["EvalID"] = None if count is None else f"evaluation-{self.index}"
        group.events.appendleft({"Error": False, "Message": "", "Meta": None} | details | event)
        self._advance(job)
        if count is not None:
            group.count, job.spec_index = count, job.index
            job.keep_version()
            self._publish(job, "Job", "JobRegistered", job.id, {"ID": job.id})
            self._schedule(job)

    def stop(self, job: Job, *, purge: bool) -> None:
        job.stopped, job.deployment, job.spec_index = True, None, self._advance(job)
        job.keep_version()
        for group in job.groups.values():
            policy = None if purge or not group.policy else group.policy | {"Enabled": False}
            self._set_policy(group, policy)
            self._place(job, group, 0)
        if purge:
            del self.jobs[job.namespace, job.id]
        self._publish(job, "Job", "JobDeregistered", job.id, {"ID": job.id})

    def reset_indexes(self) -> None:
        """As when the cluster is rebuilt: the same jobs, and indexes that start again."""
        self.index = self.policy_index = 1
        for job in self.jobs.values():
            job.spec_index = self._advance(job)
            job.versions.clear()
            job.keep_version()
            for group in job.groups.values():
                if group.policy:
                    group.policy = group.policy | {"ModifyIndex": self.index}
                    self.policy_index = self.index

    def reconcile(self, job: Job, group: Group, *, warm: bool = False, anew: bool = True) -> None:
        """Stop or place allocations until there are as many as are wanted, or no more room."""
        while len(group.allocations) > group.wanted:
            self.remove(job, group.allocations[-1])
        runs_at, placed = trio.current_time() + (0 if warm else self.startup(group.key)), []
        while len(group.allocations) < group.wanted:
            allocation = Allocation(self.new_id(), runs_at, group, job.type, self.index + 1)
            if self.room and not self.room.take(job, group, allocation):
                break
            placed.append(allocation)
            group.allocations.append(allocation)
            self.groups_by_allocation[allocation.id] = group
            self._publish_allocation(job, group, allocation, "PlanResult", "pending")
        if warm:
            self._start(job, group, placed)
        elif placed:
            self.timers.at(runs_at, functools.partial(self._start, job, group, placed))
        self.on_counts(group)
        if self.room:
            group.queued = 0 if job.type == "system" else int(group.wanted) - len(group.allocations)
            if placed or anew:
                self._advance(job)
            self.room.settled(job, anew=anew)

    def remove(self, job: Job, allocation: Allocation) -> None:
        group = allocation.group
        group.allocations.remove(allocation)
        del self.groups_by_allocation[allocation.id]
        group.running -= allocation.running
        self._publish_allocation(job, group, allocation, "PlanResult", "complete")
        if self.room:
            job.status_reply = None
            self.room.release(allocation)

    def new_id(self) -> str:
        return str(uuid.UUID(int=self.chance.getrandbits(128)))

    def _advance(self, job: Job) -> int:
        self.index += 1
        job.index, job.status_reply = self.index, None
        return self.index

    def _set_policy(self, group: Group, policy: Json | None) -> None:
        kept = {key: group.policy[key] for key in ("ID", "ModifyIndex")} if group.policy else {}
        if (policy and policy | kept) != group.policy:
            identity = {"ID": kept.get("ID") or self.new_id(), "ModifyIndex": self.index}
            group.policy, self.policy_index = policy and policy | identity, self.index
            self.groups_by_policy.pop(kept.get("ID", ""), None)
            if group.policy:
                self.groups_by_policy[group.policy["ID"]] = group

    def _retire(self, job: Job, group: Group) -> None:
        group.count = 0
        self._set_policy(group, None)
        self._place(job, group, 0)

    def _schedule(self, job: Job, *, warm: bool = False, lasts: float = 0) -> None:
        now, healthy_at = trio.current_time(), []
        for group in job.groups.values():
            self._place(job, group, 0 if job.stopped else group.count, warm=warm)
            update = group.spec.get("Update") or {}
            if group.allocations and job.type == "service" and update.get("MaxParallel") != 0:
                # Every allocation must prove healthy again, even when the group shrinks.
                wait = update.get("MinHealthyTime")
                wait = 10.0 if wait is None else wait / 1e9
                healthy_at.append(max(now, group.allocations[-1].runs_at) + wait)
        job.deployment = None
        if (healthy_at or lasts) and not warm:
            job.deployment = {"ID": self.new_id(), "JobID": job.id, "Status": "running"}
            self._publish(job, "Deployment", "PlanResult", job.deployment["ID"], job.deployment)
            finish = functools.partial(self._finish, job, job.deployment)
            self.timers.at(max([now + lasts, *healthy_at]), finish)

    def _finish(self, job: Job, deployment: Json) -> None:
        if job.deployment is deployment:
            job.deployment = deployment | {"Status": "successful"}
            self._advance(job)
            self._publish(job, "Deployment", "PlanResult", deployment["ID"], job.deployment)

    def _place(self, job: Job, group: Group, count: int, *, warm: bool = False) -> None:
        group.wanted = math.inf if count and self.room and job.type == "system" else count
        self.reconcile(job, group, warm=warm)

    def _start(self, job: Job, group: Group, placed: list[Allocation]) -> None:
        self._advance(job)
        for allocation in placed:
            if allocation.id in self.groups_by_allocation:
                allocation.running = True
                group.running += 1
                self._publish_allocation(job, group, allocation, "AllocationUpdated", "running")
        self.on_counts(group)

    def _publish_allocation(
        self, job: Job, group: Group, allocation: Allocation, kind: str, status: str
    ) -> None:
        stub = {"ID": allocation.id, "JobID": job.id, "TaskGroup": group.key[2]}
        self._publish(job, "Allocation", kind, allocation.id, stub | {"ClientStatus": status})

    def _publish(self, job: Job, topic: str, kind: str, key: str, payload: Json) -> None:
        filter_keys = () if topic == "Job" else (job.id,)
        self.changes.publish(
            Change(self.index, topic, kind, key, job.namespace, filter_keys, payload)
        )


def _policy(group: Group, scaling: Json) -> Json:
    return {
        "Type": scaling.get("Type") or "horizontal",
        "Enabled": scaling.get("Enabled") is not False,
        "Min": group.count if scaling.get("Min") is None else scaling["Min"],
        "Max": scaling["Max"],
        "Target": dict(zip(("Namespace", "Job", "Group"), group.key, strict=True)),
        "Policy": scaling.get("Policy"),
    }
