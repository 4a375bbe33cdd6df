"""Reads the `behavior`, `scale_to_zero` and `fallback` blocks.

They are strict even in a jobspec: a misspelt key would leave a safeguard off without a word.
"""

from collections.abc import Sequence

from attrs import evolve

from autoscaler.config.reader import Reader
from autoscaler.decide import behavior
from autoscaler.decide.policy import Check

_MOST_LIMITS = 10
_LONGEST_STABLE_WINDOW = 3600.0


def read_behavior(policy: Reader) -> behavior.Behavior | None:
    if (block := policy.block("behavior")) is None:
        return None
    block.allow(("scale_up", "scale_down", "panic"), strict=True)
    return behavior.Behavior(
        up=_read_way(block.block("scale_up"), behavior.UP),
        down=_read_way(block.block("scale_down"), behavior.DOWN),
        panic=_read_panic(block.block("panic")),
    )


def read_to_zero(policy: Reader, low: int) -> behavior.ToZero | None:
    if (block := policy.block("scale_to_zero")) is None:
        return None
    block.allow(("idle_period", "activation_threshold"), strict=True)
    zero = behavior.ToZero(
        idle_period=_span(block, "idle_period", behavior.ToZero().idle_period),
        activation_threshold=block.number("activation_threshold") or 0.0,
    )
    if low > 0:
        block.warn("", f"it has no effect, since min is {low}; set min = 0")
    return None if low > 0 else zero


def read_fallback(check: Reader) -> behavior.Fallback | None:
    if (block := check.block("fallback")) is None:
        return None
    block.allow(("after_failures", "count", "at_least_current", "on_no_data"), strict=True)
    at_least_current = block.flag("at_least_current")
    if not (block.has("count") or at_least_current or block.is_deferred("at_least_current")):
        block.error("count", "count, or at_least_current = true, is required")
    return behavior.Fallback(
        after_failures=block.integer("after_failures", least=1)
        or behavior.Fallback().after_failures,
        count=block.integer("count") or 0,
        at_least_current=bool(at_least_current),
        on_no_data=bool(block.flag("on_no_data")),
    )


def warn_of_idle_thresholds(block: Reader, checks: Sequence[tuple[Check, Reader]]) -> None:
    for check, written in checks:
        if check.activation_threshold is not None and not block.has("scale_to_zero"):
            written.warn("activation_threshold", "it has no effect without a scale_to_zero block")


def _read_way(block: Reader | None, default: behavior.ScalingRules) -> behavior.ScalingRules:
    if block is None:
        return default
    block.allow(("stabilization_window", "limit", "select", "disabled"), strict=True)
    limits = block.blocks("limit")
    if len(limits) > _MOST_LIMITS:
        block.error("limit", f"there are {len(limits)} limits, and {_MOST_LIMITS} is the most")
    return evolve(
        default,
        window=_span(block, "stabilization_window", default.window),
        limits=tuple(map(_read_limit, limits[:_MOST_LIMITS])) or default.limits,
        select=block.choice("select", ("max", "min")) or default.select,
        disabled=bool(block.flag("disabled")),
    )


def _read_limit(block: Reader) -> behavior.RateLimit:
    block.allow(("count", "percent", "period"), strict=True)
    block.require("period")
    if block.has("count") == block.has("percent"):
        block.error("", "exactly one of count and percent is required")
    if (percent := block.number("percent", most=1e6)) == 0:
        block.error("percent", "percent must be above 0; to allow no change, set disabled = true")
    period = _span(block, "period", 1.0, positive=True)
    return behavior.RateLimit(period=period, count=block.integer("count", least=1), percent=percent)


def _read_panic(block: Reader | None) -> behavior.Panic | None:
    if block is None:
        return None
    block.allow(("window", "stable_window", "threshold"), strict=True)
    stable = _span(block, "stable_window", behavior.Panic().stable_window, positive=True)
    window = _span(block, "window", stable / 10, positive=True)
    if stable > _LONGEST_STABLE_WINDOW:
        block.error("stable_window", "stable_window must be at most 1h")
    if window > stable:
        block.error("window", "window must not be longer than stable_window")
    threshold = block.number("threshold")
    if threshold is not None and not 1 < threshold <= 10:
        block.error(
            "threshold", "threshold is a multiple of the running count: above 1, and at most 10"
        )
    return behavior.Panic(
        window=window, stable_window=stable, threshold=threshold or behavior.Panic().threshold
    )


def _span(block: Reader, key: str, default: float, *, positive: bool = False) -> float:
    if (seconds := block.duration(key)) is None:
        return default
    if seconds > behavior.LONGEST or (positive and seconds == 0):
        block.error(key, f"{key} must be {'longer than zero, and ' * positive}at most 24h")
    return seconds
