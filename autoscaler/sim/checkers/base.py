from collections.abc import Callable, Iterable

import trio
from attrs import define, field

from autoscaler.decide.policy import Policy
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

    def oldest_evidence(self) -> float:
        """The oldest that an answer or a decision can be when the write that it led to is sent.

        Unless a fault holds calls up, a whole evaluation takes no time, but may share an answer
        of 0.5 s ago.
        """
        oldest, now = sum(map(self.longest, STEPS)) + 2 * SLACK, trio.current_time()
        faults = self.world.scenario.faults
        return (
            oldest
            if any(f.delays and f.at <= now < f.until + 2 * oldest for f in faults)
            else 0.501
        )

    def as_decided(self, policies: Iterable[Policy]) -> list[Policy]:
        """Each with any limits that were in force when a write of this moment was decided."""
        # A delayed write lands even after the agent has given up on it.
        now = trio.current_time()
        late = sum(f.delay for f in self.world.scenario.faults if f.at <= now < f.until + f.delay)
        return self.knowledge.in_force(policies, grace=self.oldest_evidence() + late)
