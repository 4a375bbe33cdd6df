"""The agent's resizes as Nomad sees them, and what comes of each."""

import math
from collections.abc import Iterator, Mapping

import trio
from attrs import define, field

from autoscaler.decide.sizing.values import Resource, TaskKey
from autoscaler.sim.nomad.jobs import (
    Json,
    SimAllocation,
    SimDeployment,
    SimJob,
    task_name,
    task_named,
)
from autoscaler.sim.scenario.model import SizeKey, resource_name
from autoscaler.sim.wire import Request


@define(eq=False, kw_only=True)
class Resizing:
    """A change to what a task reserves, in a write of the agent's that Nomad applied."""

    key: SizeKey
    service: str
    """Or its job's ID, if the scenario has no service for it."""
    before: int
    after: int
    job: SimJob
    request: Request
    version: int
    """That which it makes."""
    reason: str
    is_undo: bool
    """It puts back the size from before a resize that did harm."""
    time: float = field(factory=trio.current_time)
    deployment: SimDeployment | None = None
    was_killed: bool = False
    """Whether the task has been since, at whatever size."""
    killed_at_this_size: float = math.inf
    """When that first happened."""

    @property
    def name(self) -> str:
        return f"{self.service}/{self.key[0].task} {resource_name(self.key[1])}"

    @property
    def shrinks(self) -> bool:
        return self.after < self.before

    @property
    def has_failed(self) -> bool:
        return self.deployment is not None and self.deployment.status == "failed"

    @property
    def did_harm(self) -> bool:
        groups = self.deployment.groups.values() if self.deployment else ()
        is_too_small = self.was_killed or any(each.unhealthy for each in groups)
        return self.has_failed or (self.shrinks and is_too_small)


def sizes_in(spec: Json) -> Iterator[tuple[SizeKey, int]]:
    for group in spec["TaskGroups"]:
        for task in group["Tasks"]:
            key = TaskKey(spec["Namespace"], spec["ID"], group["Name"], task_name(task))
            yield from (((key, each), task["Resources"].get(each.value, 0)) for each in Resource)


def changes(before: Json, after: Json) -> Iterator[tuple[SizeKey, int, int]]:
    """Each size in which two specs of a job differ, with its old and its new value."""
    old = dict(sizes_in(before))
    return ((key, old[key], new) for key, new in sizes_in(after) if old.get(key, new) != new)


@define
class Resizes:
    """The latest resize of each size, and what the agent last gave as its reason for one."""

    latest: dict[SizeKey, Resizing] = field(factory=dict)
    reasons: dict[SizeKey, str] = field(factory=dict)

    def add(self, job: SimJob, request: Request, names: Mapping[str, str]) -> Iterator[Resizing]:
        """For a write that is about to be applied. `names` has the services by their groups."""
        for key, before, after in changes(job.spec, request.json()["Job"]):
            last = self.latest.get(key)
            self.latest[key] = Resizing(
                key=key,
                service=names.get(key[0].group, job.id),
                before=before,
                after=after,
                job=job,
                request=request,
                version=job.newest.number + 1,
                reason=self.reasons.get(key, ""),
                is_undo=bool(
                    last and last.did_harm and (last.after, last.before) == (before, after)
                ),
            )
            yield self.latest[key]

    def registered(self, job: SimJob) -> None:
        for each in self.of(job):
            if job.deployment and job.deployment.version.number == each.version:
                each.deployment = job.deployment

    def killed(self, key: SizeKey, allocation: SimAllocation) -> None:
        if last := self.latest.get(key):
            last.was_killed, task = True, task_named(allocation.spec, key[0].task) or {}
            if task["Resources"]["MemoryMB"] == last.after:
                last.killed_at_this_size = min(last.killed_at_this_size, trio.current_time())

    def of(self, job: SimJob) -> list[Resizing]:
        return [each for each in self.latest.values() if each.job is job]
