"""Terminates, without a drain, instances that are no live Nomad node."""

import functools

import structlog
import trio

from autoscaler.cluster import writes
from autoscaler.cluster.groups import Instance
from autoscaler.cluster.removal_order import RemovalOrder
from autoscaler.cluster.survey import NodePool, Survey
from autoscaler.sdk._upkeep import Desk, Duty

log = structlog.get_logger(module="pool")


async def clear_away(pool: NodePool, survey: Survey, duty: Duty, desk: Desk) -> None:
    """The policy orders others in their place, if it still wants them."""
    due = [each for each in survey.census.written_off if _is_due(pool, survey, each, duty)]
    for taken, instance in enumerate(due):
        if taken and not pool.can_spare(1):
            break
        await desk.write(pool.group.name, functools.partial(_clear, pool, duty, instance))


def may_terminate(pool: NodePool, survey: Survey, instance: Instance) -> bool:
    group = survey.census.group
    sent = {e.mark.instance for e in survey.census.leavers if pool.progress(e.node.id).sent}
    sent |= {each.id for each in group.instances if pool.was_just_withdrawn(each, survey.census)}
    order = RemovalOrder.at_worst(group, instance, sent)
    refused = group.no_changes or group.no_removals or order.objection(instance)
    above_min = group.size - instance.weight >= group.min
    return above_min and not refused and instance.id not in sent and writes.may_remove(pool)


async def terminate(pool: NodePool, survey: Survey, instance: Instance, why: str) -> None:
    """A refusal stays noted too, so that a cloud that goes on refusing is asked now and then."""
    known = pool.known
    known.withdrawn[instance.id] = trio.current_time(), survey.census.group.size
    await writes.remove(pool, instance.id)
    known.withdrawn[instance.id] = trio.current_time(), None
    log.warning(f"terminated an instance that {why}", instance=instance.id)


def _is_due(pool: NodePool, survey: Survey, instance: Instance, duty: Duty) -> bool:
    size = survey.census.group.size
    # Its replacement comes first where the size would fall below min, unless max leaves no room.
    keeps_min = size - instance.weight >= duty.min or size + instance.weight > duty.max
    return keeps_min and not duty.paused() and may_terminate(pool, survey, instance)


async def _clear(pool: NodePool, duty: Duty, instance: Instance) -> None:
    """It holds the target, so it decides again on what it reads now."""
    if await duty.paused_in_nomad() is not False:
        return
    survey = await pool.survey(before_write=True)
    if (why := survey.census.written_off.get(instance)) and _is_due(pool, survey, instance, duty):
        await terminate(pool, survey, instance, why)
