"""All that outlives a reload, in one value."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Self

from attrs import define, field

from autoscaler.agent.alert_watch import AlertWatch
from autoscaler.agent.health import Health
from autoscaler.agent.host import Host
from autoscaler.agent.plugin_builder import PluginState
from autoscaler.agent.secrets import secrets_in_policy
from autoscaler.config.catalog import FileCatalog
from autoscaler.decide.policy import Policy
from autoscaler.events.decision_log.keeper import Keeper
from autoscaler.events.decision_log.recent import RecentPasts
from autoscaler.events.decision_log.recorder import Recorder
from autoscaler.events.log.setup import Logs
from autoscaler.events.metrics.outcomes import count_outcome
from autoscaler.events.metrics.store import Metrics
from autoscaler.events.redaction import Redactor
from autoscaler.events.webhooks.delivery import Webhooks
from autoscaler.net.connection_pools import Pools
from autoscaler.nodes.orphaned_drains import OrphanSearch
from autoscaler.nodes.plan_waker import PlanWaker
from autoscaler.nodes.state import NodeGroupsState
from autoscaler.nomad.policy_cache import PolicyCache
from autoscaler.runtime.context import Runtime
from autoscaler.runtime.events import Subscriber
from autoscaler.runtime.leases import Leases
from autoscaler.runtime.state import PolicyStore
from autoscaler.runtime.writes import Writes
from autoscaler.vertical.discovery import KnownTaskPolicies


@define(kw_only=True)
class AgentState:
    """What each generation is handed. A restart begins without it, but for the decision log."""

    host: Host
    health: Health

    # What decisions read.
    store: PolicyStore
    plugins: PluginState
    policy_files: FileCatalog = field(factory=FileCatalog)
    nomad_policies: PolicyCache = field(factory=PolicyCache)
    task_policies: KnownTaskPolicies = field(factory=KnownTaskPolicies)
    """These three keep each policy's last good version."""
    orphans: OrphanSearch = field(factory=OrphanSearch)
    wakers: dict[Hashable, PlanWaker] = field(factory=dict)
    """By cluster."""

    # What people read.
    redact: Redactor
    logs: Logs
    recent: RecentPasts
    metrics: Metrics
    webhooks: Webhooks
    recorder: Recorder
    keeper: Keeper | None = None
    """None if the decision log has no file."""
    alerts: AlertWatch = field(factory=AlertWatch)

    @classmethod
    def new(
        cls, host: Host, name: str, redact: Redactor, learn_token: Callable[[str], None]
    ) -> Self:
        """`name` tells this agent's drains from another's."""
        store, metrics = PolicyStore(), Metrics(host.now)
        return cls(
            host=host,
            health=Health(store),
            store=store,
            plugins=PluginState(Pools(host.connect), NodeGroupsState(name), learn_token),
            redact=redact,
            logs=Logs(write=host.write_log, now=host.now, redact=redact, colour=host.colour),
            recent=RecentPasts(host.now),
            recorder=Recorder(host.hostname, host.now, redact),
            metrics=metrics,
            webhooks=Webhooks(host.hostname, redact, metrics, host.chance, host.now),
        )

    @property
    def subscribers(self) -> Sequence[Subscriber]:
        count = partial(count_outcome, self.metrics)
        own = self.logs, self.recent, self.recorder, self.webhooks
        return (*(each.notice for each in own), count, *self.host.subscribers)

    def runtime(self, leases: Leases, writes: Writes, *, shadow: bool) -> Runtime:
        """The part that controllers see."""
        return Runtime(
            store=self.store,
            leases=leases,
            writes=writes,
            meter=self.metrics,
            now=self.host.now,
            chance=self.host.chance,
            on_policy=self._learn_secrets_of,
            redact=self.redact.within,
            shadow=shadow,
        )

    def _learn_secrets_of(self, policy: Policy) -> None:
        self.redact.learn_of_policy(policy.id, secrets_in_policy(policy), self.store.states)
