"""The `timeouts` block, which the agent's config and policies share."""

import attrs

from autoscaler.config.duration import format_duration
from autoscaler.config.reader import Dialect, Reader
from autoscaler.decide.policy import Timeouts

# A hung call holds a connection or a worker that other jobs need too.
_LONGEST_IN_A_JOBSPEC = 120.0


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
