"""The settings that a search may change in a policy, and the values worth trying for each."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from attrs import evolve, frozen

from autoscaler.decide import settings
from autoscaler.decide.behavior import LONGEST
from autoscaler.decide.policy import Check, Policy
from autoscaler.text.duration import format_duration
from autoscaler.tune.subject import DRIVEN, TunedPolicy

Value = float | None
"""None leaves a limit out."""

# It trades cost for shortage: the higher it is, the fewer instances.
_DIALS = ("target",)
_STEP_LIMITS = ("max_scale_up", "max_scale_down")


@frozen(kw_only=True)
class Knob:
    """A setting that the search may change, with the values to try."""

    values: Sequence[Value]
    """The first is the likeliest to do well: up at once, and down in small steps."""
    turn: Callable[[Policy, Value], Policy]


def knobs_of(subject: TunedPolicy, typical: float, pace: float | None = None) -> list[Knob]:
    """`typical` is the number of instances that the load needs on average.

    `pace` is the mean time between actions that a limit on them asks for.
    """
    policy, found = subject.policy, []
    waits = _waits(pace, 0.25, 0.5, 0.75, 1, 1.5, 2) if pace else []
    if policy.behavior and not policy.behavior.down.disabled:
        found.append(_window("down", (900, 120, 300, 600, 1800, 3600, *waits)))
    if any(_tuned(subject, check, _STEP_LIMITS) for check in policy.checks):
        down = _counts(typical, 0.05, 0, 0.1, 0.2, 0.4)
        found.append(_step_limit(subject, "max_scale_down", [*down, None]))
        found.append(_step_limit(subject, "max_scale_up", [None, *_counts(typical, 1, 0.4, 0.15)]))
    # Together as well, since a change to either alone may only make the other one matter.
    found.append(_cooldown(policy, (300, 600, *waits), "cooldown", "cooldown_on_scale_up"))
    found.append(_cooldown(policy, (120, 300, 600, 1800, *waits), "cooldown"))
    found.append(_cooldown(policy, (300, 600, 1800, *waits), "cooldown_on_scale_up"))
    if policy.behavior and not policy.behavior.up.disabled:
        found.append(_window("up", (0, 120, 300)))
    return found


def calm_versions(subject: TunedPolicy, pace: float, policy: Policy) -> list[Policy]:
    """Versions that act seldom, and so in whole steps. The first waits `pace` after each action."""
    for key in _STEP_LIMITS:
        policy = _step_limit(subject, key, ()).turn(policy, None)
    both = _cooldown(
        policy, (pace + policy.interval, *_waits(pace, 0.5)), "cooldown", "cooldown_on_scale_up"
    )
    found = [both.turn(policy, value) for value in both.values[1:]]
    if policy.behavior and not policy.behavior.down.disabled:
        # Unlike a cooldown, a window holds up no growth.
        found.append(_window("down", ()).turn(policy, *_waits(pace, 2)))
    return found


def dials_of(subject: TunedPolicy) -> dict[int, tuple[str, float]]:
    """By the index of the check, the key and its value as written."""
    checks = enumerate(subject.policy.checks)
    dials = ((n, key, check) for n, check in checks for key in _tuned(subject, check, _DIALS))
    written = {n: (key, settings.number(c.strategy_config, key) or 0) for n, key, c in dials}
    return {n: dial for n, dial in written.items() if dial[1] > 0}


def dialled(policy: Policy, dials: Mapping[int, tuple[str, float]], factor: float) -> Policy:
    """All targets move together, since their ratio is the author's knowledge of the service."""
    checks = list(policy.checks)
    for index, (key, written) in dials.items() if factor != 1 else ():
        checks[index] = _with_key(checks[index], key, f"{Decimal(f'{written * factor:.3g}'):f}")
    return evolve(policy, checks=tuple(checks))


def put_back(
    policy: Policy, written: Policy, dials: Mapping[int, tuple[str, float]]
) -> Iterator[Policy]:
    """Versions of `policy` with one setting as written. The targets count as one."""

    def with_keys(keys: Mapping[int, str]) -> Policy:
        checks = list(policy.checks)
        for index, key in keys.items():
            text = written.checks[index].strategy_config.get(key)
            checks[index] = _with_key(checks[index], key, text)
        return evolve(policy, checks=tuple(checks))

    yield with_keys({index: key for index, (key, _) in dials.items()})
    yield from (with_keys({n: key}) for n in range(len(policy.checks)) for key in _STEP_LIMITS)
    yield evolve(policy, cooldown=written.cooldown)
    yield evolve(policy, cooldown_on_scale_up=written.cooldown_on_scale_up)
    if policy.behavior and written.behavior:
        yield evolve(policy, behavior=evolve(policy.behavior, up=written.behavior.up))
        yield evolve(policy, behavior=evolve(policy.behavior, down=written.behavior.down))


def settings_as_json(subject: TunedPolicy, policy: Policy) -> dict[str, object]:
    """What the search may have changed, under the keys of the config. A public format."""

    def of_check(check: Check) -> dict[str, object]:
        driver, config = subject.drivers[check.strategy], check.strategy_config
        found: dict[str, object] = {"name": check.name, "strategy": driver}
        found |= {key: settings.number(config, key) for key in _tuned(subject, check, _DIALS)}
        limits = _tuned(subject, check, _STEP_LIMITS)
        return found | {key: settings.integer(config, key) for key in limits}

    behavior = None
    if policy.behavior:
        ways = {"scale_up": policy.behavior.up, "scale_down": policy.behavior.down}
        behavior = {key: {"stabilization_window_seconds": way.window} for key, way in ways.items()}
    return {
        "cooldown_seconds": policy.cooldown,
        "cooldown_on_scale_up_seconds": policy.cooldown_on_scale_up,
        "behavior": behavior,
        "checks": [of_check(check) for check in policy.checks],
    }


def settings_of(subject: TunedPolicy, policy: Policy) -> dict[str, str]:
    """What the search may have changed, for a reader."""
    found = {}
    for number, check in enumerate(policy.checks, 1):
        alike = sum(each.name == check.name for each in policy.checks) > 1
        prefix = f"{check.name}{f' ({number})' * alike}: " * (len(policy.checks) > 1)
        for key in _tuned(subject, check, (*_DIALS, *_STEP_LIMITS)):
            found[prefix + key] = check.strategy_config.get(key) or "none"
    found["cooldown"] = format_duration(policy.cooldown)
    found["cooldown_on_scale_up"] = format_duration(policy.cooldown_on_scale_up)
    if policy.behavior:
        found["scale_up window"] = format_duration(policy.behavior.up.window)
        found["scale_down window"] = format_duration(policy.behavior.down.window)
    return found


def _tuned(subject: TunedPolicy, check: Check, keys: Sequence[str]) -> list[str]:
    return [key for key in keys if key in DRIVEN[subject.drivers[check.strategy]]]


def _counts(typical: float, *shares: float) -> list[Value]:
    return list(dict.fromkeys(max(round(typical * share), 1) for share in shares))


def _waits(pace: float, *shares: float) -> list[float]:
    """In whole minutes, and no longer than a window may be."""
    return [min(math.ceil(pace * share / 60) * 60, LONGEST) for share in shares]


def _cooldown(policy: Policy, spans: Sequence[float], *keys: str) -> Knob:
    # Each ends between two ticks. One that ended on a tick would be decided by latency.
    values = [(math.ceil(span / policy.interval) - 0.5) * policy.interval for span in spans]
    shortest = 0.0 if policy.behavior else policy.interval / 2

    def turn(policy: Policy, value: Value) -> Policy:
        changes: dict[str, Any] = dict.fromkeys(keys, value)
        return evolve(policy, **changes)

    return Knob(values=[round(each, 3) for each in (shortest, *values)], turn=turn)


def _window(way: str, values: Sequence[float]) -> Knob:
    def turn(policy: Policy, value: Value) -> Policy:
        assert policy.behavior
        changed = evolve(getattr(policy.behavior, way), window=float(value or 0))
        return evolve(policy, behavior=evolve(policy.behavior, **{way: changed}))

    return Knob(values=values, turn=turn)


def _step_limit(subject: TunedPolicy, key: str, values: Sequence[Value]) -> Knob:
    def limited(value: Value, check: Check) -> Check:
        # A limit of 0 forbids that direction, which is no matter of cost.
        forbidden = settings.integer(check.strategy_config, key) == 0
        if forbidden or not _tuned(subject, check, _STEP_LIMITS):
            return check
        return _with_key(check, key, None if value is None else str(value))

    def turn(policy: Policy, value: Value) -> Policy:
        return evolve(policy, checks=tuple(map(partial(limited, value), policy.checks)))

    return Knob(values=values, turn=turn)


def _with_key(check: Check, key: str, text: str | None) -> Check:
    config = {**check.strategy_config, key: text}
    return evolve(check, strategy_config={k: v for k, v in config.items() if v is not None})
