"""What is kept of node groups across reloads. None of it is needed after a crash."""

import hashlib
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import TypeVar

import trio
from attrs import define, field, frozen

from autoscaler.clouds.node_group import MachineType
from autoscaler.config.agent import DisruptionBudget
from autoscaler.config.node_groups import GroupSettings
from autoscaler.config.nomad_query import NodeQuery
from autoscaler.decide.policy import Policy
from autoscaler.nodes import drain_summary
from autoscaler.nodes.cluster_cache import ClusterCache
from autoscaler.nodes.drain_marks import Mark
from autoscaler.nodes.drain_steps import DrainProgress
from autoscaler.nodes.launch_backoff import LaunchBackoff
from autoscaler.nodes.membership import DrainingNode
from autoscaler.nodes.plan.cluster_plan import ClusterPlan, Needed
from autoscaler.nodes.read_budget import ReadBudget
from autoscaler.nodes.scale_in_plan import Situation
from autoscaler.nodes.standing import ReplacementRecord, Standing
from autoscaler.nodes.summaries import Drain, PlanSummary
from autoscaler.nomad.node_api import Node
from autoscaler.nomad.nodes import NodeClient
from autoscaler.sdk import Config, Event

T = TypeVar("T")

_MOST = 1000
_FORGOTTEN_AFTER = 86_400.0
# Work that stays blocked beside an empty node is left out, and now and then given another try.
_GIVE_UP_AFTER = 300.0
_TRY_AGAIN_AFTER = 3600.0


@define
class GroupState:
    """Times are on trio's clock."""

    progress: dict[str, DrainProgress] = field(factory=dict)
    """By node."""
    removed: dict[str, Mark] = field(factory=dict)
    absent_since: dict[str, float] = field(factory=dict)
    """By instance."""
    joining_since: dict[str, float] = field(factory=dict)
    """By instance."""
    withdrawn: dict[str, tuple[float, int | None]] = field(factory=dict)
    """By instance: when, and the group's size then if there was no answer."""
    matched: bool = False
    """Whether any instance has been found to be a node, which shows that one can be."""
    unlaunched: tuple[int, float] = (0, 0.0)
    """How many, and since when."""
    strangers: frozenset[str] = frozenset()
    """Nodes that were there, and not the group's, while every instance was accounted for."""
    launches: LaunchBackoff = field(factory=LaunchBackoff)
    standing: Standing = field(factory=Standing)
    replacements: ReplacementRecord = field(factory=ReplacementRecord)
    down_since: dict[str, float] = field(factory=dict)
    """By instance."""
    members: set[str] = field(factory=set)
    """The nodes that are or were the group's, for as long as Nomad lists them."""
    unfinished: tuple[int, frozenset[str]] | None = None
    """The count that a scale-in aims at, and the drains that its other nodes are waiting for."""
    swap: dict[str, str] = field(factory=dict)
    """By node, why another is to go in its place."""
    swap_at: float = -math.inf
    """When next to ask whether another node could go in place of one that batch work keeps."""
    looked: bool = False
    earlier_growth: Event | None = None
    """Another agent's, as far as the nodes told at our first look."""
    no_drains_until: float = -math.inf
    no_resize_until: float = -math.inf
    unowned_since: float = math.inf
    read_budget: ReadBudget = field(factory=ReadBudget)
    machine_type: MachineType = field(factory=MachineType)
    draining: Sequence[DrainingNode] = ()
    """As the latest snapshot had them."""
    begun: dict[str, tuple[float, Drain]] = field(factory=dict)
    """By node, the drains that a snapshot may be too old to have, and when each began."""

    def drains(self) -> list[Drain]:
        shown = {key: drain for key, (_, drain) in self.begun.items()}
        for each in (each for each in self.draining if each.instance):
            known = self.progress.get(each.node.id) or DrainProgress()
            shown[each.node.id] = drain_summary.of_node(each, known)
        return list(shown.values())


@frozen(kw_only=True)
class LastSnapshot:
    """What a policy's latest status found, for its queries and its drains."""

    time: float
    began: float
    """A write after this may be missing from it."""
    situation: Situation
    unusable: int
    leaving: int
    missing: int
    booting: int
    unlaunched: int
    """These two are what is on order, and neither late nor refused."""
    refused: int
    idle: int
    drains_due: float
    """The Unix time by which the first of the leaving nodes should be gone."""
    unfinished: bool
    warnings: dict[str, str]

    @property
    def has_weights(self) -> bool:
        """Its counts are then in capacity units, and the plan's are in nodes."""
        return any(each.weight > 1 for each in self.situation.membership.group.instances)


@define
class GroupPolicyState:
    """What one policy has lately seen of its node group, and planned for it."""

    settings: GroupSettings | None = None
    """Its target's keys, parsed once."""
    last_snapshot: LastSnapshot | None = None
    reconciled: float | None = None
    """When the last pass began. None asks for one at once."""
    stirred: float = -math.inf
    """When a scale-in last began or took a step."""
    node_plan: tuple[PlanSummary, float] | None = None
    """The latest plan, and when it was made."""
    counted: float = -math.inf
    """When the policy last asked for `nodes_needed`."""
    enrolled: float = math.inf
    """When it first took part in a plan."""
    chosen: Mapping[str, str] = field(factory=dict)
    """The nodes that the answer counted as going."""


@define
class DemandState:
    """What `nodes_needed` remembers from one query to the next."""

    like: Node | None = None
    """A node that the group has or had, which new ones are taken to resemble."""
    waiting_since: dict[tuple[str, str], float] = field(factory=dict)
    """By evaluation and task group, for work that is blocked beside an empty node."""
    said: Collection[Hashable] = ()

    def given_up(self, now: float) -> frozenset[tuple[str, str]]:
        """It catches what the model does not show, such as a volume in another zone."""
        waited = ((key, now - since) for key, since in self.waiting_since.items())
        return frozenset(key for key, time in waited if _GIVE_UP_AFTER <= time < _TRY_AGAIN_AFTER)

    def note_waiting(self, needed: Needed, now: float) -> None:
        before, given_up, self.waiting_since = self.waiting_since, self.given_up(now), {}
        for each in needed.blocked:
            since = before.get(key := (each.evaluation, each.work.group[2]), now)
            waits = needed.has_an_empty_node and each.count and not each.left_out
            if (waits and now - since < _GIVE_UP_AFTER) or key in given_up:
                self.waiting_since[key] = since


@define
class SharedPlan:
    """The latest plan of a cluster, which its policies take turns to renew."""

    turn: trio.Lock = field(factory=trio.Lock)
    begun: int = 0
    """How many turns have begun."""
    plan: ClusterPlan = field(factory=ClusterPlan)
    missing: str = ""
    number: int = 0
    """The turn in which it was made."""
    time: float = -math.inf
    basis: Hashable = None


@frozen(kw_only=True)
class Buyer:
    """A policy that follows `nodes_needed`, as the other groups of its cluster have to know it."""

    group: str
    cluster: Hashable
    policy: Policy
    """With the limits in force."""
    in_force: Callable[[], Policy]
    """Gives `policy` anew, since a pin or a schedule can begin between two renewals."""
    settings: GroupSettings
    query: NodeQuery
    own: GroupPolicyState
    held: str
    """Why it orders nothing now, such as a pause."""
    held_in: str = ""
    """Why it removes nothing now."""
    seen: float
    """Its policy renews it every few seconds, for as long as it runs on this agent."""

    @property
    def plan_name(self) -> str:
        """The same on every agent. An address may hold a password, so it is not shown."""
        return _digest(self.cluster).hex()[:8] + " (dry run)" * self.policy.dry_run


@define
class NodeGroupsState:
    """All that is kept of node groups across reloads."""

    agent: str
    """Tells this agent's marks from those of another on the same cluster, across restarts."""
    shares_a_lock: bool = False
    budgets: Sequence[DisruptionBudget] = ()
    """Those of the config in use."""
    groups: dict[str, GroupState] = field(factory=dict)
    grow_only: set[str] = field(factory=set)
    """The IDs of policies with no node filter. They do not finish an earlier version's drains."""
    buyers: dict[str, Buyer] = field(factory=dict)
    """By policy ID."""
    _cluster_caches: dict[Hashable, ClusterCache] = field(factory=dict)
    _policies: dict[Hashable, GroupPolicyState] = field(factory=dict)
    _demands: dict[Hashable, DemandState] = field(factory=dict)
    _plans: dict[Hashable, SharedPlan] = field(factory=dict)

    def group(self, name: str) -> GroupState:
        known = self.groups.get(name) or self.groups.setdefault(name, GroupState())
        known.unowned_since = math.inf
        return known

    def forget_groups(self, owned: Collection[str], now: float) -> None:
        """Those that no policy has named for a day, and in which no drain of ours is known."""
        for name, known in list(self.groups.items()):
            if name in owned or known.progress:
                known.unowned_since = math.inf
            elif now - known.unowned_since > _FORGOTTEN_AFTER:
                del self.groups[name]
            else:
                known.unowned_since = min(known.unowned_since, now)

    def take_over(self, chosen: Callable[[str], bool]) -> None:
        """Another agent may have acted on these groups, so start afresh, as after a crash."""
        self.shares_a_lock = True
        for name in filter(chosen, list(self.groups)):
            self.groups[name] = GroupState()

    def cluster_cache(self, client: NodeClient) -> ClusterCache:
        return _recall(self._cluster_caches, client.cluster, ClusterCache)

    def policy(self, config: Config) -> GroupPolicyState:
        return _recall(self._policies, _digest(config), GroupPolicyState)

    def shared_plan(self, key: Hashable) -> SharedPlan:
        return _recall(self._plans, key, SharedPlan)

    def demand(self, key: object) -> DemandState:
        return _recall(self._demands, _digest(key), DemandState)


def _digest(key: object) -> bytes:
    """What is recalled outlives its policy, whose text must not."""
    return hashlib.sha256(ascii(key).encode()).digest()


def _recall(known: dict[Hashable, T], key: Hashable, kind: type[T]) -> T:
    """Each edit of a policy makes a new key, so the least recently used give way."""
    known[key] = value = known.pop(key, None) or kind()
    if len(known) > _MOST:
        del known[next(iter(known))]
    return value
