"""Writes a policy as the `scaling` block that means it."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal

import attrs

from autoscaler.config.hcl.writing import Literal, quoted
from autoscaler.config.policy import job_policy_name
from autoscaler.config.problems import Problems
from autoscaler.config.reader import Dialect, Reader
from autoscaler.decide.behavior import DOWN, UP, Behavior, ScalingRules
from autoscaler.decide.policy import DEFAULT_WARMUP, Check, OnError, Policy
from autoscaler.decide.strategies import RULES
from autoscaler.text.duration import format_duration
from autoscaler.tune.blocks import Block, block, lines_of
from autoscaler.tune.subject import TunedPolicy

_Keys = dict[str, Literal | None]

# Any other key has no effect, and may be a misplaced secret.
_TARGET_KEYS = ("Namespace", "Job", "Group")
_TARGET_OPTIONS = ("settle_timeout", "end_own_deployments")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")


def as_hcl(subject: TunedPolicy, policy: Policy) -> str:
    """In the form that it came in: for a jobspec's group, or for a policy file."""
    lines = lines_of(as_block(subject, policy), as_block(subject, subject.policy))
    return "".join(f"{line}\n" for line in lines)


def as_block(subject: TunedPolicy, policy: Policy) -> Block:
    """`policy` is the subject's, perhaps with other settings."""
    # The most lenient dialect, since it has been checked already.
    scaling = Reader(subject.draft.body, Problems(), Dialect.JOBSPEC)
    in_job = policy.origin == "nomad"
    kind = None if in_job and policy.type == "horizontal" else policy.type
    keys: _Keys = {"enabled": True, "type": kind, "min": policy.min, "max": policy.max}
    head = "scaling" if in_job else f"scaling {quoted(policy.name)}"
    (written,) = scaling.blocks("policy")
    return block(head, scaling, keys, _policy(subject, policy, written))


def _policy(subject: TunedPolicy, policy: Policy, written: Reader) -> Block:
    defaults = subject.scenario.setup.config.policy.timeouts
    timeouts: _Keys = {
        step: None if seconds == getattr(defaults, step) else format_duration(seconds)
        for step, seconds in attrs.asdict(policy.timeouts).items()
    }
    keys: _Keys = {
        "evaluation_interval": format_duration(policy.interval),
        "cooldown": format_duration(policy.cooldown),
        "cooldown_on_scale_up": format_duration(policy.cooldown_on_scale_up),
        "on_check_error": None,
    }
    if _follows_cooldown(subject.policy, policy, written):
        keys["cooldown_on_scale_up"] = None
    checks = zip(policy.checks, _checks_that_run(policy, written), strict=True)
    inherit = _is_computed(written, "on_check_error")
    return block(
        "policy",
        written,
        keys,
        *_schedules(written),
        block(
            "timeouts", written.block("timeouts"), timeouts, is_implied=not any(timeouts.values())
        ),
        _behavior(policy.behavior, written.block("behavior")) if policy.behavior else None,
        _to_zero(policy, written.block("scale_to_zero")),
        *(_check(c, subject.drivers[c.strategy], own, inherit) for c, own in checks),
        _target(policy, written.block("target", labelled=True)),
    )


def _is_computed(written: Reader, key: str) -> bool:
    return key in block("", written, {key: None}).expressions


def _follows_cooldown(before: Policy, policy: Policy, written: Reader) -> bool:
    """Whether writing `cooldown_on_scale_up` out would cut it loose from `cooldown`'s variable."""
    if written.has("cooldown_on_scale_up") or not _is_computed(written, "cooldown"):
        return False
    return before.cooldown == policy.cooldown == policy.cooldown_on_scale_up


def _checks_that_run(policy: Policy, written: Reader) -> Sequence[Reader]:
    found = written.blocks("check", labelled=True)
    # Of a jobspec's checks with one name, Nomad keeps the last.
    return (
        list({each.label: each for each in found}.values()) if policy.origin == "nomad" else found
    )


def _target(policy: Policy, written: Reader | None) -> Block:
    config = policy.target_config
    keys: _Keys = {key: config.get(key) for key in (*_TARGET_KEYS, *_TARGET_OPTIONS)}
    is_own = policy.origin == "nomad" and job_policy_name(config) == policy.name
    if is_own:
        # They are the jobspec's, which may take them from variables.
        keys |= {key: None for key in _TARGET_KEYS if not (written and written.has(key))}
    is_plain = policy.target == "nomad-target" and not any(map(config.get, _TARGET_OPTIONS))
    # A dry run is never tuned, but a variable may turn one on elsewhere.
    keys["dry-run"] = None
    return block(f"target {quoted(policy.target)}", written, keys, is_implied=is_own and is_plain)


def _check(check: Check, driver: str, written: Reader, inherits_on_error: bool) -> Block:
    window = "instant" if check.window == 0 else format_duration(check.window)
    strategy = {key: _typed(check.strategy_config.get(key)) for key in RULES[driver].KEYS}
    is_default = (
        not written.has("on_error") if inherits_on_error else check.on_error is OnError.HOLD_DOWN
    )
    fallback = check.fallback and attrs.asdict(check.fallback)
    return block(
        f"check {quoted(check.name)}",
        written,
        {
            "source": None if (check.query, check.source) == (None, "nomad-apm") else check.source,
            "query": check.query,
            "query_window": None if check.window == 60 else window,
            "query_window_offset": format_duration(check.offset) if check.offset else None,
            "warmup": None if check.warmup == DEFAULT_WARMUP else format_duration(check.warmup),
            "group": check.group or None,
            "on_error": None if is_default else check.on_error.value,
            "activation_threshold": check.activation_threshold,
        },
        *_schedules(written),
        block("fallback", written.block("fallback"), fallback) if fallback else None,
        block(
            f"strategy {quoted(check.strategy)}", written.block("strategy", labelled=True), strategy
        ),
    )


def _typed(text: str | None) -> Literal | None:
    return Decimal(text) if text and _PLAIN_NUMBER.fullmatch(text) else text or None


def _schedules(parent: Reader) -> Iterator[Block]:
    """From what was written, since the policy forgets a min that these variables make idle."""
    for each in parent.blocks("schedule"):
        keys: _Keys = {
            "start": each.text("start"),
            "end": each.text("end") or None,
            "duration": format_duration(lasts) if (lasts := each.duration("duration")) else None,
            "timezone": each.text("timezone") or None,
            "min": each.integer("min"),
        }
        yield block("schedule", each, keys)


def _behavior(behavior: Behavior, written: Reader | None) -> Block:
    assert written
    blocks = [
        _way("scale_up", behavior.up, UP, written.block("scale_up")),
        _way("scale_down", behavior.down, DOWN, written.block("scale_down")),
    ]
    if panic := behavior.panic:
        keys: _Keys = {
            "window": format_duration(panic.window),
            "stable_window": format_duration(panic.stable_window),
            "threshold": panic.threshold,
        }
        blocks.append(block("panic", written.block("panic"), keys))
    return block("behavior", written, {}, *blocks)


def _way(name: str, way: ScalingRules, default: ScalingRules, written: Reader | None) -> Block:
    keys: _Keys = {
        "stabilization_window": format_duration(way.window),
        "select": None if way.select == default.select else way.select,
        "disabled": way.disabled or None,
    }
    limits = [
        block(
            "limit",
            own,
            {"count": n.count, "percent": n.percent, "period": format_duration(n.period)},
        )
        for n, own in zip(way.limits, written.blocks("limit") if written else (), strict=False)
    ]
    # They replace the defaults together, so all are printed or none.
    is_implied = way.limits == default.limits and not any(each.expressions for each in limits)
    return block(name, written, keys, *(() if is_implied else limits))


def _to_zero(policy: Policy, written: Reader | None) -> Block | None:
    if written is None:
        return None
    # With a min above 0 it is idle, but a variable may lower that elsewhere.
    idle = policy.to_zero.idle_period if policy.to_zero else written.duration("idle_period")
    keys: _Keys = {
        "idle_period": None if idle is None else format_duration(idle),
        "activation_threshold": written.number("activation_threshold") or None,
    }
    return block("scale_to_zero", written, keys)
