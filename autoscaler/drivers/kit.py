"""What each driver's `connect` is given."""

import random
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar, cast

from attrs import field, frozen

from autoscaler.net.address import ConnectionSettings
from autoscaler.net.connection_pools import Budget
from autoscaler.net.http import Client
from autoscaler.tasks.sdk_threads import Threads

T = TypeVar("T")


@frozen
class DriverState:
    """The objects that the drivers of one config keep. Each driver defines its own classes.

    A load fills a new one, and only reads that of the config in use. So a config that is rejected
    leaves no trace, and what the new config does not ask for is forgotten.
    """

    _earlier: Mapping[tuple[type, Hashable], object] = field(factory=dict, repr=False)
    _objects: dict[tuple[type, Hashable], object] = field(factory=dict, repr=False)

    def successor(self) -> "DriverState":
        return DriverState(self._objects)

    def keep(self, fresh: T, *about: Hashable) -> T:
        """The object of this class that is already kept about the same, or else `fresh`.

        Call it only while the driver is built, and leave the object as it is until the first call.
        """
        key = type(fresh), about
        return cast(T, self._objects.setdefault(key, self._earlier.get(key, fresh)))


@frozen(kw_only=True)
class Kit:
    """All that a driver may use of the agent. Tests and the simulator pass their own."""

    name: str
    """That of its block."""
    args: tuple[str, ...] = field(default=(), repr=False)
    client: Callable[[ConnectionSettings], Client]
    env: Mapping[str, str] = field(repr=False)
    now: Callable[[], float]
    threads: Threads
    chance: random.Random
    state: DriverState

    def budget(self, max_connections: int) -> Budget:
        advice = "; raise its max_connections if the server can take more"
        return Budget(f'apm "{self.name}"', max_connections, advice)
