"""Builds the plugins that a config names. It reads certificates, so it blocks."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from attrs import define, evolve, field, frozen

from autoscaler.agent.event_streams import EventStreams, Key, WantedStream
from autoscaler.agent.host import Host
from autoscaler.agent.http_clients import Connector
from autoscaler.clouds.node_group import Cloud
from autoscaler.config import connections, drivers, job_target, scripts, webhooks
from autoscaler.config.agent import PLUGIN_KINDS, Nomad, Plugin
from autoscaler.config.connections import ConnectionSettings
from autoscaler.config.layers import MergedConfig
from autoscaler.config.node_groups import NodeStateRules
from autoscaler.config.origins import Binary, Installed, Origins
from autoscaler.config.problems import Problems
from autoscaler.decide.readings import Uses
from autoscaler.decide.settings import BadSetting
from autoscaler.decide.strategies import (
    RULES,
    Adaptive,
    FixedValue,
    PassThrough,
    Rule,
    TargetValue,
    Threshold,
)
from autoscaler.events.webhooks.delivery import WebhookEndpoint
from autoscaler.net.connection_pools import Pools
from autoscaler.net.tls import Tls, TlsError
from autoscaler.nodes.queries import NomadSource
from autoscaler.nodes.state import NodeGroupsState
from autoscaler.nodes.target import NodeGroupTarget
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.event_stream import EventStream
from autoscaler.nomad.metrics import NomadMetrics
from autoscaler.nomad.nodes import NodeClient
from autoscaler.nomad.restrictions import Restrictions
from autoscaler.nomad.stats import StatsReader
from autoscaler.nomad.status_cache import StatusCache
from autoscaler.nomad.target import NomadTarget
from autoscaler.plugins.binaries import Binaries
from autoscaler.plugins.exec.cloud import ScriptCloud
from autoscaler.plugins.exec.run import Script
from autoscaler.plugins.exec.source import ScriptSource
from autoscaler.plugins.python import adapters
from autoscaler.plugins.python.calls import Caller, GivenUp
from autoscaler.plugins.python.groups import Groups
from autoscaler.runtime.context import Plugins
from autoscaler.sdk import PluginError, Proposal, Source, StrategyInput, Target
from autoscaler.sources.kit import Kit
from autoscaler.tasks.limiter import Limiter
from autoscaler.tasks.sdk_threads import Threads
from autoscaler.tasks.threads import ThreadPool

if TYPE_CHECKING:
    from autoscaler.plugins.go.keeper import Keeper

T = TypeVar("T")

_PLANS_AT_ONCE = 4
_USES: dict[type[Rule], Uses] = {
    Adaptive: Uses.NEWEST,
    FixedValue: Uses.NONE,
    PassThrough: Uses.NEWEST,
    TargetValue: Uses.NEWEST,
    Threshold: Uses.EACH,
}


@frozen
class BuiltinStrategy:
    rule: type[Rule]

    async def run(self, given: StrategyInput) -> Proposal:
        return self.rule.parse(given.config).propose(given)


def _adapter(package: str, driver: str) -> Any:
    """Imported only when configured: an SDK takes up to seconds, and tens of megabytes."""
    try:
        return importlib.import_module(f"autoscaler.{package}.{driver.partition('-')[0]}")
    except ModuleNotFoundError:
        if driver not in drivers.EXTRAS:
            raise
        raise BadSetting("driver", drivers.how_to_install(driver)) from None


@frozen
class Shared:
    """What the plugins of every generation use."""

    pools: Pools
    groups_state: NodeGroupsState
    learn_token: Callable[[str], None]
    threads: Threads = field(factory=Threads)
    kept: dict[object, object] = field(factory=dict)
    binaries: Binaries = field(factory=Binaries)
    following: EventStreams = field(factory=EventStreams)
    given_up: GivenUp = field(factory=GivenUp)


@define
class PluginBuilder:
    merged: MergedConfig
    origins: Origins
    shared: Shared
    host: Host
    connector: Connector
    problems: Problems
    pool_clients: dict[object, NodeClient] = field(factory=dict)
    """One for each cluster that a cloud target drains nodes in."""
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
            try:
                client = self.connector.client(
                    ConnectionSettings(address=address, tls=tls, headers=settings.headers)
                )
            except TlsError as error:
                self.problems.error(
                    self.merged.place("webhook", name), f'webhook "{name}": {error}'
                )
            else:
                endpoints[name] = WebhookEndpoint(settings, client, path)
        return endpoints

    def plugins(self) -> Plugins:
        built: dict[str, dict[str, Any]] = {kind: {} for kind in PLUGIN_KINDS}
        for kind in PLUGIN_KINDS:
            for name, plugin in self.merged.config.plugins(kind).items():
                if plugin.driver.startswith(drivers.APPLICATION_SIZING):
                    continue
                try:
                    built[kind][name] = self._build(kind, name, plugin)
                except (TlsError, PluginError) as error:
                    key = getattr(error, "key", "")
                    key = key if key in plugin.config else connections.plugin_key(key)
                    place = self.merged.place(kind, name, "config", key)
                    self.problems.error(place, f'{kind} "{name}": {error}')
        strategies = built["strategy"]

        def names_of(*rules: type[Rule]) -> frozenset[str]:
            wanted = [BuiltinStrategy(rule) for rule in rules]
            return frozenset(name for name, each in strategies.items() if each in wanted)

        return Plugins(
            sources=built["apm"],
            strategies=strategies,
            targets=built["target"],
            adaptive=names_of(Adaptive),
            uses={name: uses for rule, uses in _USES.items() for name in names_of(rule)},
        )

    def _build(self, kind: str, name: str, plugin: Plugin) -> object:
        origin = self.origins.get((kind, name))
        if isinstance(origin, Binary):
            return self._binary(kind, name, plugin, origin)
        if isinstance(origin, Installed):
            made = adapters.build(kind, origin, plugin.config)
            caller = self._caller(name, plugin)
            if origin.is_cloud:
                return self._pool(plugin, Groups(made, caller))
            return adapters.Adapter(made, caller)
        if kind == "strategy":
            return BuiltinStrategy(RULES[plugin.driver])
        return self._source(name, plugin) if kind == "apm" else self._target(name, plugin)

    def _binary(self, kind: str, name: str, plugin: Plugin, binary: Binary) -> object:
        # Imported here because gRPC takes 14 MB.
        from autoscaler.plugins.go.adapters import BinarySource, BinaryStrategy, BinaryTarget
        from autoscaler.plugins.go.keeper import Keeper
        from autoscaler.plugins.go.spec import Spec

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

    def _source(self, name: str, plugin: Plugin) -> Source:
        if plugin.driver == "nomad-apm":
            client = self.connector.nomad(self._nomad_settings(plugin))
            return NomadSource(
                groups=NomadMetrics(client, self._kept(client.cluster, StatsReader())),
                nomad=NodeClient(client),
                filters=NodeStateRules.parse(plugin.config),
                run_blocking=self._planner().run,
                groups_state=self.shared.groups_state,
            )
        if plugin.driver == scripts.DRIVER:
            settings = scripts.parse("apm", plugin.config)
            return ScriptSource(Script.find(settings, plugin.args, self.host.env, self.shared.kept))
        kit = Kit(
            name=name,
            client=self.connector.client,
            env=self.host.env,
            now=self.host.now,
            threads=self.shared.threads,
            chance=self.host.chance,
            kept=self.shared.kept,
        )
        source: Source = _adapter("sources", plugin.driver).connect(plugin.config, kit)
        return source

    def _target(self, name: str, plugin: Plugin) -> Target:
        if plugin.driver in drivers.CLOUDS:
            return self._pool(plugin, self._cloud(name, plugin))
        own, agent = self._nomad_settings(plugin), self.merged.config.nomad
        client = self.connector.nomad(own)
        if (stream := self.shared.following.running.get((name, own))) is None:
            stream = EventStream(client, StatusCache(self.host.chance), self.host.chance)
        self.streams[name, own] = WantedStream(stream, client)
        following = self.shared.following

        def newest_client() -> NomadClient | None:
            return next((s.client for key, s in following.running.items() if key[0] == name), None)

        is_own = (own.address, own.region) == (agent.address, agent.region)
        cluster = "" if is_own else f"at {client.http.route.address} {own.region}"
        restrictions = self._kept((name, client.cluster), Restrictions())
        settings = job_target.Settings.parse(plugin.config)
        return NomadTarget(client, stream.readings, cluster, newest_client, restrictions, settings)

    def _pool(self, plugin: Plugin, cloud: Cloud) -> Target:
        target = NodeGroupTarget(
            cloud=cloud,
            nomad=NodeClient(self.connector.nomad(self._nomad_settings(plugin))),
            groups_state=self.shared.groups_state,
            now=self.host.now,
            run_blocking=self._planner().run,
            own_allocation=self.host.env.get("NOMAD_ALLOC_ID", ""),
        )
        self.pool_clients.setdefault(target.nomad.cluster, target.nomad)
        return target

    def _cloud(self, name: str, plugin: Plugin) -> Cloud:
        if self.host.clouds:
            return self.host.clouds(plugin.driver)
        if plugin.driver == scripts.DRIVER:
            settings = scripts.parse("target", plugin.config)
            script = Script.find(settings, plugin.args, self.host.env, self.shared.kept)
            return Groups(
                ScriptCloud(script, settings.instance_attribute), self._caller(name, plugin)
            )
        cloud: Cloud = _adapter("clouds", plugin.driver).connect(
            plugin.config, self.host.env, self.shared.threads, self.host.chance, self.shared.kept
        )
        return cloud

    def _planner(self) -> ThreadPool:
        """Plans that outlast their deadlines would otherwise pile up, and each slow the next."""
        limiter = Limiter(_PLANS_AT_ONCE, "threads that plan for node pools")
        return self._kept("planner", ThreadPool(limiter, self.host.run_blocking))

    def _kept(self, key: object, fresh: T) -> T:
        return cast(T, self.shared.kept.setdefault((type(fresh), key), fresh))

    def _nomad_settings(self, plugin: Plugin) -> Nomad:
        return connections.nomad_for_plugin(self.merged.config.nomad, plugin.config, self.host.env)
