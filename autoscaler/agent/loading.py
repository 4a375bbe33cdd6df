"""The first half of a reload: parse, validate and build, changing nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve, field, frozen

from autoscaler.agent.event_streams import Key, WantedStream
from autoscaler.agent.host import Host
from autoscaler.agent.http_clients import Connector
from autoscaler.agent.plugin_builder import PluginBuilder, PluginState
from autoscaler.config import connections, layers, origins
from autoscaler.config.agent import AgentConfig, HighAvailability
from autoscaler.config.agent_lint import lint_agent, reasons_not_to_start
from autoscaler.config.layers import Layer, MergedConfig
from autoscaler.config.policy_files import PolicyFile, Stamps, read_policy_directory, stamps
from autoscaler.config.problems import Problem, Problems
from autoscaler.config.rules import Rules
from autoscaler.drivers.kit import DriverState
from autoscaler.events.webhooks.delivery import WebhookEndpoint
from autoscaler.nodes.target import NodeGroupTarget
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.token_file import TokenFile
from autoscaler.plugins.binaries import Keepers
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.runtime.context import Plugins
from autoscaler.vertical.jobs import JobReadings
from autoscaler.vertical.target import SizingPlugin


@frozen(kw_only=True)
class Inputs:
    """The command line, which applies to every reload."""

    paths: Sequence[str] = ()
    flags: Layer = field(factory=dict)


@frozen(kw_only=True)
class Loaded:
    """A valid config and all that was built from it. None of it runs yet."""

    merged: MergedConfig
    nomad: NomadClient
    rules: Rules
    plugins: Plugins
    driver_state: DriverState
    keepers: Keepers
    node_groups: Mapping[str, NodeGroupTarget]
    sizing: Mapping[str, SizingPlugin]
    sized_jobs: JobReadings
    streams: Mapping[Key, WantedStream]
    token_files: Sequence[TokenFile]
    webhooks: Mapping[str, WebhookEndpoint]
    policy_files: Sequence[PolicyFile]
    policy_stamps: Stamps | None
    """From just before the files were read. None unless they are watched."""
    warnings: Sequence[Problem]

    @property
    def config(self) -> AgentConfig:
        return self.merged.config


@frozen
class Rejected:
    """A config that cannot be used, and why."""

    errors: Sequence[Problem]


def load(
    inputs: Inputs, shared: PluginState, host: Host, earlier: Sequence[PolicyFile] = ()
) -> Loaded | Rejected:
    """Blocks on files. Those of `earlier` that have not changed are not parsed again."""
    problems = Problems()
    layer = layers.merge(
        layers.from_env(host.env, problems), layers.from_paths(inputs.paths, problems, host.disk)
    )
    merged = layers.build(layers.merge(layer, inputs.flags))
    rules = Rules.of(merged.config, BUILT_IN, origins.find(merged, BUILT_IN, problems))
    lint_agent(merged, rules, problems)
    problems.add(*reasons_not_to_start(merged))
    if problems.errors:
        return Rejected(problems.errors)

    if merged.config.shadow:
        merged = evolve(merged, config=_as_a_shadow(merged.config))
    connector = Connector(shared.pools, host.env, host.run_blocking, shared.learn_token)
    state = shared.driver_state.successor()
    builder = PluginBuilder(merged, rules.origins, shared, state, host, connector, problems)
    if (nomad := builder.nomad()) is None:
        return Rejected(problems.errors)
    plugins, webhooks = builder.plugins(), builder.webhooks()
    if problems.errors:
        return Rejected(problems.errors)

    policy = merged.config.policy
    reads_files = policy.dir and policy.source.file.enabled
    return Loaded(
        merged=merged,
        nomad=nomad,
        rules=rules,
        plugins=host.adapt_plugins(plugins),
        driver_state=state,
        keepers=builder.keepers,
        node_groups=builder.node_groups,
        sizing=builder.sizing,
        sized_jobs=builder.sizes_of(nomad).jobs,
        streams=builder.streams,
        token_files=list(connector.token_files.values()),
        webhooks=webhooks,
        policy_stamps=stamps(policy.dir) if reads_files and policy.watch else None,
        policy_files=read_policy_directory(policy.dir, host.disk, earlier) if reads_files else (),
        warnings=problems.warnings,
    )


def _as_a_shadow(config: AgentConfig) -> AgentConfig:
    """It shares its config with the real agent, whose lock, channels and graphs it leaves alone."""
    no_sinks: dict[str, Any] = dict.fromkeys(connections.SINKS, "")
    telemetry = evolve(config.telemetry, **no_sinks)
    return evolve(config, high_availability=HighAvailability(), telemetry=telemetry, webhook={})
