"""`nomad-apm`: answers the node queries, and passes the group queries on."""

from collections import Counter
from collections.abc import Collection, Sequence

import structlog
import trio
from attrs import evolve, frozen

from autoscaler.config.limits import LONGEST_NAME
from autoscaler.config.node_groups import (
    NODE_FILTER_KEYS,
    GroupSettings,
    NodeFilter,
    NodeStateRules,
)
from autoscaler.config.nomad_query import DEMAND_QUERIES, GroupQuery, NodeQuery, parse_query
from autoscaler.nodes import buyers, drain_marks
from autoscaler.nodes.cluster_cache import ClusterCache
from autoscaler.nodes.cluster_reader import ClusterReader, counts_across_nodes
from autoscaler.nodes.membership import in_filter, membership_of
from autoscaler.nodes.nodes_needed import Blocked, Demand, Needed, Queue, Rival, Supply
from autoscaler.nodes.placement.cluster import ClusterSnapshot
from autoscaler.nodes.placement.resources import capacity_of, claimed_by
from autoscaler.nodes.scale_in_plan import Situation
from autoscaler.nodes.state import Buyer, DemandState, GroupPolicyState, NodeGroupsState
from autoscaler.nomad.job_api import JobSummary
from autoscaler.nomad.jobspec_api import GroupKey, JobKey, JobSpec
from autoscaler.nomad.metrics import NomadMetrics
from autoscaler.nomad.node_api import Node
from autoscaler.nomad.nodes import NodeClient
from autoscaler.nomad.placement_api import Evaluation, Size, total
from autoscaler.sdk import Config, Group, Instance, PluginError, Point, Query, Series
from autoscaler.tasks.concurrency import for_each
from autoscaler.tasks.threads import RunBlocking

log = structlog.get_logger(module="pool")

_AT_ONCE = 4
_MOST_LINES_FOR_A_JOB = 20
_LAST_SNAPSHOT_LASTS = 120.0
# Work that stays blocked beside an empty node is left out, and now and then given another try.
_GIVE_UP_AFTER = 300.0
_TRY_AGAIN_AFTER = 3600.0


@frozen(kw_only=True)
class NomadSource:
    """The `nomad-apm` metric source: queries about task groups, nodes and blocked work."""

    groups: NomadMetrics
    nomad: NodeClient
    filters: NodeStateRules
    groups_state: NodeGroupsState
    run_blocking: RunBlocking

    @property
    def _cache(self) -> ClusterCache:
        return self.groups_state.cluster_cache(self.nomad)

    async def query(self, query: Query) -> Sequence[Series]:
        """Nomad has only the present, so the answer is one point whatever the range."""
        asked = parse_query(query.text, query.target)
        if isinstance(asked, GroupQuery):
            return await self.groups.measure(asked, query.end, query.warmup)
        if asked.name in DEMAND_QUERIES:
            return [await self._demand(asked, query)]
        value = await self._allocated(asked)
        return [] if value is None else [Series(points=(Point(query.end, value),))]

    async def _nodes(self, node_filter: NodeFilter) -> list[Node]:
        listed = await self._cache.nodes(self.nomad)
        return [node for node in listed if in_filter(node_filter, node)]

    async def _allocated(self, asked: NodeQuery) -> float | None:
        ready = [node for node in await self._nodes(asked.node_filter) if node.status == "ready"]
        counted = {
            node.id: node
            for node in ready
            if node.usable or (self.filters.with_ineligible and not node.drain)
        }
        if not counted:
            return None
        # A draining node is no capacity, and its services are about to need some.
        draining = [node.id for node in ready if node.drain and not self.filters.ignore_drain]
        placed = await self._cache.allocations(self.nomad, [*counted, *draining])
        used = claimed_by(a for a in placed if a.node_id in counted or a.job_type == "service")
        has, resource = total(map(capacity_of, counted.values())), asked.name.rpartition("_")[2]
        if getattr(has, resource) <= 0:
            raise PluginError(f"the nodes of {asked.node_filter} have no {resource} to allocate")
        return float(100 * getattr(used, resource) / getattr(has, resource))

    def _own(self, asked: NodeQuery, target: Config) -> GroupPolicyState | None:
        """What the policy's own target has just found, if the query is about its group."""
        its_filter = NodeFilter(**{key: target.get(key, "") for key in NODE_FILTER_KEYS})
        if asked.node_filter != its_filter:
            return None
        last = (own := self.groups_state.policy(target)).last_snapshot
        return own if last and trio.current_time() - last.time < _LAST_SNAPSHOT_LASTS else None

    async def _demand(self, asked: NodeQuery, query: Query) -> Series:
        reader = ClusterReader(self.nomad, self._cache)
        known = self.groups_state.demand((self.nomad.cluster, asked))
        own = self._own(asked, query.target)
        last, counts_nodes = own and own.last_snapshot, asked.name == "nodes_needed"
        # The blocked come first, so that work that is placed meanwhile is seen, and only once.
        evaluations = await reader.blocked()
        summaries = await self._summaries(evaluations)
        waiting, missing = await reader.blocked_jobs(evaluations)
        every = await self._cache.nodes(self.nomad)
        listed = _of_its_group(asked, own, every)
        ours = {node.id for node in listed}
        movers = ours if counts_nodes else ()
        plan = buyers.beside(own, self.groups_state) if own and counts_nodes else []
        # With nothing blocked there is nothing to share out.
        others = plan[1:] if evaluations else []
        theirs = {each.group: _of_its_group(each.query, each.own, every) for each in others}
        near = {node.id: node for nodes in (listed, *theirs.values()) for node in nodes}
        snapshot = await reader.part(list(near.values()), movers, evaluations)
        if counts_across_nodes([*snapshot.jobs.values(), *waiting.values()]):
            snapshot = await reader.cluster(movers, evaluations)
        nodes = [node for node in snapshot.nodes if node.id in ours]
        system_jobs, no_system_job = await self._system_jobs()
        missing = missing or no_system_job or (await self._cache.visibility(self.nomad)).blind_spot

        held = sum(
            n.status == "ready" and not (n.usable or drain_marks.listed_mark(n)) for n in nodes
        )
        supply = Supply(
            shape=asked.shape,
            peers=await self._peers(nodes, listed, known),
            system_jobs=system_jobs,
            unusable=last.unusable if last else held,
        )
        situation = last.situation if last else _as_a_group(asked.node_filter, nodes, query.end)
        queue = Queue(
            evaluations=evaluations, summaries=summaries, jobs=waiting, given_up=_given_up(known)
        )

        terms = buyers.terms_of(plan[0], self.groups_state, listed) if others else None
        rivals = [await self._rival(e, theirs[e.group], snapshot, system_jobs) for e in others]

        def assess() -> tuple[Demand, Needed | None]:
            demand = Demand(situation, snapshot, queue, supply, terms, rivals)
            return demand, demand.needed() if counts_nodes else None

        # In a thread, since a large group takes most of a second.
        demand, needed = await self.run_blocking(assess)
        _time_what_waits(demand, known, needed.passed_on if needed else ())
        _say_what_is_left_out(demand.blocked, known, asked.node_filter)
        if own and needed:
            own.node_plan = (needed.node_plan, trio.current_time())
            own.counted = trio.current_time()
            buyers.note_plan(plan, self.groups_state, needed)
        value = needed.nodes if needed else _blocked_total(asked.name, demand.blocked)
        urgent = bool(own and needed and needed.urgent)
        return Series(points=(Point(query.end, value),), missing=missing, urgent=urgent)

    async def _rival(
        self,
        buyer: Buyer,
        listed: Sequence[Node],
        snapshot: ClusterSnapshot,
        system_jobs: Sequence[JobSpec],
    ) -> Rival:
        known, ids = (
            self.groups_state.demand((self.nomad.cluster, buyer.query)),
            {n.id for n in listed},
        )
        peers = await self._peers([n for n in snapshot.nodes if n.id in ids], listed, known)
        supply = Supply(shape=buyer.query.shape, peers=peers, system_jobs=system_jobs)
        return Rival(buyers.terms_of(buyer, self.groups_state, listed), supply, _given_up(known))

    async def _peers(
        self, nodes: Sequence[Node], listed: Sequence[Node], known: DemandState
    ) -> Sequence[Node]:
        """The nodes that a new one is taken to resemble: those there are, or the last there was."""
        live = [node for node in nodes if node.status == "ready"]
        if newest := max(live or listed, key=lambda node: node.create_index, default=None):
            found = await self._cache.in_full(self.nomad, [newest])
            known.like = next(iter(found), known.like)
        return live or ([known.like] if known.like else [])

    async def _system_jobs(self) -> tuple[list[JobSpec], str]:
        versions = {job.key: job.job_modify_index for job in await self.nomad.system_jobs()}
        jobs, missing = await self._cache.jobs(self.nomad, versions, "system")
        return [jobs[key] for key in sorted(jobs)], missing

    async def _summaries(
        self, evaluations: Sequence[Evaluation]
    ) -> dict[JobKey, JobSummary | None]:
        summaries: dict[JobKey, JobSummary | None] = {}

        async def read(evaluation: Evaluation) -> None:
            summaries[evaluation.job] = await self.nomad.summary(*evaluation.job)

        # With one allocation to place, an evaluation is blocked for all of it or not at all.
        several = [
            e for e in evaluations if sum(f.coalesced_failures + 1 for f in e.failed.values()) > 1
        ]
        await for_each(several, _AT_ONCE, read)
        return summaries


def _of_its_group(
    asked: NodeQuery, own: GroupPolicyState | None, nodes: Sequence[Node]
) -> list[Node]:
    foreign = own.last_snapshot.situation.membership.foreign if own and own.last_snapshot else ()
    return [n for n in nodes if in_filter(asked.node_filter, n) and n.id not in foreign]


def _as_a_group(node_filter: NodeFilter, nodes: Sequence[Node], now: float) -> Situation:
    """For a group that something else drains, and that may well kill batch work as it does."""
    group = Group(size=len(nodes), instances=[Instance(id=node.id) for node in nodes])
    membership = membership_of("", group, nodes, node_filter, lambda node: node.id, {})
    settings = evolve(
        GroupSettings.parse({"node_pool": "all"}), node_filter=node_filter, wait_for_batch=False
    )
    return Situation(membership=membership, settings=settings, now=now)


def _blocked_total(name: str, blocked: Sequence[Blocked]) -> int:
    counted = [(each.count, Size(*each.work.size[:4])) for each in blocked if not each.left_out]
    resource = name.rpartition("_")[2]
    return sum(count * getattr(size, resource, 1) for count, size in counted)


def _given_up(known: DemandState) -> frozenset[tuple[str, str]]:
    """It catches what the model does not show, such as a volume in another zone."""
    now = trio.current_time()
    waited = ((key, now - since) for key, since in known.waiting_since.items())
    return frozenset(key for key, time in waited if _GIVE_UP_AFTER <= time < _TRY_AGAIN_AFTER)


def _time_what_waits(demand: Demand, known: DemandState, passed_on: Collection[GroupKey]) -> None:
    now, before, given_up = trio.current_time(), known.waiting_since, _given_up(known)
    known.waiting_since = {}
    for each in demand.blocked:
        since = before.get(key := (each.evaluation, each.work.group[2]), now)
        waits = demand.has_an_empty_node and not each.left_out and now - since < _GIVE_UP_AFTER
        if (waits and each.work.group not in passed_on) or key in given_up:
            known.waiting_since[key] = since


def _say_what_is_left_out(
    found: Sequence[Blocked], known: DemandState, node_filter: NodeFilter
) -> None:
    left_out = {(each.work.group, each.left_out): each for each in found if each.left_out}
    lines: Counter[tuple[str, str]] = Counter()
    for key, each in left_out.items():
        if key not in known.said and lines[job := each.work.group[:2]] < _MOST_LINES_FOR_A_JOB:
            lines[job] += 1
            (log.info if each.elsewhere else log.warning)(
                "blocked work is left out, as more nodes of this group would not place it",
                group="/".join(each.work.group)[:LONGEST_NAME],
                pool=str(node_filter),
                reason=each.left_out,
            )
    known.said = left_out.keys()
