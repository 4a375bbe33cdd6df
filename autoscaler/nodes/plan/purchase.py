"""Which node groups to buy from, so that each blocked allocation is paid for once. Pure.

The work with the fewest groups to choose from goes first, and the largest of that. Each group that
could take it fills one node with it and with whatever else fits, and the best of those nodes is
bought. Nodes that are already on order go through the same steps before any other, so the plan
stays as it is while they boot.
"""

import math
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from attrs import define, evolve, field, frozen

from autoscaler.nodes.placement.resources import UNLIMITED, Vector
from autoscaler.nodes.placement.work import Limit, Work
from autoscaler.nomad.jobspec_api import GroupKey

# A node is taken to be full once so many kinds of work have not fitted, which bounds the time.
_MOST_MISFITS = 64


@frozen(kw_only=True, eq=False)
class Offer:
    """What one node group could do for the blocked work."""

    name: str
    room: Vector
    """That of a new node."""
    work: Mapping[GroupKey, Work]
    """That which a new node could run."""
    allows: Mapping[Limit, int] = field(factory=dict)
    """For the limits that all of its new nodes share, how much they may take together."""
    coming: int = 0
    empty: int = 0
    """Nodes that have come, and could take some of the work."""
    may_buy: int
    expected: Sequence[Work] = ()
    """What may come next. It orders no node, but room that it would use is not wasted."""
    price: float | None = None
    priority: int = 0
    has_devices: bool = False
    size: int = 0
    """Of groups that are otherwise equal, as in several zones, the smallest grows."""

    @property
    def on_order(self) -> int:
        return self.coming + self.empty


@define
class Purchase:
    """One group's part of the plan."""

    nodes: int = 0
    """Those on order among them."""
    work: Counter[GroupKey] = field(factory=Counter)
    counted: Counter[Limit] = field(factory=Counter)


class _Filled(NamedTuple):
    offer: Offer
    work: Mapping[GroupKey, int]
    expected: Sequence[GroupKey]


def plan(waiting: Mapping[GroupKey, int], offers: Sequence[Offer]) -> dict[str, Purchase]:
    """By group."""
    return _Planner(waiting, offers).spend()


def as_last_resort(
    waiting: Mapping[GroupKey, int], bought: Mapping[str, Purchase], offer: Offer
) -> Purchase:
    """The group's part, with what none may buy, as far as it could run that.

    Each group is its own last resort. So while all are out of capacity, all keep an order in, and
    while all are at their max, all show as short.
    """
    own, left = bought[offer.name], Counter(waiting)
    for each in bought.values():
        left.subtract(each.work)
    allows = {limit: most - own.counted[limit] for limit, most in offer.allows.items()}
    endless = evolve(offer, allows=allows, coming=0, empty=0, may_buy=UNLIMITED, expected=())
    more = plan(+left, [endless])[offer.name]
    return Purchase(own.nodes + more.nodes, own.work + more.work, own.counted + more.counted)


class _Costs:
    """What each group's node costs, and the least that each allocation could be run for."""

    def __init__(self, of_node: Mapping[Offer, float]) -> None:
        self._of_node, self.of_work = of_node, dict[GroupKey, float]()
        for offer, cost in of_node.items():
            for work in (*offer.work.values(), *offer.expected):
                part = (cost or 1e-9) * _share(offer, work)
                self.of_work[work.group] = min(self.of_work.get(work.group, part), part)

    def ratio(self, node: _Filled) -> float:
        worth = sum(self.of_work[key] * count for key, count in node.work.items())
        worth += sum(self.of_work[key] for key in node.expected)
        # Rounded, so that groups which are alike tie whatever the order of the sums.
        return round(self._of_node[node.offer] / worth, 9)


class _Planner:
    def __init__(self, waiting: Mapping[GroupKey, int], offers: Sequence[Offer]) -> None:
        self.bought = {each.name: Purchase() for each in offers}
        self._takers = {key: [each for each in offers if key in each.work] for key in waiting}
        cpu, memory = (max(each.room[n] for each in offers) or 1 for n in (0, 1))
        self._sizes = _Costs({e: e.room[0] / cpu + e.room[1] / memory for e in offers})
        self._prices = _Costs({each: each.price for each in offers if each.price is not None})
        wanted = [key for key, count in waiting.items() if count > 0 and self._takers[key]]
        wanted.sort(key=lambda key: (len(self._takers[key]), -self._sizes.of_work[key], key))
        self._left = {key: waiting[key] for key in wanted}
        self._has_room: set[GroupKey] = set()
        """The expected work that a node has been bought with room for."""

    def spend(self) -> dict[str, Purchase]:
        while self._left:
            hardest = next(iter(self._left))
            takers = [
                each
                for each in self._takers[hardest]
                if self.bought[each.name].nodes < each.on_order + each.may_buy
                and self._fits(each, hardest, {})
            ]
            if not takers:
                del self._left[hardest]
                continue
            first = min(map(self._turn, takers))
            self._buy(
                self._best(hardest, [self._fill(e) for e in takers if self._turn(e) == first])
            )
        return self.bought

    def _turn(self, offer: Offer) -> tuple[bool, int]:
        """A group is considered only if none has a lower turn."""
        is_new = self.bought[offer.name].nodes >= offer.on_order
        return is_new, -offer.priority * is_new

    def _best(self, key: GroupKey, nodes: Sequence[_Filled]) -> _Filled:
        # Prices that are compared must be of one kind, so one that is missing voids the others.
        # It does so whichever have nodes on order, or the plan would change as they were ordered.
        top = max(each.offer.priority for each in nodes)
        rivals = (e for e in self._takers[key] if e.priority == top and e.on_order + e.may_buy)
        is_priced = all(each.price is not None for each in rivals)
        nodes = [each for each in nodes if each.offer.priority == top]
        costs = self._prices if is_priced else self._sizes

        def rank(node: _Filled) -> tuple[bool, float, int, str]:
            offer = node.offer
            size = offer.size - offer.on_order + self.bought[offer.name].nodes
            wastes = offer.has_devices and not is_priced
            return wastes, costs.ratio(node), size, offer.name

        return min(nodes, key=rank)

    def _fits(self, offer: Offer, key: GroupKey, here: Mapping[Limit, int]) -> float:
        """How many more its limits allow, on a node that has so much of each scope."""
        counted, room = self.bought[offer.name].counted, math.inf
        for limit in offer.work[key].limits:
            shared = offer.allows.get(limit, math.inf) - counted[limit]
            room = min(room, min(limit.most, shared) - here.get(limit, 0))
        return max(room, 0)

    def _fill(self, offer: Offer) -> _Filled:
        free, here, node, misfits = offer.room, dict[Limit, int](), dict[GroupKey, int](), 0
        for key, left in self._left.items():
            work = offer.work.get(key)
            # Most of what is tried does not fit, and that is quick to see.
            if work and work.size[1] <= free[1] and work.size[0] <= free[0]:
                by_size = [has // asks for has, asks in zip(free, work.size, strict=True) if asks]
                by_limits = self._fits(offer, key, here) if work.limits else left
                if (count := int(min(left, by_limits, *by_size))) > 0:
                    node[key] = count
                    for limit in set(work.limits):
                        here[limit] = here.get(limit, 0) + count
                    free = tuple([has - count * n for has, n in zip(free, work.size, strict=True)])
                    continue
            if (misfits := misfits + 1) > _MOST_MISFITS:
                break
        expected = []
        for each in offer.expected:
            if each.group not in self._has_room and all(map(operator.ge, free, each.size)):
                expected.append(each.group)
                free = tuple(map(operator.sub, free, each.size))
        return _Filled(offer, node, expected)

    def _buy(self, node: _Filled) -> None:
        """As many such nodes as the same choice would go on giving."""
        offer, bought = node.offer, self.bought[node.offer.name]
        counts = Counter[Limit]()
        for key, count in node.work.items():
            counts.update(dict.fromkeys(offer.work[key].limits, count))
        ends = (offer.on_order, offer.on_order + offer.may_buy)
        times = min(
            *(self._left[key] // count for key, count in node.work.items()),
            *(
                (offer.allows[e] - bought.counted[e]) // counts[e]
                for e in counts
                if e in offer.allows
            ),
            next((end - bought.nodes for end in ends if end > bought.nodes), math.inf),
        )
        times = 1 if node.expected else int(times)
        self._has_room.update(node.expected)
        bought.nodes += times
        bought.counted.update({limit: count * times for limit, count in counts.items()})
        for key, count in node.work.items():
            bought.work[key] += count * times
            self._left[key] -= count * times
            if not self._left[key]:
                del self._left[key]


def _share(offer: Offer, work: Work) -> float:
    """Of a node, in the resource of which it takes most."""
    parts = zip(work.size, offer.room, strict=True)
    return max([part / whole for part, whole in parts if whole])
