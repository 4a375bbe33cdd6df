"""Evaluates policies once, as a shadow would, with no agent running."""

from collections.abc import Sequence
from pathlib import Path

from attrs import evolve

from autoscaler.agent.host import Host
from autoscaler.agent.loading import Inputs, Loaded
from autoscaler.agent.state import AgentState
from autoscaler.api.status.views import Detail
from autoscaler.cli.oneshot import policy_lookup
from autoscaler.cli.oneshot.loading import load_once
from autoscaler.cli.oneshot.rehearsal import rehearsing
from autoscaler.config.catalog import Catalog
from autoscaler.config.policy import PolicyDraft
from autoscaler.config.variables import JobspecVariables
from autoscaler.events.redaction import Redactor
from autoscaler.sdk import PluginError


async def explain(
    subject: str, variables: JobspecVariables, inputs: Inputs, host: Host, redact: Redactor
) -> list[Detail]:
    """Raise PluginError if there is nothing to evaluate. `redact` learns what it has to hide."""
    async with load_once(inputs, host, redact) as (loaded, state):
        if await host.run_blocking(Path(subject).is_file):
            drafts = await host.run_blocking(lambda: policy_lookup.in_file(subject, variables))
        else:
            known = loaded.config, loaded.policy_files, loaded.nomad
            drafts = await policy_lookup.by_name(subject, *known)
        for problem in variables.undeclared():
            raise PluginError(f"{problem.place}: {problem.message}")
        return await _evaluate(drafts, loaded, state)


async def _evaluate(
    drafts: Sequence[PolicyDraft], loaded: Loaded, state: AgentState
) -> list[Detail]:
    catalog = Catalog()
    policies = list(filter(None, [catalog.admit(draft, loaded.rules) for draft in drafts]))
    async with rehearsing(policies, loaded, state) as rehearsal:
        for policy in policies:
            if run := await rehearsal.open(policy):
                await rehearsal.evaluate(run)
    board = rehearsal.status.board
    return [evolve(board.detail(each), shadow=None, history=()) for each in catalog.listed()]
