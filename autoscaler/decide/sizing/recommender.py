"""Advises a task's size.

`usage.py` keeps its samples, `profile.py` sums them up, and `needs.py` makes grounds for a size of
them. This weighs those against what the task has, and asks `evidence.py` whether it may shrink.
"""

import math
from collections.abc import Sequence

from autoscaler.decide.sizing import evidence, needs
from autoscaler.decide.sizing.needs import Need
from autoscaler.decide.sizing.usage import SPAN, Usage
from autoscaler.decide.sizing.values import Advice, Confidence, Resource, SizingRule, TaskSize

# Nomad takes as little as 1 MHz and 10 MB, at which few programs can start.
_FLOOR = {Resource.CPU: 20, Resource.MEMORY: 32}
# A proxy or a log shipper is idle until its group is busy, and its group fails with it.
_FLOORS_FOR_A_SIDECAR = 2
_NOMADS_LEAST = {Resource.CPU: 1, Resource.MEMORY: 10}
# A resize restarts the task, which less than this is not worth.
_LEAST_CHANGE = 0.1
_LEAST_CUT_IN_UNITS = 16


def advise(usage: Usage, task: TaskSize, rule: SizingRule, now: float) -> Advice:
    """It depends on nothing but its arguments, so an agent that reads the week again agrees."""
    use = usage.profile(task.released) if now - usage.newest < SPAN else None
    grounds = list(needs.of_use(usage, use, task, rule)) if use else []
    is_full = usage.resource is Resource.MEMORY and bool(use and needs.is_at_its_limit(use, task))
    if task.has_page_cache:
        grounds, is_full = [each._replace(least=0) for each in grounds], False
    grounds += needs.of_events(usage, use, task, now)
    missing = evidence.missing(usage, use, task, rule, now) if use else evidence.NO_SAMPLE
    unmet = [each for each in grounds if task.reserved < each.least]
    if unmet:
        size, reason = _grown(unmet, task, usage.resource)
    elif missing:
        size, reason = task.reserved, missing
    else:
        size, reason = _cut(grounds, task, usage.resource)
    return Advice(
        size=size,
        reason=reason,
        confidence=evidence.confidence(usage, is_missing=bool(missing)) if use else Confidence.NONE,
        typical=use.median if use else None,
        peak=use.peak if use else None,
        at_risk=is_full or any(each.is_a_risk for each in unmet),
        missing=missing,
    )


def _grown(unmet: Sequence[Need], task: TaskSize, resource: Resource) -> tuple[int, str]:
    need = max(unmet)
    size = max(need.size, task.reserved * (1 + _LEAST_CHANGE), _NOMADS_LEAST[resource])
    return _whole(size), need.reason


def _cut(grounds: Sequence[Need], task: TaskSize, resource: Resource) -> tuple[int, str]:
    need = max(grounds)
    size, reason = _whole(need.size), need.reason
    if size < (floor := _FLOOR[resource] * (_FLOORS_FOR_A_SIDECAR if task.is_sidecar else 1)):
        what = "sidecar" if task.is_sidecar else "task"
        size, reason = floor, f"{reason}, and no {what} is cut below {floor} {resource.unit}"
    least_cut = max(task.reserved * _LEAST_CHANGE, _LEAST_CUT_IN_UNITS)
    return (size, reason) if task.reserved - size >= least_cut else (task.reserved, need.reason)


def _whole(size: float) -> int:
    """Rounded up, though not for the error in 100 * 1.1."""
    return math.ceil(round(size, 3))
