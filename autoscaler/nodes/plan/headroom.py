"""Room that a group keeps free, so that new work need not wait for a boot."""

from autoscaler.nodes.placement.layout import Layout
from autoscaler.nodes.placement.matching import members
from autoscaler.nodes.placement.work import Work
from autoscaler.nodes.plan.group_model import GroupModel


def provide(group: GroupModel, layout: Layout) -> bool:
    """Have the layout keep the room, or else order it. Return whether it is short."""
    if (headroom := group.given.settings.headroom) is None:
        return False
    size = (headroom.cpu, headroom.memory, *[0] * (len(group.growth.room) - 2))
    work = Work(group=("", "headroom", ""), size=size, sure=group.usable, possible=group.usable)
    if why := group.growth.lacks_room(work):
        group.why_it_adds = f"no headroom is kept, as {why}"
        return False
    empty, missing = group.empty(layout), headroom.count - layout.room_for(work, group.usable)
    if missing <= 0:
        layout.keep_room(work, headroom.count)
        # The oldest, so that a node that was bought to replace one counts as spare.
        for node in sorted(members(empty), key=lambda n: layout.cluster.nodes[n].create_index):
            if layout.room_for(work, group.usable & ~empty | group.for_headroom) < headroom.count:
                group.for_headroom |= 1 << node
    elif empty >> (newest := _newest(group, layout)) & 1 and not layout.room_for(work, 1 << newest):
        # It stays, or another like it would be ordered.
        why = "no more headroom is ordered, as the newest node is empty and too small for it"
        group.why_it_adds = group.staying[layout.cluster.nodes[newest].id] = why
    elif group.growth.is_known:
        room = f"room for {headroom.count} more of {headroom.cpu} MHz and {headroom.memory} MB"
        group.add(group.growth.nodes_for({work: missing}), f"to keep {room}")
    return missing > 0


def _newest(group: GroupModel, layout: Layout) -> int:
    nodes = layout.cluster.nodes
    return max(members(group.usable), key=lambda node: nodes[node].create_index, default=0)
