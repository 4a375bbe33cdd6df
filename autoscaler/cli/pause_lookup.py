"""Finds the variable that `pause` or `resume` means, and the policies that it governs."""

from collections.abc import Sequence
from urllib.parse import unquote

import trio
from attrs import evolve, frozen

from autoscaler.api.status import name_lookup
from autoscaler.api.status.views import Summary
from autoscaler.cli.api_client import ApiClient, summaries
from autoscaler.cli.oneshot import policy_lookup
from autoscaler.config import files
from autoscaler.config.agent import AgentConfig
from autoscaler.config.policy import written_limits
from autoscaler.config.policy_files import read_policy_directory
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.pauses import PauseStore
from autoscaler.runtime.pauses import pause_key
from autoscaler.sdk import PluginError

_DEADLINE = 30.0


@frozen
class PauseSubject:
    """A policy to pause or resume, with the key of its pause variable."""

    id: str
    name: str
    key: str
    """Empty for a file that does not parse."""
    limits: tuple[int, int] | None = None
    """Its own min and max, if it runs and they were asked for."""


async def in_the_agent(text: str, agent: ApiClient) -> list[PauseSubject]:
    async def matching(**filters: str) -> list[PauseSubject]:
        found = summaries((await agent.policies(**filters))[1])
        return list(map(_as_the_agent_has_it, found))

    try:
        chosen = _choose(text, await matching(q=text))
    except name_lookup.NoSuchPolicy:
        # All of them, for a suggestion.
        chosen = _choose(text, await matching())
    return _sharing(chosen, await matching(q=_name_in(chosen.key))) or [chosen]


def _as_the_agent_has_it(policy: Summary) -> PauseSubject:
    key = policy.pause_key or ""
    # An agent that knows no pins gives only min and max.
    low, high = (
        (policy.min, policy.max) if policy.own_min is None else (policy.own_min, policy.own_max)
    )
    limits = None if low is None or high is None else (low, high)
    # A name may have been masked. A key never is.
    return PauseSubject(policy.id, _name_in(key) or policy.name, key, limits)


async def at_the_sources(
    text: str, config: AgentConfig, nomad: NomadClient, *, limits: bool
) -> list[PauseSubject]:
    found = read_policy_directory(config.policy.dir, files) if config.policy.dir else ()
    policies, gaps = await policy_lookup.all_policies(config, found, nomad)
    known = [
        PauseSubject(each.id, each.name, pause_key(each.origin, each.name)) for each in policies
    ]
    try:
        chosen = _sharing(_choose(text, known), known)
    except name_lookup.NoSuchPolicy as error:
        raise name_lookup.NoSuchPolicy("; ".join([str(error), *gaps])) from None
    if not limits:
        return chosen
    by_id = {each.id: each for each in policies}
    drafts = [await policy_lookup.draft_of(by_id[each.id], nomad) for each in chosen]
    return [evolve(each, limits=written_limits(d)) for each, d in zip(chosen, drafts, strict=True)]


async def among_the_stored(
    text: str, store: PauseStore, missed: name_lookup.NoSuchPolicy
) -> PauseSubject:
    """A pause outlives its policy. It is found by that policy's name or job, or by its key."""
    try:
        with trio.fail_after(_DEADLINE):
            keys, _ = await store.listed()
    except (PluginError, trio.TooSlowError) as error:
        cause = str(error) or "timed out"
        raise PluginError(f"{missed}; the stored pauses cannot be listed: {cause}") from None
    for key in (text, pause_key("nomad", text), pause_key("file", text)):
        if key in keys:
            return PauseSubject("", _name_in(key) or text, key)
    try:
        found = name_lookup.named_in_full(
            text, [PauseSubject("", _name_in(key), key) for key in keys]
        )
    except name_lookup.NoSuchPolicy:
        raise PluginError(f"{missed}; nor can your token list a pause of that name") from None
    if len(found) > 1:
        raise PluginError(f'"{text}" could be the pause {" or ".join(each.key for each in found)}')
    return found[0]


def _choose(text: str, known: Sequence[PauseSubject]) -> PauseSubject:
    found = name_lookup.named_in_full(text, known)
    # Between policies that share a variable there is nothing to choose.
    chosen = found[0] if len({each.key for each in found}) == 1 else name_lookup.only(text, found)
    if not chosen.key:
        raise name_lookup.NoSuchPolicy(
            f"{chosen.name} is a file that cannot be read, and not a policy; "
            "the names of the policies in it are unknown"
        )
    return chosen


def _sharing(chosen: PauseSubject, known: Sequence[PauseSubject]) -> list[PauseSubject]:
    return [each for each in known if each.key == chosen.key]


def _name_in(key: str) -> str:
    """Empty if the key holds only the start of the name."""
    escaped = key.partition("/")[2]
    return "" if "~~" in escaped or escaped == "~" else unquote(escaped.replace("~", "%"))
