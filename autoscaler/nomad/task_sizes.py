"""The tasks of a job as Nomad's JSON has them: what each reserves, and its sizing policies."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from attrs import Factory, frozen

from autoscaler.decide.sizing.values import Resource, TaskKey, TaskSize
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
    has_a_cpu_limit: bool
    runs_to_an_end: bool
    is_sidecar: bool
    scaling: tuple[Json, ...]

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
        has_a_cpu_limit=task.config.get("cpu_hard_limit") is True,
        runs_to_an_end=job.type in ("batch", "sysbatch") or bool(hook and not is_sidecar),
        is_sidecar=is_sidecar,
        scaling=task.scaling_policies,
    )


def released(versions: Sequence[Json], key: TaskKey) -> float | None:
    """When the task last changed in more than its size. `versions` are newest first."""
    for newer, older in itertools.pairwise(versions):
        if _what_runs(newer, key) != _what_runs(older, key):
            return api.structure(newer, api.JobHead, "job").submit_time / 1e9
    return None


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


def _what_runs(job: Json, key: TaskKey) -> list[object]:
    apart = {"Resources": None, "ScalingPolicies": None}
    return [filled({**task, **apart}) for task in _named(job, key)]


def _named(job: Json, key: TaskKey) -> Iterator[Json]:
    for group in job.get("TaskGroups") or ():
        if group.get("Name") == key.group:
            yield from (each for each in group.get("Tasks") or () if each.get("Name") == key.task)
