"""Sends a group's changes so that no two absolute sizes cross.

If a smaller one landed after a larger one, the cloud would remove nodes that are not drained.
"""

import math

import trio

from autoscaler.nodes.drain_steps import QUIET
from autoscaler.nodes.group_snapshot import ManagedGroup
from autoscaler.sdk import Busy, Refused, Skipped


async def resize(managed: ManagedGroup, size: int) -> Skipped | None:
    known = managed.known
    if trio.current_time() < known.no_resize_until:
        return Skipped(reason="an unanswered resize may still land")
    known.no_resize_until = trio.current_time() + QUIET
    try:
        await managed.group.resize(size)
    except Refused as error:
        known.no_resize_until = -math.inf
        if not isinstance(error, Busy):
            known.standing.fail(f"its cloud refused a resize: {error}", trio.current_time())
        raise
    known.no_resize_until = -math.inf
    return None


def may_remove(managed: ManagedGroup) -> bool:
    resizes = managed.group.capabilities.resizes_to_remove
    return not resizes or trio.current_time() >= managed.known.no_resize_until


async def remove(managed: ManagedGroup, instance_id: str) -> None:
    """Ask `may_remove` first."""
    unknown = managed.group.capabilities.resizes_to_remove
    try:
        await managed.group.remove(instance_id)
        unknown = False
    except Refused:
        unknown = False
        raise
    finally:
        # From the end, since the size is the last thing that a removal sends.
        if unknown:
            managed.known.no_resize_until = trio.current_time() + QUIET
