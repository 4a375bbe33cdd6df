"""The groups that share one plan, and what each could order. They exchange no messages.

The plan is made from what each policy last saw of its group. So one that hangs, or whose cloud is
down, holds up no other.
"""

from collections.abc import Iterable, Mapping, Sequence

import trio
from attrs import evolve

from autoscaler.config.node_groups import NodeFilter, has_a_node_filter
from autoscaler.config.nomad_query import NodeQuery, query_if_valid
from autoscaler.decide.policy import Check, Policy
from autoscaler.nodes import drain_marks
from autoscaler.nodes.group_snapshot import ManagedGroup
from autoscaler.nodes.plan.cluster_plan import ClusterPlan
from autoscaler.nodes.plan.inputs import Terms
from autoscaler.nodes.reconcile_context import ReconcileRequest
from autoscaler.nodes.state import (
    Buyer,
    GroupPolicyState,
    GroupState,
    LastSnapshot,
    NodeGroupsState,
)
from autoscaler.nomad.node_api import Node
from autoscaler.sdk import Direction

# A pass of its drains renews it, and may wait for the deadline of a read.
_LAPSES_AFTER = 45.0
# An idle group is looked at every minute, whatever its policy's interval.
_UNREADABLE_AFTER = 90.0
_TO_BE_READ = 20.0
_UNREADABLE = "its cloud cannot be read"
_WEIGHTS = "its instances have weights"
_TO_ORDER = 60.0
_TO_DRAIN = 900.0


def enrol(managed: ManagedGroup, request: ReconcileRequest, trouble: str = "") -> None:
    """`trouble` is why it orders nothing, as told by another agent that leads the group."""
    policy, now, buyers = request.policy, managed.now(), managed.groups_state.buyers
    queries = counts_of_own_nodes(policy, (each for each in policy.checks if each.is_active(now)))
    if not (queries and policy.is_active(now)):
        buyers.pop(policy.id, None)
        return
    pause, own = request.run.pause(), managed.own
    own.enrolled = min(own.enrolled, trio.current_time())
    buyers[policy.id] = Buyer(
        group=managed.group.name,
        cluster=managed.nomad.cluster,
        policy=policy,
        in_force=request.run.in_force,
        settings=managed.settings,
        query=queries[0],
        own=own,
        held=str(pause) if pause and pause.holds(Direction.UP) else trouble,
        held_in=str(pause) if pause and pause.holds(Direction.DOWN) else "",
        seen=trio.current_time(),
    )


def beside(own: GroupPolicyState, state: NodeGroupsState) -> list[Buyer]:
    """This policy's buyer, and then one for each other group of its plan. Empty if it has none.

    Dry runs order nothing, so they share a plan only with each other.
    """
    since = trio.current_time() - _LAPSES_AFTER
    state.buyers = {key: each for key, each in sorted(state.buyers.items()) if each.seen >= since}
    if (ours := next((each for each in state.buyers.values() if each.own is own), None)) is None:
        return []
    plan = ours.cluster, ours.policy.dry_run
    found = {e.group: e for e in state.buyers.values() if (e.cluster, e.policy.dry_run) == plan}
    others = (each for each in found.values() if each.group != ours.group)
    return [evolve(each, policy=each.in_force()) for each in (ours, *others)]


def terms_alone(own: GroupPolicyState | None, nodes: Sequence[Node]) -> Terms:
    """`nodes` are those of its group, as Nomad has them now."""
    usable, why = tuple(node.id for node in nodes if node.usable), "it shares no plan"
    if own and (last := own.last_snapshot):
        members = {each.node.id for each in last.situation.membership.usable}
        usable, held = tuple(key for key in usable if key in members), last.unusable
    else:
        ready = (node for node in nodes if node.status == "ready")
        held = sum(not (node.usable or drain_marks.listed_mark(node)) for node in ready)
    return Terms(usable=usable, unusable=held, size=len(usable), no_removals=why)


def terms_of(buyer: Buyer, state: NodeGroupsState, nodes: Sequence[Node]) -> Terms:
    known, last, now = state.group(buyer.group), buyer.own.last_snapshot, trio.current_time()
    allowed, backoff = known.launches.allowance(now)
    terms, least, most = terms_alone(buyer.own, nodes), buyer.policy.min, buyer.policy.max
    trouble = buyer.held or known.standing.trouble(now) or ("" if allowed else backoff)
    no_removals = buyer.held_in or known.replacements.trouble(now)
    if buyer.policy.behavior and buyer.policy.behavior.down.disabled:
        no_removals = "its behavior disables scaling down"
    if last and now - last.time < _UNREADABLE_AFTER:
        terms, group = _with_its_orders(terms, last, known, nodes), last.situation.membership.group
        least, most = max(least, group.min), most if group.max is None else min(most, group.max)
        no_changes = group.no_changes or _WEIGHTS * last.has_weights
        trouble = trouble or no_changes
        no_removals = no_removals or no_changes or group.no_removals
    elif last or now - buyer.own.enrolled >= _TO_BE_READ:
        trouble, no_removals = trouble or _UNREADABLE, _UNREADABLE
    return evolve(
        terms,
        may_buy=0 if trouble else int(max(min(most - terms.size, allowed), 0)),
        below_min=max(least - terms.size, 0) if last else 0,
        trouble=trouble,
        may_remove=max(len(terms.usable) - least, 0),
        is_above_max=terms.size > most,
        no_removals=no_removals,
        price=known.machine_type.price if buyer.settings.price is None else buyer.settings.price,
    )


def _with_its_orders(
    terms: Terms, last: LastSnapshot, known: GroupState, nodes: Sequence[Node]
) -> Terms:
    membership, (ordered, at) = last.situation.membership, known.standing.ordered
    since = max(ordered - membership.desired, 0) if at >= last.began else 0
    # An order to a group that has just failed must not make another give up its own.
    doubtful = last.unlaunched + since if known.standing.trouble(trio.current_time()) else 0
    coming = last.booting + last.unlaunched + since - doubtful
    seen = {each.node.id for each in (*membership.usable, *membership.unusable)}
    joined = [node.id for node in nodes if node.usable and node.id not in seen][:coming]
    return evolve(
        terms,
        usable=(*terms.usable, *joined),
        coming=coming - len(joined),
        unfilled=last.refused + doubtful,
        # What has failed to come takes no room, since it is ordered again or withdrawn.
        size=membership.running + last.idle + coming,
    )


def note_arrivals(terms: Mapping[str, Terms], state: NodeGroupsState, earlier: ClusterPlan) -> None:
    """Which of the replacements that the last plan waited for have come. `terms` are by group."""
    sizes = {name: each.size - each.coming for name, each in terms.items()}
    come = {
        key
        for key, wanted in earlier.replacements.items()
        if all(sizes.get(name, 0) >= size for name, size in wanted.items())
    }
    for known in map(state.group, terms):
        known.replacements.note_arrivals(known.members & come, known.members, trio.current_time())


def note_plan(buyers: Sequence[Buyer], state: NodeGroupsState, plan: ClusterPlan) -> None:
    now = trio.current_time()
    for each in buyers:
        # All show the same plan, whichever of them made it.
        summary = plan.groups[each.group].summary
        line = summary.group and evolve(summary.group, cluster=each.plan_name)
        each.own.node_plan = evolve(summary, group=line), now
    for each in (each for each in buyers if not each.policy.dry_run):
        known, needed, policy = state.group(each.group), plan.groups[each.group], each.policy
        orders = needed.orders if needed.has_rivals else None
        known.standing.note_rivals(needed.has_rivals, now)
        known.standing.was_asked(orders, policy.interval + _TO_ORDER, now)
        known.standing.note_empty(needed.is_idle_beside_work, now)
        is_held_up = any(needed.going.values()) and not (plan.is_frozen or known.drains())
        window = policy.behavior.down.window if policy.behavior else 0
        patience = policy.interval + policy.cooldown + window + _TO_DRAIN
        known.replacements.note_going(is_held_up, patience, now)


def counts_of_own_nodes(policy: Policy, checks: Iterable[Check]) -> list[NodeQuery]:
    """The `nodes_needed` queries of those checks that are about the policy's own group."""
    config = policy.target_config
    if not has_a_node_filter(config):
        return []
    wanted = "nodes_needed", NodeFilter.parse(config)
    asked = (query_if_valid(each.query, config) for each in checks if each.query)
    return [e for e in asked if isinstance(e, NodeQuery) and (e.name, e.node_filter) == wanted]
