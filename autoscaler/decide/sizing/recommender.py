"""Advises a task's size from its use."""

import math
import statistics

from autoscaler.decide.sizing.usage import MEMORY_SPAN, Usage
from autoscaler.decide.sizing.values import STEP, Advice, Confidence, SizingRule, TaskSize


def advise(usage: Usage, task: TaskSize, rule: SizingRule, now: float) -> Advice:
    if not (uses := usage.uses()):
        why = "there is no sample of its use"
        return Advice(size=task.reserved, reason=why, confidence=Confidence.NONE, missing=why)
    peak, missing = max(uses), ""
    if len(uses) * STEP < rule.evaluate_after:
        missing = "it has too little history"
    elif now - usage.newest > 4 * STEP and not task.runs_to_an_end:
        missing = "its latest sample is old"
    kills = [each.limit for each in usage.kills if now - each.time < MEMORY_SPAN]
    size = math.ceil(max(10, 1.15 * peak, 1.25 * max(kills, default=0)))
    if abs(size - task.reserved) < 0.1 * task.reserved or (missing and size < task.reserved):
        size = task.reserved
    return Advice(
        size=size,
        reason=f"its use peaks at {peak:.0f} {usage.resource.unit}",
        confidence=Confidence.LOW,
        typical=statistics.median(uses),
        peak=peak,
        at_risk=any(limit >= (task.limit or math.inf) for limit in kills),
        missing=missing,
    )
