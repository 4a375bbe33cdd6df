"""The `timeouts` block, which the agent's config and policies share."""

import contextlib

import attrs

from autoscaler.config.node_groups import has_a_node_filter
from autoscaler.config.reader import Dialect, Reader
from autoscaler.decide.policy import Policy, Timeouts
from autoscaler.sdk import Config
from autoscaler.text.duration import format_duration, parse_duration

# A hung call holds a connection or a worker that other jobs need too.
_LONGEST_IN_A_JOBSPEC = 120.0
_DRAIN = _AFTER_A_DRAIN = 900.0
_ENDLESS_DRAIN = 86_400.0


def read_timeouts(parent: Reader, fallback: Timeouts) -> Timeouts:
    if (block := parent.block("timeouts")) is None:
        return fallback
    steps = attrs.fields_dict(Timeouts)
    block.allow(steps)
    chosen = {}
    for step in steps:
        seconds, default = block.duration(step), getattr(fallback, step)
        longest = max(_LONGEST_IN_A_JOBSPEC, default or 0)
        if seconds and seconds > longest and block.dialect is Dialect.JOBSPEC:
            block.warn(step, f"{step} is lowered to {format_duration(longest)}, a jobspec's limit")
            seconds = longest
        chosen[step] = seconds or default
    return Timeouts(**chosen)


def with_time_to_drain(timeouts: Timeouts, target: Config) -> Timeouts:
    """A plugin binary drains and terminates within its one scale call."""
    return attrs.evolve(timeouts, scale=timeouts.scale or _drain(target) + _AFTER_A_DRAIN)


def warn_of_a_short_scale(target: Reader, policy: Policy) -> None:
    allowed, drain = policy.deadline("scale"), _drain(policy.target_config)
    if allowed <= drain and has_a_node_filter(policy.target_config):
        times = f"is {format_duration(allowed)}, but a drain may take {format_duration(drain)}"
        risk = "the plugin would be killed midway, and leave its nodes drained"
        target.warn("", f"timeouts.scale {times}: {risk}; raise it in this policy")


def _drain(target: Config) -> float:
    with contextlib.suppress(ValueError):  # The key is the plugin's to refuse.
        return max(parse_duration(target.get("node_drain_deadline", "")) or _ENDLESS_DRAIN, 0)
    return _DRAIN
