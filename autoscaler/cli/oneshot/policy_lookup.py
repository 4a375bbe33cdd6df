"""Finds policies where the agent would, with no agent running."""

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


@frozen
class _InNomad:
    id: str
    name: str
    stub: PolicyStub
    origin: str = "nomad"


async def by_name(
    text: str, config: AgentConfig, policy_files: Sequence[PolicyFile], nomad: NomadClient
) -> PolicyDraft:
    known, gaps = await all_policies(config, policy_files, nomad)
    try:
        found = name_lookup.find(text, known)
    except name_lookup.NoSuchPolicy as error:
        raise PluginError("; ".join([str(error), *gaps])) from None
    return await draft_of(found, nomad)


async def draft_of(found: PolicyDraft | _InNomad, nomad: NomadClient) -> PolicyDraft:
    draft = found if isinstance(found, PolicyDraft) else await fetch_draft(nomad, found.stub)
    if draft is None:
        raise PluginError(f"{found.name} has just been removed")
    return draft


async def all_policies(
    config: AgentConfig, policy_files: Sequence[PolicyFile], nomad: NomadClient
) -> tuple[list[PolicyDraft | _InNomad], list[str]]:
    """Also return why there may be more.

    Unless the config names namespaces, all that the token can see are searched.
    """
    known: list[PolicyDraft | _InNomad] = [draft for file in policy_files for draft in file.drafts]
    gaps = [str(problem) for file in policy_files for problem in file.problems.errors[:1]]
    if config.policy.source.nomad.enabled:
        try:
            with trio.fail_after(_DEADLINE):
                stubs, _ = await nomad.policies("*")
        except (PluginError, trio.TooSlowError) as error:
            gaps.append(f"Nomad's policies cannot be read: {str(error) or 'timed out'}")
            stubs = []
        for stub in stubs:
            if not config.nomad.namespace or config.nomad.watches(owner_of(stub)["Namespace"]):
                known.append(_InNomad(stub.id, job_policy_name(owner_of(stub)), stub))
        of_tasks = await bounded(_DEADLINE, partial(_of_tasks, config, nomad))
        if not isinstance(of_tasks, Failed):
            known += of_tasks
        elif not gaps:
            gaps.append(f"the policies of tasks cannot be read: {of_tasks.reason}")
    if not config.policy.dir:
        gaps.append("for a policy in a file, give -config or -policy-dir")
    return known, gaps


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
