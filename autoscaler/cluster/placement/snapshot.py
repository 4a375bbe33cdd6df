"""A cluster at one moment, and the same in the model's terms."""

import functools
import operator
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

from attrs import evolve, field, frozen

from autoscaler.cluster.placement import resources
from autoscaler.cluster.placement.matching import Matcher, members
from autoscaler.cluster.placement.requirements import fact
from autoscaler.cluster.placement.resources import Size, Vector
from autoscaler.cluster.placement.tally import Tally
from autoscaler.cluster.placement.work import Limit, Work, work_of
from autoscaler.nomad.node_api import GroupKey, GroupSpec, JobKey, JobSpec, Node, Placed


@frozen(kw_only=True)
class Snapshot:
    nodes: Sequence[Node]
    allocations: Mapping[str, Sequence[Placed]]
    """By node."""
    jobs: Mapping[JobKey, JobSpec] = field(factory=dict)
    """Work whose job is not here cannot be moved."""
    unmovable: Mapping[GroupKey, str] = field(factory=dict)
    """What Nomad itself has found no place for, and how that showed."""
    leaving: Collection[str] = ()
    """Nodes whose drains are about to show."""

    @functools.cached_property
    def claimed(self) -> Mapping[str, Size]:
        """By node, what is held for the allocations that are meant to run."""
        known: dict[Hashable, Size] = {}

        def size_of(each: Placed) -> Size:
            key = each.namespace, each.job_id, each.task_group, each.job_version
            if (size := known.get(key)) is None or size.cores:
                size = known[key] = resources.claimed_by([each])
            return size

        return {
            node.id: resources.total(
                size_of(each) for each in self.allocations.get(node.id, ()) if not each.stopping
            )
            for node in self.nodes
        }


def by_node(allocations: Iterable[Placed]) -> dict[str, list[Placed]]:
    found = defaultdict(list)
    for each in allocations:
        found[each.node_id].append(each)
    return dict(found)


class Cluster:
    """What does not change as work is moved about. Nodes go by their index in the snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.nodes = snapshot, snapshot.nodes
        self.index = {node.id: index for index, node in enumerate(self.nodes)}
        self.matcher = Matcher(self.nodes)
        found = {each.type for node in self.nodes for each in node.node_resources.devices}
        self.device_types = sorted(found)
        self.free: list[Vector] = []
        self.work: list[list[Work]] = []
        """Services and batch work that are meant to run. The rest only takes room."""
        self._known: dict[Hashable, tuple[Vector, Work | None, bool]] = {}
        self._values: dict[str, list[str | None]] = {}
        for node in self.nodes:
            placed = () if node.down else snapshot.allocations.get(node.id, ())
            pairs = [self._model(each, node) for each in placed]
            offered = resources.offered(node, self.device_types)
            held = tuple(map(sum, zip(*(size for size, _, _ in pairs), strict=True)))
            self.free.append(tuple(map(operator.sub, offered, held)) if held else offered)
            self.work.append([work for _, work, _ in pairs if work])

    def set_of(self, node_ids: Iterable[str]) -> int:
        return sum(1 << self.index[each] for each in set(node_ids) if each in self.index)

    def work_for(
        self, job: JobSpec, group: GroupSpec, origin: Node | None = None, index: str | None = None
    ) -> Work:
        size = resources.asked(group, 0, self.device_types)
        work = work_of(job, group, self.matcher, size, origin, index)
        if not Size(*size[:4]).cores:
            return work
        speeds = (resources.core_speed(self.nodes[each]) for each in members(work.possible))
        return evolve(work, size=resources.asked(group, max(speeds, default=0), self.device_types))

    def tally(self, limit: Limit) -> Tally:
        if limit.attribute not in self._values:
            self._values[limit.attribute] = [fact(node, limit.attribute) for node in self.nodes]
        values, nodes = self._values[limit.attribute], self.matcher.alike(fact, limit.attribute)
        tally = Tally(limit.most, values, nodes)
        where = self._ports if isinstance(limit.scope, int) else self._scopes
        for node in where.get(limit.scope, ()):
            tally.add(node, 1)
        return tally

    @functools.cached_property
    def _scopes(self) -> Mapping[Hashable, list[int]]:
        found: dict[Hashable, list[int]] = defaultdict(list)
        for node, work in enumerate(self.work):
            for each in work:
                found[each.group].append(node)
                found[each.group[:2]].append(node)
        return found

    @functools.cached_property
    def _ports(self) -> Mapping[Hashable, list[int]]:
        found: dict[Hashable, list[int]] = defaultdict(list)
        for index, node in enumerate(self.nodes):
            for each in self.snapshot.allocations.get(node.id, ()):
                for port in resources.ports_of(each):
                    found[port].append(index)
        return found

    def _model(self, placed: Placed, node: Node) -> tuple[Vector, Work | None, bool]:
        """What it holds, its work if it has to go somewhere, and whether others are like it."""
        key = placed.namespace, placed.job_id, placed.task_group, placed.job_version
        runs = placed.desired_status == "run"
        if (known := self._known.get((key, runs))) and known[2]:
            return known
        job = self.snapshot.jobs.get(placed.job)
        group = job.group(placed.task_group) if job else None
        held, work = resources.held(placed, group, self.device_types), None
        # A core's MHz depend on its node, and a volume ties an allocation to where it is.
        alike = not (Size(*held[:4]).cores or (group and group.volumes))
        if runs and placed.job_type in ("service", "batch"):
            work = self._running(placed, node, held, job, group)
        self._known[key, runs] = held, work, alike
        return held, work, alike

    def _running(
        self, placed: Placed, node: Node, held: Vector, job: JobSpec | None, group: GroupSpec | None
    ) -> Work:
        if job is None or group is None:
            scopes, why = (placed.job, placed.group), "its job could not be read"
            return Work(group=placed.group, size=held, batch=placed.batch, scopes=scopes, stays=why)
        work = self.work_for(job, group, node, placed.name[placed.name.rfind("[") :])
        # Its replacement is of the newest version, or of its own while canaries are waiting.
        size = tuple(map(max, work.size, held))
        stays = work.stays or self.snapshot.unmovable.get(placed.group, "")
        return evolve(work, size=size, stays=stays, sure=0 if stays else work.sure)
