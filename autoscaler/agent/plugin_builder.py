"""Builds the plugins that a config names. It reads certificates, so it blocks."""

import functools
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from attrs import define, evolve, field, frozen

from autoscaler.agent.event_streams import EventStreams, Key, WantedStream
from autoscaler.agent.host import Host
from autoscaler.agent.http_clients import Connector
from autoscaler.clouds.node_group import AsyncCloud
from autoscaler.config import connections, webhooks
from autoscaler.config.agent import PLUGIN_KINDS, Nomad, Plugin
from autoscaler.config.layers import MergedConfig
from autoscaler.config.node_groups import NodeStateRules
from autoscaler.config.origins import Binary, Installed, Origins
from autoscaler.config.problems import Problems
from autoscaler.decide.adaptive.model import Model
from autoscaler.decide.settings import BadSetting
from autoscaler.decide.sizing import strategies as sizing_strategies
from autoscaler.decide.strategies import RULES, Adaptive, Rule
from autoscaler.drivers.descriptors import CloudDriver, Driver
from autoscaler.drivers.kit import DriverState, Kit
from autoscaler.events.webhooks.delivery import WebhookEndpoint
from autoscaler.net.address import ConnectionSettings
from autoscaler.net.connection_pools import Pools
from autoscaler.net.tls import Tls, TlsError
from autoscaler.nodes.queries import NomadSource
from autoscaler.nodes.state import NodeGroupsState
from autoscaler.nodes.target import NodeGroupTarget
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.driver_settings import SIZING_TARGET, NomadTargetSettings
from autoscaler.nomad.event_stream import EventStream
from autoscaler.nomad.metrics import NomadMetrics
from autoscaler.nomad.nodes import NodeClient
from autoscaler.nomad.restrictions import Restrictions
from autoscaler.nomad.stats import StatsReader
from autoscaler.nomad.status_cache import StatusCache
from autoscaler.nomad.target import NomadTarget
from autoscaler.plugins.binaries import Binaries
from autoscaler.plugins.python import adapters
from autoscaler.plugins.python.adapters import CloudAdapter
from autoscaler.plugins.python.calls import Caller, GivenUp
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.runtime.context import Plugins
from autoscaler.sdk import Cloud, PluginError, Proposal, Source, StrategyInput, Target
from autoscaler.tasks.limiter import Limiter
from autoscaler.tasks.sdk_threads import Threads
from autoscaler.tasks.threads import ThreadPool
from autoscaler.vertical.state import ClusterSizes
from autoscaler.vertical.target import SizingPlugin

if TYPE_CHECKING:
    from autoscaler.plugins.go.keeper import Keeper


_PLANS_AT_ONCE = 4


@frozen
class BuiltinStrategy:
    rule: type[Rule]

    async def run(self, given: StrategyInput) -> Proposal:
        return _parsed(self.rule, *given.config.items()).propose(given)

    async def run_with(self, given: StrategyInput, model: Model, /) -> Proposal:
        return Adaptive.parse(given.config).learn_and_propose(given, model)


@functools.lru_cache(maxsize=1024)
def _parsed(rule: type[Rule], *config: tuple[str, str]) -> Rule:
    return rule.parse(dict(config))


@define
class PluginState:
    """What the plugins use that outlives a reload. A load only reads it."""

    pools: Pools
    groups_state: NodeGroupsState
    learn_token: Callable[[str], None]
    threads: Threads = field(factory=Threads)
    driver_state: DriverState = field(factory=DriverState)
    """That of the config in use."""
    binaries: Binaries = field(factory=Binaries)
    event_streams: EventStreams = field(factory=EventStreams)
    given_up: GivenUp = field(factory=GivenUp)


@define
class PluginBuilder:
    """Builds one config's plugins, and notes in `problems` each that cannot be built."""

    merged: MergedConfig
    origins: Origins
    shared: PluginState
    state: DriverState
    host: Host
    connector: Connector
    problems: Problems
    node_groups: dict[str, NodeGroupTarget] = field(factory=dict)
    sizing: dict[str, SizingPlugin] = field(factory=dict)
    streams: dict[Key, WantedStream] = field(factory=dict)
    keepers: dict[tuple[str, str], "Keeper"] = field(factory=dict)

    def nomad(self) -> NomadClient | None:
        try:
            return self.connector.nomad(self.merged.config.nomad)
        except (TlsError, BadSetting) as error:
            self.problems.error(self.merged.place("nomad", error.key), f"nomad: {error}")
            return None

    def webhooks(self) -> dict[str, WebhookEndpoint]:
        endpoints = {}
        for name, settings in self.merged.config.webhook.items():
            address, path = webhooks.split(settings.url)
            tls = Tls(ca_cert=settings.ca_cert)
            connection = ConnectionSettings(address=address, tls=tls, headers=settings.headers)
            try:
                endpoints[name] = WebhookEndpoint(settings, self.connector.client(connection), path)
            except TlsError as error:
                place = self.merged.place("webhook", name)
                self.problems.error(place, f'webhook "{name}": {error}')
        return endpoints

    def plugins(self) -> Plugins:
        built: dict[str, dict[str, Any]] = {kind: {} for kind in PLUGIN_KINDS}
        for kind in PLUGIN_KINDS:
            for name, plugin in self.merged.config.plugins(kind).items():
                # Each policy makes its own.
                if kind == "strategy" and plugin.driver in sizing_strategies.KEYS:
                    continue
                try:
                    built[kind][name] = self._build(kind, name, plugin)
                except (TlsError, PluginError) as error:
                    key = getattr(error, "key", "")
                    key = key if key in plugin.config else connections.plugin_key(key)
                    place = self.merged.place(kind, name, "config", key)
                    self.problems.error(place, f'{kind} "{name}": {error}')
        strategies, targets = built["strategy"], built["target"]
        builtin = {
            name: each for name, each in strategies.items() if isinstance(each, BuiltinStrategy)
        }
        self.node_groups = {n: t for n, t in targets.items() if isinstance(t, NodeGroupTarget)}
        self.sizing = {n: t for n, t in targets.items() if isinstance(t, SizingPlugin)}
        return Plugins(
            sources=built["apm"],
            strategies=strategies,
            targets=targets,
            learning={name: each for name, each in builtin.items() if each.rule is Adaptive},
            uses={name: each.rule.USES for name, each in builtin.items()},
            node_groups=self.node_groups.keys(),
            without_history=[
                name
                for name, plugin in self.merged.config.apm.items()
                if (driver := BUILT_IN.sources.get(plugin.driver)) and not driver.has_history
            ],
            preflights={n: t.obstacle for n, t in targets.items() if isinstance(t, NomadTarget)},
        )

    def _build(self, kind: str, name: str, plugin: Plugin) -> object:
        origin = self.origins.get((kind, name))
        if isinstance(origin, Binary):
            return self._binary(kind, name, plugin, origin)
        if isinstance(origin, Installed):
            made = adapters.build(kind, origin, plugin.config)
            if origin.is_cloud:
                return self._node_groups(name, plugin, made)
            return adapters.Adapter(made, self._caller(name, plugin))
        if kind == "strategy":
            return BuiltinStrategy(RULES[plugin.driver])
        driver = BUILT_IN.of(kind)[plugin.driver]
        if isinstance(driver, CloudDriver):
            stand_in = self.host.clouds
            cloud = stand_in(driver.name) if stand_in else self._connect(name, plugin, driver)
            return self._node_groups(name, plugin, cloud, driver.grows_without_a_filter)
        if driver.module:
            return self._connect(name, plugin, driver)
        if driver is SIZING_TARGET:
            return self._sizing_target(plugin)
        return self._nomad_source(plugin) if kind == "apm" else self._nomad_target(name, plugin)

    def _connect(self, name: str, plugin: Plugin, driver: Driver) -> Any:
        try:
            # Only now, since an SDK takes up to seconds, and tens of megabytes.
            module = importlib.import_module(driver.module)
        except ModuleNotFoundError:
            if not driver.extra:
                raise
            raise BadSetting("driver", driver.how_to_install()) from None
        kit = Kit(
            name=name,
            args=plugin.args,
            client=self.connector.client,
            env=self.host.env,
            now=self.host.now,
            threads=self.shared.threads,
            chance=self.host.chance,
            state=self.state,
        )
        return module.connect(plugin.config, kit)

    def _binary(self, kind: str, name: str, plugin: Plugin, binary: Binary) -> object:
        # Imported here because gRPC takes 14 MB.
        from autoscaler.plugins.go.adapters import BinarySource, BinaryStrategy, BinaryTarget
        from autoscaler.plugins.go.keeper import Keeper
        from autoscaler.plugins.go.launch import Spec

        nomad = self.merged.config.nomad
        if nomad.token_file:
            nomad = evolve(nomad, token=self.connector.token_files[nomad.token_file].token)
        spec = Spec(
            kind=kind,
            name=name,
            driver=plugin.driver,
            binary=binary,
            args=plugin.args,
            config=connections.with_nomad_keys(plugin.config, nomad),
            env=self.host.env,
        )
        running = self.shared.binaries.running.get((kind, name))
        keeper = running if running and running.spec == spec else Keeper(spec)
        self.keepers[kind, name] = keeper
        if kind == "target":
            return BinaryTarget(keeper, self.shared.binaries.given_up)
        return BinarySource(keeper) if kind == "apm" else BinaryStrategy(keeper)

    def _caller(self, name: str, plugin: Plugin) -> Caller:
        return Caller(f"{plugin.driver}/{name}", self.shared.threads, self.shared.given_up)

    def _nomad_source(self, plugin: Plugin) -> Source:
        client = self.connector.nomad(self._nomad_settings(plugin))
        return NomadSource(
            groups=NomadMetrics(client, self.state.keep(StatsReader(), client.cluster)),
            nomad=NodeClient(client),
            filters=NodeStateRules.parse(plugin.config),
            run_blocking=self._planner().run,
            groups_state=self.shared.groups_state,
        )

    def _nomad_target(self, name: str, plugin: Plugin) -> Target:
        own = self._nomad_settings(plugin)
        client = self.connector.nomad(own)
        if (stream := self.shared.event_streams.running.get((name, own))) is None:
            stream = EventStream(client, StatusCache(self.host.chance), self.host.chance)
        self.streams[name, own] = WantedStream(stream, client)
        streams = self.shared.event_streams

        def newest_client() -> NomadClient | None:
            return next((s.client for key, s in streams.running.items() if key[0] == name), None)

        cluster = self._cluster_name(own, client)
        restrictions = self.state.keep(Restrictions(), name, client.cluster)
        settings = NomadTargetSettings.parse(plugin.config)
        return NomadTarget(client, stream.readings, cluster, newest_client, restrictions, settings)

    def _sizing_target(self, plugin: Plugin) -> SizingPlugin:
        client = self.connector.nomad(own := self._nomad_settings(plugin))
        return SizingPlugin(
            client=client,
            settings=self.merged.config.dynamic_application_sizing,
            shared=self.sizes_of(client),
            addresses={k: apm.config.get("address") for k, apm in self.merged.config.apm.items()},
            cluster=self._cluster_name(own, client),
        )

    def sizes_of(self, client: NomadClient) -> ClusterSizes:
        return self.state.keep(ClusterSizes(), client.cluster)

    def _cluster_name(self, own: Nomad, client: NomadClient) -> str:
        agent = self.merged.config.nomad
        is_own = (own.address, own.region) == (agent.address, agent.region)
        return "" if is_own else f"at {client.http.route.address} {own.region}"

    def _node_groups(
        self, name: str, plugin: Plugin, cloud: Cloud, grows_without_a_filter: bool = False
    ) -> Target:
        if not isinstance(cloud, AsyncCloud):
            cloud = CloudAdapter(cloud, self._caller(name, plugin))
        return NodeGroupTarget(
            cloud=cloud,
            grows_without_a_filter=grows_without_a_filter,
            nomad=NodeClient(self.connector.nomad(self._nomad_settings(plugin))),
            groups_state=self.shared.groups_state,
            now=self.host.now,
            run_blocking=self._planner().run,
            own_allocation=self.host.env.get("NOMAD_ALLOC_ID", ""),
        )

    def _planner(self) -> ThreadPool:
        """Plans that outlast their deadlines would otherwise pile up, and each slow the next."""
        limiter = Limiter(_PLANS_AT_ONCE, "threads that plan for node groups")
        return self.state.keep(ThreadPool(limiter, self.host.run_blocking), "planner")

    def _nomad_settings(self, plugin: Plugin) -> Nomad:
        return connections.nomad_for_plugin(self.merged.config.nomad, plugin.config, self.host.env)
