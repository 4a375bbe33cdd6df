"""What the shared scale-in needs of a cloud: describe a group, resize it, remove one instance."""

from collections.abc import Mapping
from typing import Protocol

from autoscaler.sdk import Busy, Config, Group, Instance, Stage

__all__ = ["COUNTED", "Busy", "Cloud", "Group", "Instance", "NodeGroup", "Stage"]

COUNTED = (Stage.ARRIVING, Stage.IN_SERVICE, Stage.UNHEALTHY)
"""The stages in which an instance is part of its group's size."""


class NodeGroup(Protocol):
    """A write raises Refused if it certainly had no effect. It is never sent twice otherwise."""

    @property
    def name(self) -> str:
        """The same for every policy on this group, and for no other group."""

    @property
    def attempts(self) -> int:
        """How often a removal is tried before its node is put back."""

    def instance_of(self, facts: Mapping[str, str], /) -> str | None:
        """The ID of the instance that a node with these attributes and meta runs on."""

    async def describe(self, *, before_write: bool) -> Group | None:
        """None if there is no such group. `no_changes` is needed only before a write."""

    async def resize(self, size: int, /) -> None:
        """Never called with less than the instances that exist."""

    async def remove(self, instance_id: str, /) -> None:
        """Terminate it and lower the size by its weight. Return once the cloud has accepted."""


class Cloud(Protocol):
    def group(self, config: Config, /) -> NodeGroup:
        """The group that a policy's target block names. It does no I/O."""
