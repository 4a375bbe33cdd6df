"""Reads a service's `task` blocks: what each task uses, and since when that has been recorded."""

from collections.abc import Iterator, Mapping, Sequence

from attrs import evolve

from autoscaler.config.problems import suggest
from autoscaler.config.reader import Reader
from autoscaler.sim.load import DAY
from autoscaler.sim.nomad.jobs import task_name
from autoscaler.sim.scenario.jobs import group_in
from autoscaler.sim.scenario.model import (
    RESOURCES,
    Service,
    Setup,
    TaskSpec,
    UseSpec,
    resource_name,
    size_of,
)
from autoscaler.sim.scenario.services import read_load
from autoscaler.text.duration import format_duration

_LONGEST_HISTORY = 400 * DAY


def with_tasks(service: Service, block: Reader, setup: Setup) -> Service:
    group, tasks = group_in(setup.jobs, service.key), dict[str, TaskSpec]()
    names = [task_name(each) for each in group["Tasks"]] if group else []
    for each in block.blocks("task", labelled=True):
        if group is None:
            each.error("", "a task needs its job's jobspec, which says what it reserves")
        elif each.label not in names:
            hint = suggest(each.label, names) or f"; it has {', '.join(names)}"
            each.error("", f'group "{service.key[2]}" has no such task{hint}')
        elif each.label in tasks:
            each.error("", "an earlier block is for the same task")
        tasks[each.label] = _read_task(each, service)
    return evolve(service, tasks=list(tasks.values()))


def _read_task(block: Reader, service: Service) -> TaskSpec:
    block.allow(("history", *RESOURCES))
    if (history := block.duration("history") or 0.0) > _LONGEST_HISTORY:
        block.error("history", "history is at most 400 days")
    found = {resource: block.block(name) for name, resource in RESOURCES.items()}
    uses = {key: _read_use(each, history, service) for key, each in found.items() if each}
    if not uses:
        block.error("", "a cpu or a memory block is required")
    return TaskSpec(name=block.label, history=history, uses=uses)


def _read_use(block: Reader, history: float, service: Service) -> UseSpec:
    shape = read_load(block, ("per_load", "startup"))
    if shape.trace and history >= shape.trace.length:
        span = format_duration(shape.trace.length)
        block.error("trace", f"the trace lasts {span}, so the task's history leaves none of it")
    elif shape.trace:
        shape = evolve(shape, trace=evolve(shape.trace, skip=history))
    if block.has("per_load") and not service.has_load:
        block.error("per_load", "per_load needs the service to have a load")
    use = UseSpec(shape=shape, per_load=block.number("per_load") or 0.0)
    if (startup := block.block("startup")) is None:
        return use
    startup.allow(("add", "lasts"))
    startup.require("add")
    startup.require("lasts")
    adds, lasts = startup.number("add") or 0.0, startup.duration("lasts") or 0.0
    return evolve(use, startup_adds=adds, startup_lasts=lasts)


def without_use(setups: Sequence[Setup], services: Mapping[str, Service]) -> Iterator[str]:
    """A warning for each sizing policy that will get no data."""
    known = {key for service in services.values() for key in service.sizes}
    for policy in (each for setup in setups for each in setup.sizing):
        if (key := size_of(policy)) not in known:
            form = f'task "{key[0].task}" {{ {resource_name(key[1])} {{ base = 100 }} }}'
            where = f"a service for {'/'.join(key[0][:3])} needs {form}"
            yield f'policy "{policy.name}" gets no use to go by: {where}'
