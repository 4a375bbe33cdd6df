"""Amounts of a node's resources. The simulator has its own, so that it can judge the agent's."""

from collections.abc import Iterable
from typing import NamedTuple


class SimSize(NamedTuple):
    cpu: int = 0
    memory: int = 0
    cores: int = 0
    disk: int = 0

    def minus(self, other: "SimSize") -> "SimSize":
        return SimSize(
            self.cpu - other.cpu,
            self.memory - other.memory,
            self.cores - other.cores,
            self.disk - other.disk,
        )

    def holds(self, other: "SimSize") -> bool:
        return (
            self.cpu >= other.cpu
            and self.memory >= other.memory
            and self.cores >= other.cores
            and self.disk >= other.disk
        )

    def share_of(self, whole: "SimSize") -> float:
        """In the resource of which it has most. Nomad does not rank nodes by disk."""
        return max(
            self.cpu / (whole.cpu or 1),
            self.memory / (whole.memory or 1),
            self.cores / (whole.cores or 1),
        )


def total(sizes: Iterable[SimSize]) -> SimSize:
    return SimSize(*map(sum, zip(*sizes, strict=True)))
