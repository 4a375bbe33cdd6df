import math
from collections.abc import Callable, Iterable

import trio
from attrs import define, field

from autoscaler.decide.policy import Policy
from autoscaler.sim.calls import Watcher
from autoscaler.sim.knowledge import Knowledge
from autoscaler.sim.world import World

SLACK = 1.0
# Stated here and not imported, so that a change to the agent's limit has to be meant.
GATHERING = 0.02
"""How long a query may wait for others to join its batch."""
# Sparse, whole, and over a longer window. Then the last two again, for the samples' times.
_REQUESTS_IN_TURN = 5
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

        Unless a fault holds calls up, a whole evaluation takes no time, but its requests may each
        wait for a batch.
        """
        oldest, now = sum(map(self.longest, STEPS)) + 2 * SLACK, trio.current_time()
        faults = self.world.scenario.faults
        if any(f.delays and f.at <= now < f.until + 2 * oldest for f in faults):
            return oldest
        return 0.001 + _REQUESTS_IN_TURN * GATHERING * self.world.prometheus.has_had_a_batch

    def as_decided(self, policies: Iterable[Policy]) -> list[Policy]:
        """Each with any limits that were in force when a write of this moment was decided."""
        return self.knowledge.in_force(policies, grace=self.age_of_a_decision())

    def age_of_a_decision(self) -> float:
        """How long ago the agent may have decided on a write that lands now."""
        # A delayed write lands even after the agent has given up on it.
        now = trio.current_time()
        late = sum(f.delay for f in self.world.scenario.faults if f.at <= now < f.until + f.delay)
        return self.oldest_evidence() + late

    def calm_since(self, *, but_for_metrics: bool) -> float:
        """Since when the agent must have been working as usual. It may be in the future."""
        quiet = self.world.faults.quiet_since(trio.current_time(), but_for_metrics=but_for_metrics)
        # A call that hangs as a fault ends goes on hanging until its deadline.
        catching_up = self.knowledge.time_to_catch_up + sum(map(self.longest, STEPS))
        up_since = self.knowledge.up_since
        return math.inf if up_since is None else max(up_since, quiet + catching_up)
