"""Everything that the agent takes from its surroundings. Tests and simulations pass their own."""

import os
import random
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from attrs import field, frozen

from autoscaler.clouds.node_group import AsyncCloud
from autoscaler.config import files
from autoscaler.net import connection_pools
from autoscaler.runtime.context import Plugins
from autoscaler.runtime.events import Subscriber
from autoscaler.tasks import threads


@frozen(kw_only=True)
class Host:
    """The clock, randomness, network, disk and log that an agent runs on."""

    write_log: Callable[[str], None]
    colour: bool = False
    subscribers: Sequence[Subscriber] = ()
    """They get every event, beside the agent's own."""
    now: Callable[[], float] = time.time
    chance: random.Random = field(factory=random.Random)
    connect: connection_pools.Connect = connection_pools.connect
    run_blocking: threads.RunBlocking = threads.in_thread
    disk: files.Files = field(factory=files.CachedFiles)
    adapt_plugins: Callable[[Plugins], Plugins] = lambda plugins: plugins
    clouds: Callable[[str], AsyncCloud] | None = None
    """Stands in for the clouds' SDKs. It takes the driver's name."""
    notify: Callable[[str], None] = lambda state: None
    """Tells the service manager, in systemd's words."""
    env: Mapping[str, str] = field(factory=lambda: dict(os.environ), repr=False)
    state_directory: Path | None = None
    """For the decision log. With None it has no file, whatever the config says."""
    is_reachable: bool = False
    """Its routes are served, so the other agents are told where."""
    hostname: str = field(factory=socket.gethostname)
