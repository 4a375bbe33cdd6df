"""Evaluates policies once, as a shadow would, with no agent running."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import trio
from attrs import evolve

from autoscaler.agent.generation import controllers_for, pause_store
from autoscaler.agent.host import Host
from autoscaler.agent.loading import Inputs, Loaded
from autoscaler.agent.state import AgentState
from autoscaler.agent.status_provider import StatusProvider
from autoscaler.api.status.views import Detail
from autoscaler.cli.oneshot import policy_lookup
from autoscaler.cli.oneshot.loading import load_once
from autoscaler.config.agent import PLUGIN_KINDS
from autoscaler.config.catalog import Catalog
from autoscaler.config.policy import PolicyDraft
from autoscaler.config.variables import JobspecVariables
from autoscaler.decide.policy import Policy
from autoscaler.events.redaction import Redactor
from autoscaler.runtime.context import Runtime
from autoscaler.runtime.controller import PolicyRun
from autoscaler.runtime.leases import Leases
from autoscaler.runtime.pauses import pause_key
from autoscaler.runtime.tick_scheduler import TickScheduler
from autoscaler.runtime.writes import Writes
from autoscaler.sdk import PluginError
from autoscaler.tasks import bugs
from autoscaler.tasks.deadline import Failed, bounded

# A first call has to connect and to sign in, which the agent has long since done.
_FIRST_STATUS = 15.0


async def explain(
    subject: str, variables: JobspecVariables, inputs: Inputs, host: Host, redact: Redactor
) -> list[Detail]:
    """Raise PluginError if there is nothing to evaluate. `redact` learns what it has to hide."""
    async with load_once(inputs, host, redact) as (loaded, state):
        if await host.run_blocking(Path(subject).is_file):
            drafts = await host.run_blocking(lambda: policy_lookup.in_file(subject, variables))
        else:
            known = loaded.config, loaded.policy_files, loaded.nomad
            drafts = [await policy_lookup.by_name(subject, *known)]
        for problem in variables.undeclared():
            raise PluginError(f"{problem.place}: {problem.message}")
        return await _evaluate(drafts, loaded, state)


async def _evaluate(
    drafts: Sequence[PolicyDraft], loaded: Loaded, state: AgentState
) -> list[Detail]:
    catalog, leases = Catalog(), Leases(None, state.host.now)
    policies = list(filter(None, [catalog.admit(draft, loaded.rules) for draft in drafts]))
    async with trio.open_nursery() as nursery:
        runtime = state.runtime(leases, Writes(nursery, leases, forbidden=True), shadow=True)
        runtime.writes.set_slots(loaded.config.policy_eval.slots)
        used = {
            (kind, name) for p in policies for kind in PLUGIN_KINDS for name in p.plugin_names(kind)
        }
        keepers = {key: keeper for key, keeper in loaded.keepers.items() if key in used}
        state.plugins.binaries.switch_to(keepers, nursery, runtime.meter, runtime.chance)
        for keeper in keepers.values():
            with contextlib.suppress(PluginError):
                await keeper.process()
        for policy in policies:
            await _rehearse(policy, loaded, runtime, TickScheduler(nursery, state.store.conditions))
        nursery.cancel_scope.cancel()
    status = StatusProvider(lambda: loaded.config, state)
    status.open(leases)
    return [evolve(status.board.detail(each), shadow=None, history=()) for each in catalog.listed()]


async def _rehearse(policy: Policy, loaded: Loaded, runtime: Runtime, ticks: TickScheduler) -> None:
    runtime.on_policy(policy)
    try:
        target = loaded.plugins.targets[policy.target].identify(policy.target_config)
    except Exception as error:
        runtime.store.refuse(policy, bugs.explain(error))
        return
    state = runtime.store.open(policy, target)
    state.begin_term(None, runtime.now(), shared=False)
    key, store = pause_key(policy.origin, policy.name), pause_store(loaded.config, loaded.nomad)
    pause = await bounded(_FIRST_STATUS, lambda: store.read(key)) if store.prefix else None
    if isinstance(pause, Failed):
        state.conditions.report("pause", "cannot tell whether it is paused", pause.reason)
    elif pause:
        runtime.store.pauses.put(key, pause)
    timeouts = evolve(policy.timeouts, status=max(policy.deadline("status"), _FIRST_STATUS))
    rehearsed = evolve(policy, dry_run=True, timeouts=timeouts)
    # The count comes first, since the others show what would follow from it.
    for controller in reversed(controllers_for(loaded)):
        await controller.rehearse(PolicyRun(rehearsed, state, loaded.plugins, runtime, ticks))
