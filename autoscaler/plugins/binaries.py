"""The plugin binaries that run, which outlive reloads. Importing this imports no gRPC."""

import random
from collections.abc import Mapping
from typing import TYPE_CHECKING

import trio
from attrs import define, field

from autoscaler.runtime.context import Meter

if TYPE_CHECKING:
    from autoscaler.plugins.go.keeper import Keeper
    from autoscaler.plugins.go.process import Process

Keepers = Mapping[tuple[str, str], "Keeper"]
"""By the kind and name of the block."""


@define
class Binaries:
    """The plugin binaries of the config in use."""

    running: Keepers = field(factory=dict)
    given_up: dict[str, "Process"] = field(factory=dict)

    def switch_to(
        self, wanted: Keepers, nursery: trio.Nursery, meter: Meter, chance: random.Random
    ) -> None:
        """Nothing here waits, so no plugin can hold up a reload."""
        for key, keeper in self.running.items():
            if wanted.get(key) is not keeper:
                keeper.retire()
        for key, keeper in wanted.items():
            if self.running.get(key) is keeper:
                keeper.reconfigure()
            else:
                nursery.start_soon(keeper.run, meter, chance, name=f"plugin {key[1]}")
        self.running = wanted
