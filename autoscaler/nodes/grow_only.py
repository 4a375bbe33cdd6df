"""The target for a policy with no node filter: it only grows a group, and asks Nomad nothing."""

from attrs import frozen

from autoscaler.clouds.node_group import NodeGroup
from autoscaler.sdk import Action, Group, PluginError, Refused, Skipped, Stage, Status

_NEVER_SHRINKS = (
    "the policy has no node filter, so no node can be drained; "
    "set node_class, datacenter or node_pool to let the group shrink"
)


@frozen
class GrowOnlyGroup:
    """A node group whose policy has no node filter, and so never shrinks it."""

    group: NodeGroup

    async def status(self) -> Status | None:
        found = await self.group.describe(before_write=False)
        return _status_of(found) if found else None

    async def scale(self, action: Action) -> Skipped | None:
        if action.count < action.basis.desired:
            return Skipped(reason=_NEVER_SHRINKS)
        try:
            found = await self.group.describe(before_write=True)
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
        await self.group.resize(size)
        return None


def _status_of(group: Group) -> Status:
    serving = sum(each.weight for each in group.instances if each.stage is Stage.IN_SERVICE)
    return Status(
        desired=group.size,
        running=min(serving, group.size),
        settled=not group.busy,
        waiting_for=group.busy,
        last_event=group.last_event,
    )
