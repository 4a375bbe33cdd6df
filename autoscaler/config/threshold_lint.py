"""Traps of the `threshold` strategy: bands that never fire, always fire, or veto each other."""

import math
from collections.abc import Sequence

from autoscaler.config.reader import Reader
from autoscaler.config.rules import Rules
from autoscaler.decide.policy import Check
from autoscaler.decide.settings import BadSetting
from autoscaler.decide.strategies import Threshold


def lint_threshold(rule: Threshold, check: Check, block: Reader, rules: Rules) -> None:
    key, driver = "within_bounds_trigger", rules.source(check.source)
    trigger = f"{key} is {rule.trigger}{'' if block.has(key) else ' by default'}"
    if check.window == 0 and rule.trigger != 1:
        block.error(key, f"{trigger}, but an instant query gives one point; set it to 1")
    elif driver and not driver.has_history and rule.trigger > 1:
        why = f"{driver.name} gives one point, so it never fires; set it to 1"
        block.warn(key, f"{trigger}, but {why}")
    elif driver:
        config = rules.sources.get(check.source, {})
        if lack := driver.too_few_points(check, config, rule.trigger):
            block.warn(key, f"{trigger}, but {lack}")
    if rule.lower >= rule.upper:
        block.warn("lower_bound", "lower_bound is not below upper_bound, so it never fires")
    elif rule.lower == 0 and rule.upper == math.inf and _step(rule) and not check.schedule:
        end = "max" if _step(rule) > 0 else "min"
        why = f"which even an idle service reaches, so it steps to {end} and stays there"
        block.warn("lower_bound", f"lower_bound is 0, {why}")


def warn_of_vetoes(checks: Sequence[tuple[Check, Reader]], rules: Rules) -> None:
    """A threshold votes "none" whenever it does not fire, and that blocks a scale-in."""
    parsed = [(check, block, _threshold(check, rules)) for check, block in checks]
    shrinkers = [(check, rule) for check, _, rule in parsed if not (rule and _only_grows(rule))]
    for check, block, rule in parsed:
        mates = [
            other for other, _ in shrinkers if other is not check and other.group == check.group
        ]
        if rule is None or check.schedule or (check.group and mates):
            continue
        for other, other_rule in shrinkers:
            if other is not check and (_only_grows(rule) or _above(check, rule, other, other_rule)):
                fix = "give both the same group"
                block.warn("", f'it vetoes every scale-in by check "{other.name}"; {fix}')
                break


def warn_of_ceilings(checks: Sequence[tuple[Check, Reader]], rules: Rules) -> None:
    """A share can reach 100 and pass it, and an upper bound stops growth just when it does."""
    shares = [
        (check, block, rule)
        for check, block in checks
        if rules.driver("apm", check.source) == "nomad-apm" and "allocated" in (check.query or "")
        if (rule := _threshold(check, rules))
    ]
    highest = {check.query: rule for check, _, rule in sorted(shares, key=lambda s: s[2].upper)}
    for check, block, rule in shares:
        grows = _step(rule) > 0 and 0 < rule.lower < rule.upper
        if grows and rule is highest[check.query] and rule.upper <= 100:
            why = "so it stops growing under the heaviest load, which reads 100 or more"
            block.warn("strategy", f"upper_bound is {rule.upper:g}, {why}; leave upper_bound out")


def _step(rule: Threshold) -> float:
    return rule.delta or rule.percentage or 0


def _threshold(check: Check, rules: Rules) -> Threshold | None:
    if rules.driver("strategy", check.strategy) != "threshold":
        return None
    try:
        return Threshold.parse(check.strategy_config)
    except BadSetting:
        return None


def _only_grows(rule: Threshold) -> bool:
    return rule.value is None and _step(rule) >= 0


def _above(check: Check, rule: Threshold, other: Check, other_rule: Threshold | None) -> bool:
    same_metric = (check.source, check.query) == (other.source, other.query)
    return same_metric and other_rule is not None and rule.lower >= other_rule.upper
