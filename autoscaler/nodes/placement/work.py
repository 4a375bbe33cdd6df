"""One allocation of a task group, as the model moves and places it."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from attrs import frozen

from autoscaler.decide.settings import parse_bool
from autoscaler.nodes.placement import requirements, resources
from autoscaler.nodes.placement.matching import Match, Matcher
from autoscaler.nodes.placement.requirements import NODE_ID, Requirement
from autoscaler.nodes.placement.resources import Vector
from autoscaler.nomad.jobspec_api import GroupKey, GroupSpec, JobSpec, Spread
from autoscaler.nomad.node_api import Node

TOO_MANY = "more constraints than the agent judges"
_MOST_LIMITS = 100
_LONGEST_TEXT = 300


class Limit(NamedTuple):
    """At most so many allocations of a scope on the nodes that share a value of an attribute.

    `distinct_hosts`, `distinct_property` and a static port are each one of these.
    """

    scope: Hashable
    """A job, a task group, or a port's number."""
    attribute: str
    most: int = 1
    soft: bool = False
    """It comes from a `spread`, so Nomad would place the allocation all the same."""

    def __str__(self) -> str:
        if self.soft:
            return f"its spread over {self.attribute[:_LONGEST_TEXT]}"
        if isinstance(self.scope, int):
            return f"port {self.scope} free"
        distinct = f"distinct_property {self.attribute[:_LONGEST_TEXT]}"
        return "distinct_hosts" if self.attribute == NODE_ID else distinct


class Need(NamedTuple):
    """One requirement of some work, and the nodes that meet it."""

    requirement: Requirement
    match: Match

    def __str__(self) -> str:
        return self.requirement.text[:_LONGEST_TEXT]


@frozen(eq=False, kw_only=True)
class Work:
    """One allocation of a task group, in the model's terms."""

    group: GroupKey
    size: Vector
    batch: bool = False
    sure: int = 0
    possible: int = 0
    needs: Sequence[Need] = ()
    """Those that some node may not meet."""
    limits: tuple[Limit, ...] = ()
    spreads: tuple[Spread, ...] = ()
    scopes: tuple[Hashable, ...] = ()
    """Those that it counts in."""
    stays: str = ""
    """Why it cannot be moved, wherever there is room."""


def work_of(
    job: JobSpec,
    group: GroupSpec,
    matcher: Matcher,
    size: Vector,
    origin: Node | None = None,
    index: str | None = None,
) -> Work:
    owner, everywhere = job.key, matcher.everywhere
    key = (*owner, group.name)
    sure = possible = everywhere
    needs, stays = [], ""
    if origin:
        matcher.allow_an_allocation(owner)
    every = itertools.chain(requirements.of_job(job), requirements.of_group(group, origin, index))
    for requirement in every:
        if (match := matcher.match(owner, requirement)) is None:
            stays = f"it has {TOO_MANY}"
            break
        sure, possible = sure & match.sure, possible & match.possible
        if match.sure != everywhere or requirement.on_a_new_node is False:
            needs.append(Need(requirement, match))
    found = () if stays else itertools.islice(_limits(job, group), _MOST_LIMITS)
    limits, spreads = tuple(dict.fromkeys(found)), (*job.spreads, *group.spreads)
    if count := len(limits) + len(spreads):
        attributes = {each.attribute for each in limits} | {each.attribute for each in spreads}
        if count >= _MOST_LIMITS or not all(matcher.reads(owner, each) for each in attributes):
            stays, limits, spreads = f"it has {TOO_MANY}", (), ()
    ports = (each.scope for each in limits if isinstance(each.scope, int))
    return Work(
        group=key,
        size=size,
        batch=job.type == "batch",
        sure=0 if stays else sure,
        possible=possible,
        needs=needs,
        limits=limits,
        spreads=spreads,
        scopes=(owner, key, *ports),
        stays=stays,
    )


def is_wanted(spread: Spread, value: str) -> bool:
    """Whether the spread asks for any allocation on nodes with this value."""
    shares = {target.value: target.percent for target in spread.targets}
    return shares.get(value, shares.get("*", 100 - sum(shares.values()))) > 0


def _limits(job: JobSpec, group: GroupSpec) -> Iterator[Limit]:
    key = (*job.key, group.name)
    for scope, constraints in ((job.key, job.constraints), (key, group.constraints)):
        for each in constraints:
            if each.operand == "distinct_hosts" and parse_bool(each.right) is not False:
                yield Limit(scope, NODE_ID)
            elif each.operand == "distinct_property":
                most = each.right or "1"
                yield Limit(scope, each.left, int(most[:9]) if most.isdecimal() else 0)
    for network in resources.networks_of(group):
        yield from (Limit(port.value, NODE_ID) for port in network.reserved_ports)
