"""Carries a scale-in from its drains to its end. Each pass starts from what it sees."""

import functools
from collections.abc import Collection

import structlog
import trio

from autoscaler.clouds.node_group import Busy
from autoscaler.clouds.traits import Rationed
from autoscaler.nodes import cloud_writes, drain_choice, drain_marks, drain_steps, recovery
from autoscaler.nodes.drain_findings import findings
from autoscaler.nodes.drain_marks import Mark
from autoscaler.nodes.drain_steps import DrainAction, DrainStep
from autoscaler.nodes.group_conditions import listed
from autoscaler.nodes.group_snapshot import GroupSnapshot, ManagedGroup
from autoscaler.nodes.membership import DrainingNode
from autoscaler.nodes.node_selectors import work_that_landed
from autoscaler.nodes.placement.cluster import by_node
from autoscaler.nomad.node_api import Node
from autoscaler.nomad.nodes import NodeClient
from autoscaler.sdk import PluginError, Refused
from autoscaler.sdk._upkeep import ReconcileContext, ReconcileRequest

log = structlog.get_logger(module="pool")

_IDLE_LOOK_EVERY = 60.0
_EAGER_FOR = 60.0
_RETRY_AFTER = 10.0
# One to plan and one for each step. With fewer, most would go to planning.
_SURVEYS_FOR_A_PASS = 4
_PAUSE_AFTER_FAILURE = 300.0
_WRITES = (
    DrainAction.PUT_BACK,
    DrainAction.LIFT,
    DrainAction.TERMINATE,
    DrainAction.FORCE,
    DrainAction.PURGE,
)


async def tend(pool: ManagedGroup, duty: ReconcileRequest, desk: ReconcileContext) -> None:
    own, now = pool.memory.policy(pool.config), trio.current_time()
    if sighting := own.sighting:
        desk.gauge("pool.leaving_nodes", sighting.leaving)
        desk.gauge("pool.missing_capacity", sighting.missing)
        desk.gauge("pool.unusable_capacity", sighting.idle)
        desk.gauge("pool.drain_overdue_seconds", max(pool.now() - sighting.drains_due, 0))
        desk.show(sighting.drains)
        for message, cause in sighting.warnings.items():
            desk.warn(message, cause)
    # The policy's own status usually does the looking, but not outside its schedule.
    looked = max(own.tended, sighting.time if sighting else 0) if own.tended is not None else None
    unfinished = sighting is not None and sighting.unfinished
    if duty.dry_run or (looked is not None and now - looked < _IDLE_LOOK_EVERY and not unfinished):
        return
    if own.tended is None:
        own.stirred = now
    elif _spares_the_cloud(pool, now - own.tended, now - own.stirred):
        return
    own.tended = now
    found = await desk.read(functools.partial(_plan, pool, duty))
    if found is None and (unfinished or pool.known.progress):
        # Sparing work needs only Nomad, so it goes on while the cloud cannot be read.
        await desk.write(
            pool.group.name, functools.partial(back_out, pool, list(pool.known.progress))
        )
    plan = found[1] if found else {}
    due = [node_id for do in _WRITES for node_id, step in plan.items() if step.do is do]
    for taken, node_id in enumerate(due):
        # The first is always taken, so that a scale-in ends however often the status is read.
        if taken and not pool.can_spare(1):
            if waiting := [key for key in due[taken:] if plan[key].do is DrainAction.PUT_BACK]:
                await desk.write(pool.group.name, functools.partial(back_out, pool, waiting))
            break
        own.stirred = now
        await desk.write(pool.group.name, functools.partial(_take_step, pool, duty, node_id))
    if found:
        await recovery.clear_away(pool, found[0], duty, desk)


def _spares_the_cloud(pool: ManagedGroup, since_look: float, since_step: float) -> bool:
    """A ration allows a burst, so we look less often only if a drain lasts or it runs low."""
    group = pool.group
    if not isinstance(group, Rationed) or since_look >= _IDLE_LOOK_EVERY:
        return False
    lasts = since_step >= _EAGER_FOR and since_look < group.look_every
    return lasts or not pool.can_spare(_SURVEYS_FOR_A_PASS)


async def back_out(pool: ManagedGroup, node_ids: Collection[str]) -> list[str]:
    """Put back those that were chosen for being empty and are not. Return them."""
    spared = []
    for node_id, allocations in by_node(await pool.nomad.allocations(node_ids)).items():
        node = await pool.nomad.node(node_id)
        mark = node and drain_marks.standing_mark(node)
        if node and mark and node.drain and (why := work_that_landed(mark.only_if, allocations)):
            await put_back(pool.nomad, node, mark, why)
            spared.append(node_id)
    return spared


async def put_back(nomad: NodeClient, node: Node, mark: Mark, why: str) -> None:
    """Leave the node as we found it, and without a mark that stands."""
    meta = drain_marks.put_back_meta(why)
    if node.drain:
        await nomad.cancel_drain(node.id, eligible=mark.was_eligible, meta=meta)
    elif mark.was_eligible:
        # Unlike the drain route, this one leaves an event, which is what ends the mark.
        await nomad.make_eligible(node.id)
    else:
        # Only another drain can change the Meta of one that is complete.
        await nomad.drain(node.id, 0, mark.ignore_system, meta)
    log.warning("put a node back", node=node.title, instance=mark.instance, reason=why)


async def _plan(
    pool: ManagedGroup, duty: ReconcileRequest
) -> tuple[GroupSnapshot, dict[str, DrainStep]]:
    survey = await pool.survey(before_write=True)
    census, found = survey.census, await findings(pool, survey)
    progress = {each.node.id: pool.progress(each.node.id) for each in census.leavers}
    plan = drain_steps.plan(
        census, duty.policy_id, duty.min, found, progress, pool.moment(), duty.paused()
    )
    for node_id, step in plan.items():
        pool.update(node_id, waiting=step if step.do is DrainAction.WAIT and step.why else None)
    return survey, plan


async def _take_step(pool: ManagedGroup, duty: ReconcileRequest, node_id: str) -> None:
    """It holds the target, so it decides again on what it reads now."""
    survey, plan = await _plan(pool, duty)
    census = survey.census
    if (step := plan.get(node_id)) is None or step.do not in _WRITES:
        return
    if step.do is DrainAction.PURGE:
        # All on this one survey, since a rationed cloud may allow no other for a minute.
        for each in census.leavers:
            if each.node.id in plan and plan[each.node.id].do is DrainAction.PURGE:
                await _purge(pool, each.node)
        return
    if step.do is DrainAction.FORCE and (why := await drain_choice.stranded_by(pool, node_id)):
        step = DrainStep(DrainAction.PUT_BACK, why)
    if step.do in (DrainAction.TERMINATE, DrainAction.FORCE):
        if (paused := await duty.paused_in_nomad()) is None:
            return
        step = drain_steps.PAUSED if paused else step
    leaver = next(each for each in census.leavers if each.node.id == node_id)
    latest = await pool.nomad.node(node_id)
    if latest is None or latest.modify_index != leaver.node.modify_index:
        return
    if step.do is DrainAction.TERMINATE:
        if cloud_writes.may_remove(pool) and not duty.paused():
            await _terminate(pool, leaver, step)
    elif step.do in (DrainAction.FORCE, DrainAction.LIFT):
        await _set_deadline(pool, leaver, step)
    else:
        known = pool.progress(node_id)
        if known.sent or known.failure:
            pool.known.no_drains_until = trio.current_time() + _PAUSE_AFTER_FAILURE
        # Someone else's drain, begun after we sent the termination, is not ours to undo.
        if drain_marks.standing_mark(latest):
            await put_back(pool.nomad, latest, leaver.mark, step.why)
        pool.known.removed.pop(node_id, None)


async def _set_deadline(pool: ManagedGroup, leaver: DrainingNode, step: DrainStep) -> None:
    node, mark, forces = leaver.node, leaver.mark, step.do is DrainAction.FORCE
    # If it gets no answer, it must not land on a node that has been put back meanwhile.
    before = pool.progress(node.id).quiet_until
    pool.update(node.id, quiet_until=trio.current_time() + drain_steps.QUIET)
    await pool.nomad.drain(node.id, -1 if forces else 0, mark.ignore_system, mark.as_meta())
    pool.update(node.id, quiet_until=before)
    if forces:
        log.info("forced a drain at its deadline", node=node.title)
    else:
        log.info("took the deadline off a drain", node=node.title, reason=step.why)


async def _purge(pool: ManagedGroup, node: Node) -> None:
    latest = await pool.nomad.node(node.id)
    if latest and latest.modify_index == node.modify_index:
        await pool.nomad.purge(node.id)
        log.info("purged a node", node=latest.title)


async def _terminate(pool: ManagedGroup, leaver: DrainingNode, step: DrainStep) -> None:
    node, mark = leaver.node, leaver.mark
    named = log.bind(node=node.title, instance=mark.instance)
    if step.left_behind:
        names = listed(f"{each.name} ({each.id[:8]})" for each in step.left_behind)
        named.warning("no longer waiting for allocations that outlast the drain", allocations=names)
    before, now = pool.progress(node.id), trio.current_time()
    # Noted first: if the call is cut short, all that is known is that it may have been taken.
    pool.update(
        node.id, sent=True, quiet_until=now + drain_steps.QUIET, attempts=before.attempts + 1
    )
    pool.update(node.id, queued_until=now + pool.removal_may_wait)
    pool.known.removed[node.id] = mark
    try:
        await cloud_writes.remove(pool, mark.instance)
    except Refused as error:
        again = isinstance(error, Busy) and before.attempts + 1 < pool.group.attempts
        pool.known.removed.pop(node.id, None)
        pool.update(
            node.id,
            sent=False,
            quiet_until=before.quiet_until,
            queued_until=before.queued_until,
            retry_at=trio.current_time() + _RETRY_AFTER,
            failure="" if again else f"its termination failed: {error}",
        )
        raise
    except PluginError as error:
        raise PluginError(
            f"{mark.instance} may be terminating, and will be read back: {error}"
        ) from None
    finally:
        if pool.progress(node.id).sent:
            pool.update(node.id, quiet_until=trio.current_time() + drain_steps.QUIET)
    named.info("terminated a node's instance")
