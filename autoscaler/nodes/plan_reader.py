"""Reads what a plan is made from, and shares each plan among its groups' policies.

A policy works the plan out under its own deadline, unless there is one that still holds. If it is
cancelled, the next in line does.
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial

import trio
from attrs import evolve, frozen

from autoscaler.config.node_groups import GroupSettings, NodeFilter
from autoscaler.config.nomad_query import NodeQuery
from autoscaler.nodes import budget, buyers
from autoscaler.nodes.cluster_reader import ClusterReader, counts_across_nodes
from autoscaler.nodes.membership import in_filter, membership_of
from autoscaler.nodes.placement.cluster import ClusterSnapshot
from autoscaler.nodes.plan import cluster_plan, shapes
from autoscaler.nodes.plan.cluster_plan import ClusterPlan, Needed
from autoscaler.nodes.plan.inputs import PlannedGroup, Queue, Terms
from autoscaler.nodes.scale_in_plan import Situation
from autoscaler.nodes.state import Buyer, DemandState, GroupPolicyState, NodeGroupsState
from autoscaler.nomad.job_api import JobSummary
from autoscaler.nomad.jobspec_api import JobKey, JobSpec
from autoscaler.nomad.node_api import Node
from autoscaler.nomad.placement_api import Evaluation
from autoscaler.sdk import Group, Instance
from autoscaler.tasks.concurrency import for_each
from autoscaler.tasks.threads import RunBlocking

_AT_ONCE = 4
_HOLDS_FOR = 60.0


@frozen
class _Member:
    """A group of the plan, as Nomad lists it now."""

    query: NodeQuery
    listed: Sequence[Node]
    group: PlannedGroup


@frozen
class PlanReader:
    """For one query, at the Unix time `now`."""

    reader: ClusterReader
    state: NodeGroupsState
    run_blocking: RunBlocking
    now: float

    async def alone(self, query: NodeQuery, own: GroupPolicyState | None) -> tuple[Needed, str]:
        """For nodes that share no plan. Also return why the answer may be partial."""
        evaluations, nodes = await self.reader.blocked(), await self._nodes()
        listed = _of_its_group(query, own, nodes)
        member = self._member("", query, own, listed, buyers.terms_alone(own, listed))
        plan, missing = await self._make([member], evaluations, nodes)
        return plan.groups[""], missing

    async def together(self, groups: Sequence[Buyer]) -> tuple[Needed, str]:
        """The first one's part."""
        own = groups[0]
        shared = self.state.shared_plan((own.cluster, own.policy.dry_run))
        arrived = shared.begun
        async with shared.turn:
            # One that was begun after we came is as fresh as our own would have been.
            if shared.number <= arrived or own.group not in shared.plan.groups:
                shared.begun, began = shared.begun + 1, trio.current_time()
                evaluations, nodes = await self.reader.blocked(), await self._nodes()
                members = self._members(groups, nodes, shared.plan)
                basis = _basis(members, evaluations)
                is_young = began - shared.time < min(own.policy.interval, _HOLDS_FOR)
                if not (is_young and basis == shared.basis and _is_steady(shared.plan, own)):
                    shared.plan, shared.missing = await self._make(members, evaluations, nodes)
                    shared.number, shared.time, shared.basis = shared.begun, began, basis
                    buyers.note_plan(groups, self.state, shared.plan)
            return shared.plan.groups[own.group], shared.missing

    async def _nodes(self) -> list[Node]:
        return await self.reader.cache.nodes(self.reader.nomad)

    def _known(self, query: NodeQuery) -> DemandState:
        return self.state.demand((self.reader.nomad.cluster, query))

    def _members(
        self, groups: Sequence[Buyer], nodes: Sequence[Node], earlier: ClusterPlan
    ) -> list[_Member]:
        listed = {each.group: _of_its_group(each.query, each.own, nodes) for each in groups}
        terms = {e.group: buyers.terms_of(e, self.state, listed[e.group]) for e in groups}
        buyers.note_arrivals(terms, self.state, earlier)
        ordered = sorted(groups, key=lambda each: each.group)
        return [self._of_buyer(each, listed[each.group], terms[each.group]) for each in ordered]

    def _of_buyer(self, buyer: Buyer, listed: Sequence[Node], terms: Terms) -> _Member:
        member = self._member(buyer.group, buyer.query, buyer.own, listed, terms)
        situation = evolve(member.group.situation, settings=buyer.settings)
        if buyer.own.last_snapshot is None:
            # The nodes in its filter may well be another group's.
            situation = evolve(situation, blind_spot="its cloud has yet to be read")
        waiting = self.state.group(buyer.group).replacements.waiting(trio.current_time())
        group = evolve(
            member.group, title=buyer.policy.name, situation=situation, bought_for=waiting
        )
        return evolve(member, group=group)

    def _member(
        self,
        name: str,
        query: NodeQuery,
        own: GroupPolicyState | None,
        listed: Sequence[Node],
        terms: Terms,
    ) -> _Member:
        last = own.last_snapshot if own else None
        situation = last.situation if last else as_a_group(query.node_filter, listed, self.now)
        group = PlannedGroup(
            name=name,
            situation=evolve(situation, now=self.now),
            terms=terms,
            shape=query.shape,
            peers=(),
            given_up=self._known(query).given_up(trio.current_time()),
        )
        return _Member(query, listed, group)

    async def _make(
        self, members: Sequence[_Member], evaluations: Sequence[Evaluation], every: Sequence[Node]
    ) -> tuple[ClusterPlan, str]:
        # The blocked come first, so that work that is placed meanwhile is seen, and only once.
        reader, summaries = self.reader, await self._summaries(evaluations)
        waiting, missing = await reader.blocked_jobs(evaluations)
        near = {node.id: node for each in members for node in each.listed}
        movers = near if members[0].query.name == "nodes_needed" else {}
        snapshot = await reader.part(list(near.values()), movers, evaluations)
        if counts_across_nodes([*snapshot.jobs.values(), *waiting.values()]):
            snapshot = await reader.cluster(movers, evaluations)
        system_jobs, no_system_job = await self._system_jobs()
        blind_spot = (await reader.cache.visibility(reader.nomad)).blind_spot
        groups = [await self._with_its_new_node(each, snapshot) for each in members]
        queue = Queue(evaluations=evaluations, summaries=summaries, jobs=waiting)
        every = await reader.with_marks_in_full(every) if self.state.budgets else every
        allowed = budget.allowance(self.state.budgets, every, self.now)
        # In a thread, since a large cluster takes a second.
        make = partial(cluster_plan.make, groups, snapshot, queue, system_jobs, allowed)
        return await self.run_blocking(make), missing or no_system_job or blind_spot

    async def _with_its_new_node(self, member: _Member, snapshot: ClusterSnapshot) -> PlannedGroup:
        """It is like the nodes that there are, or the last there was, or as the cloud says."""
        known, ids, group = self._known(member.query), {n.id for n in member.listed}, member.group
        live = [node for node in snapshot.nodes if node.id in ids and node.status == "ready"]
        if newest := max(live or member.listed, key=lambda node: node.create_index, default=None):
            found = await self.reader.cache.in_full(self.reader.nomad, [newest])
            known.like = next(iter(found), known.like)
        peers = live or ([known.like] if known.like else [])
        if not group.name:
            return evolve(group, peers=peers)
        launches = self.state.group(group.name).machine_type
        return evolve(
            group, peers=peers, shape=shapes.shape_of(group.shape, launches, peers, snapshot.nodes)
        )

    async def _system_jobs(self) -> tuple[list[JobSpec], str]:
        nomad = self.reader.nomad
        versions = {job.key: job.job_modify_index for job in await nomad.system_jobs()}
        jobs, missing = await self.reader.cache.jobs(nomad, versions, "system")
        return [jobs[key] for key in sorted(jobs)], missing

    async def _summaries(
        self, evaluations: Sequence[Evaluation]
    ) -> Mapping[JobKey, JobSummary | None]:
        summaries: dict[JobKey, JobSummary | None] = {}

        async def read(evaluation: Evaluation) -> None:
            summaries[evaluation.job] = await self.reader.nomad.summary(*evaluation.job)

        # With one allocation to place, an evaluation is blocked for all of it or not at all.
        several = [
            e for e in evaluations if sum(f.coalesced_failures + 1 for f in e.failed.values()) > 1
        ]
        await for_each(several, _AT_ONCE, read)
        return summaries


def as_a_group(node_filter: NodeFilter, nodes: Sequence[Node], now: float) -> Situation:
    """For a group that something else drains, and that may well kill batch work as it does."""
    nodes = [node for node in nodes if not node.down]
    group = Group(size=len(nodes), instances=[Instance(id=node.id) for node in nodes])
    membership = membership_of("", group, nodes, node_filter, lambda node: node.id, {})
    settings = evolve(
        GroupSettings.parse({"node_pool": "all"}), node_filter=node_filter, wait_for_batch=False
    )
    return Situation(membership=membership, settings=settings, now=now)


def _of_its_group(
    asked: NodeQuery, own: GroupPolicyState | None, nodes: Sequence[Node]
) -> list[Node]:
    foreign = own.last_snapshot.situation.membership.foreign if own and own.last_snapshot else ()
    return [n for n in nodes if in_filter(asked.node_filter, n) and n.id not in foreign]


def _basis(members: Sequence[_Member], evaluations: Sequence[Evaluation]) -> Hashable:
    """All that a plan rests on but the allocations, which are the dear part to read."""
    groups = (
        (each.name, each.settings, evolve(terms, trouble=terms.trouble[:1]), each.given_up)
        for each, terms in ((member.group, member.group.terms) for member in members)
    )
    return *groups, *(each.id for each in evaluations)


def _is_steady(plan: ClusterPlan, own: Buyer) -> bool:
    """No change is ever made on a plan that may be out of date."""
    last, needed = own.own.last_snapshot, plan.groups[own.group]
    wanted = max(own.policy.min, min(needed.nodes, own.policy.max))
    return last is not None and wanted == last.situation.membership.desired
