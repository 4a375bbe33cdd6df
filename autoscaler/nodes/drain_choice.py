"""Runs the plan on the cluster as it is now, and asks Nomad for a second opinion."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

import structlog
import trio
from attrs import evolve

from autoscaler.nodes import budget, plan_summary
from autoscaler.nodes.cluster_reader import blocked_services
from autoscaler.nodes.group_snapshot import GroupSnapshot, ManagedGroup
from autoscaler.nodes.membership import DrainingNode, Member
from autoscaler.nodes.node_selectors import Candidate
from autoscaler.nodes.placement.cluster import Cluster, ClusterSnapshot
from autoscaler.nodes.placement.layout import Layout
from autoscaler.nodes.reconcile_context import ReconcileRequest
from autoscaler.nodes.scale_in_plan import Planner, ScaleInPlan, Situation, Slots, drains_at_once
from autoscaler.nodes.summaries import GroupSummary
from autoscaler.nomad.client import NomadError
from autoscaler.nomad.jobspec_api import GroupKey, JobKey
from autoscaler.nomad.node_api import Node
from autoscaler.sdk import PluginError
from autoscaler.tasks.concurrency import for_each

log = structlog.get_logger(module="pool")

_AT_ONCE = 4
_FRESH_FOR = 60.0
_TO_ASK_NOMAD = 4.0
_VETO_LASTS = 3600.0
_ASK_AGAIN_AFTER = 600.0


class DrainChoice(NamedTuple):
    """A scale-in's plan, and the drains of it that may begin now."""

    plan: ScaleInPlan
    now: Sequence[Candidate]
    """Those of the plan's whose drains may begin. The caller must release their claims."""
    snapshot: ClusterSnapshot
    blocked: frozenset[GroupKey]
    vetoed: bool
    """Nomad's own plan kept some that could have begun."""
    held: str
    """What the disruption budget has to say, if it has no room for all of the plan."""


async def choose(managed: ManagedGroup, group: GroupSnapshot, aim: int) -> DrainChoice:
    began, cache = trio.current_time(), managed.reader.cache
    snapshot, blocked = await _read(managed, group.situation)
    slots, own = _slots(managed, group, snapshot), managed.own

    def make(snapshot: ClusterSnapshot, slots: Slots) -> tuple[ScaleInPlan, list[Candidate]]:
        planner = Planner(group.situation, snapshot)
        plan = planner.shrink_to(aim, by_demand=began - own.counted < _FRESH_FOR)
        return plan, planner.first_drains(plan, slots)

    while True:
        budgets = managed.groups_state.budgets
        left, why = budget.allowance(budgets, snapshot.nodes, managed.now(), snapshot.leaving)
        within = slots._replace(any=min(slots.any, left))
        # In a thread, since a large cluster takes most of a second.
        plan, ready = await managed.run_blocking(partial(make, snapshot, within))
        first = await _not_vetoed(managed, ready, snapshot)
        # Two groups that shrink at once must not each count on the other's room, nor both take
        # the last place in the budget.
        if (claimed := cache.claimed(began)) <= set(snapshot.leaving):
            break
        snapshot = evolve(snapshot, leaving=claimed)
    cache.claim((each.node.id for each in first), math.inf)
    if began - own.counted >= _FRESH_FOR:
        own.node_plan = plan_summary.of_plan(group.membership, plan), trio.current_time()
    held = why if len(first) == left < len(plan.going) else ""
    return DrainChoice(plan, first, snapshot, blocked, len(first) < len(ready), held)


async def budget_is_spent(managed: ManagedGroup) -> str:
    """Why no drain may begin, if that is so. It spares each waiting tick a plan."""
    if not (budgets := managed.groups_state.budgets):
        return ""
    left, why = budget.allowance(budgets, await _all_nodes(managed), managed.now())
    return "" if left else why


async def over_budget(managed: ManagedGroup, node_ids: Collection[str]) -> dict[str, str]:
    """Why each of these leaving nodes has to come back, for those that the budget cannot hold."""
    if not (node_ids and (budgets := managed.groups_state.budgets)):
        return {}
    if why := budget.freeze(budgets, managed.now()):
        return dict.fromkeys(node_ids, why)
    found = budget.excess(budgets, await _all_nodes(managed), managed.now())
    return {key: why for key, why in found.items() if key in node_ids}


async def _all_nodes(managed: ManagedGroup) -> list[Node]:
    return await managed.reader.with_marks_in_full(await managed.reader.cache.nodes(managed.nomad))


async def show(managed: ManagedGroup, request: ReconcileRequest) -> None:
    """A policy that wants to shrink and does not, as in a dry run, still shows what would go."""
    own, lasts = managed.own, _FRESH_FOR
    if request.policy.id in managed.groups_state.buyers:
        # The shared plan is renewed only on a tick, and may be used again on the next.
        lasts += 2 * request.policy.interval

    def is_fresh() -> bool:
        return own.node_plan is not None and trio.current_time() - own.node_plan[1] < lasts

    async def preview(situation: Situation, aim: int) -> None:
        snapshot, _ = await _read(managed, situation)
        planner = partial(Planner, situation, snapshot)
        plan = await managed.run_blocking(lambda: planner().shrink_to(aim, by_demand=False))
        own.node_plan = plan_summary.of_plan(situation.membership, plan), trio.current_time()

    situation, aim = own.last_snapshot and own.last_snapshot.situation, request.wanted
    if situation and aim is not None and aim < situation.membership.desired and not is_fresh():
        await request.context.read(partial(preview, situation, aim))
    plan = own.node_plan[0] if own.node_plan and is_fresh() else None
    request.run.state.of(GroupSummary).plan = plan


async def stranded_by(managed: ManagedGroup, node_id: str) -> str:
    """Why forcing the node's drain could leave a service with no place, if it could."""
    if not managed.settings.check_fit:
        return ""
    snapshot = await managed.reader.cluster([node_id], await managed.reader.blocked())

    def check() -> str:
        cluster = Cluster(snapshot)
        return Layout(cluster).strands(cluster.index[node_id]) if node_id in cluster.index else ""

    return await managed.run_blocking(check)


async def in_place_of(managed: ManagedGroup, group: GroupSnapshot, draining: DrainingNode) -> str:
    """A node with no batch work that could go if this one came back, if there is one."""
    membership, key = group.membership, draining.node.id
    assert draining.instance is not None
    back = evolve(draining.node, drain=False, scheduling_eligibility="eligible")
    membership = evolve(
        membership,
        usable=[*membership.usable, Member(back, draining.instance)],
        draining=[each for each in membership.draining if each is not draining],
    )
    situation = evolve(group.situation, membership=membership)
    snapshot, _ = await _read(managed, situation)
    snapshot = evolve(snapshot, nodes=[back if n.id == key else n for n in snapshot.nodes])
    planner, aim = partial(Planner, situation, snapshot), group.membership.desired
    plan = await managed.run_blocking(lambda: planner().shrink_to(aim, by_demand=False))
    return next((each.node.title for each in plan.going if not each.batch), "")


async def _read(
    managed: ManagedGroup, situation: Situation
) -> tuple[ClusterSnapshot, frozenset[GroupKey]]:
    membership, blocked = situation.membership, await managed.reader.blocked()
    members = {each.node.id for each in (*membership.usable, *membership.unusable)}
    return await managed.reader.cluster(members, blocked), blocked_services(blocked)


def _slots(managed: ManagedGroup, group: GroupSnapshot, snapshot: ClusterSnapshot) -> Slots:
    membership, settings = group.membership, managed.settings
    others = sum(member.node.drain for member in membership.unusable)
    ours = {e.node.id for e in membership.draining if e.weight} - set(group.situation.stalled)
    # Services that are still moving keep their node's place, even past its deadline.
    moving = group.in_progress | {k for k in group.situation.stalled if managed.progress(k).unmoved}
    # A node that only waits for batch work holds up none but others that would.
    parked = len(ours - moving)
    if (most := settings.max_parallel) is not None:
        free = most - others - len(moving)
        return Slots(any=free, batch=max(free - parked, 0))
    busy = sum(not managed.progress(key).was_empty for key in moving)
    on = (snapshot.allocations.get(member.node.id, ()) for member in membership.usable)
    working = sum(any(not (each.system or each.stopping) for each in placed) for placed in on)
    most = drains_at_once(working + busy + parked)
    free = max(most - busy - others * (not settings.filters.ignore_drain), 0)
    return Slots(working=free, batch=max(free - parked, 0))


async def _not_vetoed(
    managed: ManagedGroup, chosen: list[Candidate], snapshot: ClusterSnapshot
) -> list[Candidate]:
    """Nomad plans each job as if it alone moved, so its yes proves nothing, but its no does."""
    while chosen and managed.settings.check_fit:
        node_ids = [each.node.id for each in chosen]
        placed = (each for key in node_ids for each in snapshot.allocations.get(key, ()))
        moving = {each.group for each in placed if each.job_type == "service" and not each.stopping}
        if not (vetoed := moving & await _unplaced(managed, {key[:2] for key in moving}, node_ids)):
            break
        if len(chosen) == 1:
            why = "Nomad's own plan finds no place for it"
            managed.reader.cache.do_not_move(vetoed, why, _VETO_LASTS)
            log.info("a node is kept", node=chosen[0].node.title, job=min(vetoed)[1], reason=why)
        chosen = chosen[: len(chosen) // 2]
    return chosen


async def _unplaced(
    managed: ManagedGroup, jobs: Collection[JobKey], without: Collection[str]
) -> set[GroupKey]:
    found: set[GroupKey] = set()
    refused = managed.reader.cache.no_plans_until

    async def ask(job: JobKey) -> None:
        if trio.current_time() < refused.get(job[0], -math.inf):
            return
        try:
            found.update(
                (*job, name) for name in await managed.nomad.unplaced_without(job, without)
            )
        except PluginError as error:
            log.debug("Nomad did not plan a job", job=job[1], error=str(error))
            if isinstance(error, NomadError) and error.status == 403:
                refused[job[0]] = trio.current_time() + _ASK_AGAIN_AFTER

    with trio.move_on_after(_TO_ASK_NOMAD):
        await for_each(sorted(jobs), _AT_ONCE, ask)
    return found
