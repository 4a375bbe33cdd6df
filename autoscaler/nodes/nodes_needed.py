"""How many nodes the scheduler's work needs. Pure."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from attrs import evolve, frozen

from autoscaler.config.node_groups import Shape
from autoscaler.nodes import plan_summary
from autoscaler.nodes.placement.cluster import ClusterSnapshot
from autoscaler.nodes.placement.growth import Growth, new_node
from autoscaler.nodes.placement.matching import members
from autoscaler.nodes.placement.work import Work
from autoscaler.nodes.plan_summary import JobLoad
from autoscaler.nodes.scale_in_plan import Planner, ScaleInPlan, Situation
from autoscaler.nodes.summaries import PlanSummary
from autoscaler.nomad.job_api import JobSummary
from autoscaler.nomad.jobspec_api import JobKey, JobSpec
from autoscaler.nomad.node_api import Node
from autoscaler.nomad.placement_api import Evaluation, Failures, PlacedAllocation
from autoscaler.sdk import PluginError

# Of one job's blocked allocations. The rest are counted once these have been placed.
MOST_PACKED = 10_000
_NO_SUCH_VOLUME = "missing CSI Volume"


@frozen(kw_only=True)
class Queue:
    """The work that Nomad has found no place for."""

    evaluations: Sequence[Evaluation] = ()
    """The newest of each job."""
    summaries: Mapping[JobKey, JobSummary | None]
    jobs: Mapping[JobKey, JobSpec]
    given_up: Collection[tuple[str, str]] = ()
    """By evaluation and task group."""


@frozen(kw_only=True)
class Supply:
    """What the group's new nodes are like."""

    shape: Shape
    peers: Sequence[Node]
    system_jobs: Sequence[JobSpec]
    unusable: int = 0
    """How much of the group's size is taken by nodes that can run nothing new."""


@frozen(kw_only=True)
class Blocked:
    """A task group that Nomad cannot place, and whether new nodes would help."""

    evaluation: str
    work: Work
    count: int
    left_out: str = ""
    """Why more nodes of this group would not place it."""
    elsewhere: bool = False
    """It is not meant for this group, which is no fault."""


@frozen(kw_only=True)
class Needed:
    """The answer to `nodes_needed`, with the plan behind it."""

    nodes: int
    urgent: bool
    """Work is waiting for them."""
    node_plan: PlanSummary


class Demand:
    """Works out how many nodes a group's running and blocked work needs."""

    def __init__(
        self, situation: Situation, snapshot: ClusterSnapshot, queue: Queue, supply: Supply
    ) -> None:
        node_filter, listed = situation.settings.node_filter, {node.id for node in snapshot.nodes}
        # A peer that Nomad no longer lists is only something to go by.
        former = [evolve(node, status="down") for node in supply.peers if node.id not in listed]
        nodes = [*snapshot.nodes, *former, new_node(node_filter, supply.shape, supply.peers)]
        self._situation, self._snapshot, self._supply = situation, snapshot, supply
        self._planner = Planner(situation, evolve(snapshot, nodes=nodes))
        self._layout = self._planner.layout.copy()
        peers, zones = (n.id for n in supply.peers), situation.membership.group.balanced_zones
        self._growth = Growth(self._layout, node_filter, peers, supply.system_jobs, zones)
        self._homeless = self._layout.land(self._layout.open)
        own, work = self._planner.own, self._layout.work
        self._empty = sum(1 << node for node in members(own) if not work[node])
        self.has_an_empty_node = bool(self._empty)
        self.blocked = list(self._blocked(queue))

    def needed(self) -> Needed:
        waiting, usable = self._waiting(), self._planner.own.bit_count()
        if not waiting:
            plan = self._planner.spare()
            nodes = usable - sum(each.node.usable for each in plan.going)
            return Needed(nodes=nodes, urgent=False, node_plan=self._node_plan(nodes, plan))
        if not self._growth.is_known:
            raise PluginError("the group has no node to go by: set node_cpu and node_memory")
        # Nomad has found no room on the busy nodes, for reasons that we may not see. An empty
        # node has only just come, and like those that are still on their way it is one of the new.
        fresh, empty = self._growth.nodes_for(waiting), 0
        for each in waiting:
            empty |= self._layout.might_take(each, self._empty & ~empty)
        come = empty.bit_count() + self._growth.in_vain(waiting, self._empty & ~empty, fresh)
        nodes = usable + max(fresh - come, 0) + self._supply.unusable
        plan = ScaleInPlan(
            (), {m.node.id: "work is waiting" for m in self._situation.membership.usable}
        )
        return Needed(nodes=nodes, urgent=True, node_plan=self._node_plan(nodes, plan))

    def _waiting(self) -> Counter[Work]:
        waiting, taken = Counter[Work](), Counter[JobKey]()
        for each in self.blocked:
            if not each.left_out:
                job = each.work.group[:2]
                waiting[each.work] = count = min(each.count, MOST_PACKED - taken[job])
                taken[job] += count
        # Others' drains, as on a Spot notice. Ours began only because their work had a place.
        membership, on = self._situation.membership, self._snapshot.allocations
        evicted = {
            a.group for m in membership.unusable if m.node.drain for a in on.get(m.node.id, ())
        }
        for work in self._homeless:
            unfit = self._growth.misfit(work) or self._growth.lacks_room(work)
            waiting[work] += work.group in evicted and not unfit
        return +waiting

    def _blocked(self, queue: Queue) -> Iterator[Blocked]:
        placed, waiting = defaultdict(list), {each.job for each in queue.evaluations}
        for on_node in self._snapshot.allocations.values() if waiting else ():
            for each in on_node:
                if each.job in waiting:
                    placed[each.group].append(each)
        for evaluation in queue.evaluations:
            if (job := queue.jobs.get(evaluation.job)) is None or job.stop:
                continue
            for name, failures in evaluation.failed.items():
                summary, own = queue.summaries.get(job.key), placed[*job.key, name]
                count = _still_blocked(evaluation, name, summary, own)
                if count <= 0 or (group := job.group(name)) is None:
                    continue
                work = self._growth.work_for(job, group)
                elsewhere = self._growth.misfit(work)
                why = elsewhere or _held_back(evaluation, failures) or self._growth.lacks_room(work)
                if not why and (evaluation.id, name) in queue.given_up:
                    why = "it stayed blocked beside an empty node of the group"
                yield Blocked(
                    evaluation=evaluation.id,
                    work=work,
                    count=count,
                    left_out=why,
                    elsewhere=bool(elsewhere),
                )

    def _node_plan(self, nodes: int, plan: ScaleInPlan) -> PlanSummary:
        cluster = self._layout.cluster
        running = Counter(each for n in members(self._planner.own) for each in cluster.work[n])
        loads = [JobLoad(w.group, n, 0, self._growth.share(w)) for w, n in running.items()]
        loads += (
            JobLoad(each.work.group, 0, each.count, self._growth.share(each.work), each.left_out)
            for each in self.blocked
            if not each.elsewhere
        )
        return plan_summary.of_plan(self._situation.membership, plan, nodes, loads)


def _still_blocked(
    evaluation: Evaluation,
    group: str,
    summary: JobSummary | None,
    placed: Sequence[PlacedAllocation],
) -> int:
    # An evaluation keeps its first count however much of it has been placed since. And what was
    # placed after the count was read must not be counted twice.
    if summary and group in summary.summary:
        since = sum(each.create_index > summary.modify_index for each in placed)
        return int(summary.summary[group].queued) - since
    since = sum(each.eval_id == evaluation.id for each in placed)
    return evaluation.failed[group].coalesced_failures + 1 - since


def _held_back(evaluation: Evaluation, failures: Failures) -> str:
    if evaluation.quota_limit_reached:
        return f'it is held back by the quota "{evaluation.quota_limit_reached}"'
    missing = any(each.startswith(_NO_SUCH_VOLUME) for each in failures.constraint_filtered)
    return "its CSI volume does not exist" if missing else ""
