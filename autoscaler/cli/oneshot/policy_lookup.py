"""Finds policies where the agent would, with no agent running."""

import contextlib
from collections.abc import Sequence
from functools import partial

import trio
from attrs import frozen

from autoscaler.api.status import name_lookup
from autoscaler.config import files, jobspec
from autoscaler.config.agent import AgentConfig
from autoscaler.config.policy import PolicyDraft, job_policy_name
from autoscaler.config.policy_files import PolicyFile, policies_in
from autoscaler.config.problems import Problems, UnreadableFile
from autoscaler.config.variables import JobspecVariables
from autoscaler.nomad.api import PolicyStub
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.policy_cache import owner_of
from autoscaler.nomad.policy_watch import fetch_draft
from autoscaler.sdk import PluginError
from autoscaler.tasks.concurrency import for_each
from autoscaler.tasks.deadline import Failed, bounded
from autoscaler.vertical import discovery
from autoscaler.vertical.jobs import JobReadings

_DEADLINE = 30.0
_JOBS_AT_ONCE = 8
_UNREAD = "Nomad's policies cannot be read"


@frozen
class _InNomad:
    id: str
    name: str
    stub: PolicyStub
    origin: str = "nomad"


async def by_name(
    text: str, config: AgentConfig, policy_files: Sequence[PolicyFile], nomad: NomadClient
) -> Sequence[PolicyDraft]:
    """One policy, or else all that size the tasks of the named job, group or task."""
    known, gaps = await all_policies(config, policy_files, nomad)
    with contextlib.suppress(name_lookup.NoSuchPolicy):
        return [await draft_of(name_lookup.find(text, known), nomad)]
    # Only now, since it takes a request for each of their jobs.
    of_tasks, task_gaps = await task_policies(config, nomad)
    try:
        found = name_lookup.all_that_fit(text, [*known, *of_tasks])
    except name_lookup.NoSuchPolicy as error:
        raise PluginError("; ".join([str(error), *together(gaps, task_gaps)])) from None
    chosen = name_lookup.tasks_in(text, found) or [name_lookup.only(text, found)]
    return [await draft_of(each, nomad) for each in chosen]


async def draft_of(found: PolicyDraft | _InNomad, nomad: NomadClient) -> PolicyDraft:
    draft = found if isinstance(found, PolicyDraft) else await fetch_draft(nomad, found.stub)
    if draft is None:
        raise PluginError(f"{found.name} has just been removed")
    return draft


async def all_policies(
    config: AgentConfig, policy_files: Sequence[PolicyFile], nomad: NomadClient
) -> tuple[list[PolicyDraft | _InNomad], list[str]]:
    """But for those in jobs' tasks. Also return why there may be more.

    Unless the config names namespaces, all that the token can see are searched.
    """
    known: list[PolicyDraft | _InNomad] = [draft for file in policy_files for draft in file.drafts]
    gaps = [str(problem) for file in policy_files for problem in file.problems.errors[:1]]
    if config.policy.source.nomad.enabled:
        try:
            with trio.fail_after(_DEADLINE):
                stubs = await (await nomad.policies("*")).stubs()
        except (PluginError, trio.TooSlowError) as error:
            gaps.append(f"{_UNREAD}: {str(error) or 'timed out'}")
            stubs = []
        for stub in stubs:
            if not config.nomad.namespace or config.nomad.watches(owner_of(stub)["Namespace"]):
                known.append(_InNomad(stub.id, job_policy_name(owner_of(stub)), stub))
    if not config.policy.dir:
        gaps.append("for a policy in a file, give -config or -policy-dir")
    return known, gaps


async def task_policies(
    config: AgentConfig, nomad: NomadClient
) -> tuple[list[PolicyDraft], list[str]]:
    """The others, in the same way."""
    if not config.policy.source.nomad.enabled:
        return [], []
    if isinstance(found := await bounded(_DEADLINE, partial(_of_tasks, config, nomad)), Failed):
        return [], [f"the policies of tasks cannot be read: {found.reason}"]
    return found, []


def together(gaps: Sequence[str], task_gaps: Sequence[str]) -> Sequence[str]:
    """That Nomad cannot be read is said once."""
    return gaps if any(each.startswith(_UNREAD) for each in gaps) else [*task_gaps, *gaps]


async def _of_tasks(config: AgentConfig, nomad: NomadClient) -> list[PolicyDraft]:
    stubs, drafts = await discovery.jobs_with_policies(nomad, "*"), list[PolicyDraft]()

    async def read(stub: discovery.JobStub) -> None:
        if job := await JobReadings().read(nomad, stub.key):
            drafts.extend(discovery.drafts_of(job))

    seen = [e for e in stubs if not config.nomad.namespace or config.nomad.watches(e.namespace)]
    await for_each(seen, _JOBS_AT_ONCE, read)
    return sorted(drafts, key=lambda each: each.name)


def in_file(path: str, variables: JobspecVariables) -> Sequence[PolicyDraft]:
    """A policy file's, or a jobspec's. It blocks."""
    try:
        document, problems = files.read_document(path, variables), Problems()
        if jobspec.is_jobspec(document):
            drafts: Sequence[PolicyDraft] = jobspec.drafts_in(document, problems, exact=True)
        else:
            drafts, problems = (found := policies_in(document)).drafts, found.problems
    except UnreadableFile as error:
        drafts, problems = (), Problems.of(error.problem)
    if problems.errors:
        raise PluginError(f"{problems.errors[0].place}: {problems.errors[0].message}")
    if not drafts:
        raise PluginError(f"{path} has no scaling block")
    return drafts
