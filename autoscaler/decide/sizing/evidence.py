"""Whether a task's samples are enough to shrink it on, and how sure the advice is."""

import math

from autoscaler.decide.sizing.profile import Profile
from autoscaler.decide.sizing.usage import Usage
from autoscaler.decide.sizing.values import STEP, Confidence, SizingRule, TaskSize
from autoscaler.text.duration import span

NO_SAMPLE = "there is no recent sample of its use"
_DAY = 86_400.0
# A sample is read up to a step and a half after its time, and one read may fail.
_STALE_AFTER = 3 * STEP
# The recent part has to show every hour of the day. Of the rest, a day may be lost.
_RECENT_COVERAGE, _WHOLE_COVERAGE = 0.95, 0.8
# A daily job gives so many in a week, however short its runs.
_LEAST_SAMPLES_OF_RUNS = 6
# Less than a day, or a job that is released daily would never shrink.
_AFTER_A_RELEASE = 6 * 3600.0


def missing(usage: Usage, use: Profile, task: TaskSize, rule: SizingRule, now: float) -> str:
    """What keeps the task from shrinking, or nothing."""
    if not task.runs_to_an_end and now - usage.newest > _STALE_AFTER:
        return f"its last sample is {_about(now - usage.newest)} old"
    if usage.history < rule.evaluate_after:
        return (
            f"it has {_about(usage.history)} of the {span(rule.evaluate_after)} of history needed"
        )
    # As from a driver that does not measure it.
    if use.peak == 0:
        return "its samples are all zero"
    gaps = _too_few_runs(usage, rule) if task.runs_to_an_end else _gaps(usage, rule)
    return gaps or _too_new(usage, use, task, rule)


def confidence(usage: Usage, *, is_missing: bool) -> Confidence:
    if is_missing or usage.history < 3 * _DAY:
        return Confidence.LOW
    return Confidence.MEDIUM if usage.history < 7 * _DAY - 3600 else Confidence.HIGH


def _gaps(usage: Usage, rule: SizingRule) -> str:
    if (share := usage.coverage(rule.evaluate_after)) < _RECENT_COVERAGE:
        return f"{1 - share:.0%} of its samples of the last {span(rule.evaluate_after)} are missing"
    if (share := usage.coverage()) < _WHOLE_COVERAGE:
        return f"{1 - share:.0%} of its samples are missing"
    return ""


def _too_few_runs(usage: Usage, rule: SizingRule) -> str:
    needed = min(_LEAST_SAMPLES_OF_RUNS, math.ceil(rule.evaluate_after / STEP))
    if usage.samples < needed:
        return f"its runs have given {usage.samples} of the {needed} samples needed"
    return ""


def _too_new(usage: Usage, use: Profile, task: TaskSize, rule: SizingRule) -> str:
    wait = rule.evaluate_after if use.drop else min(rule.evaluate_after, _AFTER_A_RELEASE)
    if task.released is not None and usage.newest - task.released < wait:
        return f"it has less than {span(wait)} of history since its last release"
    return ""


def _about(seconds: float) -> str:
    """Rounded down, so that too little never reads as enough."""
    unit = 3600 if seconds >= 2 * 3600 else 60
    return span(seconds // unit * unit)
