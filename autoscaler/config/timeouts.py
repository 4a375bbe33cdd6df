"""The `timeouts` block, which the agent's config and policies share."""

import attrs

from autoscaler.config.reader import Reader
from autoscaler.decide.policy import Timeouts


def read_timeouts(parent: Reader) -> Timeouts:
    if (block := parent.block("timeouts")) is None:
        return Timeouts()
    steps = attrs.fields_dict(Timeouts)
    block.allow(steps)
    return Timeouts(**{step: block.duration(step) or None for step in steps})
