"""Guesses what each query measures, from what its checks' strategies do with the answer."""

import math
from collections.abc import Sequence

from attrs import frozen

from autoscaler.decide.strategies import Adaptive, Rule, TargetValue, Threshold

CAPACITY = 100
"""Of one instance. With this, the load on each is also its percentage of use."""
AIMED_AT = 70
"""The load on each instance at which a metric meets its target."""
_GROWS_AT, _SHRINKS_AT = 80, 40


@frozen
class Guess:
    """The keys of a `metric` block, and the reason for them."""

    why: str
    measures: str
    scale: float = 1.0
    max: float | None = None


def guess(rules: Sequence[Rule], low: int, peak: int) -> Guess:
    """For one query. The count should go from `low` to `peak` and back."""
    for rule in rules:
        if isinstance(rule, Adaptive):
            why = f"the total load, of which one instance takes {rule.capacity:g}"
            return Guess(why, "load", rule.capacity / CAPACITY)
        if isinstance(rule, TargetValue) and rule.target > 0:
            why = f"a figure for each instance, which is {rule.target:g} at {AIMED_AT}% of capacity"
            return Guess(why, "utilization", rule.target / AIMED_AT)
    if bands := [rule for rule in rules if isinstance(rule, Threshold)]:
        return _for_thresholds(bands, low, peak)
    return Guess("the number of instances that the load needs", "needed")


def _for_thresholds(bands: Sequence[Threshold], low: int, peak: int) -> Guess:
    def grows(band: Threshold) -> bool:
        return (
            band.value > low if band.value is not None else (band.delta or band.percentage or 0) > 0
        )

    up, down = [b for b in bands if grows(b)], [b for b in bands if not grows(b)]
    if floors := [band.lower for band in up if band.lower > 0]:
        # Past the last band, a rising metric would stop the growth.
        top = max(band.upper for band in up)
        most = None if math.isinf(top) else top - (top - max(floors)) / 10
        why = f"a figure that passes {min(floors):g} at {_GROWS_AT}% of capacity"
        return Guess(why, "utilization", min(floors) / _GROWS_AT, most)
    if ceilings := [band.upper for band in up if 0 < band.upper < math.inf]:
        why = f"room to spare, which stays below {max(ceilings):g} until {peak} instances run"
        return Guess(why, "running", max(ceilings) / (peak - 0.5))
    if ceilings := [band.upper for band in down if 0 < band.upper < math.inf]:
        why = f"a figure that falls below {max(ceilings):g} at {_SHRINKS_AT}% of capacity"
        return Guess(why, "utilization", max(ceilings) / _SHRINKS_AT)
    if floors := [band.lower for band in down if band.lower > 0]:
        why = f"room to spare, which passes {min(floors):g} once more than {low} instances run"
        return Guess(why, "running", min(floors) / (low + 0.5))
    return Guess("how busy the instances are, in percent", "utilization")
