"""`nomad-apm`: answers the node queries, and passes the group queries on."""

from collections import Counter
from collections.abc import Sequence

import structlog
import trio
from attrs import evolve, frozen

from autoscaler.config.limits import LONGEST_NAME
from autoscaler.config.node_groups import (
    NODE_FILTER_KEYS,
    NodeFilter,
    NodeStateRules,
)
from autoscaler.config.nomad_query import DEMAND_QUERIES, GroupQuery, NodeQuery, parse_query
from autoscaler.nodes import buyers
from autoscaler.nodes.cluster_cache import ClusterCache
from autoscaler.nodes.cluster_reader import ClusterReader
from autoscaler.nodes.membership import in_filter
from autoscaler.nodes.placement.resources import capacity_of, claimed_by
from autoscaler.nodes.plan.blocked_work import Blocked
from autoscaler.nodes.plan_reader import PlanReader
from autoscaler.nodes.state import DemandState, GroupPolicyState, NodeGroupsState
from autoscaler.nomad.metrics import NomadMetrics
from autoscaler.nomad.node_api import Node
from autoscaler.nomad.nodes import NodeClient
from autoscaler.nomad.placement_api import Size, total
from autoscaler.sdk import Config, PluginError, Point, Query, Series
from autoscaler.tasks.threads import RunBlocking

log = structlog.get_logger(module="pool")

_MOST_LINES_FOR_A_JOB = 20
_LAST_SNAPSHOT_LASTS = 120.0
_IN_UNITS = (
    "nodes_needed counts nodes, but the group's instances have weights, so its size is in "
    "capacity units: remove the weights, or scale on percentage-allocated_cpu or _memory"
)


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
        plans = PlanReader(reader, self.groups_state, self.run_blocking, query.end)
        own, counts_nodes = self._own(asked, query.target), asked.name == "nodes_needed"
        group = buyers.beside(own, self.groups_state) if own and counts_nodes else []
        needed, missing = await (plans.together(group) if group else plans.alone(asked, own))
        known = self.groups_state.demand((self.nomad.cluster, asked))
        known.note_waiting(needed, trio.current_time())
        _say_what_is_left_out(needed.blocked, known, asked.node_filter)
        if not counts_nodes:
            value = _blocked_total(asked.name, needed.blocked)
            return Series(points=(Point(query.end, value),), missing=missing)
        if needed.error:
            raise PluginError(needed.error)
        # Zero is the same in any unit, so an idle group can still be emptied.
        if needed.nodes and own and own.last_snapshot and own.last_snapshot.has_weights:
            raise PluginError(_IN_UNITS)
        if own and not group:
            own.node_plan = evolve(needed.summary, group=None), trio.current_time()
        if own:
            own.counted, own.chosen = trio.current_time(), needed.going
        urgent = bool(own and needed.urgent)
        return Series(points=(Point(query.end, needed.nodes),), missing=missing, urgent=urgent)


def _blocked_total(name: str, blocked: Sequence[Blocked]) -> int:
    counted = [(each.count, Size(*each.work.size[:4])) for each in blocked if not each.left_out]
    resource = name.rpartition("_")[2]
    return sum(count * getattr(size, resource, 1) for count, size in counted)


def _say_what_is_left_out(
    found: Sequence[Blocked], known: DemandState, node_filter: NodeFilter
) -> None:
    left_out = {
        (each.work.group, each.left_out): each
        for each in found
        if each.left_out and not each.passed_on
    }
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
