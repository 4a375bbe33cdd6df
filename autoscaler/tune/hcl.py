"""Writes a policy as the `scaling` block that means it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

import attrs

from autoscaler.config.policy import job_policy_name
from autoscaler.decide.behavior import DOWN, UP, Behavior, ScalingRules
from autoscaler.decide.policy import DEFAULT_WARMUP, Check, OnError, Policy
from autoscaler.decide.schedule import Schedule
from autoscaler.decide.strategies import RULES
from autoscaler.text.duration import format_duration
from autoscaler.tune.subject import TunedPolicy

_Lines = Sequence[str]
_Value = str | float | Decimal | bool | None

# Any other key has no effect, and may be a misplaced secret.
_TARGET_KEYS = ("Namespace", "Job", "Group", "settle_timeout")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}


def as_hcl(subject: TunedPolicy, policy: Policy) -> str:
    """In the form that it came in: for a jobspec's group, or for a policy file."""
    in_job, defaults = policy.origin == "nomad", subject.scenario.setup.config.policy.timeouts
    target = {key: policy.target_config.get(key) for key in _TARGET_KEYS}
    implied = (
        in_job
        and policy.target == "nomad-target"
        and job_policy_name(policy.target_config) == policy.name
        and not target["settle_timeout"]
    )
    timeouts = {
        step: format_duration(seconds)
        for step, seconds in attrs.asdict(policy.timeouts).items()
        if seconds != getattr(defaults, step)
    }
    body = _block(
        "policy",
        {
            "evaluation_interval": format_duration(policy.interval),
            "cooldown": format_duration(policy.cooldown),
            "cooldown_on_scale_up": format_duration(policy.cooldown_on_scale_up),
        },
        _schedule(policy.schedule),
        _block("timeouts", timeouts) if timeouts else (),
        _behavior(policy.behavior) if policy.behavior else (),
        _to_zero(policy),
        *(_check(check, subject.drivers[check.strategy]) for check in policy.checks),
        () if implied else _block(f"target {quoted(policy.target)}", target),
    )
    kind = None if in_job and policy.type == "horizontal" else policy.type
    keys: dict[str, _Value] = {"enabled": True, "type": kind, "min": policy.min, "max": policy.max}
    head = "scaling" if in_job else f"scaling {quoted(policy.name)}"
    return "".join(f"{line}\n" for line in _block(head, keys, body))


def quoted(text: str) -> str:
    """Nothing in it can end the string, begin a template or steer a terminal."""

    def escaped(mark: str) -> str:
        code = ord(mark)
        if mark in _ESCAPES or mark.isprintable():
            return _ESCAPES.get(mark, mark)
        return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"

    return '"' + "".join(map(escaped, text)).replace("${", "$${").replace("%{", "%%{") + '"'


def _check(check: Check, driver: str) -> _Lines:
    window = "instant" if check.window == 0 else format_duration(check.window)
    strategy = {
        key: Decimal(text) if _PLAIN_NUMBER.fullmatch(text) else text
        for key in RULES[driver].KEYS
        if (text := check.strategy_config.get(key))
    }
    return _block(
        f"check {quoted(check.name)}",
        {
            "source": None if (check.query, check.source) == (None, "nomad-apm") else check.source,
            "query": check.query,
            "query_window": None if check.window == 60 else window,
            "query_window_offset": format_duration(check.offset) if check.offset else None,
            "warmup": None if check.warmup == DEFAULT_WARMUP else format_duration(check.warmup),
            "group": check.group or None,
            "on_error": None if check.on_error is OnError.HOLD_DOWN else check.on_error.value,
            "activation_threshold": check.activation_threshold,
        },
        _schedule(check.schedule),
        _block("fallback", attrs.asdict(check.fallback)) if check.fallback else (),
        _block(f"strategy {quoted(check.strategy)}", strategy),
    )


def _schedule(schedule: Schedule | None) -> _Lines:
    if schedule is None:
        return ()
    keys = {
        "start": schedule.start,
        "end": schedule.end,
        "duration": format_duration(schedule.duration) if schedule.duration else None,
        "timezone": schedule.timezone.key if schedule.timezone else None,
    }
    return _block("schedule", keys)


def _behavior(behavior: Behavior) -> _Lines:
    blocks = [_way("scale_up", behavior.up, UP), _way("scale_down", behavior.down, DOWN)]
    if panic := behavior.panic:
        keys: dict[str, _Value] = {
            "window": format_duration(panic.window),
            "stable_window": format_duration(panic.stable_window),
            "threshold": panic.threshold,
        }
        blocks.append(_block("panic", keys))
    return _block("behavior", {}, *blocks)


def _way(name: str, way: ScalingRules, default: ScalingRules) -> _Lines:
    keys: dict[str, _Value] = {
        "stabilization_window": format_duration(way.window),
        "select": None if way.select == default.select else way.select,
        "disabled": way.disabled or None,
    }
    limits = (
        _block(
            "limit", {"count": n.count, "percent": n.percent, "period": format_duration(n.period)}
        )
        for n in (() if way.limits == default.limits else way.limits)
    )
    return _block(name, keys, *limits)


def _to_zero(policy: Policy) -> _Lines:
    if (zero := policy.to_zero) is None:
        return ()
    idle, threshold = format_duration(zero.idle_period), zero.activation_threshold or None
    return _block("scale_to_zero", {"idle_period": idle, "activation_threshold": threshold})


def _block(head: str, keys: Mapping[str, _Value], *blocks: _Lines) -> _Lines:
    parts = filter(None, (list(_attributes(keys)), *blocks))
    body = [line and f"  {line}" for part in parts for line in ("", *part)][1:]
    return [f"{head} {{", *body, "}"] if body else [f"{head} {{}}"]


def _attributes(keys: Mapping[str, _Value]) -> Iterator[str]:
    given = {key: value for key, value in keys.items() if value is not None}
    width = max(map(len, given), default=0)
    for key, value in given.items():
        text = quoted(value) if isinstance(value, str) else str(value).lower().removesuffix(".0")
        yield f"{key:<{width}} = {text}"
