"""Whether the agent is doing its job, or could."""

from collections.abc import Sequence

from attrs import define

from autoscaler.api.routes import Readiness
from autoscaler.config.problems import Problem
from autoscaler.ha.leadership import Leadership
from autoscaler.runtime.state import PolicyStore


@define
class Health:
    """The facts behind the readiness route. `agent.py` changes them."""

    store: PolicyStore
    leadership: Leadership | None = None
    started: bool = False
    stopping: bool = False
    lacks_policies: bool = False
    """A policy file has errors, and no earlier version to run instead."""
    file_errors: Sequence[Problem] = ()
    refused_reload: str = ""
    """Why the last reload changed nothing, if it did not."""

    def is_of_use(self) -> bool:
        """One that failed to get any policy must leave the lock to an agent that has some."""
        whole = all(self.store.readable.values()) and not self.lacks_policies
        return self.started and (whole or bool(self.store.states))

    def readiness(self) -> Readiness:
        """A standby is ready if it could take over."""
        leadership, shards = self.leadership, self.leadership and self.leadership.leases.active()
        why = f": {leadership.no_locks}" if leadership and leadership.no_locks else ""
        problems = {
            "the agent is starting": not self.started,
            "the agent is stopping": self.stopping,
            "the policies in Nomad cannot be read": not all(self.store.readable.values()),
            "a policy file has errors, and no good version": self.lacks_policies,
            f"the lock cannot be used{why}": leadership
            and (leadership.contending or self.is_of_use())
            and not (leadership.answered or shards),
        }
        return Readiness(
            role="single" if leadership is None else "leader" if shards else "standby",
            shards=shards or (),
            problems=[problem for problem, applies in problems.items() if applies],
            warnings=[leadership.conflict] if leadership and leadership.conflict else [],
        )
