"""Chooses the nodes to remove. Pure."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from attrs import frozen

from autoscaler.cluster import marks
from autoscaler.cluster.census import Census, Member, cordoned
from autoscaler.cluster.groups import Instance
from autoscaler.cluster.work import capacity_of, claimed_by
from autoscaler.config.pools import PoolSettings, Selector
from autoscaler.decide.settings import parse_bool
from autoscaler.nomad.node_api import Node, Placed

PROTECTED = "autoscaler.protected"
SPARED_FOR = 3600.0
"""After someone has cancelled our drain of a node."""
_EMPTY = (Selector.EMPTY, Selector.EMPTY_IGNORE_SYSTEM)

Allocations = Mapping[str, Sequence[Placed]]


@frozen
class Choice:
    member: Member
    selector: Selector
    jobs: frozenset[tuple[str, str]]
    """Those whose services have to move."""

    @property
    def only_if(self) -> str:
        return self.selector if self.selector in _EMPTY else ""


def keeps(node: Node, instance: Instance) -> str:
    """Why the node may not be removed, if it is protected."""
    # A misspelt "true" must not cost the node.
    if PROTECTED in node.meta and parse_bool(node.meta[PROTECTED]) is not False:
        return f"its meta has {PROTECTED}"
    return "its instance is protected from scale-in" if instance.protected else ""


def work_that_landed(only_if: str, allocations: Sequence[Placed]) -> str:
    """What makes a node not empty in the sense of that selector, if anything."""
    for each in allocations if only_if else ():
        if not each.stopping and not (each.system and only_if == Selector.EMPTY_IGNORE_SYSTEM):
            return f"allocation {each.id[:8]} of job {each.job_id} has landed on it"
    return ""


def candidates(census: Census, settings: PoolSettings, own_node: str, now: float) -> list[Member]:
    """Newest first."""
    found = [
        member
        for member in (*census.usable, *cordoned(census, settings))
        if member.node.id != own_node
        and not keeps(member.node, member.instance)
        and not _spared(member.node, now)
    ]
    return sorted(found, key=lambda member: -member.node.create_index)


def choose(
    census: Census,
    members: Sequence[Member],
    settings: PoolSettings,
    aim: int,
    allocations: Allocations,
    fits: Callable[[Node], bool],
) -> list[Choice]:
    """`fits` is asked last, and takes a yes to mean that the node goes."""
    excess = census.desired - max(aim, census.group.min)
    spare_usable = census.running - aim
    draining = sum(member.node.drain for member in census.unusable)
    most = math.inf if settings.max_parallel is None else settings.max_parallel - draining
    chosen: dict[str, Choice] = {}
    for selector in settings.selectors:
        for member in _ordered(selector, members, allocations):
            node, size = member.node, member.instance.weight
            usable = size * node.usable
            if node.id in chosen or len(chosen) >= most or size > excess:
                continue
            if usable <= max(spare_usable, 0) and fits(node):
                jobs = (a.job for a in allocations.get(node.id, ()) if a.job_type == "service")
                chosen[node.id] = Choice(member, selector, frozenset(jobs))
                excess, spare_usable = excess - size, spare_usable - usable
    return list(chosen.values())


def _spared(node: Node, now: float) -> bool:
    drain = node.last_drain
    if drain is None or drain.status != "canceled" or marks.PUT_BACK in drain.meta:
        return False
    return now - drain.updated_at.timestamp() < SPARED_FOR


def _ordered(
    selector: Selector, members: Sequence[Member], allocations: Allocations
) -> Iterator[Member]:
    def on(member: Member) -> Sequence[Placed]:
        return allocations.get(member.node.id, ())

    if selector is Selector.LEAST_BUSY:
        return iter(sorted(members, key=lambda member: _busyness(member.node, on(member))))
    if selector is Selector.OLDEST:
        return reversed(members)
    if selector is Selector.NEWEST:
        return iter(members)
    return (member for member in members if not work_that_landed(selector, on(member)))


def _busyness(node: Node, allocations: Sequence[Placed]) -> float:
    has, used = capacity_of(node), claimed_by(allocations)
    return used.cpu / max(has.cpu, 1) + used.memory / max(has.memory, 1)
