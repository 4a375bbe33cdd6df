"""Turns jobspecs into the jobs that Nomad's API takes, keeping what a simulation needs."""

import hashlib
from collections.abc import Iterator, Mapping
from decimal import Decimal

from autoscaler.config.document import Body, Unknown, Value
from autoscaler.config.problems import Problems
from autoscaler.config.reader import Dialect, Reader
from autoscaler.sim.nomad.jobs import GroupKey, Json

CRASHES = "Crashes"
"""A key of our own in a task, for one that exits soon after each start."""

_NODE_FACTS = ("${node.class}", "${node.datacenter}", "${node.pool}")
_DEFAULT_RESOURCES = {"CPU": 100, "MemoryMB": 300}
_PLAIN_TASK = {"Name": "task", "Resources": _DEFAULT_RESOURCES}
_REPLACES_A_TASK = ("driver", "user", "config", "env", "meta", "template", "templates")
# By the API's name: the block's name in HCL, and how each of its keys is read.
_BLOCKS = {
    "Update": (
        "update",
        dict.fromkeys(("max_parallel", "canary"), "integer")
        | dict.fromkeys(("auto_promote", "auto_revert"), "flag")
        | dict.fromkeys(("min_healthy_time", "progress_deadline"), "duration"),
    ),
    "RestartPolicy": (
        "restart",
        {"attempts": "integer", "delay": "duration", "interval": "duration", "mode": "text"},
    ),
    "ReschedulePolicy": (
        "reschedule",
        {"attempts": "integer", "unlimited": "flag", "delay_function": "text"}
        | dict.fromkeys(("delay", "max_delay"), "duration"),
    ),
}


def plain_group(name: str, count: int) -> Json:
    """For a service that has no jobspec."""
    return {"Name": name, "Count": count, "Tasks": [_PLAIN_TASK]}


def group_in(jobs: Mapping[tuple[str, str], Json], key: GroupKey) -> Json | None:
    groups = jobs[key[:2]]["TaskGroups"] if key[:2] in jobs else ()
    return next((group for group in groups if group["Name"] == key[2]), None)


def jobs_in(document: Body, problems: Problems) -> Iterator[Json]:
    """Only what is read here needs a value. The rest of a jobspec is Nomad's to judge."""
    top = Reader(document, problems, Dialect.JSON)
    for job in top.blocks("job", labelled=True):
        yield {
            "Namespace": job.text("namespace") or "default",
            "ID": job.text("id") or job.label,
            "Type": job.text("type"),
            "Periodic": {} if job.has("periodic") else None,
            "ParameterizedJob": {} if job.has("parameterized") else None,
            "NodePool": job.text("node_pool"),
            "Datacenters": job.texts("datacenters"),
            "Constraints": _constraints(job),
            "TaskGroups": [_group(job, each) for each in job.blocks("group", labelled=True)],
        }
    if not top.has("job"):
        job = top.block("Job") or top
        yield {
            "Namespace": job.text("Namespace") or "default",
            "ID": job.text("ID") or job.text("Name") or "",
            "Type": job.text("Type"),
            **{key: {} if job.has(key) else None for key in ("Periodic", "ParameterizedJob")},
            "NodePool": job.text("NodePool"),
            "Datacenters": job.texts("Datacenters"),
            "Constraints": _api_constraints(job),
            "TaskGroups": [_api_group(job, each) for each in job.blocks("TaskGroups")],
        }


def _group(job: Reader, group: Reader) -> Json:
    tasks = [
        _task(task, task.label, "resources cpu memory cores lifecycle hook sidecar")
        for task in group.blocks("task", labelled=True)
    ]
    return {
        "Name": group.label,
        "Count": group.integer("count"),
        **{name: _settings(key, fields, job, group) for name, (key, fields) in _BLOCKS.items()},
        "Tasks": tasks or [_PLAIN_TASK],
        "Constraints": _constraints(group),
        "Scaling": _scaling(group, "scaling count enabled type min max policy"),
    }


def _api_group(job: Reader, group: Reader) -> Json:
    tasks = [
        _task(task, task.text("Name"), "Resources CPU MemoryMB Cores Lifecycle Hook Sidecar")
        for task in group.blocks("Tasks")
    ]
    return {
        "Name": group.text("Name") or "",
        "Count": group.integer("Count"),
        **{name: _settings(name, fields, job, group) for name, (_, fields) in _BLOCKS.items()},
        "Tasks": tasks or [_PLAIN_TASK],
        "Constraints": _api_constraints(group),
        "Scaling": _scaling(group, "Scaling Count Enabled Type Min Max Policy"),
    }


def _settings(key: str, fields: Mapping[str, str], *parents: Reader) -> Json:
    """A group's block over its job's. The API has other spellings, and durations in nanoseconds."""
    found: Json = {}
    for block in (each for parent in parents for each in parent.blocks(key)):
        for field, kind in fields.items():
            name = field.title().replace("_", "")
            if key[0].isupper():
                value = getattr(block, "integer" if kind == "duration" else kind)(name)
            elif (value := getattr(block, kind)(field)) and kind == "duration":
                value *= 1e9
            found |= _known(**{name: value})
    return found


def _task(task: Reader, name: str | None, keys: str) -> Json:
    resources, *sizes, lifecycle, hook, sidecar = keys.split()
    asked, stage = task.block(resources), task.block(lifecycle)
    cpu, memory, cores = (asked.integer(key) if asked else None for key in sizes)
    runs = (item for item in task.body.items if item.key.lower() in _REPLACES_A_TASK)
    return {
        "Name": name,
        "Config": _fingerprint(Body(tuple(runs), task.body.place)),
        "Resources": _DEFAULT_RESOURCES | _known(CPU=cpu, MemoryMB=memory, Cores=cores),
        "Lifecycle": stage and {"Hook": stage.text(hook), "Sidecar": bool(stage.flag(sidecar))},
    }


def _fingerprint(value: Value) -> str:
    """It differs if what is written does, wherever that stands."""
    if isinstance(value, Body):
        return _fingerprint(tuple(sorted(i.key + _fingerprint(i.value) for i in value.items)))
    text = "".join(map(_fingerprint, value)) if isinstance(value, tuple) else repr(value)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _constraints(parent: Reader) -> list[Json]:
    found: list[Json] = []
    for block in parent.blocks("constraint"):
        if block.flag("distinct_hosts") or block.text("operator") == "distinct_hosts":
            found.append({"Operand": "distinct_hosts"})
        elif (left := block.text("attribute")) in _NODE_FACTS and (value := block.text("value")):
            found.append({"LTarget": left, "Operand": block.text("operator"), "RTarget": value})
    return _simulated(found)


def _api_constraints(parent: Reader) -> list[Json]:
    keys = ("LTarget", "Operand", "RTarget")
    return _simulated([{k: each.text(k) for k in keys} for each in parent.blocks("Constraints")])


def _simulated(constraints: list[Json]) -> list[Json]:
    """A real jobspec names attributes that the simulated nodes lack, so the rest are left out."""
    spelt = {None: "=", "==": "=", "is": "=", "not": "!="}
    found = [c | {"Operand": spelt.get(c["Operand"], c["Operand"])} for c in constraints]
    return [
        each
        for each in found
        if (each["Operand"] == "distinct_hosts" and each.get("RTarget") != "false")
        or (each["Operand"] in ("=", "!=") and each["LTarget"] in _NODE_FACTS)
    ]


def _known(**values: object) -> Json:
    return {key: value for key, value in values.items() if value is not None}


def _scaling(group: Reader, keys: str) -> Json | None:
    scaling, count, enabled, kind, low, high, policy = keys.split()
    if (block := group.block(scaling)) is None:
        return None
    body = block.block(policy)
    return {
        "Enabled": block.flag(enabled),
        "Type": block.text(kind),
        "Min": next(n for n in (block.integer(low), group.integer(count), 1) if n is not None),
        "Max": block.integer(high) or 0,
        "Policy": body and _as_nomad_stores(body.body),
    }


def _as_nomad_stores(value: Value) -> object:
    """A block becomes a list of objects, nested once more for each label."""
    if isinstance(value, Unknown):
        return None  # Reported with the policy.
    if isinstance(value, tuple):
        return [_as_nomad_stores(element) for element in value]
    if not isinstance(value, Body):
        return float(value) if isinstance(value, Decimal) else value
    stored: Json = {}
    for item in value.items:
        inner = _as_nomad_stores(item.value)
        for label in reversed(item.labels or ()):
            inner = {label: [inner]}
        if item.labels is None:
            stored[item.key] = inner
        elif isinstance(blocks := stored.setdefault(item.key, []), list):
            blocks.append(inner)
    return stored
