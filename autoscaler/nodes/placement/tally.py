"""How many allocations count against a limit, for each value of its attribute."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Self

from attrs import define, field


@define
class PropertyCounts:
    most: int
    values: Sequence[str | None]
    """Each node's."""
    nodes: Mapping[str | None, int]
    """By value."""
    counts: defaultdict[str | None, int] = field(factory=lambda: defaultdict(int))
    full: int = field()
    """The nodes that take no more. Nomad also passes over those that lack the attribute."""

    @full.default
    def _full_from_the_start(self) -> int:
        return self.nodes.get(None, 0) if self.most else (1 << len(self.values)) - 1

    def add(self, node: int, number: int) -> None:
        if (value := self.values[node]) is not None:
            self.counts[value] = count = self.counts[value] + number
            if count >= self.most:
                self.full |= self.nodes[value]
            elif count - number >= self.most:
                self.full &= ~self.nodes[value]

    def copy(self) -> Self:
        return type(self)(self.most, self.values, self.nodes, self.counts.copy(), self.full)
