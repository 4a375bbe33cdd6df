"""The target for a policy with no node filter: it only grows a group, and asks Nomad nothing."""

from autoscaler.clouds.node_group import NodeGroup
from autoscaler.nodes.membership import with_launch_error
from autoscaler.sdk import Action, PluginError, Refused, Skipped, Stage, Status

_NEVER_SHRINKS = (
    "the policy has no node filter, so no node can be drained; "
    "set node_class, datacenter or node_pool to let the group shrink"
)


async def status(group: NodeGroup) -> Status | None:
    if (found := await group.describe(before_write=False)) is None:
        return None
    serving = sum(each.weight for each in found.instances if each.stage is Stage.IN_SERVICE)
    return Status(
        desired=found.size,
        running=min(serving, found.size),
        settled=not found.busy,
        waiting_for=with_launch_error(found.busy, found) if serving < found.size else found.busy,
        last_event=found.last_event,
    )


async def scale(group: NodeGroup, action: Action) -> Skipped | None:
    if action.count < action.basis.desired:
        return Skipped(reason=_NEVER_SHRINKS)
    try:
        found = await group.describe(before_write=True)
    except PluginError as error:
        raise Refused(str(error)) from None
    if found is None or found.size != action.basis.desired:
        return Skipped(reason="the group changed after it was read")
    if found.no_changes:
        return Skipped(reason=found.no_changes)
    if why := action.paused():
        return Skipped(reason=why, expected=True)
    size = action.count if found.max is None else min(action.count, found.max)
    if size <= found.size:
        return Skipped(reason=f"the group may not grow beyond {size}")
    await group.resize(size)
    return None
