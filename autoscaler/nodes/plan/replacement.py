"""How a working node gives way to others. `renewal` and `consolidation` choose which.

A replacement has no record of its own. The plan orders a node because some old one's work would
be better off on it. While it boots, it is the cheapest place for that work, so the plan stays as it
is. Once it has joined, the old node's work has a place, and that node can go like any other.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from attrs import evolve, frozen

from autoscaler.nodes.budget import Allowance
from autoscaler.nodes.drain_marks import listed_mark
from autoscaler.nodes.node_selectors import Candidate
from autoscaler.nodes.placement.guarantee import Others
from autoscaler.nodes.placement.layout import Layout
from autoscaler.nodes.placement.matching import members
from autoscaler.nodes.placement.work import Work
from autoscaler.nodes.plan import purchase
from autoscaler.nodes.plan.costs import Costs
from autoscaler.nodes.plan.expiry import why_expired
from autoscaler.nodes.plan.group_model import GroupModel
from autoscaler.nodes.scale_in_plan import drains_at_once

TAKES_WORK = "it is to take the work of a node that goes"
OTHERS_FIRST = "other nodes are being replaced first"
TRIED_LATER = "its last replacement did not help, and another is tried later"
_MOST_AT_ONCE = 20


@frozen(eq=False)
class OldNode:
    """A usable node of a group that has opted in."""

    group: GroupModel
    candidate: Candidate
    node: int

    @property
    def id(self) -> str:
        return self.candidate.node.id

    @property
    def is_served(self) -> bool:
        """Its replacement has come. One of a pair must follow the other, or both move again."""
        return self.id in self.group.given.bought_for


NewNodes = Mapping[GroupModel, int]


class Replacements:
    """It changes the layout, and the groups' `adds`, `going` and `staying`."""

    def __init__(self, groups: Sequence[GroupModel], layout: Layout, budget: Allowance) -> None:
        self.layout, self.costs, self._budget = layout, Costs(groups, layout.cluster), budget
        # Blocked work and headroom come first, for the room of a group that they wait for.
        self.groups = [each for each in groups if not (each.waiting or each.adds)]
        self.orders = {each: each.removals.order() for each in self.groups}
        self.olds = list(self._candidates())
        self.why_expired = {old: why for old in self.olds if (why := _expiry(old))}
        self.expired = sum(1 << each.node for each in self.why_expired)
        self.spare = {each: self._spare_nodes(each) for each in self.groups}
        self.idle = 0
        """The spare nodes that a min keeps anyway, and that cost nothing to use."""
        for each, spare in self.spare.items():
            self.idle |= spare & ~first(spare, each.given.terms.may_remove)
        self.slots = min(budget.left, _free_slots(groups, layout))
        self.reserved = 0
        """The nodes that wait for their replacements, and those of these that have come."""
        self.awaited: dict[str, Mapping[str, int]] = {}
        """By node ID, the size that each group has once its part of the replacement is ordered."""
        self.suppliers: set[GroupModel] = set()
        """The groups that order nodes for others' work."""
        self._before, self._relied_on = list(map(len, layout.work)), 0

    def _candidates(self) -> Iterator[OldNode]:
        index = self.layout.cluster.index
        for group in self.groups:
            for each in group.removals.candidates if group.given.settings.replaces else ():
                if group.usable >> (node := index[each.node.id]) & 1:
                    yield OldNode(group, each, node)

    def _spare_nodes(self, group: GroupModel) -> int:
        kept = self.layout.cluster.set_of(group.removals.kept) | group.for_headroom
        return group.empty(self.layout) & ~kept & ~self.expired

    def is_held(self, old: OldNode) -> bool:
        why = old.group.given.terms.no_removals
        if old.candidate.batch and not old.group.given.settings.wait_for_batch:
            why = f'a drain could kill batch job "{old.candidate.batch.job_id}"'
        return self.keep(old, why)

    def keep(self, old: OldNode, why: str) -> bool:
        if why and old in self.why_expired:
            # It may still go as any spare node would.
            old.group.notes[old.id] = f"{self.why_expired[old]}, but {why}"
        elif why:
            old.group.staying[old.id] = why
        return bool(why)

    def takers(self, olds: Sequence[OldNode]) -> list[GroupModel]:
        """The groups that their work may be meant for."""
        own = [each.group for each in olds]
        if not all(each.given.settings.consolidate for each in own):
            return own
        least = max(each.given.settings.priority for each in own)
        others = (each for each in self.groups if each.given.settings.priority >= least)
        return [
            each
            for each in others
            if each in own or not (each.growth.has_devices or each.given.terms.is_above_max)
        ]

    def hosts(self, old: OldNode) -> int:
        """Their nodes that are paid for anyway."""
        nodes = 0
        for each in (each for each in self.takers([old]) if each.usable):
            nodes |= each.usable & self.idle
            if not self._would_move_back(old, each):
                nodes |= each.usable & ~self.spare[each]
        return nodes & ~self.expired & ~self.reserved

    def _would_move_back(self, old: OldNode, host: GroupModel) -> bool:
        """From a dearer group that consolidates, its work would only have to move again."""
        costs, own = self.costs, old.group
        may_go = host.given.settings.consolidate and host.given.terms.may_remove
        if not may_go or old.is_served or host is own or not {host, own} <= costs.of_node.keys():
            return False
        return costs.at_its_rate(host, self.layout.work[old.node]) > costs.of_node[own]

    def remove(self, old: OldNode, onto: int, why: str) -> str:
        """Let it go if it can, or say why not."""
        group, layout = old.group, self.layout
        if len(group.going) >= group.given.terms.may_remove:
            return "the group is at its min"
        if held := self.orders[group].objection(old.candidate.instance):
            return held
        if held := layout.remove(old.node, onto, with_batch=False):
            return held
        self.orders[group].remove(old.candidate.instance)
        group.going.append(evolve(old.candidate, why=why))
        group.staying.pop(old.id, None)
        for each, spare in self.spare.items():
            # Those that the layout has not filled are still why its work is sure of a place.
            self._relied_on |= spare & onto if layout.work[old.node] else 0
            self.spare[each] = spare & each.empty(layout) if spare else 0
        return ""

    def why_no_slot(self) -> str:
        return self._budget.why if self._budget.left < 1 else OTHERS_FIRST

    def nodes_for(
        self, olds: Sequence[OldNode], takers: Sequence[GroupModel], *, may_buy: bool = True
    ) -> NewNodes | None:
        """New nodes that would hold all their services, in whatever order Nomad placed them."""
        moving = [w for each in olds for w in self.layout.work[each.node] if not w.batch]
        if not moving:
            return {}
        kinds = {each.group: each for each in sorted(moving, key=lambda work: work.size)}
        offers = {}
        for group in takers:
            # A count cannot fall for one node and rise for another at once.
            buys = may_buy and group.may_buy and not group.going
            if self.at_hand(group) or buys:
                spare = self.spare[group].bit_count()
                offer = group.offer(list(filter(group.could_run, kinds.values())), spare)
                offers[group] = offer if buys else evolve(offer, may_buy=0)
        waiting = Counter(each.group for each in moving)
        bought = purchase.plan(waiting, list(offers.values())) if offers else {}
        if sum(each.work.total() for each in bought.values()) < len(moving):
            return None
        wanted = {group: bought[group.name].nodes for group in offers if bought[group.name].nodes}
        if _would_hold(wanted, moving):
            return wanted
        # A tight packing is not what Nomad would find, so one more node may be needed.
        for group in sorted(wanted, key=lambda each: self.costs.of_node.get(each, math.inf)):
            more = wanted | {group: wanted[group] + 1}
            offer = offers[group]
            if more[group] <= offer.on_order + offer.may_buy and _would_hold(more, moving):
                return more
        return None

    def at_hand(self, group: GroupModel) -> int:
        """Its nodes that have come or are coming, and that nothing has claimed."""
        return self.spare[group].bit_count() + group.coming

    def has_come(self, wanted: NewNodes) -> bool:
        return all(count <= self.spare[group].bit_count() for group, count in wanted.items())

    def must_buy(self, wanted: NewNodes) -> bool:
        return any(count > self.at_hand(group) for group, count in wanted.items())

    def order(self, olds: Sequence[OldNode], wanted: NewNodes) -> None:
        names = " and ".join(each.candidate.node.name for each in olds)
        for group, count in wanted.items():
            taken = first(self.spare[group], count)
            self.spare[group] &= ~taken
            self.reserved |= taken
            for node in members(taken):
                group.staying[self.layout.cluster.nodes[node].id] = f"it is to replace {names}"
            group.add(count - taken.bit_count(), f"to replace {names}")
            self.suppliers |= {group for old in olds if old.group is not group}
        for old in olds:
            self.reserved, self.slots = self.reserved | 1 << old.node, self.slots - 1
            old.group.replaced.append(old.candidate)
            expiry = self.why_expired.get(old, "its work would cost less elsewhere")
            old.group.staying[old.id] = f"{expiry}, and it waits for {described(wanted)}"
            self.awaited[old.id] = {each.name: each.size for each in wanted}

    def receivers(self) -> int:
        """The nodes that may take the work of those that go."""
        fuller = (n for n, work in enumerate(self.layout.work) if len(work) > self._before[n])
        return sum(1 << node for node in fuller) | self._relied_on


def first(nodes: int, most: int) -> int:
    return sum(1 << node for node in itertools.islice(members(nodes), most))


def _free_slots(groups: Sequence[GroupModel], layout: Layout) -> int:
    cluster = layout.cluster
    draining = (cluster.work[n] for n, node in enumerate(cluster.nodes) if listed_mark(node))
    busy = sum(any(not each.batch for each in work) for work in draining)
    most = drains_at_once(sum(each.usable.bit_count() for each in groups))
    return min(most, _MOST_AT_ONCE) - busy


def _expiry(old: OldNode) -> str:
    situation, candidate = old.group.given.situation, old.candidate
    return why_expired(candidate.node, candidate.instance, situation.settings, situation.now)


def _would_hold(nodes: NewNodes, work: Sequence[Work]) -> bool:
    if sum(nodes.values()) == 1:
        return True  # The purchase has put it all on that one.
    rooms = {
        each: [
            g.growth.room for g, count in nodes.items() if g.could_run(each) for _ in range(count)
        ]
        for each in dict.fromkeys(work)
    }
    sizes = [each.size for each in work]
    return all(Others.find_room(sizes, each.size, its_rooms) for each, its_rooms in rooms.items())


def described(nodes: NewNodes) -> str:
    return " and ".join(
        f"{n} node{'s' * (n > 1)} of {each.given.title}" for each, n in nodes.items()
    )
