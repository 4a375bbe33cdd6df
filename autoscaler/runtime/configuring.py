"""Configures plugins beside the policies, so that one that hangs holds up only its own users."""

from typing import Protocol, runtime_checkable

import trio
from attrs import evolve

from autoscaler.net.backoff import Backoff
from autoscaler.runtime.context import Plugins, Runtime
from autoscaler.runtime.steps import Failed, bounded

CONFIGURE_DEADLINE = 30.0


@runtime_checkable
class Configurable(Protocol):
    async def configure(self) -> None:
        """Set-up that may wait. It is repeated until it returns, and comes before any call."""


def start_configuring(nursery: trio.Nursery, plugins: Plugins, runtime: Runtime) -> Plugins:
    configured = {}
    for by_name in (plugins.sources, plugins.strategies, plugins.targets):
        for name, plugin in by_name.items():
            if isinstance(plugin, Configurable):
                configured[id(plugin)] = done = trio.Event()
                nursery.start_soon(_configure, name, plugin, done, runtime, name=f"plugin {name}")
    return evolve(plugins, configured=configured)


async def _configure(name: str, plugin: Configurable, done: trio.Event, runtime: Runtime) -> None:
    backoff, troubles = Backoff(runtime.chance), runtime.ledger.troubles
    while isinstance(result := await bounded(CONFIGURE_DEADLINE, plugin.configure), Failed):
        troubles.report(("plugin", name), "cannot configure a plugin", result.reason, plugin=name)
        await backoff.wait()
    troubles.clear(("plugin", name), plugin=name)
    done.set()
