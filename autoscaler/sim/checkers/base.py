from collections.abc import Callable

from attrs import define, field

from autoscaler.sim.calls import Watcher
from autoscaler.sim.knowledge import Knowledge
from autoscaler.sim.world import World

SLACK = 1.0
STEPS = ("status", "query", "strategy", "scale")

Report = Callable[[str, str], None]
"""Takes the invariant's name, and what broke it."""


@define
class Checker(Watcher):
    """A watcher that reports when the agent breaks one of its guarantees."""

    world: World
    knowledge: Knowledge
    report: Report
    _longest: dict[str, float] = field(factory=dict)

    def longest(self, step: str) -> float:
        if step not in self._longest:
            policies = self.world.scenario.every_policy
            self._longest[step] = max((policy.deadline(step) for policy in policies), default=0.0)
        return self._longest[step]
