"""A node group on the cluster's placement model, and its part of the plan as that is worked out."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Self

from attrs import define, evolve, field

from autoscaler.nodes.node_selectors import Candidate
from autoscaler.nodes.placement.cluster import Cluster, ClusterSnapshot
from autoscaler.nodes.placement.growth import Growth, new_node
from autoscaler.nodes.placement.layout import Layout
from autoscaler.nodes.placement.matching import members
from autoscaler.nodes.placement.work import Work
from autoscaler.nodes.plan.inputs import PlannedGroup
from autoscaler.nodes.plan.purchase import Offer
from autoscaler.nodes.scale_in_plan import Removals
from autoscaler.nomad.jobspec_api import JobSpec


@define(eq=False)
class GroupModel:
    """Sets of nodes are bit masks, as in the layout."""

    given: PlannedGroup
    growth: Growth
    removals: Removals
    usable: int
    waiting: Counter[Work] = field(factory=Counter)
    """The work without a place that its new nodes could run."""
    adds: int = 0
    """The nodes that it needs beyond the usable ones, whether or not they are on order."""
    why_it_adds: str = ""
    going: list[Candidate] = field(factory=list)
    staying: dict[str, str] = field(factory=dict)
    """By node ID, what keeps those that could otherwise go."""
    notes: dict[str, str] = field(factory=dict)
    """By node ID, a better reason for those that stay anyway."""
    replaced: list[Candidate] = field(factory=list)
    """Those that wait for their replacements."""
    for_headroom: int = 0
    """The empty nodes that its headroom needs."""

    @classmethod
    def of_all(
        cls,
        groups: Sequence[PlannedGroup],
        snapshot: ClusterSnapshot,
        system_jobs: Sequence[JobSpec],
    ) -> tuple[list[Self], Layout]:
        nodes = {node.id: node for node in snapshot.nodes}
        for each in groups:
            # A peer that Nomad no longer lists is only something to go by.
            nodes |= {n.id: evolve(n, status="down") for n in each.peers if n.id not in nodes}
            name = _new_node_of(each)
            nodes[name] = new_node(each.settings.node_filter, each.shape, each.peers, name)
        snapshot = evolve(snapshot, nodes=list(nodes.values()))
        removals = [Removals(each.situation, snapshot) for each in groups]
        layout = Layout(Cluster(snapshot, Removals.rank(removals)))
        models = []
        for each, its_removals in zip(groups, removals, strict=True):
            peers, zones = (
                (n.id for n in each.peers),
                each.situation.membership.group.balanced_zones,
            )
            node_filter, name = each.settings.node_filter, _new_node_of(each)
            growth = Growth(layout, node_filter, peers, system_jobs, zones, name)
            usable = layout.cluster.set_of(each.terms.usable) & layout.open
            models.append(cls(each, growth, its_removals, usable))
        return models, layout

    @property
    def name(self) -> str:
        return self.given.name

    @property
    def coming(self) -> int:
        """The nodes on order that nothing has claimed."""
        return max(self.given.terms.coming - self.adds, 0)

    @property
    def may_buy(self) -> int:
        terms = self.given.terms
        return max(terms.may_buy - max(self.adds - terms.coming, 0), 0)

    @property
    def size(self) -> int:
        """Once it has ordered what it adds."""
        terms = self.given.terms
        return terms.size + min(max(self.adds - terms.coming, 0), terms.may_buy)

    def empty(self, layout: Layout) -> int:
        return sum(
            1 << node for node in members(self.usable & layout.open) if not layout.work[node]
        )

    def add(self, count: int, why: str) -> None:
        if count > 0:
            self.adds, self.why_it_adds = self.adds + count, self.why_it_adds or why

    def offer(self, work: Collection[Work], empty: int) -> Offer:
        """`work` is what its new nodes could run, and `empty` how many that have come could."""
        terms, growth = self.given.terms, self.growth
        limits = {limit: growth.left_for_all(limit) for each in work for limit in each.limits}
        # What a min is about to order is as good as on order, or another group would buy it too.
        owed = min(max(terms.below_min - (self.size - terms.size), 0), self.may_buy)
        return Offer(
            name=self.name,
            room=growth.room,
            work={each.group: each for each in work},
            allows={limit: left for limit, left in limits.items() if left is not None},
            coming=self.coming + owed,
            empty=empty,
            may_buy=self.may_buy - owed,
            price=terms.price,
            priority=self.given.settings.priority,
            has_devices=growth.has_devices,
            size=terms.size + owed,
        )

    def could_run(self, work: Work) -> bool:
        """On a new node."""
        growth = self.growth
        return growth.is_known and not (
            work.stays or growth.lacks_room(work) or growth.misfit(work)
        )


def _new_node_of(group: PlannedGroup) -> str:
    return f"a new node of {group.name}"
