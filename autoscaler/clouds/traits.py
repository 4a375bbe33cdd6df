"""What only some clouds add to `Cloud` and `NodeGroup`."""

from typing import Protocol, runtime_checkable


@runtime_checkable
class Poolless(Protocol):
    """A cloud whose policies may name no pool. Such a policy only grows its group."""

    @property
    def resizes_without_a_pool(self) -> bool: ...


@runtime_checkable
class Rationed(Protocol):
    """A group that its cloud throttles if it is described more often than `Ration` allows."""

    @property
    def look_every(self) -> float:
        """The seconds between looks at it while a drain goes on."""


@runtime_checkable
class ResizesToRemove(Protocol):
    """A group whose `remove` sends an absolute size, which can cross with another."""

    @property
    def resizes_to_remove(self) -> bool: ...


@runtime_checkable
class QueuesRemovals(Protocol):
    """A group whose removals can wait their turn unseen. It is safe to send one twice."""

    @property
    def removal_may_wait(self) -> float:
        """The seconds for which an instance can look well after its removal was accepted."""
