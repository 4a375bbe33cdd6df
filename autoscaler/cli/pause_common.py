"""What `pause` and `resume` share: find the policy, write to Nomad, and see that it is heeded."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click
import trio
from attrs import evolve

from autoscaler.agent.generation import pause_store
from autoscaler.agent.http_clients import Connector
from autoscaler.api.status.name_lookup import NoSuchPolicy
from autoscaler.api.status.views import One
from autoscaler.cli import api_client, config_flags, pause_lookup
from autoscaler.cli.api_client import AGENT_FLAGS, ApiClient, NoAgent
from autoscaler.cli.options import words
from autoscaler.cli.pause_lookup import PauseSubject
from autoscaler.cli.terminal import print_lines, write_error
from autoscaler.config.agent import AgentConfig
from autoscaler.decide.pause import Pause
from autoscaler.net.connection_pools import Pools
from autoscaler.sdk import PluginError
from autoscaler.tasks.threads import in_thread

Flags = Mapping[str, Any]

_DEADLINE = 30.0
_HEEDED_WITHIN = 15.0

PARAMS = (
    *AGENT_FLAGS,
    config_flags.CONFIG_FLAG,
    *config_flags.key_flags("nomad-", "policy-dir", "policy-pause-"),
    words("names", "POLICY"),
)


def change(names: Sequence[str], flags: Flags, make: Callable[[float], Pause | None]) -> int:
    """`make` takes the time, and gives the pause, or None to end it."""
    if len(names) != 1:
        raise click.UsageError("name one policy")
    return api_client.run(lambda pools: _change(names[0], flags, make, pools))


async def _change(
    text: str, flags: Flags, make: Callable[[float], Pause | None], pools: Pools
) -> int:
    config = _as_the_operator(flags)
    nomad = Connector(pools, os.environ, in_thread).nomad(config.nomad)
    agent = ApiClient.of(flags, config.http, pools)
    no_agent = ""
    try:
        view = await agent.view()
        where = {"pause_namespace": view.pause_namespace, "pause_path": view.pause_path}
        config = evolve(config, policy=evolve(config.policy, **where))  # type: ignore[arg-type]
    except NoAgent as error:
        no_agent = str(error)
    if not config.policy.pause_path:
        raise PluginError('pausing is turned off by policy.pause_path = ""')

    store, pause, orphaned = pause_store(config, nomad), make(time.time()), False
    try:
        if no_agent:
            subjects = await pause_lookup.at_the_sources(text, config, nomad)
        else:
            subjects = await pause_lookup.in_the_agent(text, agent)
    except NoSuchPolicy as error:
        if pause:
            raise
        subjects, orphaned = [await pause_lookup.among_the_stored(text, store, error)], True

    first = subjects[0]
    seen = None if no_agent or orphaned else (await agent.one(first.id))[0]
    with trio.move_on_after(_DEADLINE) as writing:
        if pause:
            await store.put(first.key, pause, first.name)
        else:
            await store.remove(first.key)
    if writing.cancelled_caught:
        raise PluginError(f"Nomad did not answer in {_DEADLINE:g}s; the change may still land")
    print_lines(_outcome(subjects, pause))
    if no_agent:
        write_error(f"warning: it is stored in Nomad, but no agent has confirmed it: {no_agent}")
    elif seen:
        await _confirm(agent, seen, pause)
    return 0


def _outcome(subjects: Sequence[PauseSubject], pause: Pause | None) -> list[str]:
    outcome = pause or "not paused any more"
    if len(subjects) == 1:
        return [f"{subjects[0].name}: {outcome}"]
    lines = [f"{each.name} ({each.id[:8]}): {outcome}" for each in subjects]
    return [*lines, f"These {len(subjects)} policies have one name, so they share one pause."]


def _as_the_operator(flags: Flags) -> AgentConfig:
    """A config says where Nomad is. Its token is the agent's, and is not used."""
    layer = config_flags.flag_layer(flags)
    config = config_flags.read_config(flags["config"], layer)
    own = config_flags.read_config((), layer).nomad
    return evolve(config, nomad=evolve(config.nomad, token=own.token, token_file=own.token_file))


async def _confirm(agent: ApiClient, seen: One, pause: Pause | None) -> None:
    wanted = pause and (pause.since, pause.until, pause.only)
    with trio.move_on_after(_HEEDED_WITHIN), contextlib.suppress(NoAgent):
        while seen.agent.pausing is not False:
            if seen.policy.target is None:
                return  # A policy that does not run shows no pause.
            shown = seen.policy.pause
            if (shown and (shown.since, shown.until, shown.only)) == wanted:
                return
            if pause and not pause.is_active(seen.agent.time):
                return
            await trio.sleep(0.2)
            seen, _ = await agent.one(seen.policy.id)
    if seen.agent.pausing is False:
        variables = f"{seen.agent.pause_path}/* in namespace {seen.agent.pause_namespace}"
        cause = f'its token needs "read" on the variables {variables}'
        if pause is None:
            return
        effect = "GOES ON SCALING" if seen.policy.target else "WILL SCALE ONCE THE POLICY RUNS"
        raise PluginError(f"it is stored in Nomad, but THE AGENT {effect}: {cause}")
    raise PluginError(
        "it is stored in Nomad, but the agent has not seen it; do they use one Nomad?"
    )
