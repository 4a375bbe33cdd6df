"""What a node group's next node would be like, and how many of them some work needs."""

import operator
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from attrs import define, evolve, field

from autoscaler.cluster.placement import requirements, resources
from autoscaler.cluster.placement.layout import Layout
from autoscaler.cluster.placement.matching import members
from autoscaler.cluster.placement.resources import UNLIMITED, Size, Vector
from autoscaler.cluster.placement.work import Limit, Need, Work
from autoscaler.config.pools import CLASSLESS, Pool, Shape
from autoscaler.nomad import node_api
from autoscaler.nomad.node_api import JobSpec, Node

NEW = "a new node"


def new_node(pool: Pool, shape: Shape, peers: Sequence[Node]) -> Node:
    """It is as the config states, and otherwise like most of its peers. It is never usable."""
    seen = Counter(map(resources.capacity_of, peers))
    newest_first = sorted(peers, key=lambda node: -node.create_index)
    like = max(newest_first, key=lambda node: seen[resources.capacity_of(node)], default=None)
    node = like or Node(
        id=NEW,
        status="",
        scheduling_eligibility="",
        datacenter=pool.datacenter,
        node_class="" if pool.node_class == CLASSLESS else pool.node_class,
        node_pool=pool.node_pool or "default",
    )
    has, size = node.node_resources, resources.capacity_of(node)
    cpu, cores = shape.cpu or size.cpu, shape.cores or size.cores
    stated = [
        node_api.Device(
            vendor=vendor,
            type=kind,
            name=model,
            instances=(node_api.DeviceInstance(healthy=True),) * count,
        )
        for name, count in shape.devices or ()
        for vendor, kind, model in [resources.device_name(name)]
    ]
    has = evolve(
        has,
        cpu=node_api.Cpu(shares=cpu, reservable=tuple(range(cores))),
        memory=node_api.Memory(memory_mb=shape.memory or size.memory),
        disk=node_api.Disk(disk_mb=size.disk if like else UNLIMITED),
        # A node's own list has their attributes too.
        devices=has.devices if has.devices or not stated else tuple(stated),
    )
    reserved = node_api.Reserved(networks=node.reserved_resources.networks)
    return evolve(
        node, id=NEW, status="", drain=False, node_resources=has, reserved_resources=reserved
    )


@define
class _Bin:
    free: Vector
    counts: Counter[Limit] = field(factory=Counter)


class Growth:
    """The layout's cluster must have the node that `new_node` gave."""

    def __init__(
        self, layout: Layout, pool: Pool, peers: Iterable[str], system_jobs: Iterable[JobSpec]
    ) -> None:
        self._layout, self._pool, cluster = layout, pool, layout.cluster
        self._new, self._peers = cluster.index[NEW], cluster.set_of(peers)
        self.room = cluster.free[self._new]
        """What the system jobs leave of a new node."""
        self.is_known = self.room[1] > 0
        self._taken: set[Limit] = set()
        for job in system_jobs:
            for group in job.task_groups:
                work = self.work_for(job, group)
                if not self.misfit(work) and not self.lacks_room(work):
                    self.room = tuple(map(operator.sub, self.room, work.size))
                    self._taken.update(e for e in work.limits if isinstance(e.scope, int))

    def work_for(self, job: JobSpec, group: node_api.GroupSpec) -> Work:
        cluster = self._layout.cluster
        speed = resources.core_speed(cluster.nodes[self._new])
        size = resources.asked(group, speed, cluster.device_types)
        return evolve(cluster.work_for(job, group), size=size)

    def misfit(self, work: Work) -> str:
        """Why it is not for these nodes, whatever their size."""
        for need in work.needs:
            if not self._may_meet(need):
                return f"it needs {need}"
        for limit in work.limits:
            if limit in self._taken or self._left_for_all(limit) == 0:
                return f"it needs {limit}, which a new node would not allow"
        return ""

    def lacks_room(self, work: Work) -> str:
        if not self.is_known or all(map(operator.ge, self.room, work.size)):
            return ""
        asks, has = Size(*work.size[:4]), Size(*(n * (n < UNLIMITED // 2) for n in self.room[:4]))
        names = (*resources.COUNTED, *self._layout.cluster.device_types)
        for name, wanted, free in zip(names, work.size[4:], self.room[4:], strict=True):
            if wanted > free:
                return f"it needs {wanted} of {name}, and a new node has {free} free"
        return f"it needs {asks}, and a new node has {has} free"

    def share(self, work: Work) -> float:
        """Of a new node, in the resource of which it takes most."""
        return max(part / whole for part, whole in zip(work.size, self.room, strict=True) if whole)

    def nodes_for(self, waiting: Mapping[Work, int]) -> int:
        """Largest first, each onto the first new node with room."""
        bins: list[_Bin] = []
        used, first_with_room = Counter[Limit](), Counter[Vector]()
        for work in sorted(waiting, key=lambda each: (-self.share(each), each.group)):
            left = {limit: self._left_for_all(limit) for limit in work.limits}
            shared = [n - used[limit] for limit, n in left.items() if n is not None]
            number, position = min([waiting[work], *shared]), first_with_room[work.size]
            used.update(dict.fromkeys(left, max(number, 0)))
            while number > 0:
                if position == len(bins):
                    bins.append(_Bin(self.room))
                number -= self._fill(bins[position], work, number)
                position += 1
                if number and not work.limits:
                    first_with_room[work.size] = position
        return len(bins)

    def _fill(self, into: _Bin, work: Work, number: int) -> int:
        pairs = list(zip(into.free, work.size, strict=True))
        by_room = (free // part for free, part in pairs if part)
        number = min(number, *by_room, *(each.most - into.counts[each] for each in work.limits))
        into.free = tuple(free - number * part for free, part in pairs)
        into.counts.update(dict.fromkeys(work.limits, number))
        return number

    def _may_meet(self, need: Need) -> bool:
        requirement, possible = need.requirement, need.match.possible
        if requirement.on_a_new_node is not None:
            return requirement.on_a_new_node
        if self._peers and requirement.read is not requirements.device_list:
            return bool(possible & self._peers)
        # With no node to go by, only what the config states is known.
        stated = {
            "${node.pool}": True,
            "${node.datacenter}": self._pool.datacenter,
            "${node.class}": self._pool.node_class,
        }
        known = requirement.read is requirements.device_list or (
            requirement.read is requirements.fact and stated.get(str(requirement.key))
        )
        return not known or bool(possible & 1 << self._new)

    def _left_for_all(self, limit: Limit) -> int | None:
        """What all new nodes together may take, if they will share one value."""
        if requirements.differs_on_each_node(limit.attribute) and limit.most:
            return None
        tally = self._layout.tally(limit)
        values = {tally.values[peer] for peer in members(self._peers)}
        if not limit.most or values == {None}:
            return 0
        # One node does not show whether its meta, such as a rack, is the whole group's.
        is_own = limit.attribute.startswith("${node.")
        if len(values) != 1 or not (is_own or self._peers.bit_count() > 1):
            return None
        return max(limit.most - tally.counts[values.pop()], 0)
