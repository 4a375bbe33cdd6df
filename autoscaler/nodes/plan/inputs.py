"""What a plan is made from, beside the snapshot of the cluster."""

from collections.abc import Collection, Mapping, Sequence

from attrs import frozen

from autoscaler.config.node_groups import GroupSettings, Shape
from autoscaler.nodes.scale_in_plan import Situation
from autoscaler.nomad.job_api import JobSummary
from autoscaler.nomad.jobspec_api import JobKey, JobSpec
from autoscaler.nomad.node_api import Node
from autoscaler.nomad.placement_api import Evaluation


@frozen(kw_only=True)
class Queue:
    """The work that Nomad has found no place for."""

    evaluations: Sequence[Evaluation] = ()
    """The newest of each job."""
    summaries: Mapping[JobKey, JobSummary | None]
    jobs: Mapping[JobKey, JobSpec]


@frozen(kw_only=True)
class Terms:
    """What a group has on order, and what its policy and its cloud let it do."""

    usable: tuple[str, ...] = ()
    coming: int = 0
    """Nodes that have been ordered, and have yet to join."""
    unfilled: int = 0
    """More that are on order, and that the cloud may well not launch."""
    unusable: int = 0
    """How much of its size is taken by nodes that can run nothing new."""
    size: int = 0
    may_buy: int = 0
    below_min: int = 0
    """How many of those its policy is about to order anyway."""
    trouble: str = ""
    """Why it is passed over."""
    may_remove: int = 0
    """How many usable nodes it has above its min."""
    is_above_max: bool = False
    """Some of its nodes have to go, so their room is not on offer."""
    no_removals: str = ""
    """Why none of its nodes would go now, whatever the plan said."""
    price: float | None = None


@frozen(kw_only=True)
class PlannedGroup:
    """One node group of a plan."""

    name: str
    title: str = ""
    """Its policy's name, which people know it by."""
    situation: Situation
    terms: Terms
    shape: Shape
    peers: Sequence[Node]
    """The nodes that a new one is taken to resemble."""
    given_up: Collection[tuple[str, str]] = ()
    """By evaluation and task group, work that has stayed blocked beside its empty node."""
    bought_for: Collection[str] = ()
    """Its nodes whose replacement has lately come, and is not to be ordered again."""

    @property
    def settings(self) -> GroupSettings:
        return self.situation.settings
