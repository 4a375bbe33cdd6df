"""What `pause`, `pin` and `resume` share: find the policy, write to Nomad, and see it heeded."""

import contextlib
import getpass
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click
import trio
from attrs import asdict, define, evolve, field

from autoscaler.agent.generation import pause_store
from autoscaler.agent.http_clients import Connector
from autoscaler.api.status.name_lookup import NoSuchPolicy, is_of_a_task
from autoscaler.api.status.views import One
from autoscaler.cli import api_client, config_flags, pause_lookup
from autoscaler.cli.api_client import AGENT_FLAGS, ApiClient, NoAgent
from autoscaler.cli.leaders import leaders_of
from autoscaler.cli.options import Flag, words
from autoscaler.cli.pause_lookup import PauseSubject
from autoscaler.cli.terminal import print_lines, write_error
from autoscaler.config.agent import AgentConfig
from autoscaler.decide.pause import Order, Pause, Pin
from autoscaler.net.connection_pools import Pools
from autoscaler.nomad.pauses import PauseStore
from autoscaler.sdk import PluginError
from autoscaler.tasks.threads import in_thread
from autoscaler.text.moments import utc_minute

Flags = Mapping[str, Any]

_DEADLINE = 30.0
_HEEDED_WITHIN = 15.0
_TOO_OLD = "is of a release that would take a pin for a pause; upgrade it first"

REASON_FLAG = Flag("reason", "TEXT", "Shown to whoever wonders why it does not scale.")
PARAMS = (
    *AGENT_FLAGS,
    config_flags.CONFIG_FLAG,
    *config_flags.key_flags("nomad-", "policy-dir", "policy-pause-"),
    words("names", "POLICY"),
)


def operator() -> str:
    with contextlib.suppress(KeyError, OSError):
        return getpass.getuser()
    return ""


def change(names: Sequence[str], flags: Flags, make: Callable[[float], Order | None]) -> int:
    """`make` takes the time, and gives the pause or the pin, or None to end it."""
    if len(names) != 1:
        raise click.UsageError("name one policy")
    return api_client.run(lambda pools: _change(names[0], flags, make, pools))


async def _change(
    text: str, flags: Flags, make: Callable[[float], Order | None], pools: Pools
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

    store, order, orphaned = pause_store(config, nomad), make(time.time()), False
    try:
        if no_agent:
            meant = await pause_lookup.at_the_sources(
                text, config, nomad, limits=isinstance(order, Pin)
            )
        else:
            meant = await pause_lookup.in_the_agent(text, agent)
    except NoSuchPolicy as error:
        if order:
            raise
        meant, orphaned = await pause_lookup.among_the_stored(text, store, error), True

    change = _Change(store, order, None if no_agent or orphaned else agent, no_agent)
    await change.write(meant.policies)
    # A pin is of a count, and says nothing of sizes.
    if not isinstance(order, Pin):
        await change.write_for_tasks(meant.tasks)
        for gap in meant.gaps:
            write_error(f"warning: this does not cover the sizes of its tasks: {gap}")
    await change.confirm()
    return 0


@define
class _Change:
    """One order, or its end, for one variable after another."""

    store: PauseStore
    order: Order | None
    agent: ApiClient | None
    unconfirmed: str
    """Why no agent can confirm it, if none can."""
    _awaited: list[tuple[ApiClient, One]] = field(factory=list)
    _refusals: list[str] = field(factory=list)

    async def write(self, subjects: Sequence[PauseSubject]) -> None:
        """They share the variable."""
        first, order, agent, doubt = subjects[0], self.order, self.agent, ""
        seen = (await agent.one(first.id))[0] if agent else None
        if agent and seen and seen.policy.state == "standby":
            agent, seen, doubt = await _where_it_runs(agent, seen, order)
        if isinstance(order, Pin):
            if seen and seen.policy.min is not None and seen.policy.own_min is None:
                raise PluginError(f"the agent {_TOO_OLD}")
            _refuse_what_cannot_be_pinned(order, subjects)
        with trio.move_on_after(_DEADLINE) as writing:
            earlier = await _in_place(self.store, first.key, seen)
            _refuse_to_lift_early(earlier, order)
            if order:
                await self.store.put(first.key, order, first.name)
            else:
                await self.store.remove(first.key)
        if writing.cancelled_caught:
            raise PluginError(f"Nomad did not answer in {_DEADLINE:g}s; the change may still land")
        print_lines(_outcome(subjects, order, earlier))
        self.unconfirmed = self.unconfirmed or doubt
        if agent and seen and not doubt:
            self._awaited.append((agent, seen))

    async def write_for_tasks(self, tasks: Sequence[PauseSubject]) -> None:
        """One that fails, as with a token for only some paths, does not stop the others."""
        for each in tasks:
            try:
                await self.write([each])
            except PluginError as error:
                effect = "is not paused" if self.order else "may still be paused"
                self._refusals.append(f"{each.name} {effect}: {error}")

    async def confirm(self) -> None:
        if self.unconfirmed:
            why = f"no agent has confirmed it: {self.unconfirmed}"
            write_error(f"warning: it is stored in Nomad, but {why}")
        for agent, seen in self._awaited:
            await _confirm(agent, seen, self.order)
        if self._refusals:
            raise PluginError("; ".join(self._refusals))


async def _where_it_runs(
    standby: ApiClient, seen: One, order: Order | None
) -> tuple[ApiClient, One, str]:
    """A standby's word confirms nothing. Also return why no other's can be had, if it cannot."""
    leaders = await leaders_of(standby)
    for _, leader in leaders.found:
        if (theirs := (await leader.one(seen.policy.id))[0]).policy.state != "standby":
            return leader, theirs, ""
    # Every release that knows pins publishes its address.
    for old in (each for each in leaders.unreachable if each.address is None):
        if isinstance(order, Pin):
            raise PluginError(f"{old}, which holds a lock, {_TOO_OLD}")
    return standby, seen, "; ".join(leaders.problems) or seen.policy.reason


def _refuse_what_cannot_be_pinned(pin: Pin, subjects: Sequence[PauseSubject]) -> None:
    for each in subjects:
        if each.sizes_a_task or (each.limits is None and is_of_a_task(each.name)):
            why = "only a count can be pinned; `pause` holds a size"
            raise PluginError(f"{each.name} sizes a task, and {why}")
        if each.limits is None:
            raise PluginError(f"{each.name} does not run, so a pin would do nothing")
        if why := pin.beyond(*each.limits):
            raise PluginError(f"{each.name} cannot be pinned there: {why}; change the policy first")


async def _in_place(store: PauseStore, key: str, seen: One | None) -> Order | None:
    """The order that is about to be replaced, unless it is over."""
    try:
        found = await store.read(key)
    except PluginError:
        # An operator's token need only write.
        pause, pin = (seen.policy.pause, seen.policy.pin) if seen else (None, None)
        found = Pause(**asdict(pause)) if pause else Pin(**asdict(pin)) if pin else None
    return found if found and (found.until is None or time.time() < found.until) else None


def _refuse_to_lift_early(earlier: Order | None, order: Order | None) -> None:
    now = time.time()
    if earlier and earlier.is_active(now) and isinstance(order, Pin) and order.since > now:
        why = "a policy has one pause or pin, so a pin for later would end this one now"
        raise PluginError(f"{earlier}; {why}. If that is meant, resume first")


def _told(order: Order) -> str:
    is_ahead = isinstance(order, Pin) and order.since > time.time()
    return f"from {utc_minute(order.since)}, {order}" if is_ahead and order.since else str(order)


def _outcome(
    subjects: Sequence[PauseSubject], order: Order | None, earlier: Order | None
) -> list[str]:
    ended = "not pinned any more" if isinstance(earlier, Pin) else "not paused any more"
    outcome = _told(order) if order else ended
    if order and earlier and Pin in (type(order), type(earlier)):
        outcome += f"; it replaces this: {_told(earlier)}"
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


async def _confirm(agent: ApiClient, seen: One, order: Order | None) -> None:
    def terms(order: Any) -> object:
        """Less its texts, which the agent may have masked or cut."""
        return order and asdict(order) | {"by": "", "reason": ""}

    with trio.move_on_after(_HEEDED_WITHIN), contextlib.suppress(NoAgent):
        while seen.agent.pausing is not False:
            if seen.policy.target is None:
                return  # A policy that does not run shows no pause.
            if terms(seen.policy.pause or seen.policy.pin) == terms(order):
                return
            if order and order.until is not None and order.until <= seen.agent.time:
                return
            await trio.sleep(0.2)
            seen, _ = await agent.one(seen.policy.id)
    if seen.agent.pausing is False:
        variables = f"{seen.agent.pause_path}/* in namespace {seen.agent.pause_namespace}"
        cause = f'its token needs "read" on the variables {variables}'
        if order is None:
            return
        effect = "GOES ON SCALING" if seen.policy.target else "WILL SCALE ONCE THE POLICY RUNS"
        raise PluginError(f"it is stored in Nomad, but THE AGENT {effect}: {cause}")
    raise PluginError(
        "it is stored in Nomad, but the agent has not seen it; do they use one Nomad?"
    )
