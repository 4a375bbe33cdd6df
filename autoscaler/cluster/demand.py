"""How many nodes the scheduler's work needs. Pure."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from attrs import frozen

from autoscaler.cluster import packing
from autoscaler.cluster.constraints import Host, Placement
from autoscaler.cluster.packing import Bin, GroupKey, Packer, Size, Work
from autoscaler.cluster.work import Jobs, as_bin, placed_work, planned_work
from autoscaler.nomad.job_api import Summary
from autoscaler.nomad.node_api import Evaluation, JobSpec, Node, Placed

# Of one job's blocked allocations. The rest are counted once these have been placed.
MOST_PACKED = 10_000


@frozen(kw_only=True)
class Blocked:
    evaluation: str
    work: Work
    count: int
    left_out: str = ""
    """Why more nodes of this pool would not place it."""
    elsewhere: bool = False
    """It is not meant for this pool, which is no fault."""


def room_on_a_new_node(shape: Size, host: Host, system_jobs: Iterable[JobSpec]) -> Size:
    room = shape
    for job in system_jobs:
        placement = Placement(job, host)
        for group in job.task_groups:
            size = planned_work(job, group, shape).size
            if room.holds(size) and not placement.why_not(group):
                room = room.minus(size)
    return room


def blocked_work(
    evaluation: Evaluation,
    job: JobSpec,
    summary: Summary | None,
    placed: Sequence[Placed],
    host: Host,
    sizes: tuple[Size, Size] | None,
) -> Iterable[Blocked]:
    """`sizes` are a new node's, and what system jobs leave of it. `placed` is the job's."""
    placement, by_group = Placement(job, host), defaultdict(list)
    for each in placed:
        by_group[each.task_group].append(each)
    for name, failures in evaluation.failed.items():
        if (group := job.group(name)) is None or job.stop:
            continue
        # An evaluation keeps its first count however much of it has been placed since. And what
        # was placed after the count was read must not be counted twice.
        own = by_group[name]
        if summary and name in summary.summary:
            since = sum(each.create_index > summary.modify_index for each in own)
            count = int(summary.summary[name].queued) - since
        else:
            count = failures.coalesced_failures + 1 - sum(a.eval_id == evaluation.id for a in own)
        work = planned_work(job, group, sizes[0] if sizes else Size())
        why = elsewhere = placement.why_not(group)
        if not why and evaluation.quota_limit_reached:
            why = f'it is held back by the quota "{evaluation.quota_limit_reached}"'
        if not why and sizes and not sizes[1].holds(work.size):
            why = f"it needs {_describe(work.size)}, and a new node has {_describe(sizes[1])} free"
        if count > 0:
            yield Blocked(
                evaluation=evaluation.id,
                work=work,
                count=count,
                left_out=why,
                elsewhere=bool(elsewhere),
            )


def nodes_needed(
    nodes: Sequence[Node],
    allocations: Mapping[str, Sequence[Placed]],
    jobs: Jobs,
    blocked: Sequence[Blocked],
    room: Size,
    unusable: int,
    stuck: Collection[GroupKey],
) -> tuple[int, set[GroupKey]]:
    """Also return the task groups that have to move for that many to be enough.

    `unusable` is how much of the group's size is taken by nodes that can run nothing new.
    """

    def work_on(some: Sequence[Node], kinds: tuple[str, ...]) -> list[Work]:
        placed = (each for node in some if not node.down for each in allocations.get(node.id, ()))
        return [placed_work(a, jobs) for a in placed if a.job_type in kinds and not a.stopping]

    bins = [as_bin(node, allocations.get(node.id, ()), jobs) for node in nodes if node.usable]
    busy = [each for each in bins if each.work]
    # A drain moves services. Batch work stays until it ends.
    moving = work_on([node for node in nodes if node.drain], ("service",))
    if blocked:
        # Nomad has found no room for these on the busy nodes, for reasons that we may not see.
        waiting = [*_one_by_one(blocked), *_left_over(moving, busy, room)]
        return max(len(busy) + packing.fresh_nodes_for(waiting, room), len(bins)) + unusable, set()
    # An ineligible node can be chosen for removal, so its work needs a place too.
    moving += work_on([n for n in nodes if not (n.usable or n.drain)], ("service", "batch"))
    fresh = packing.fresh_nodes_for(_left_over(moving, busy, room), room)
    for each in busy if stuck else ():
        each.work = [w._replace(movable=False) if w.group in stuck else w for w in each.work]
    kept, moved = packing.nodes_to_keep(busy, room)
    # Without blocked work there is no cause to grow.
    return min(kept + fresh, len(bins) + unusable), moved


def _one_by_one(blocked: Iterable[Blocked]) -> Iterator[Work]:
    taken: Counter[tuple[str, str]] = Counter()
    for each in blocked:
        job = each.work.group[:2]
        count = min(each.count, MOST_PACKED - taken[job])
        taken[job] += count
        yield from [each.work] * count


def _left_over(work: Iterable[Work], bins: list[Bin], room: Size) -> list[Work]:
    packer = Packer(bins)
    return [each for each in packing.largest_first(work, room) if not packer.place(each)]


def _describe(size: Size) -> str:
    units = ("MHz", "MB", "cores", "MB of disk")
    return ", ".join(f"{amount} {unit}" for amount, unit in zip(size, units, strict=True) if amount)
