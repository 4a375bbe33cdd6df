"""What `status` and `explain` show of a node group."""

from collections.abc import Sequence

from attrs import define, frozen


@frozen(kw_only=True)
class Drain:
    """A node that is on its way out."""

    node: str
    node_id: str
    instance: str
    stage: str
    """draining, drained or terminating."""
    deadline: float | None
    """The Unix time after which its work is no longer waited for."""
    waiting_for: str = ""


@frozen(kw_only=True)
class JobDemand:
    """How many nodes one job's work amounts to."""

    job: str
    running: int
    blocked: int
    nodes: float
    left_out: str


@frozen(kw_only=True)
class NodeFate:
    """Whether a node would go in a scale-in, and why."""

    node: str
    node_id: str
    goes: bool
    reason: str


@frozen(kw_only=True)
class PlanSummary:
    """What a node group's work needs, which nodes would go, and what keeps the others."""

    needed: int | None
    jobs: Sequence[JobDemand]
    nodes: Sequence[NodeFate]


@define
class GroupSummary:
    """What the controller for node groups keeps of a policy."""

    drains: Sequence[Drain] = ()
    plan: PlanSummary | None = None

    def begin_term(self) -> None:
        self.drains = ()
