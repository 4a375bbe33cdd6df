"""What each source's `connect` is given."""

import random
from collections.abc import Callable, Mapping

from attrs import field, frozen

from autoscaler.config.connections import ConnectionSettings
from autoscaler.net.connection_pools import Budget
from autoscaler.net.http import Client
from autoscaler.tasks.sdk_threads import Threads


@frozen(kw_only=True)
class Kit:
    name: str
    """That of its `apm` block."""
    client: Callable[[ConnectionSettings], Client]
    env: Mapping[str, str] = field(repr=False)
    now: Callable[[], float]
    threads: Threads
    chance: random.Random
    kept: dict[object, object]
    """It outlives reloads, for what a reload must not forget, such as a rate limit's state."""

    def budget(self, max_connections: int) -> Budget:
        advice = "; raise its max_connections if the server can take more"
        return Budget(f'apm "{self.name}"', max_connections, advice)
