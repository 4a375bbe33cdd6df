"""Configures plugins beside the policies, so that one that hangs holds up only its own users."""

from typing import Protocol, runtime_checkable

import trio
from attrs import evolve

from autoscaler.runtime.context import Plugins, Runtime
from autoscaler.tasks.backoff import Backoff
from autoscaler.tasks.bugs import keep_running
from autoscaler.tasks.deadline import Failed, bounded

CONFIGURE_DEADLINE = 30.0
_WAIT_FOR_ACCESS = "plugin.manager.access_ms"


@runtime_checkable
class Configurable(Protocol):
    async def configure(self) -> None:
        """Set-up that may wait. It is repeated until it returns, and comes before any call."""


def start_configuring(nursery: trio.Nursery, plugins: Plugins, runtime: Runtime) -> Plugins:
    configured = {}
    kinds = {"apm": plugins.sources, "strategy": plugins.strategies, "target": plugins.targets}
    for kind, by_name in kinds.items():
        for name, plugin in by_name.items():
            labels = {"plugin_name": name, "plugin_type": kind}
            if isinstance(plugin, Configurable):
                configured[id(plugin)] = done = trio.Event()
                given = (labels, plugin, done, runtime)
                nursery.start_soon(keep_running, _configure, *given, name=f"plugin {name}")
            else:
                runtime.meter.time(_WAIT_FOR_ACCESS, 0, labels)
    return evolve(plugins, configured=configured)


async def _configure(
    labels: dict[str, str], plugin: Configurable, done: trio.Event, runtime: Runtime
) -> None:
    backoff, conditions = Backoff(runtime.chance), runtime.store.conditions
    name, began = labels["plugin_name"], trio.current_time()
    while isinstance(result := await bounded(CONFIGURE_DEADLINE, plugin.configure), Failed):
        conditions.report(("plugin", name), "cannot configure a plugin", result.reason, plugin=name)
        await backoff.wait()
    conditions.clear(("plugin", name), plugin=name)
    runtime.meter.time(_WAIT_FOR_ACCESS, trio.current_time() - began, labels)
    done.set()
