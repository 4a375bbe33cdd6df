"""Which instance can go next without the cloud ending another. Pure."""

from collections import Counter
from collections.abc import Collection
from typing import Self

from autoscaler.clouds.node_group import COUNTED
from autoscaler.sdk import Group, Instance

_ANY_TIME = ""


class RemovalOrder:
    """Instances stand in lines: a zone's together, or each in its own if the oldest goes first."""

    def __init__(self, group: Group, gone: Collection[str] = ()) -> None:
        self._group = group
        self._left = {i.id: i for i in group.instances if i.stage in COUNTED and i.id not in gone}
        self._sizes = Counter(dict.fromkeys(group.balanced_zones, 0))
        self._weights = {zone: Counter[int]() for zone in self._sizes}
        for each in self._left.values():
            self._count(each, 1)

    @classmethod
    def at_worst(cls, group: Group, instance: Instance, sent: Collection[str]) -> Self:
        """For this instance, whichever of the removals that do not show yet were taken."""
        order = cls(group)
        for each in group.instances:
            if each.id in sent and order.line_of(each) == order.line_of(instance):
                order.remove(each)
        return order

    def line_of(self, instance: Instance) -> str:
        if self._group.oldest_first:
            return instance.id
        return instance.zone if instance.zone in self._sizes else _ANY_TIME

    def open_lines(self) -> list[str]:
        if self._group.oldest_first:
            return [next(iter(self._left), _ANY_TIME)]
        most = max(self._sizes.values(), default=0)
        return [_ANY_TIME, *(zone for zone, size in self._sizes.items() if size == most)]

    def objection(self, instance: Instance) -> str:
        if self.line_of(instance) in (lines := self.open_lines()):
            return self._too_heavy(instance)
        if self._group.oldest_first:
            return f"the cloud can remove only its oldest instance, {lines[0]}"
        return f"zone {lines[-1]} has more than {instance.zone}, so the cloud would rebalance them"

    def remove(self, instance: Instance) -> None:
        if left := self._left.pop(instance.id, None):
            self._count(left, -1)

    def _count(self, instance: Instance, number: int) -> None:
        if instance.zone in self._sizes:
            self._sizes[instance.zone] += number * instance.weight
            self._weights[instance.zone][instance.weight] += number

    def _too_heavy(self, instance: Instance) -> str:
        """With mixed weights, it may leave a gap that moving a lighter instance would narrow."""
        if instance.zone not in self._sizes or instance.id not in self._left:
            return ""
        after = self._sizes[instance.zone] - instance.weight
        for zone, size in self._sizes.items():
            if zone != instance.zone and size - after > min(+self._weights[zone], default=size):
                why = f"zone {instance.zone} would have {size - after} less than {zone}"
                return f"{why}, so the cloud would rebalance them"
        return ""
