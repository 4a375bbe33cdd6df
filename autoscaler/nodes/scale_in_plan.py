"""Which of a group's nodes can go. `nodes_needed` counts them, and a scale-in drains them. Pure."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from attrs import evolve, field, frozen

from autoscaler.config.node_groups import GroupSettings
from autoscaler.nodes import node_selectors
from autoscaler.nodes.membership import Membership
from autoscaler.nodes.node_selectors import Candidate
from autoscaler.nodes.placement.cluster import Cluster, ClusterSnapshot
from autoscaler.nodes.placement.layout import Layout
from autoscaler.nodes.removal_order import RemovalOrder
from autoscaler.nomad.node_api import Node
from autoscaler.text.duration import span

LONG_BATCH = 900.0
"""Batch work that has run for this long may run for much longer, so its node counts as needed."""


@frozen(kw_only=True)
class Situation:
    """What is known of a group, beside the cluster that it is in."""

    membership: Membership
    settings: GroupSettings
    now: float
    own_allocation: str = ""
    stalled: Collection[str] = ()
    """Our draining nodes that may never end, and so cannot be counted as gone from their zones."""
    blind_spot: str = ""
    """Why any node may have work that does not show."""
    chosen: Mapping[str, str] = field(factory=dict)
    """The nodes that the latest `nodes_needed` counted as going, as in `Needed.going`."""


@frozen
class ScaleInPlan:
    """Which nodes can go, and what keeps the others."""

    going: Sequence[Candidate]
    """In an order in which they can."""
    staying: Mapping[str, str]
    """By node ID, what keeps each."""


class Slots(NamedTuple):
    """How many more drains may begin."""

    any: float = math.inf
    working: float = math.inf
    batch: float = math.inf


def drains_at_once(nodes: int) -> int:
    """Of so many nodes with work, unless a key says otherwise: a tenth, and at least one."""
    return max(math.ceil(nodes / 10), 1)


class _Attempt(NamedTuple):
    candidate: Candidate
    onto: int | None
    """The nodes that its work must fit on. None if it need not."""
    with_batch: bool = False


class Removals:
    """A group's candidates for removal, and which of them can go from a layout."""

    def __init__(self, situation: Situation, snapshot: ClusterSnapshot) -> None:
        self._situation, membership, settings = situation, situation.membership, situation.settings
        found, self.kept = node_selectors.candidates(
            membership, settings, snapshot, situation.own_allocation, situation.now
        )
        if situation.blind_spot:
            self.kept |= dict.fromkeys((e.node.id for e in found), situation.blind_spot)
            found = []
        self.candidates = sorted(found, key=lambda each: each.batch is not None)

    @staticmethod
    def rank(groups: Iterable["Removals"]) -> Callable[[Node], float]:
        """Work is put on the nodes that go last, so that little of it has to move twice."""
        rank = {e.node.id: -place for group in groups for place, e in enumerate(group.candidates)}
        return lambda node: rank.get(node.id, -math.inf)

    def spare(
        self,
        layout: Layout,
        own: int,
        going: Sequence[Candidate],
        kept: Mapping[str, str],
        expired: int,
    ) -> ScaleInPlan:
        """Those already going, and then the nodes that the work of `own` does not need."""
        index, attempts = layout.cluster.index, []
        for each in self.by_demand(own):
            if (key := each.candidate.node.id) not in kept:
                # No work leaves a good node for one that is due to be replaced.
                attempts.append(
                    each._replace(onto=own if expired >> index[key] & 1 else own & ~expired)
                )
        plan = self.plan(layout, attempts, math.inf, math.inf, going)
        return ScaleInPlan(
            plan.going, {key: kept.get(key, why) for key, why in plan.staying.items()}
        )

    def by_demand(self, own: int) -> Iterator[_Attempt]:
        """Young batch work will finish where it is, but what follows it needs the same room."""
        for each in self.candidates:
            if not self._long_batch(each):
                yield _Attempt(each, own, with_batch=True)

    def _long_batch(self, candidate: Candidate) -> str:
        if (batch := candidate.batch) is None:
            return ""
        if not self._situation.settings.wait_for_batch:
            return f'a drain could kill batch job "{batch.job_id}"'
        is_long = self._situation.now - batch.create_time / 1e9 >= LONG_BATCH
        return f'batch job "{batch.job_id}" has run for over {span(LONG_BATCH)}' if is_long else ""

    def order(self) -> RemovalOrder:
        membership, stalled = self._situation.membership, self._situation.stalled
        gone = {each.mark.instance for each in membership.draining if each.node.id not in stalled}
        return RemovalOrder(membership.group, gone)

    def plan(
        self,
        layout: Layout,
        attempts: Sequence[_Attempt],
        excess: float,
        spare_usable: float,
        gone: Sequence[Candidate] = (),
    ) -> ScaleInPlan:
        """It takes them out of the layout, which already lacks those that are `gone`."""
        order, going = self.order(), {each.node.id: each for each in gone}
        for each in gone:
            order.remove(each.instance)
        lines: dict[str, deque[tuple[int, _Attempt]]] = defaultdict(deque)
        for place, attempt in enumerate(attempts):
            lines[order.line_of(attempt.candidate.instance)].append((place, attempt))
        staying = dict(self.kept)
        while ready := [lines[each] for each in order.open_lines() if lines[each]]:
            _, (candidate, onto, with_batch) = min(ready, key=lambda line: line[0][0]).popleft()
            node, instance = candidate.node, candidate.instance
            usable = instance.weight * node.usable
            if node.id in going or instance.weight > excess or usable > max(spare_usable, 0):
                continue
            index = layout.cluster.index[node.id]
            why = order.objection(instance)
            if not why and onto is not None:
                why = layout.crowds_out([index], onto)
                why = why or layout.remove(index, onto, with_batch=with_batch)
            if why:
                staying[node.id] = why
                continue
            order.remove(instance)
            going[node.id] = candidate
            staying.pop(node.id, None)
            excess, spare_usable = excess - instance.weight, spare_usable - usable
        tried = {attempt.candidate.node.id for attempt in attempts}
        for each in self.candidates:
            if (key := each.node.id) not in going and key not in staying:
                why = self._long_batch(each) if key not in tried else ""
                more = excess > 0 and spare_usable > 0
                why = why or order.objection(each.instance) * more
                staying[key] = why or "the count keeps it"
        return ScaleInPlan(list(going.values()), staying)


class Planner:
    """Chooses the nodes of one group's scale-in, on a model of the whole cluster."""

    def __init__(self, situation: Situation, snapshot: ClusterSnapshot) -> None:
        self._situation, self._removals = situation, Removals(situation, snapshot)
        self.layout = Layout(cluster := Cluster(snapshot, Removals.rank([self._removals])))
        usable = cluster.set_of(each.node.id for each in situation.membership.usable)
        self._own = usable & self.layout.open

    def shrink_to(self, aim: int, *, by_demand: bool) -> ScaleInPlan:
        """With `by_demand`, the nodes that the count rests on go first."""
        membership, attempts = self._situation.membership, list(self._by_count())
        if by_demand:
            attempts = [*self._chosen(), *self._removals.by_demand(self._own), *attempts]
        layout = self.layout.copy()
        layout.land(layout.open)
        excess = membership.desired - max(aim, membership.group.min)
        return self._removals.plan(layout, attempts, excess, membership.running - aim)

    def first_drains(self, plan: ScaleInPlan, slots: Slots) -> list[Candidate]:
        """Those that may drain together now, beside the drains that are under way."""
        order, chosen, (left, working, batch) = self._removals.order(), [], slots
        for each in plan.going:
            fits = left >= 1 and working >= each.working and batch >= bool(each.batch)
            if fits and not order.objection(each.instance):
                order.remove(each.instance)
                chosen.append(each)
                left, working = left - 1, working - each.working
                batch -= each.working
        index = self.layout.cluster.index
        while chosen and self._situation.settings.check_fit:
            if self.layout.may_drain_together([index[each.node.id] for each in chosen]):
                break
            chosen = chosen[: len(chosen) // 2]
        return chosen

    def _chosen(self) -> Iterator[_Attempt]:
        chosen, layout = self._situation.chosen, self.layout
        found = {each.node.id: each for each in self._removals.candidates}
        staying = layout.open & ~layout.cluster.set_of(chosen)
        for key, why in chosen.items():
            if key in found and why:
                yield _Attempt(evolve(found[key], why=why), staying)
            elif key in found:
                yield _Attempt(found[key], self._own, with_batch=True)

    def _by_count(self) -> Iterator[_Attempt]:
        checked, candidates = (
            dict.fromkeys((self._own, self.layout.open)),
            self._removals.candidates,
        )
        for batch in (False, True):
            for onto in checked if self._situation.settings.check_fit else [None]:
                yield from (_Attempt(c, onto) for c in candidates if bool(c.batch) == batch)
