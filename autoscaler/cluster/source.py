"""`nomad-apm`: answers the node queries, and passes the group queries on."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence

import structlog
import trio
from attrs import evolve, frozen

from autoscaler.cluster import demand, marks
from autoscaler.cluster.census import in_pool
from autoscaler.cluster.constraints import Host
from autoscaler.cluster.demand import Blocked
from autoscaler.cluster.directory import JobKey, versions_of
from autoscaler.cluster.memory import DemandMemory, Memory, Sighting
from autoscaler.cluster.packing import GroupKey, Size, total
from autoscaler.cluster.work import by_node, capacity_of, claimed_by
from autoscaler.config.limits import LONGEST_NAME
from autoscaler.config.nomad_query import DEMAND_QUERIES, GroupQuery, NodeQuery, parse_query
from autoscaler.config.pools import POOL_KEYS, Filters, Pool
from autoscaler.net.limits import for_each
from autoscaler.net.threads import RunBlocking
from autoscaler.nomad.job_api import Summary
from autoscaler.nomad.metrics import NomadMetrics
from autoscaler.nomad.node_api import Evaluation, Node, Placed
from autoscaler.nomad.nodes import NodeClient
from autoscaler.sdk import Config, PluginError, Point, Query, Series

log = structlog.get_logger(module="pool")

_AT_ONCE = 4
_MOST_LINES_FOR_A_JOB = 20
_SIGHTING_LASTS = 120.0
# Work that stays blocked beside an empty node is left out, and now and then given another try.
_GIVE_UP_AFTER = 300.0
_TRY_AGAIN_AFTER = 3600.0
# Work that is blocked soon after we counted on its moving is not counted on again for a while.
_SOON = 1800.0
_STUCK_FOR = 86_400.0


@frozen(kw_only=True)
class NomadSource:
    groups: NomadMetrics
    nomad: NodeClient
    filters: Filters
    memory: Memory
    run_blocking: RunBlocking

    async def query(self, query: Query) -> Sequence[Series]:
        """Nomad has only the present, so the answer is one point whatever the range."""
        asked = parse_query(query.text, query.target)
        if isinstance(asked, GroupQuery):
            return await self.groups.measure(asked, query.end, query.warmup)
        value: float | None
        if asked.name in DEMAND_QUERIES:
            value, missing = await self._demand(asked, self._sighting(asked, query.target))
        else:
            value, missing = await self._allocated(asked), ""
        return [] if value is None else [Series(points=(Point(query.end, value),), missing=missing)]

    async def _nodes(self, pool: Pool) -> list[Node]:
        listed = await self.memory.directory(self.nomad).nodes(self.nomad)
        return [node for node in listed if in_pool(pool, node)]

    async def _allocated(self, asked: NodeQuery) -> float | None:
        ready = [node for node in await self._nodes(asked.pool) if node.status == "ready"]
        counted = {
            node.id: node
            for node in ready
            if node.usable or (self.filters.with_ineligible and not node.drain)
        }
        if not counted:
            return None
        # A draining node is no capacity, and its services are about to need some.
        draining = [node.id for node in ready if node.drain and not self.filters.ignore_drain]
        placed = await self.nomad.allocations([*counted, *draining])
        used = claimed_by(a for a in placed if a.node_id in counted or a.job_type == "service")
        has, resource = total(map(capacity_of, counted.values())), asked.name.rpartition("_")[2]
        if getattr(has, resource) <= 0:
            raise PluginError(f"the nodes of {asked.pool} have no {resource} to allocate")
        return float(100 * getattr(used, resource) / getattr(has, resource))

    def _sighting(self, asked: NodeQuery, target: Config) -> Sighting | None:
        """What the policy's own target has just found, if the query is about its pool."""
        if asked.pool != Pool(**{key: target.get(key, "") for key in POOL_KEYS}):
            return None
        sighting = self.memory.policy(target).sighting
        return (
            sighting if sighting and trio.current_time() - sighting.time < _SIGHTING_LASTS else None
        )

    async def _demand(self, asked: NodeQuery, sighting: Sighting | None) -> tuple[float, str]:
        nomad, directory = self.nomad, self.memory.directory(self.nomad)
        known = self.memory.demand((nomad.cluster, asked))
        # The blocked come first, so that work that is placed meanwhile is seen, and only once.
        evaluations = await self._evaluations()
        summaries = await self._summaries(evaluations)
        nodes = await self._nodes(asked.pool)
        if sighting:
            nodes = [node for node in nodes if node.id not in sighting.foreign]
        if live := [node for node in nodes if node.status == "ready"]:
            newest = max(live, key=lambda node: node.create_index)
            known.like = next(iter(await directory.in_full(nomad, [newest])), known.like)
        host = Host.new_in(asked.pool, nodes, known.like)

        placed = await nomad.allocations([node.id for node in nodes if not node.down])
        waiting, missing = await directory.jobs(
            nomad, {e.job: e.id for e in evaluations}, "blocked"
        )
        sizes, no_system_job = await self._sizes(asked, live, known.like, host)

        of_job = defaultdict(list)
        for each in placed:
            of_job[each.job].append(each)

        def find_blocked() -> list[Blocked]:
            return [
                blocked
                for e in evaluations
                if e.job in waiting
                for blocked in demand.blocked_work(
                    e, waiting[e.job], summaries.get(e.job), of_job.get(e.job, ()), host, sizes
                )
            ]

        # In a thread, since a job may have thousands of groups.
        found = await self.run_blocking(find_blocked) if waiting else []
        found = _give_up_on_some(found, known, _has_empty_node(nodes, placed))
        _say_what_is_left_out(found, known, asked.pool)
        blocked = [each for each in found if not each.left_out]
        missing = missing or no_system_job or await directory.blind_spot(nomad)
        if asked.name != "nodes_needed":
            return _blocked_total(asked.name, blocked), missing
        if sizes is None and blocked:
            raise PluginError("the pool has no node to go by: set node_cpu and node_memory")

        # Only a job with several allocations can need them kept apart.
        several = {k for k, found in of_job.items() if len(found) > 1 and not found[0].system}
        jobs, unread = await directory.jobs(nomad, versions_of(placed, several), "placed")
        held = sum(not node.usable and not marks.listed_mark(node) for node in live)
        room, unusable = sizes[1] if sizes else Size(), sighting.unusable if sighting else held
        stuck = _stuck(blocked, known)
        # In a thread, since a large pool takes most of a second.
        needed, moved = await self.run_blocking(
            lambda: demand.nodes_needed(
                nodes, by_node(placed), jobs | waiting, blocked, room, unusable, stuck
            )
        )
        known.moved |= dict.fromkeys(moved, trio.current_time())
        return needed, missing or unread

    async def _evaluations(self) -> list[Evaluation]:
        """The newest of each job. No number of nodes satisfies a system job."""
        found = sorted(await self.nomad.blocked(), key=lambda each: each.create_index)
        return list({e.job: e for e in found if e.type not in ("system", "sysbatch")}.values())

    async def _summaries(self, evaluations: Sequence[Evaluation]) -> dict[JobKey, Summary | None]:
        summaries: dict[JobKey, Summary | None] = {}

        async def read(evaluation: Evaluation) -> None:
            summaries[evaluation.job] = await self.nomad.summary(*evaluation.job)

        # With one allocation to place, an evaluation is blocked for all of it or not at all.
        several = [
            e for e in evaluations if sum(f.coalesced_failures + 1 for f in e.failed.values()) > 1
        ]
        await for_each(several, _AT_ONCE, read)
        return summaries

    async def _sizes(
        self, asked: NodeQuery, live: Sequence[Node], like: Node | None, host: Host
    ) -> tuple[tuple[Size, Size] | None, str]:
        """A new node's, and what the system jobs leave of it."""
        seen = Counter(map(capacity_of, live or filter(None, [like])))
        shape = max(seen, key=lambda size: (seen[size], size), default=None)
        if given := asked.shape:
            known = shape or Size()
            shape = Size(given.cpu, given.memory, given.cores or known.cores, known.disk)
        if shape is None:
            return None, ""
        versions = {(j.namespace, j.id): j.job_modify_index for j in await self.nomad.system_jobs()}
        jobs, missing = await self.memory.directory(self.nomad).jobs(self.nomad, versions, "system")
        in_order = (jobs[key] for key in sorted(jobs))
        find_room = functools.partial(demand.room_on_a_new_node, shape, host, in_order)
        return (shape, await self.run_blocking(find_room) if jobs else shape), missing


def _blocked_total(name: str, blocked: Sequence[Blocked]) -> int:
    if name == "blocked_allocations":
        return sum(each.count for each in blocked)
    return sum(each.count * getattr(each.work.size, name.rpartition("_")[2]) for each in blocked)


def _has_empty_node(nodes: Sequence[Node], placed: Sequence[Placed]) -> bool:
    busy = {each.node_id for each in placed if not each.system}
    return any(node.usable and node.id not in busy for node in nodes)


def _give_up_on_some(found: Sequence[Blocked], known: DemandMemory, empty: bool) -> list[Blocked]:
    """Catches what the constraints do not show, such as a volume that the pool lacks."""
    now, before, judged = trio.current_time(), known.waiting_since, []
    known.waiting_since = {}
    for each in found:
        since = before.get(key := (each.evaluation, each.work.group[2]), now)
        given_up = _GIVE_UP_AFTER <= now - since < _TRY_AGAIN_AFTER
        if not each.left_out and (given_up or (empty and now - since < _GIVE_UP_AFTER)):
            known.waiting_since[key] = since
        why = "it stayed blocked beside an empty node of the pool"
        judged.append(evolve(each, left_out=why) if given_up and not each.left_out else each)
    return judged


def _stuck(blocked: Sequence[Blocked], known: DemandMemory) -> frozenset[GroupKey]:
    """Something that we do not pack by, such as a volume, kept these from moving."""
    now = trio.current_time()
    known.moved = {key: time for key, time in known.moved.items() if now - time < _SOON}
    known.stuck = {key: time for key, time in known.stuck.items() if now - time < _STUCK_FOR}
    known.stuck |= {each.work.group: now for each in blocked if each.work.group in known.moved}
    return frozenset(known.stuck)


def _say_what_is_left_out(found: Sequence[Blocked], known: DemandMemory, pool: Pool) -> None:
    left_out = {(each.work.group, each.left_out): each for each in found if each.left_out}
    lines: Counter[tuple[str, str]] = Counter()
    for key, each in left_out.items():
        if key not in known.said and lines[job := each.work.group[:2]] < _MOST_LINES_FOR_A_JOB:
            lines[job] += 1
            (log.info if each.elsewhere else log.warning)(
                "blocked work is left out, as more nodes of this pool would not place it",
                group="/".join(each.work.group)[:LONGEST_NAME],
                pool=str(pool),
                reason=each.left_out,
            )
    known.said = left_out.keys()
