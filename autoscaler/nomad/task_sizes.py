"""The tasks of a job as Nomad's JSON has them: what each reserves, and its sizing policies."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from attrs import Factory, frozen

from autoscaler.decide.sizing.values import Kill, Resource, TaskKey, TaskSize
from autoscaler.nomad import api
from autoscaler.nomad.jobspec_api import Lifecycle
from autoscaler.nomad.overwrites import filled

Json = Mapping[str, Any]


@frozen(kw_only=True)
class _Resources:
    cpu: int = 0
    cores: int = 0
    memory_mb: int = 0
    memory_max_mb: float = 0
    """-1 is no limit."""


@frozen(kw_only=True)
class _Task:
    name: str
    driver: str = ""
    resources: _Resources = Factory(_Resources)
    lifecycle: Lifecycle | None = None
    config: dict[str, Any] = Factory(dict)
    scaling_policies: tuple[dict[str, Any], ...] = ()


@frozen(kw_only=True)
class _Group:
    name: str
    count: int = 0
    tasks: tuple[_Task, ...] = ()


@frozen(kw_only=True)
class _Job:
    id: str
    namespace: str = "default"
    type: str = ""
    task_groups: tuple[_Group, ...] = ()


@frozen(kw_only=True)
class SizedTask:
    """One task of a registered job."""

    key: TaskKey
    count: int
    """Its group's."""
    cpu: int
    cores: int
    """A task that reserves these has a `cpu` of 0. Their MHz depend on the node."""
    memory: int
    memory_max: int
    """0 if it is not set, and -1 for no limit."""
    driver: str
    has_a_cpu_limit: bool
    runs_to_an_end: bool
    is_sidecar: bool
    scaling: tuple[Json, ...]

    def memory_kills(self, kills: Sequence[Kill]) -> list[Kill]:
        """`raw_exec` holds a task to its memory, but never says that this is why it was killed."""
        return [each for each in kills if each.is_reported or self.driver == "raw_exec"]

    def size(self, resource: Resource) -> TaskSize:
        if resource is Resource.CPU:
            reserved, limit = self.cpu, self.cpu * self.has_a_cpu_limit
        else:
            reserved, limit = self.memory, self.memory_max or self.memory
        return TaskSize(
            reserved=reserved,
            limit=limit if limit > 0 else None,
            runs_to_an_end=self.runs_to_an_end,
            is_sidecar=self.is_sidecar,
        )


def tasks_of(job: Json) -> list[SizedTask]:
    found = api.structure(job, _Job, "job")
    return [_sized(found, group, task) for group in found.task_groups for task in group.tasks]


def _sized(job: _Job, group: _Group, task: _Task) -> SizedTask:
    asks, hook = task.resources, task.lifecycle
    is_sidecar = bool(hook and hook.sidecar)
    return SizedTask(
        key=TaskKey(job.namespace, job.id, group.name, task.name),
        count=group.count,
        cpu=asks.cpu,
        cores=asks.cores,
        memory=asks.memory_mb,
        memory_max=int(asks.memory_max_mb),
        driver=task.driver,
        has_a_cpu_limit=task.config.get("cpu_hard_limit") is True,
        runs_to_an_end=job.type in ("batch", "sysbatch") or bool(hook and not is_sidecar),
        is_sidecar=is_sidecar,
        scaling=task.scaling_policies,
    )


def releases(versions: Sequence[Json]) -> dict[tuple[str, str], float]:
    """By group and task, when each last changed in more than its size. The newest is first."""
    found: dict[tuple[str, str], float] = {}
    pairs = itertools.pairwise(map(_what_runs, versions))
    for version, (newer, older) in zip(versions, pairs, strict=False):
        time = api.structure({**version, "TaskGroups": None}, api.JobHead, "job").submit_time / 1e9
        for name, runs in newer.items():
            before = older.get(name)
            if name not in found and runs != before and filled(runs) != filled(before):
                found[name] = time
    return found


def resized(job: Json, key: TaskKey, resource: Resource, size: int) -> dict[str, Any]:
    """A copy that differs in this one number."""

    def of_task(task: Json) -> Json:
        is_it = task["Name"] == key.task
        return {**task, "Resources": {**task["Resources"], resource.value: size}} if is_it else task

    def of_group(group: Json) -> Json:
        is_it = group["Name"] == key.group
        return {**group, "Tasks": list(map(of_task, group["Tasks"]))} if is_it else group

    return {**job, "TaskGroups": list(map(of_group, job["TaskGroups"]))}


def without_sizes(job: Json) -> Json:
    def of_group(group: Json) -> Json:
        return {**group, "Tasks": [{**e, "Resources": None} for e in group.get("Tasks") or ()]}

    return {**job, "TaskGroups": list(map(of_group, job.get("TaskGroups") or ()))}


def _what_runs(job: Json) -> dict[tuple[str, str], object]:
    """A task inherits `meta`, which is a common place for the version of its image."""
    apart = {"Resources": None, "ScalingPolicies": None}
    return {
        (group.get("Name"), task.get("Name")): [job.get("Meta"), group.get("Meta"), task | apart]
        for group in job.get("TaskGroups") or ()
        for task in group.get("Tasks") or ()
    }
