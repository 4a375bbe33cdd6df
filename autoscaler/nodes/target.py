"""The target for any cloud's group of Nomad nodes."""

from collections.abc import Callable

from attrs import frozen

from autoscaler.clouds.node_group import AsyncCloud, NodeGroup
from autoscaler.config.node_groups import GroupSettings, has_a_node_filter
from autoscaler.nodes import buyers, drain_choice, drain_reconciler, grow_only, resizing, scale_in
from autoscaler.nodes.group_snapshot import ManagedGroup
from autoscaler.nodes.reconcile_context import ReconcileRequest
from autoscaler.nodes.state import NodeGroupsState
from autoscaler.nomad.nodes import NodeClient
from autoscaler.sdk import Action, Config, PluginError, Refused, Skipped, Status
from autoscaler.tasks.threads import RunBlocking


@frozen(kw_only=True)
class NodeGroupTarget:
    """A cloud as a target: it grows a node group, and drains nodes before they go."""

    cloud: AsyncCloud
    nomad: NodeClient
    groups_state: NodeGroupsState
    now: Callable[[], float]
    run_blocking: RunBlocking
    own_allocation: str = ""
    grows_without_a_filter: bool = False

    def identify(self, config: Config) -> str:
        name = self.cloud.identify(config)
        self.groups_state.group(name)  # From now on, its policy's drains are no orphans.
        return name

    async def status(self, config: Config) -> Status | None:
        if self._only_grows(config):
            return await grow_only.status(NodeGroup(self.cloud, config))
        snapshot = await self.managed(config).read(before_write=False)
        return snapshot.status if snapshot.exists else None

    async def scale(self, action: Action, config: Config) -> Skipped | None:
        """A scale-in only begins here. `reconcile` takes it from there."""
        if action.dry_run:
            return None
        if self._only_grows(config):
            return await grow_only.scale(NodeGroup(self.cloud, config), action)
        managed = self.managed(config)
        try:
            snapshot = await managed.read(before_write=True)
        except* PluginError as errors:
            raise Refused(str(errors.exceptions[0])) from None
        if why := action.paused():
            return Skipped(reason=why, expected=True)
        if not snapshot.exists or snapshot.status.desired != action.basis.desired:
            return Skipped(reason="the group changed after it was read")
        if snapshot.membership.group.no_changes:
            return Skipped(reason=snapshot.membership.group.no_changes)
        if action.count > snapshot.status.desired:
            return await resizing.grow(managed, snapshot, action)
        if await resizing.withdraw(managed, snapshot, action):
            return None
        if not snapshot.status.settled and snapshot.status.shrinking_to is None:
            why = f"the group has not settled: {snapshot.status.waiting_for}"
            return Skipped(reason=why, expected=True)
        return await scale_in.begin(managed, snapshot, action)

    async def reconcile(self, request: ReconcileRequest) -> None:
        if self._only_grows(request.policy.target_config):
            self.groups_state.grow_only.add(request.policy.id)
        else:
            self.groups_state.grow_only.discard(request.policy.id)
            managed = self.managed(request.policy.target_config)
            buyers.enrol(managed, request)
            await drain_reconciler.reconcile(managed, request)
            await drain_choice.show(managed, request)

    def _only_grows(self, config: Config) -> bool:
        return self.grows_without_a_filter and not has_a_node_filter(config)

    def managed(self, config: Config) -> ManagedGroup:
        own = self.groups_state.policy(config)
        own.settings = own.settings or GroupSettings.parse(config)
        return ManagedGroup(
            settings=own.settings,
            group=NodeGroup(self.cloud, config),
            nomad=self.nomad,
            groups_state=self.groups_state,
            now=self.now,
            run_blocking=self.run_blocking,
            own_allocation=self.own_allocation,
        )
