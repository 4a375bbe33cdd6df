"""Makes a task's line from what was seen of it. The advice is the agent's recommender's."""

import math
from collections.abc import Mapping

from attrs import evolve

from autoscaler.decide.sizing.recommender import advise
from autoscaler.decide.sizing.usage import Usage
from autoscaler.decide.sizing.values import Advice, Confidence, Resource, SizingRule, TaskSize
from autoscaler.rightsize.inventory import Task
from autoscaler.rightsize.observations import Observed
from autoscaler.rightsize.views import Chart, ResourceLine, TaskLine

CHART_POINTS = 168


def line_of(
    task: Task, seen: Mapping[Resource, Observed], rule: SizingRule, now: float
) -> TaskLine:
    advice = {each: _advice(task, each, seen[each], rule, now) for each in Resource}
    lines = {each: _line(task, each, seen[each], advice[each]) for each in Resource}
    return TaskLine(
        **task.key._asdict(),
        allocations=len(task.running),
        at_risk=advice[Resource.MEMORY].at_risk,
        kills=len(task.kills or ()),
        memory=lines[Resource.MEMORY],
        cpu=lines[Resource.CPU],
        memory_max=task.spec.memory_max,
    )


def chart_of(task: Task, resource: Resource, seen: Observed, start: float, end: float) -> Chart:
    use: list[float | None] = [None] * CHART_POINTS
    reserved, width = list(use), (end - start) / CHART_POINTS
    for time, value, size in seen.samples:
        index = min(max(math.ceil((time - start) / width) - 1, 0), CHART_POINTS - 1)
        if (use[index] or 0) <= value < math.inf:
            use[index], reserved[index] = value, size
    unit, kills = _unit(task, resource, seen), task.kills if resource is Resource.MEMORY else ()
    return Chart(
        [_shown(each, unit) for each in use],
        [_shown(each, unit) for each in reserved],
        [each.time for each in kills or () if each.time >= start],
    )


def _advice(task: Task, resource: Resource, seen: Observed, rule: SizingRule, now: float) -> Advice:
    size = _size(task, resource, seen)
    if not size.reserved:
        why = "it runs nowhere, so the MHz of its cores are not known"
        return Advice(size=0, reason=why, confidence=Confidence.NONE, missing=why)
    usage, missing = Usage(resource), seen.missing
    usage.observe(seen.samples)
    kills = task.kills if resource is Resource.MEMORY else ()
    for kill in kills or ():
        usage.killed(kill)
    if kills is None:
        missing = missing or "its memory kills could not be read"
    advice = advise(usage, size, rule, now)
    if seen.is_fleeting and advice.size > size.reserved:
        advice = evolve(advice, size=size.reserved, reason="one reading may be a passing burst")
    if not missing:
        return advice
    return evolve(
        advice,
        size=max(advice.size, size.reserved),
        reason=f"it stays, as {missing}" if advice.size < size.reserved else advice.reason,
        confidence=Confidence.LOW if advice.confidence != Confidence.NONE else Confidence.NONE,
        missing=missing,
    )


def _size(task: Task, resource: Resource, seen: Observed) -> TaskSize:
    spec = task.spec
    size = evolve(spec.size(resource), released=task.released, has_page_cache=seen.has_page_cache)
    if resource is Resource.CPU and spec.cores:
        mhz = spec.cores * _unit(task, resource, seen)
        return evolve(size, reserved=mhz, limit=mhz)
    granted = [each.granted.memory_limit for each in task.running]
    if resource is Resource.MEMORY and spec.memory_max > 0 and set(granted) == {spec.memory}:
        return evolve(size, limit=spec.memory)
    return size


def _unit(task: Task, resource: Resource, seen: Observed) -> int:
    """The MHz of its slowest core, for a task that reserves cores, or 0 if that is not known."""
    if resource is Resource.MEMORY or not task.spec.cores:
        return 1
    cpus = (each.granted.cpu for each in task.running)
    speeds = [each.shares // len(each.pinned) for each in cpus if each.pinned]
    last = seen.samples[-1].reserved if seen.samples else None
    return min(speeds, default=int((last or 0) // task.spec.cores))


def _line(task: Task, resource: Resource, seen: Observed, advice: Advice) -> ResourceLine:
    unit, cores = _unit(task, resource, seen), resource is Resource.CPU and task.spec.cores
    reserved = cores or task.spec.size(resource).reserved
    advised = max(math.ceil(advice.size / unit), 1) if unit else reserved
    return ResourceLine(
        unit="cores" if cores else resource.unit,
        reserved=reserved,
        typical=_shown(advice.typical, unit),
        peak=_shown(advice.peak, unit),
        advice=advised,
        confidence=advice.confidence,
        reason=advice.reason,
        missing=advice.missing,
        saving=(reserved - advised) * unit * len(task.holders),
    )


def _shown(amount: float | None, unit: int) -> float | None:
    if amount is None or not unit:
        return None
    return round(amount) if unit == 1 else round(amount / unit, 2)
