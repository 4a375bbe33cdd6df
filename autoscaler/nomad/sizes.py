"""Amounts of CPU, memory, cores and disk, and how Nomad adds up those of a group's tasks."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from autoscaler.nomad.jobspec_api import Lifecycle


class Size(NamedTuple):
    """An amount of CPU in MHz, memory and disk in MB, and cores."""

    cpu: int = 0
    memory: int = 0
    cores: int = 0
    disk: int = 0

    def __str__(self) -> str:
        units = ("MHz", "MB", "cores", "MB of disk")
        return ", ".join(f"{n} {unit}" for n, unit in zip(self, units, strict=True) if n)


def total(sizes: Iterable[Size]) -> Size:
    return Size(*map(sum, zip(*sizes, strict=True)))


def at_its_peak(tasks: Sequence[tuple[Size, Lifecycle | None]]) -> Size:
    """Tasks that end before the main ones start, or start after they stop, share their room."""
    if len(tasks) == 1:
        return tasks[0][0]
    phases: dict[str, list[Size]] = {"sidecar": [], "prestart": [], "main": [], "poststop": []}
    for size, lifecycle in tasks:
        if lifecycle is None or lifecycle.hook not in ("prestart", "poststop"):
            phases["main"].append(size)
        else:
            phases["sidecar" if lifecycle.sidecar else lifecycle.hook].append(size)
    sidecars, *in_turn = map(total, phases.values())
    return total([sidecars, Size(*map(max, *in_turn))])
