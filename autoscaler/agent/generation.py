"""The tasks of one loaded config."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence

import trio

from autoscaler.agent.loading import Loaded
from autoscaler.agent.pause_watch import PauseWatch, wake_for_pins
from autoscaler.agent.policy_file_watch import watch_policies
from autoscaler.agent.state import AgentState
from autoscaler.config.agent import AgentConfig
from autoscaler.config.policy_files import PolicyFile
from autoscaler.config.problems import Problem
from autoscaler.decide.policy import TASKS_FEED
from autoscaler.nodes.controller import NodeGroupController
from autoscaler.nodes.orphaned_drains import OrphanedDrains
from autoscaler.nodes.plan_controller import PlanController
from autoscaler.nodes.reconcile_context import ReconcileContext
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.nodes import NodeClient
from autoscaler.nomad.pauses import PauseStore
from autoscaler.nomad.policy_cache import PolicyCache
from autoscaler.nomad.policy_watch import NomadPolicies
from autoscaler.nomad.variables import VariableClient
from autoscaler.runtime.context import Meter, Runtime, Timer
from autoscaler.runtime.controller import Controller
from autoscaler.runtime.pauses import Pauses
from autoscaler.runtime.supervisor import Supervisor
from autoscaler.sdk import PluginError
from autoscaler.tasks.bugs import keep_running
from autoscaler.vertical.controller import SizeController
from autoscaler.vertical.discovery import KnownTaskPolicies, TaskPolicies

_UNTIL_READY = "plugin.manager.access_ms"


def start_generation(
    nursery: trio.Nursery,
    loaded: Loaded,
    runtime: Runtime,
    state: AgentState,
    on_files: Callable[[Sequence[Problem]], None],
) -> tuple[Supervisor, Sequence[Problem]]:
    """Return the supervisor, and the errors in the policy files. Nothing here waits."""
    config, rules = loaded.config, loaded.rules
    runtime.writes.set_slots(config.policy_eval.slots)
    leadership = state.health.leadership
    plan = PlanController(
        loaded.node_groups, state.wakers, leadership.bulletins if leadership else None
    )
    *others, counts = controllers_for(loaded)
    controllers = *others, plan, counts
    supervisor = Supervisor(nursery, loaded.plugins, runtime, controllers, plan.stand_by)
    _time_until_ready(nursery, loaded, runtime.meter)
    conditions = runtime.store.conditions

    def deliver(found: Sequence[PolicyFile]) -> Sequence[Problem]:
        errors = state.policy_files.deliver(found, rules, supervisor.feed("file"))
        if errors:
            runtime.meter.count("policy.source.error_count", policy_source="file")
        on_files(errors)
        return errors

    errors = deliver(loaded.policy_files)
    if loaded.policy_stamps is not None:
        as_loaded = (loaded.policy_stamps, loaded.policy_files)
        arguments = (config.policy.dir, *as_loaded, deliver, conditions, state.host)
        nursery.start_soon(keep_running, watch_policies, *arguments, name="policy files")

    feed, task_feed = supervisor.feed("nomad"), supervisor.feed(TASKS_FEED)
    if config.policy.source.nomad.enabled:
        watch = NomadPolicies(
            loaded.nomad, config.nomad, rules, state.nomad_policies, feed, runtime.chance
        )
        feed.watched_by(watch.confirm)
        nursery.start_soon(keep_running, watch.run, name="nomad policies")
        search = TaskPolicies(
            loaded.nomad, config.nomad, rules, state.task_policies, loaded.sized_jobs, task_feed
        )
        task_feed.confirmed_by(search.confirm)
        nursery.start_soon(keep_running, search.run, name="task policies")
    else:
        state.nomad_policies, state.task_policies = PolicyCache(), KnownTaskPolicies()
        task_feed.retain(())
        feed.watched_by(None)

    if config.policy.pause_path:
        pauses = PauseWatch(pause_store(config, loaded.nomad), runtime.store.pauses, conditions)
        runtime.store.pauses.ask, runtime.store.pauses.path = pauses.ask, config.policy.pause_path
        wait = config.nomad.block_query_wait_time
        nursery.start_soon(keep_running, pauses.run, wait, runtime.chance, name="pauses")
        nursery.start_soon(keep_running, wake_for_pins, supervisor, name="pins")
    else:
        runtime.store.pauses = Pauses(readable=False)
    if not runtime.shadow:
        _watch_for_orphans(nursery, loaded, runtime, state)
    return supervisor, errors


def controllers_for(loaded: Loaded) -> Sequence[Controller]:
    return NodeGroupController(loaded.node_groups), SizeController(loaded.sizing, loaded.rules)


def _time_until_ready(nursery: trio.Nursery, loaded: Loaded, meter: Meter) -> None:
    """Only a plugin binary is not ready at once."""

    async def measure(started: Callable[[], Awaitable[object]], labels: dict[str, str]) -> None:
        with contextlib.suppress(PluginError), Timer(meter, _UNTIL_READY, **labels):
            await started()

    plugins = loaded.plugins
    kinds = {"apm": plugins.sources, "strategy": plugins.strategies, "target": plugins.targets}
    for kind, name in ((kind, name) for kind, names in kinds.items() for name in names):
        labels = {"plugin_name": name, "plugin_type": kind}
        if keeper := loaded.keepers.get((kind, name)):
            nursery.start_soon(measure, keeper.process, labels, name=f"start of {name}")
        else:
            meter.time(_UNTIL_READY, 0, labels)


def pause_store(config: AgentConfig, nomad: NomadClient) -> PauseStore:
    return PauseStore(
        VariableClient(nomad, config.policy.pause_namespace), config.policy.pause_path
    )


def _watch_for_orphans(
    nursery: trio.Nursery, loaded: Loaded, runtime: Runtime, state: AgentState
) -> None:
    def owners() -> set[tuple[str, str]]:
        states = runtime.store.states.values()
        groups = state.plugins.groups_state.groups
        return {
            (r.policy.id, r.target) for r in states if r.target in groups and not r.policy.dry_run
        }

    # A reload may have removed the last cloud target along with its policy.
    drained = any(group.progress for group in state.plugins.groups_state.groups.values())
    by_cluster = {
        each.nomad.cluster: each.nomad for each in reversed([*loaded.node_groups.values()])
    }
    if clients := list(by_cluster.values()) or ([NodeClient(loaded.nomad)] if drained else []):
        orphans = OrphanedDrains(
            clients=clients,
            groups_state=state.plugins.groups_state,
            watch=state.orphans,
            owners=owners,
            leads=lambda: bool(runtime.leases.active()),
            context=ReconcileContext(runtime),
            now=runtime.now,
        )
        nursery.start_soon(keep_running, orphans.run, name="orphaned drains")
