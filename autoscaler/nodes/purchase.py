"""Which node groups to buy from, so that each blocked allocation is paid for once. Pure.

The work with the fewest groups to choose from goes first, and the largest of that. Each group that
could take it fills one node with it and with whatever else fits, and the best of those nodes is
bought. Nodes that are already on order go through the same steps before any other, so the plan
stays as it is while they boot.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from attrs import define, field, frozen

from autoscaler.nodes.placement.resources import Vector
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
    on_order: int = 0
    """Nodes that are booting, or have come and are still empty."""
    may_buy: int
    trouble: str = ""
    """Why an order may well bring nothing. Such a group gets only what no other can take."""
    price: float | None = None
    priority: int = 0
    has_devices: bool = False
    size: int = 0
    """Of groups that are otherwise equal, as in several zones, the smallest grows."""


@define
class Purchase:
    """One group's part of the plan."""

    nodes: int = 0
    """Those on order among them."""
    work: Counter[GroupKey] = field(factory=Counter)
    counted: Counter[Limit] = field(factory=Counter)


class _Filled(NamedTuple):
    offer: Offer
    work: Counter[GroupKey]


def plan(waiting: Mapping[GroupKey, int], offers: Sequence[Offer]) -> dict[str, Purchase]:
    """By group. Work beyond every max goes to the best group all the same, which shows as short."""
    return _Planner(waiting, offers).run()


class _Planner:
    def __init__(self, waiting: Mapping[GroupKey, int], offers: Sequence[Offer]) -> None:
        self._bought = {each.name: Purchase() for each in offers}
        self._takers = {key: [each for each in offers if key in each.work] for key in waiting}
        wanted = [key for key, count in waiting.items() if count > 0 and self._takers[key]]
        # Prices that are compared must be of one kind, so one that is missing voids the others.
        usable = {offer for key in wanted for offer in self._takers[key]}
        is_priced = all(each.price is not None for each in usable)
        most = [max((each.room[n] for each in usable), default=1) or 1 for n in (0, 1)]
        self._cost = {
            each: each.price or 0.0
            if is_priced
            else each.room[0] / most[0] + each.room[1] / most[1]
            for each in usable
        }
        self._guards_devices = not is_priced
        self._worth = {
            key: min((self._cost[e] or 1e-9) * _share(e, key) for e in self._takers[key])
            for key in wanted
        }
        wanted.sort(key=lambda key: (len(self._takers[key]), -self._worth[key], key))
        self._left = {key: waiting[key] for key in wanted}

    def run(self) -> dict[str, Purchase]:
        while self._left:
            hardest = next(iter(self._left))
            takers = [each for each in self._takers[hardest] if self._fits(each, hardest, {})]
            if not takers:
                del self._left[hardest]
                continue
            first = min(map(self._turn, takers))
            nodes = [self._fill(each) for each in takers if self._turn(each) == first]
            self._buy(min(nodes, key=self._rank))
        return self._bought

    def _turn(self, offer: Offer) -> tuple[int, int]:
        """A group is considered only if none has a lower turn."""
        taken = self._bought[offer.name].nodes
        if taken < offer.on_order:
            return 0, 0
        is_full = taken >= offer.on_order + offer.may_buy
        return 1 + 2 * is_full + bool(offer.trouble), -offer.priority

    def _rank(self, node: _Filled) -> tuple[int, bool, float, int, str]:
        offer = node.offer
        worth = sum(self._worth[key] * count for key, count in node.work.items())
        takers = self._takers[next(iter(node.work))]
        wastes = (
            self._guards_devices and offer.has_devices and not all(e.has_devices for e in takers)
        )
        # Rounded, so that groups which are alike tie whatever the order of the sums.
        ratio = round(self._cost[offer] / worth, 9)
        size = offer.size - offer.on_order + self._bought[offer.name].nodes
        return -offer.priority, wastes, ratio, size, offer.name

    def _fits(self, offer: Offer, key: GroupKey, here: Mapping[Limit, int]) -> float:
        """How many more its limits allow, on a node that has so much of each scope."""
        counted, room = self._bought[offer.name].counted, math.inf
        for limit in offer.work[key].limits:
            shared = offer.allows.get(limit, math.inf) - counted[limit]
            room = min(room, min(limit.most, shared) - here.get(limit, 0))
        return max(room, 0)

    def _fill(self, offer: Offer) -> _Filled:
        free, here, node, misfits = offer.room, Counter[Limit](), Counter[GroupKey](), 0
        for key, left in self._left.items():
            count = 0
            if work := offer.work.get(key):
                by_size = (has // asks for has, asks in zip(free, work.size, strict=True) if asks)
                count = int(min(left, self._fits(offer, key, here), *by_size))
            if work and count > 0:
                node[key] = count
                here.update(dict.fromkeys(work.limits, count))
                free = tuple(has - count * asks for has, asks in zip(free, work.size, strict=True))
            elif (misfits := misfits + 1) > _MOST_MISFITS:
                break
        return _Filled(offer, node)

    def _buy(self, node: _Filled) -> None:
        """As many such nodes as the same choice would go on giving."""
        offer, bought = node.offer, self._bought[node.offer.name]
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
        times = int(times)
        bought.nodes += times
        bought.counted.update({limit: count * times for limit, count in counts.items()})
        for key, count in node.work.items():
            bought.work[key] += count * times
            self._left[key] -= count * times
            if not self._left[key]:
                del self._left[key]


def _share(offer: Offer, key: GroupKey) -> float:
    """Of a node, in the resource of which it takes most."""
    parts = zip(offer.work[key].size, offer.room, strict=True)
    return max(part / whole for part, whole in parts if whole)
