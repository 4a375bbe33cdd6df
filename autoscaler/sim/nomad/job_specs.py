"""What Nomad makes of a job that is submitted, before it stores it."""

from collections.abc import Mapping
from typing import Any

from autoscaler.sim.nomad.jobs import Json, SimJob, task_name, task_named

_ABSENT: Json = {"ParentID": "", "Periodic": None, "ParameterizedJob": None, "Dispatched": False}
# A job that was read has these, and Nomad ignores them when it is sent back.
_NOMADS_OWN = (
    *("Version", "Stable", "SubmitTime", "Status"),
    *("CreateIndex", "ModifyIndex", "JobModifyIndex"),
)


def canonical(spec: Mapping[str, Any]) -> Json:
    """With the defaults that bear on the agent."""
    job = _ABSENT | {key: value for key, value in spec.items() if key not in _NOMADS_OWN}
    job["Namespace"], job["Type"] = job.get("Namespace") or "default", job.get("Type") or "service"
    groups = [_group(job, each) for each in job["TaskGroups"]]
    return job | {"Stop": bool(job.get("Stop")), "TaskGroups": groups}


def _group(job: Json, group: Json) -> Json:
    counts = (group.get("Count"), (group.get("Scaling") or {}).get("Min"), 1)
    group = group | {"Count": int(next(each for each in counts if each is not None))}
    if job["Type"] != "service":
        return group
    update = {"MaxParallel": 1} | (job.get("Update") or {}) | (group.get("Update") or {})
    return group | {"Update": update}


def with_counts_of(job: SimJob, spec: Json) -> Json:
    def kept(group: Json) -> Json:
        before = job.groups.get(group["Name"])
        return group | {"Count": before.count} if before else group

    return spec | {"TaskGroups": list(map(kept, spec["TaskGroups"]))}


def with_resources_of(job: SimJob, spec: Json) -> Json:
    def kept(group: str, task: Json) -> Json:
        before = group in job.groups and task_named(job.groups[group].spec, task_name(task))
        return task | {"Resources": before["Resources"]} if before else task

    groups = (g | {"Tasks": [kept(g["Name"], t) for t in g["Tasks"]]} for g in spec["TaskGroups"])
    return spec | {"TaskGroups": list(groups)}
