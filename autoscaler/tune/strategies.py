"""The strategies that a replay can drive, and what may be changed in each."""

from collections.abc import Callable, Mapping

from attrs import frozen

from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.strategies import RULES
from autoscaler.sdk import Proposal, StrategyInput

Propose = Callable[[StrategyInput], Proposal]


@frozen(kw_only=True)
class Driven:
    reads_the_metric: bool = True
    reads_the_window: bool = False
    """Otherwise it is given only the newest point, which is much quicker."""
    learns: bool = False
    """It has to see every tick, even one on which nothing could be written."""
    dial: str | None = None
    """The key that trades cost for shortage: the higher it is, the fewer instances."""
    has_step_limits: bool = False


DRIVEN: Mapping[str, Driven] = {
    "fixed-value": Driven(reads_the_metric=False),
    "pass-through": Driven(has_step_limits=True),
    "target-value": Driven(dial="target", has_step_limits=True),
    "threshold": Driven(reads_the_window=True),
}


def proposer(driver: str, policy: Policy, check: Check) -> Propose:
    """Made anew for each check of each replay, so it may keep state from tick to tick."""
    return RULES[driver].parse(check.strategy_config).propose
