"""What is free on each node. It only shrinks, so one that is too full is not looked at again."""

from collections.abc import Iterator
from operator import ge, sub
from typing import Self

from attrs import define, field

from autoscaler.nodes.placement.resources import Vector


@define
class Room:
    """The resources that each node has free."""

    _free: list[Vector]
    # The nodes that are known to lack an amount. Many sizes share their CPU or their memory.
    _lack_cpu: dict[int, int] = field(factory=dict)
    _lack_memory: dict[int, int] = field(factory=dict)
    _lack_more: dict[Vector, int] = field(factory=dict)

    def copy(self) -> Self:
        lacks = dict(self._lack_cpu), dict(self._lack_memory), dict(self._lack_more)
        return type(self)(list(self._free), *lacks)

    def too_full(self, size: Vector) -> int:
        known = self._lack_cpu.get(size[0], 0) | self._lack_memory.get(size[1], 0)
        return known | self._lack_more.get(size, 0)

    def holding(self, size: Vector, nodes: int) -> Iterator[tuple[int, Vector]]:
        """Highest first, each with what it has free."""
        nodes &= ~self.too_full(size)
        while nodes:
            if self._holds(node := nodes.bit_length() - 1, size):
                yield node, self._free[node]
            nodes ^= 1 << node

    def has(self, size: Vector, nodes: int) -> bool:
        """Whether any of them holds it."""
        nodes &= ~self.too_full(size)
        while nodes and not self._holds(node := nodes.bit_length() - 1, size):
            nodes ^= 1 << node
        return bool(nodes)

    def take(self, size: Vector, nodes: int) -> int | None:
        """From the lowest that holds it."""
        nodes &= ~self.too_full(size)
        while nodes:
            if self._holds(node := (bit := nodes & -nodes).bit_length() - 1, size):
                self._free[node] = tuple(map(sub, self._free[node], size))
                return node
            nodes ^= bit
        return None

    def _holds(self, node: int, size: Vector) -> bool:
        free = self._free[node]
        if free[1] < size[1]:
            self._lack_memory[size[1]] = self._lack_memory.get(size[1], 0) | 1 << node
        elif free[0] < size[0]:
            self._lack_cpu[size[0]] = self._lack_cpu.get(size[0], 0) | 1 << node
        elif not all(map(ge, free, size)):
            self._lack_more[size] = self._lack_more.get(size, 0) | 1 << node
        else:
            return True
        return False
