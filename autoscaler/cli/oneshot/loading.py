"""Loads the agent's config and plugins for a command that only reads, with no agent running."""

import contextlib
from collections.abc import AsyncIterator

from attrs import evolve

from autoscaler.agent.host import Host
from autoscaler.agent.loading import Inputs, Loaded, Rejected, load
from autoscaler.agent.plugin_builder import Shared
from autoscaler.agent.secrets import secrets_in, secrets_in_env
from autoscaler.config.layers import Setting
from autoscaler.config.problems import Place
from autoscaler.events.log.setup import Logs
from autoscaler.events.redaction import Redactor
from autoscaler.net.connection_pools import Pools
from autoscaler.nodes.state import NodeGroupsState
from autoscaler.sdk import PluginError


@contextlib.asynccontextmanager
async def load_once(
    inputs: Inputs, host: Host, redact: Redactor
) -> AsyncIterator[tuple[Loaded, Shared]]:
    """As a shadow. Raise PluginError for a bad config. `redact` learns what it has to hide."""
    place = Place("command line")
    flags = {("log_level",): Setting("off", place)} | inputs.flags
    inputs = evolve(inputs, flags=flags | {("shadow",): Setting(True, place)})
    shared = Shared(
        Pools(host.connect), NodeGroupsState("explain"), lambda token: redact.learn([token])
    )
    loaded = await host.run_blocking(lambda: load(inputs, shared, host))
    if isinstance(loaded, Rejected):
        raise PluginError("; ".join(f"{each.place}: {each.message}" for each in loaded.errors))
    tokens = (file.token for file in loaded.token_files)
    redact.learn([*secrets_in(loaded.config), *secrets_in_env(host.env), *tokens])
    Logs(write=host.write_log, now=host.now, redact=redact).configure(loaded.config)
    try:
        yield loaded, shared
    finally:
        await shared.pools.close_idle()
