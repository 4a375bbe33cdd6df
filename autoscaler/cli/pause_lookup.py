"""Finds the variables that `pause` or `resume` means, and the policies that each governs."""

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
from autoscaler.config.policy import PolicyDraft, written_limits
from autoscaler.config.policy_files import read_policy_directory
from autoscaler.decide.policy import SIZING_TYPES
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
    sizes_a_task: bool = False


@frozen
class Meant:
    """What a name stands for."""

    policies: Sequence[PauseSubject]
    """They share one variable."""
    tasks: Sequence[PauseSubject] = ()
    """The further policies of the named job's, group's or task's sizes. Each has its own."""
    gaps: Sequence[str] = ()
    """Why there may be more of those."""


async def in_the_agent(text: str, agent: ApiClient) -> Meant:
    async def matching(**filters: str) -> list[PauseSubject]:
        found = summaries((await agent.policies(**filters))[1])
        return list(map(_as_the_agent_has_it, found))

    try:
        chosen = _choose(text, known := await matching(q=text))
    except name_lookup.NoSuchPolicy:
        # All of them, for a suggestion.
        chosen = _choose(text, known := await matching())
    sharing = _sharing(chosen, await matching(q=_name_in(chosen.key))) or [chosen]
    return _with_its_tasks(text, sharing, known)


def _as_the_agent_has_it(policy: Summary) -> PauseSubject:
    key = policy.pause_key or ""
    # An agent that knows no pins gives only min and max.
    low, high = (
        (policy.min, policy.max) if policy.own_min is None else (policy.own_min, policy.own_max)
    )
    limits = None if low is None or high is None else (low, high)
    # A name may have been masked. A key never is.
    return PauseSubject(policy.id, _name_in(key) or policy.name, key, limits, bool(policy.size))


async def at_the_sources(
    text: str, config: AgentConfig, nomad: NomadClient, *, limits: bool
) -> Meant:
    found = read_policy_directory(config.policy.dir, files) if config.policy.dir else ()
    policies, gaps = await policy_lookup.all_policies(config, found, nomad)
    of_tasks, task_gaps = await policy_lookup.task_policies(config, nomad)
    policies += of_tasks
    known = [
        PauseSubject(each.id, each.name, pause_key(each.origin, each.name)) for each in policies
    ]
    try:
        chosen = _sharing(_choose(text, known), known)
    except name_lookup.NoSuchPolicy as error:
        raise name_lookup.NoSuchPolicy(
            "; ".join([str(error), *policy_lookup.together(gaps, task_gaps)])
        ) from None
    if not limits:
        meant = _with_its_tasks(text, chosen, known)
        return evolve(meant, gaps=(*meant.gaps, *task_gaps))
    by_id = {each.id: each for each in policies}
    drafts = [await policy_lookup.draft_of(by_id[each.id], nomad) for each in chosen]
    return Meant(
        [
            evolve(each, limits=written_limits(draft), sizes_a_task=_sizes_a_task(draft))
            for each, draft in zip(chosen, drafts, strict=True)
        ]
    )


def _sizes_a_task(draft: PolicyDraft) -> bool:
    return "Task" in draft.owner or draft.body.text("type") in SIZING_TYPES


async def among_the_stored(text: str, store: PauseStore, missed: name_lookup.NoSuchPolicy) -> Meant:
    """A pause outlives its policy. It is found by that policy's name or job, or by its key."""
    try:
        with trio.fail_after(_DEADLINE):
            keys, _ = await store.listed()
    except (PluginError, trio.TooSlowError) as error:
        cause = str(error) or "timed out"
        raise PluginError(f"{missed}; the stored pauses cannot be listed: {cause}") from None
    stored = [PauseSubject("", _name_in(key), key) for key in keys]
    for key in (text, pause_key("nomad", text), pause_key("file", text)):
        if key in keys:
            return _with_its_tasks(text, [PauseSubject("", _name_in(key) or text, key)], stored)
    try:
        found = name_lookup.named_in_full(text, stored)
    except name_lookup.NoSuchPolicy:
        raise PluginError(f"{missed}; nor can your token list a pause of that name") from None
    if not _are_of_one_choice(found):
        raise PluginError(f'"{text}" could be the pause {" or ".join(each.key for each in found)}')
    return _with_its_tasks(text, found[:1], stored)


def _choose(text: str, known: Sequence[PauseSubject]) -> PauseSubject:
    found = name_lookup.named_in_full(text, known)
    chosen = found[0] if _are_of_one_choice(found) else name_lookup.only(text, found)
    if not chosen.key:
        raise name_lookup.NoSuchPolicy(
            f"{chosen.name} is a file that cannot be read, and not a policy; "
            "the names of the policies in it are unknown"
        )
    return chosen


def _are_of_one_choice(found: Sequence[PauseSubject]) -> bool:
    """They share a variable, or they size the tasks of one job."""
    if all(name_lookup.is_of_a_task(each.name) for each in found):
        return len({_job_of(each.name) for each in found}) == 1
    return len({each.key for each in found}) == 1


def _job_of(name: str) -> str:
    """With its namespace."""
    return name.rsplit("/", 3 if name_lookup.is_of_a_task(name) else 1)[0]


def _with_its_tasks(
    text: str, chosen: Sequence[PauseSubject], known: Sequence[PauseSubject]
) -> Meant:
    """A resize restarts the job, which whoever pauses it does not want either."""
    first = chosen[0]
    tasks = [each for each in name_lookup.tasks_in(text, known) if each.key not in ("", first.key)]
    # Another namespace may have a job of the same name.
    if first.key.startswith("nomad/"):
        tasks = [each for each in tasks if _job_of(each.name) == _job_of(first.name)]
    if len(jobs := sorted({_job_of(each.name) for each in tasks})) > 1:
        return Meant(chosen, gaps=[f'"{text}" could be the job {" or ".join(jobs)}'])
    return Meant(chosen, tasks)


def _sharing(chosen: PauseSubject, known: Sequence[PauseSubject]) -> list[PauseSubject]:
    return [each for each in known if each.key == chosen.key]


def _name_in(key: str) -> str:
    """Empty if the key holds only the start of the name."""
    escaped = key.partition("/")[2]
    return "" if "~~" in escaped or escaped == "~" else unquote(escaped.replace("~", "%"))
