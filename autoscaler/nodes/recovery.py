"""Terminates, without a drain, instances that are no live Nomad node."""

import math
from functools import partial

import trio

from autoscaler.nodes import cloud_writes
from autoscaler.nodes.group_snapshot import GroupSnapshot, ManagedGroup
from autoscaler.nodes.reconcile_context import ReconcileRequest
from autoscaler.nodes.removal_order import RemovalOrder
from autoscaler.runtime.events import DrainAdvanced, DrainStage, emit
from autoscaler.sdk import Instance


async def clear_away(
    managed: ManagedGroup, snapshot: GroupSnapshot, request: ReconcileRequest
) -> None:
    """The policy orders others in their place, if it still wants them."""
    written_off = snapshot.membership.written_off
    due = [each for each in written_off if _is_due(managed, snapshot, each, request)]
    for taken, instance in enumerate(due):
        if taken and not managed.can_spare(1):
            break
        await request.context.write(managed.group.name, partial(_clear, managed, request, instance))


def may_terminate(
    managed: ManagedGroup, snapshot: GroupSnapshot, instance: Instance, *, replacing: bool = False
) -> bool:
    """A cloud launches in its emptiest zone, so replacing an instance leaves the zones as even."""
    members, group = snapshot.membership, snapshot.membership.group
    sent = {each.mark.instance for each in members.draining if managed.progress(each.node.id).sent}
    sent |= {each.id for each in group.instances if managed.was_just_withdrawn(each, members)}
    order = RemovalOrder.at_worst(group, instance, sent)
    out_of_turn = order.objection(instance) and (group.oldest_first or not replacing)
    refused = group.no_changes or group.no_removals or out_of_turn
    above_min = group.size - instance.weight >= group.min
    return (
        above_min and not refused and instance.id not in sent and cloud_writes.may_remove(managed)
    )


async def terminate(
    managed: ManagedGroup, snapshot: GroupSnapshot, instance: Instance, why: str
) -> None:
    """A refusal stays noted too, so that a cloud that goes on refusing is asked now and then."""
    known = managed.known
    known.withdrawn[instance.id] = trio.current_time(), snapshot.membership.group.size
    await cloud_writes.remove(managed, instance.id)
    known.withdrawn[instance.id] = trio.current_time(), None
    emit(DrainAdvanced(stage=DrainStage.WRITTEN_OFF, instance=instance.id, reason=why))


def _is_due(
    managed: ManagedGroup, snapshot: GroupSnapshot, instance: Instance, request: ReconcileRequest
) -> bool:
    replacing = _is_in_the_way(managed, snapshot, instance, request)
    # Where the size would fall below min, its replacement comes first if there is room.
    keeps_min = replacing or snapshot.membership.group.size - instance.weight >= request.policy.min
    may = may_terminate(managed, snapshot, instance, replacing=replacing)
    return keeps_min and may and request.may_terminate()


def _is_in_the_way(
    managed: ManagedGroup, snapshot: GroupSnapshot, instance: Instance, request: ReconcileRequest
) -> bool:
    """Another is wanted now, and max leaves no room for it."""
    group = snapshot.membership.group
    allowed, _ = managed.known.launches.allowance(trio.current_time())
    limit = min(request.policy.max, math.inf if group.max is None else group.max)
    wanted = (request.wanted or 0) - snapshot.membership.desired >= instance.weight
    return wanted and group.size <= limit < group.size + instance.weight and allowed >= 1


async def _clear(managed: ManagedGroup, request: ReconcileRequest, instance: Instance) -> None:
    """It holds the target, so it decides again on what it reads now."""
    if await request.paused_in_nomad() is not False:
        return
    snapshot = await managed.read(before_write=True)
    why = snapshot.membership.written_off.get(instance)
    if why and _is_due(managed, snapshot, instance, request):
        group = snapshot.membership.group
        unbalances = not may_terminate(managed, snapshot, instance)
        await terminate(managed, snapshot, instance, why)
        if unbalances:
            # Not left to the next tick, or the cloud could even the zones out by itself.
            managed.known.launches.order()
            await cloud_writes.resize(managed, group.size)
