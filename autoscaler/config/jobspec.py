"""Finds the policies in jobspecs, and in what Nomad's API makes of them."""

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping

from attrs import evolve

from autoscaler.config import limits
from autoscaler.config.document import Body, Item, Packed, first_unknown
from autoscaler.config.policy import PolicyDraft, job_policy_name
from autoscaler.config.problems import Place, Problem, Problems
from autoscaler.config.reader import Dialect, Reader
from autoscaler.decide.policy import SIZING_TYPES
from autoscaler.decide.sizing.values import TaskKey
from autoscaler.sdk import Config

_API_KEYS = ("Enabled", "Type", "Min", "Max", "Policy")
_NO_MAX = -1


def api_draft(policy_id: str, owner: Config, scaling: Body, default_min: int = 0) -> PolicyDraft:
    """From a scaling policy as the API spells it."""
    items = (evolve(item, key=item.key.lower()) for item in scaling.items if item.key in _API_KEYS)
    return PolicyDraft(
        id=policy_id,
        name=job_policy_name(_shown(owner)),
        body=limits.within_limits(Body(tuple(items), scaling.place), owner.values()),
        dialect=Dialect.JOBSPEC,
        owner=owner,
        default_min=default_min,
    )


def fetched_draft(policy_id: str, owner: Config, scaling: Mapping[str, object]) -> PolicyDraft:
    """The same, from Nomad's own reply. Thousands of these stay in memory."""
    shown = _shown(owner)
    keys = ("Namespace", "Job", "Group", *["Task"] * ("Task" in shown))
    where = ", ".join(f'{key.lower()} "{shown.get(key)}"' for key in keys)
    wanted = {key.lower(): value for key, value in scaling.items() if key in _API_KEYS}
    refusal = limits.refusal(wanted, owner.values(), Place(where), wanted.get("enabled"))
    return PolicyDraft(
        id=policy_id,
        name=job_policy_name(shown),
        body=refusal or Packed.of(wanted, Place(where)),
        dialect=Dialect.JOBSPEC,
        owner=owner,
    )


def fetched_task_draft(task: TaskKey, scaling: Mapping[str, object]) -> PolicyDraft | None:
    """Of one of a task's `ScalingPolicies`, which Nomad gives no ID."""
    if (resource := SIZING_TYPES.get(str(scaling.get("Type")))) is None:
        return None
    names = [*task, resource.value]
    owner = dict(zip(("Namespace", "Job", "Group", "Task", "Resource"), names, strict=True))
    policy_id = str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(names)))
    written = {key: value for key, value in scaling.items() if (key, value) != ("Max", _NO_MAX)}
    # Nomad writes a map's keys in any order, and drafts are compared to tell of a change.
    return fetched_draft(policy_id, owner, json.loads(json.dumps(written, sort_keys=True)))


def _shown(owner: Config) -> Config:
    """A name that is past the limit must not fill the lines that say so."""
    return {key: name[: limits.LONGEST_NAME] for key, name in owner.items()}


def is_jobspec(document: Body) -> bool:
    return any(document.get(key) for key in ("job", "Job", "TaskGroups"))


def drafts_in(document: Body, problems: Problems, *, exact: bool = False) -> list[PolicyDraft]:
    """The rest of the jobspec is Nomad's to judge.

    With `exact` the policies are to be run, so a value that only Nomad knows is an error.
    """
    top = Reader(document, problems, Dialect.JSON if exact else Dialect.JOBSPEC)
    if not top.has("job"):
        return list(_api_drafts(top.block("Job") or top))
    drafts = [draft for job in top.blocks("job", labelled=True) for draft in _hcl_drafts(job)]
    if exact:
        problems.add(*(draft.unknown for draft in drafts if draft.unknown))
    return drafts


def _hcl_drafts(job: Reader) -> Iterator[PolicyDraft]:
    for group in job.blocks("group", labelled=True):
        owner = _owner(job.body, "namespace", job.body.text("id") or job.label, group.label)
        if scaling := group.block("scaling"):
            counts = () if scaling.has("min") else group.body.all("count")
            needed = (*job.body.all("namespace"), *job.body.all("id"), *counts)
            _warn_if_never_scaled(job, scaling, "periodic", "parameterized", "type")
            draft = _hcl_draft(job, owner, scaling, needed)
            yield evolve(draft, default_min=_count(group.body.text("count")))
        for task in group.blocks("task", labelled=True):
            for scaling in task.blocks("scaling", labelled=True):
                if (resource := SIZING_TYPES.get(f"vertical_{scaling.label.lower()}")) is None:
                    scaling.error("", 'a task\'s scaling block is labelled "cpu" or "mem"')
                    continue
                its_owner = {**owner, "Task": task.label, "Resource": resource.value}
                needed = (*job.body.all("namespace"), *job.body.all("id"))
                yield _hcl_draft(job, its_owner, scaling, needed)


def _hcl_draft(job: Reader, owner: Config, scaling: Reader, needed: Iterable[Item]) -> PolicyDraft:
    return PolicyDraft(
        id=job_policy_name(owner),
        name=job_policy_name(owner),
        body=limits.within_limits(scaling.body, owner.values()),
        dialect=Dialect.JOBSPEC,
        owner=owner,
        namespace_is_known=not job.is_deferred("namespace"),
        unknown=_unknown((*needed, *scaling.body.items)),
    )


def _api_drafts(job: Reader) -> Iterator[PolicyDraft]:
    name = job.body.text("ID") or job.body.text("Name")
    for group in job.blocks("TaskGroups"):
        owner = _owner(job.body, "Namespace", name, group.body.text("Name"))
        if scaling := group.block("Scaling"):
            count = _count(group.body.text("Count"))
            _warn_if_never_scaled(job, scaling, "Periodic", "ParameterizedJob", "Type")
            yield api_draft(job_policy_name(owner), owner, scaling.body, count)
        for task in group.blocks("Tasks"):
            for scaling in task.blocks("ScalingPolicies"):
                if resource := SIZING_TYPES.get(scaling.body.text("Type")):
                    own = {**owner, "Task": task.body.text("Name"), "Resource": resource.value}
                    items = (e for e in scaling.body.items if (e.key, e.value) != ("Max", _NO_MAX))
                    body = evolve(scaling.body, items=tuple(items))
                    yield api_draft(job_policy_name(own), own, body)


def _unknown(items: Iterable[Item]) -> Problem | None:
    if (found := first_unknown(items)) is None:
        return None
    item, unknown = found
    return Problem(item.place, f"{item.key}: {unknown.cause}")


def _warn_if_never_scaled(job: Reader, scaling: Reader, *keys: str) -> None:
    *parents, kind = keys
    if not (scaling.has("policy") or scaling.has("Policy")):
        return
    if parent := next(filter(job.has, parents), None):
        what = "periodic" if parent == parents[0] else "parameterized"
        why = "its count is that of each run, and a scale call would run finished work again"
        job.warn(parent, f"a {what} job is never scaled, nor are its runs: {why}")
    elif job.body.text(kind) in ("batch", "sysbatch"):
        why = "a scale call would run that work again"
        job.warn(kind, f"a batch job is scaled only until some of its work has finished: {why}")


def _owner(job: Body, namespace_key: str, name: str, group: str) -> Config:
    namespace = job.text(namespace_key) or "default"
    return {"Namespace": namespace, "Job": name, "Group": group}


def _count(text: str) -> int:
    """Nomad's default for min."""
    return int(text) if text.isdecimal() and len(text) < 18 else 1
