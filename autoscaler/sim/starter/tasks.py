"""The `task` blocks of a first scenario, with a use that makes each sizing policy act."""

from collections.abc import Iterator

from autoscaler.config.hcl.writing import aligned, nested, quoted
from autoscaler.decide.sizing.values import Resource, TaskKey
from autoscaler.sim.nomad.jobs import GroupKey, task_name, task_named
from autoscaler.sim.scenario.jobs import PLAIN_TASK, group_in
from autoscaler.sim.scenario.model import Setup, resource_name
from autoscaler.sim.task_use import reserved_by

_USED_SHARE = 0.25
_SWINGS = {Resource.CPU: 0.3, Resource.MEMORY: 0.1}


def sized_groups(setup: Setup) -> list[GroupKey]:
    return list(dict.fromkeys(task[:3] for task, _ in setup.by_size))


def task_blocks(group: GroupKey, setup: Setup) -> Iterator[list[str]]:
    for task, resources in _tasks(group, setup).items():
        written = task_named(group_in(setup.jobs, group) or {"Tasks": []}, task.task) or PLAIN_TASK
        uses = (_use(each, reserved_by(written, each)) for each in resources)
        history = aligned({"history": '"168h" # how long it was recorded before the run'})
        yield nested(f"task {quoted(task.task)}", history, *uses)


def missing_jobs(setup: Setup) -> Iterator[list[str]]:
    """A policy file says nothing of what its task reserves."""
    unknown = [key for key in sized_groups(setup) if key[:2] not in setup.jobs]
    others = [key for key in setup.by_target if key not in unknown]
    for job in dict.fromkeys(key[:2] for key in unknown):
        groups = (_group(key, setup) for key in (*unknown, *others) if key[:2] == job)
        namespace = aligned({"namespace": quoted(job[0])})
        yield [
            '# Put in what the tasks reserve, or name the jobspec: jobs = ["job.nomad.hcl"]',
            *nested(f"job {quoted(job[1])}", namespace, *groups),
        ]


def opt_in(setup: Setup) -> Iterator[list[str]]:
    if setup.sizing and not setup.config.dynamic_application_sizing.apply:
        lines = nested("agent", ["dynamic_application_sizing { apply = true }"])
        why = "To see tasks resized, and not only advised, also put apply = true in their policies:"
        yield [f"# {line}" for line in (why, *lines)]


def _tasks(group: GroupKey, setup: Setup) -> dict[TaskKey, list[Resource]]:
    found: dict[TaskKey, list[Resource]] = {}
    for task, resource in (key for key in setup.by_size if key[0][:3] == group):
        found.setdefault(task, []).append(resource)
    return found


def _use(resource: Resource, reserved: int) -> list[str]:
    base = max(round(reserved * _USED_SHARE), 1)
    what = f"{resource.unit} that each instance uses of its {reserved}"
    lines = [f"base = {base} # {what}", f"daily {{ swing = {_SWINGS[resource]} }}"]
    return nested(resource_name(resource), lines)


def _group(key: GroupKey, setup: Setup) -> list[str]:
    sizes = {resource_name(each): str(reserved_by(PLAIN_TASK, each)) for each in Resource}
    resources = nested("resources", aligned(sizes))
    names = [task.task for task in _tasks(key, setup)] or [task_name(PLAIN_TASK)]
    tasks = (nested(f"task {quoted(name)}", resources) for name in names)
    return nested(f"group {quoted(key[2])}", *tasks)
