"""Turns jobspecs into the jobs that Nomad's API takes, keeping what a simulation needs."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal

from attrs import evolve

from autoscaler.config.document import Body, Unknown, Value
from autoscaler.config.problems import Problems
from autoscaler.config.reader import Dialect, Reader
from autoscaler.sim.nomad.jobs import GroupKey, Json

CRASHES = "Crashes"
"""A key of our own in a task, for one that exits soon after each start."""
USES = "Uses"
"""Another, for a release that multiplies the task's use. It has a factor for each resource."""

_NODE_FACTS = ("${node.class}", "${node.datacenter}", "${node.pool}")
_DEFAULT_RESOURCES = {"CPU": 100, "MemoryMB": 300}
PLAIN_TASK: Json = {"Name": "task", "Resources": _DEFAULT_RESOURCES}
_REPLACES_A_TASK = ("driver", "user", "config", "env", "meta", "template", "templates")
# How each key of these blocks is read.
_BLOCKS = {
    "Update": dict.fromkeys(("MaxParallel", "Canary"), "integer")
    | dict.fromkeys(("AutoPromote", "AutoRevert"), "flag")
    | dict.fromkeys(("MinHealthyTime", "ProgressDeadline"), "duration"),
    "RestartPolicy": {"Attempts": "integer", "Mode": "text"}
    | dict.fromkeys(("Delay", "Interval"), "duration"),
    "ReschedulePolicy": {"Attempts": "integer", "Unlimited": "flag", "DelayFunction": "text"}
    | dict.fromkeys(("Delay", "MaxDelay"), "duration"),
}
_IN_HCL = {"TaskGroups": "group", "Tasks": "task", "MemoryMB": "memory", "Operand": "operator"}
_IN_HCL |= {"MemoryMaxMB": "memory_max", "ScalingPolicies": "scaling"}
_IN_HCL |= {"RestartPolicy": "restart", "ReschedulePolicy": "reschedule", "LTarget": "attribute"}
_IN_HCL |= {"ParameterizedJob": "parameterized", "Constraints": "constraint", "RTarget": "value"}
_OPERANDS = {None: "=", "==": "=", "is": "=", "not": "!="}

_Spelling = Callable[[str], str]
"""From a key's name in the API to its name in the document."""


def plain_group(name: str, count: int) -> Json:
    """For a service that has no jobspec."""
    return {"Name": name, "Count": count, "Tasks": [PLAIN_TASK]}


def group_in(jobs: Mapping[tuple[str, str], Json], key: GroupKey) -> Json | None:
    groups = jobs[key[:2]]["TaskGroups"] if key[:2] in jobs else ()
    return next((group for group in groups if group["Name"] == key[2]), None)


def jobs_in(document: Body, problems: Problems) -> Iterator[Json]:
    """Only what is read here needs a value. The rest of a jobspec is Nomad's to judge."""
    top = Reader(document, problems, Dialect.JSON)
    if top.has("job"):
        yield from (_job(each, _in_hcl) for each in top.blocks("job", labelled=True))
    else:
        yield _job(top.block("Job") or top, str)


def _in_hcl(name: str) -> str:
    return _IN_HCL.get(name) or re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _named(parent: Reader, name: str, key: _Spelling) -> Iterator[tuple[str, Reader]]:
    """A block's name is its label in HCL, and a key in the API."""
    for block in parent.blocks(key(name), labelled=key is _in_hcl):
        yield block.label if key is _in_hcl else block.text("Name") or "", block


def _job(job: Reader, key: _Spelling) -> Json:
    return {
        "Namespace": job.text(key("Namespace")) or "default",
        "ID": job.text(key("ID")) or job.label or job.text("Name") or "",
        **{name: job.text(key(name)) for name in ("Type", "NodePool")},
        **{name: {} if job.has(key(name)) else None for name in ("Periodic", "ParameterizedJob")},
        "Datacenters": job.texts(key("Datacenters")),
        "Constraints": _constraints(job, key),
        "TaskGroups": [_group(job, *each, key) for each in _named(job, "TaskGroups", key)],
    }


def _group(job: Reader, name: str, group: Reader, key: _Spelling) -> Json:
    return {
        "Name": name,
        "Count": group.integer(key("Count")),
        **{block: _settings(block, key, job, group) for block in _BLOCKS},
        "Tasks": [_task(*each, key) for each in _named(group, "Tasks", key)] or [PLAIN_TASK],
        "Constraints": _constraints(group, key),
        "Scaling": _scaling(group, key),
    }


def _settings(name: str, key: _Spelling, *parents: Reader) -> Json:
    """A group's block over its job's. The API has durations in nanoseconds."""
    found: Json = {}
    for block in (each for parent in parents for each in parent.blocks(key(name))):
        for field, kind in _BLOCKS[name].items():
            if key is not _in_hcl:
                value = getattr(block, "integer" if kind == "duration" else kind)(field)
            elif (value := getattr(block, kind)(key(field))) and kind == "duration":
                value *= 1e9
            found |= _known(**{field: value})
    return found


def _task(name: str, task: Reader, key: _Spelling) -> Json:
    asked, stage = task.block(key("Resources")), task.block(key("Lifecycle"))
    sizes = {each: asked and asked.integer(key(each)) for each in ("CPU", "MemoryMB", "Cores")}
    sizes["MemoryMaxMB"] = asked and _known_number(asked, key("MemoryMaxMB"))
    runs = (item for item in task.body.items if item.key.lower() in _REPLACES_A_TASK)
    hook = stage and {"Hook": stage.text(key("Hook")), "Sidecar": bool(stage.flag(key("Sidecar")))}
    return {
        "Name": name,
        "Config": {"written": _fingerprint(Body(tuple(runs), task.body.place))} | _limit(task, key),
        "Resources": _DEFAULT_RESOURCES | _known(**sizes),
        "Lifecycle": hook,
        "ScalingPolicies": list(_task_scaling(task, key)) or None,
    }


def _known_number(block: Reader, name: str) -> int | None:
    """A value that only Nomad knows counts as none, since few runs have any use for it."""
    return evolve(block, problems=Problems()).integer(name, least=-1)


def _limit(task: Reader, key: _Spelling) -> Json:
    config = evolve(task, problems=Problems()).block(key("Config"))
    return {"cpu_hard_limit": True} if config and config.flag("cpu_hard_limit") else {}


def _task_scaling(task: Reader, key: _Spelling) -> Iterator[Json]:
    for block in task.blocks(key("ScalingPolicies"), labelled=key is _in_hcl):
        body, most = block.block(key("Policy")), block.integer(key("Max"), least=-1)
        yield {
            "Enabled": block.flag(key("Enabled")) is not False,
            "Type": f"vertical_{block.label.lower()}" if key is _in_hcl else block.text("Type"),
            "Min": block.integer(key("Min")) or 0,
            "Max": -1 if most is None else most,
            "Policy": body and _as_nomad_stores(body.body),
        }


def _fingerprint(value: Value) -> str:
    """It differs if what is written does, wherever that stands."""
    if isinstance(value, Body):
        return _fingerprint(tuple(sorted(i.key + _fingerprint(i.value) for i in value.items)))
    text = "".join(map(_fingerprint, value)) if isinstance(value, tuple) else repr(value)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _constraints(parent: Reader, key: _Spelling) -> list[Json]:
    """A real jobspec names attributes that the simulated nodes lack, so the rest are left out."""
    found: list[Json] = []
    for block in parent.blocks(key("Constraints")):
        written = "distinct_hosts" if block.flag("distinct_hosts") else block.text(key("Operand"))
        if (operand := _OPERANDS.get(written, written)) == "distinct_hosts":
            found += [{"Operand": operand}] * (block.text("RTarget") != "false")
        elif (left := block.text(key("LTarget"))) in _NODE_FACTS and operand in ("=", "!="):
            right = block.text(key("RTarget"))
            if right or key is not _in_hcl:
                found.append({"LTarget": left, "Operand": operand, "RTarget": right})
    return found


def _known(**values: object) -> Json:
    return {key: value for key, value in values.items() if value is not None}


def _scaling(group: Reader, key: _Spelling) -> Json | None:
    if (block := group.block(key("Scaling"))) is None:
        return None
    body = block.block(key("Policy"))
    lows = (block.integer(key("Min")), group.integer(key("Count")))
    return {
        "Enabled": block.flag(key("Enabled")),
        "Type": block.text(key("Type")),
        "Min": next(n for n in (*lows, 1) if n is not None),
        "Max": block.integer(key("Max")) or 0,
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
