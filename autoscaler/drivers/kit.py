"""What each driver's `connect` is given."""

import random
from collections.abc import Callable, Mapping

from attrs import field, frozen

from autoscaler.drivers.state import DriverState
from autoscaler.net.address import ConnectionSettings
from autoscaler.net.connection_pools import Budget
from autoscaler.net.http import Client
from autoscaler.tasks.sdk_threads import Threads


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
