"""The tasks of one loaded config."""

from collections.abc import Callable, Sequence

import trio
from attrs import define, field

from autoscaler.agent.host import Host
from autoscaler.agent.loading import Loaded
from autoscaler.agent.pause_watch import PauseWatch
from autoscaler.agent.policy_file_watch import watch_policies
from autoscaler.config.agent import AgentConfig
from autoscaler.config.catalog import FileCatalog
from autoscaler.config.policy_files import PolicyFile
from autoscaler.config.problems import Problem
from autoscaler.events.webhooks.stalls import look_for_stalls
from autoscaler.horizontal.controller import control_count
from autoscaler.nodes.controller import RuntimeContext, control_nodes
from autoscaler.nodes.orphaned_drains import OrphanedDrains, OrphanSearch
from autoscaler.nodes.state import NodeGroupsState
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.nodes import NodeClient
from autoscaler.nomad.pauses import PauseStore
from autoscaler.nomad.policy_cache import PolicyCache
from autoscaler.nomad.policy_watch import NomadPolicies
from autoscaler.nomad.variables import VariableClient
from autoscaler.runtime.configuring import start_configuring
from autoscaler.runtime.context import Runtime
from autoscaler.runtime.pauses import Pauses
from autoscaler.runtime.supervisor import Supervisor
from autoscaler.tasks.bugs import keep_running


@define
class Catalogs:
    """What one generation hands to the next: the policies as last read, and the node pools."""

    groups_state: NodeGroupsState
    files: FileCatalog = field(factory=FileCatalog)
    nomad: PolicyCache = field(factory=PolicyCache)
    orphans: OrphanSearch = field(factory=OrphanSearch)
    stalled: dict[str, str] = field(factory=dict)


def start_generation(
    nursery: trio.Nursery,
    loaded: Loaded,
    runtime: Runtime,
    catalogs: Catalogs,
    host: Host,
    on_files: Callable[[Sequence[Problem]], None],
) -> tuple[Supervisor, Sequence[Problem]]:
    """Return the supervisor, and the errors in the policy files. Nothing here waits."""
    config, rules = loaded.config, loaded.rules
    runtime.writes.set_slots(config.policy_eval.slots)
    plugins = start_configuring(nursery, loaded.plugins, runtime)
    supervisor = Supervisor(nursery, plugins, runtime, controllers=(control_nodes, control_count))

    conditions = runtime.store.conditions

    def deliver(found: Sequence[PolicyFile]) -> Sequence[Problem]:
        errors = catalogs.files.deliver(found, rules, supervisor.feed("file"))
        if errors:
            runtime.meter.count("policy.source.error_count", policy_source="file")
        on_files(errors)
        return errors

    errors = deliver(loaded.policy_files)
    if loaded.policy_stamps is not None:
        as_loaded = (loaded.policy_stamps, loaded.policy_files)
        arguments = (config.policy.dir, *as_loaded, deliver, conditions, host)
        nursery.start_soon(keep_running, watch_policies, *arguments, name="policy files")

    feed = supervisor.feed("nomad")
    if config.policy.source.nomad.enabled:
        watch = NomadPolicies(
            loaded.nomad, config.nomad, rules, catalogs.nomad, feed, runtime.chance
        )
        runtime.store.confirmers["nomad"] = watch.confirm
        runtime.store.readable.setdefault("nomad", False)
        nursery.start_soon(keep_running, watch.run, name="nomad policies")
    else:
        catalogs.nomad = PolicyCache()
        feed.retain(())
        runtime.store.readable.pop("nomad", None)

    if config.policy.pause_path:
        pauses = PauseWatch(pause_store(config, loaded.nomad), runtime.store.pauses, conditions)
        runtime.store.pauses.ask = pauses.ask
        wait = config.nomad.block_query_wait_time
        nursery.start_soon(keep_running, pauses.run, wait, runtime.chance, name="pauses")
    else:
        runtime.store.pauses = Pauses(readable=False)
    if loaded.webhooks:
        nursery.start_soon(keep_running, look_for_stalls, runtime, catalogs.stalled, name="stalls")
    if not runtime.shadow:
        _watch_for_orphans(nursery, loaded, runtime, catalogs)
    return supervisor, errors


def pause_store(config: AgentConfig, nomad: NomadClient) -> PauseStore:
    return PauseStore(
        VariableClient(nomad, config.policy.pause_namespace), config.policy.pause_path
    )


def _watch_for_orphans(
    nursery: trio.Nursery, loaded: Loaded, runtime: Runtime, catalogs: Catalogs
) -> None:
    def owners() -> set[tuple[str, str]]:
        states = runtime.store.states.values()
        groups = catalogs.groups_state.groups
        return {
            (r.policy.id, r.target) for r in states if r.target in groups and not r.policy.dry_run
        }

    # A reload may have removed the last cloud target along with its policy.
    drained = any(group.progress for group in catalogs.groups_state.groups.values())
    if clients := loaded.node_clients or ([NodeClient(loaded.nomad)] if drained else []):
        orphans = OrphanedDrains(
            clients=clients,
            groups_state=catalogs.groups_state,
            watch=catalogs.orphans,
            owners=owners,
            leads=lambda: bool(runtime.leases.active()),
            context=RuntimeContext(runtime, runtime.store.conditions),
            now=runtime.now,
        )
        nursery.start_soon(keep_running, orphans.run, name="stray drains")
