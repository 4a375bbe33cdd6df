"""Terminates, without a drain, instances that are no live Nomad node."""

import functools
import math

import structlog
import trio

from autoscaler.clouds.node_group import Instance
from autoscaler.nodes import cloud_writes
from autoscaler.nodes.group_snapshot import GroupSnapshot, ManagedGroup
from autoscaler.nodes.removal_order import RemovalOrder
from autoscaler.sdk._upkeep import ReconcileContext, ReconcileRequest

log = structlog.get_logger(module="pool")


async def clear_away(
    pool: ManagedGroup, survey: GroupSnapshot, duty: ReconcileRequest, desk: ReconcileContext
) -> None:
    """The policy orders others in their place, if it still wants them."""
    due = [each for each in survey.census.written_off if _is_due(pool, survey, each, duty)]
    for taken, instance in enumerate(due):
        if taken and not pool.can_spare(1):
            break
        await desk.write(pool.group.name, functools.partial(_clear, pool, duty, instance))


def may_terminate(
    pool: ManagedGroup, survey: GroupSnapshot, instance: Instance, *, replacing: bool = False
) -> bool:
    """A cloud launches in its emptiest zone, so replacing an instance leaves the zones as even."""
    group = survey.census.group
    sent = {e.mark.instance for e in survey.census.leavers if pool.progress(e.node.id).sent}
    sent |= {each.id for each in group.instances if pool.was_just_withdrawn(each, survey.census)}
    order = RemovalOrder.at_worst(group, instance, sent)
    out_of_turn = order.objection(instance) and (group.oldest_first or not replacing)
    refused = group.no_changes or group.no_removals or out_of_turn
    above_min = group.size - instance.weight >= group.min
    return above_min and not refused and instance.id not in sent and cloud_writes.may_remove(pool)


async def terminate(
    pool: ManagedGroup, survey: GroupSnapshot, instance: Instance, why: str
) -> None:
    """A refusal stays noted too, so that a cloud that goes on refusing is asked now and then."""
    known = pool.known
    known.withdrawn[instance.id] = trio.current_time(), survey.census.group.size
    await cloud_writes.remove(pool, instance.id)
    known.withdrawn[instance.id] = trio.current_time(), None
    log.warning(f"terminated an instance that {why}", instance=instance.id)


def _is_due(
    pool: ManagedGroup, survey: GroupSnapshot, instance: Instance, duty: ReconcileRequest
) -> bool:
    replacing = _is_in_the_way(pool, survey, instance, duty)
    # Where the size would fall below min, its replacement comes first if there is room.
    keeps_min = replacing or survey.census.group.size - instance.weight >= duty.min
    may = may_terminate(pool, survey, instance, replacing=replacing)
    return keeps_min and may and not duty.paused()


def _is_in_the_way(
    pool: ManagedGroup, survey: GroupSnapshot, instance: Instance, duty: ReconcileRequest
) -> bool:
    """Another is wanted now, and max leaves no room for it."""
    census, allowed = survey.census, pool.known.launches.allowance(trio.current_time())[0]
    limit = min(duty.max, math.inf if census.group.max is None else census.group.max)
    wanted = (duty.wanted or 0) - census.desired >= instance.weight
    return (
        wanted and census.group.size <= limit < census.group.size + instance.weight and allowed >= 1
    )


async def _clear(pool: ManagedGroup, duty: ReconcileRequest, instance: Instance) -> None:
    """It holds the target, so it decides again on what it reads now."""
    if await duty.paused_in_nomad() is not False:
        return
    survey = await pool.survey(before_write=True)
    if (why := survey.census.written_off.get(instance)) and _is_due(pool, survey, instance, duty):
        group = survey.census.group
        unbalances = not may_terminate(pool, survey, instance)
        await terminate(pool, survey, instance, why)
        if unbalances:
            # Not left to the next tick, or the cloud could even the zones out by itself.
            pool.known.launches.order()
            await cloud_writes.resize(pool, group.size)
