"""What the agent's config contributes to the reading of a policy."""

from collections.abc import Mapping
from typing import Self

from attrs import Factory, field, frozen

from autoscaler.config.agent import PLUGIN_KINDS, AgentConfig, Nomad, Policies
from autoscaler.config.origins import Origins
from autoscaler.config.problems import suggest
from autoscaler.config.reader import Reader
from autoscaler.decide.settings import parse_bool
from autoscaler.drivers.descriptors import Drivers, SourceDriver
from autoscaler.sdk import Config


@frozen
class Rules:
    """The drivers, defaults and grants against which a policy is checked."""

    built_in: Drivers = field(repr=False)
    policy: Policies = Factory(Policies)
    plugins: Mapping[str, Mapping[str, str]] | None = None
    """Drivers by kind and name. None for a policy that is checked without its agent's config."""
    elsewhere: frozenset[tuple[str, str]] = frozenset()
    """By kind and name, the plugins that may be set to another Nomad than the agent's."""
    targets: Mapping[str, Config] = field(factory=dict, repr=False)
    """The config of each target plugin."""
    origins: Origins = field(factory=dict)
    sources: Mapping[str, Config] = field(factory=dict)
    """Of each built-in source's config, the part that its driver's lint reads."""
    parses_queries: bool = False
    """Whether to ask each source's `doubt_about`. The agent never does."""

    @classmethod
    def of(cls, config: AgentConfig, built_in: Drivers, origins: Origins) -> Self:
        plugins = {
            kind: {name: plugin.driver for name, plugin in config.plugins(kind).items()}
            for kind in PLUGIN_KINDS
        }
        elsewhere = frozenset(
            (kind, name)
            for kind in ("apm", "target")
            for name, plugin in config.plugins(kind).items()
            if not _is_at_home(plugin.config, config.nomad)
        )
        targets = {name: plugin.config for name, plugin in config.target.items()}
        sources = {
            name: {key: plugin.config[key] for key in driver.lint_keys if key in plugin.config}
            for name, plugin in config.apm.items()
            if (driver := built_in.sources.get(plugin.driver))
        }
        return cls(built_in, config.policy, plugins, elsewhere, targets, origins, sources)

    def configured_driver(self, kind: str, name: str) -> str:
        """Without a config, a plugin is taken to be named after it."""
        return name if self.plugins is None else self.plugins[kind].get(name, "")

    def driver(self, kind: str, name: str) -> str:
        """Empty if it is external."""
        return "" if (kind, name) in self.origins else self.configured_driver(kind, name)

    def source(self, name: str) -> SourceDriver | None:
        return self.built_in.sources.get(self.driver("apm", name))

    def can_run(self, kind: str, name: str) -> bool:
        return (kind, name) in self.origins or self.driver(kind, name) in self.built_in.of(kind)

    def check_plugin(self, kind: str, name: str, reader: Reader, key: str = "") -> None:
        builtin = self.built_in.of(kind)
        if self.plugins is None:
            if name not in builtin and (hint := suggest(name, builtin)):
                reader.warn(key, f'the agent\'s config must define {kind} "{name}"{hint}')
        elif name not in self.plugins[kind]:
            hint = suggest(name, self.plugins[kind])
            reader.error(key, f'the agent\'s config has no {kind} "{name}"{hint}')
        elif not self.can_run(kind, name):
            why = f'driver "{self.driver(kind, name)}" is not built in, and cannot run here'
            reader.disable(key, why)


def _is_at_home(plugin: Config, agent: Nomad) -> bool:
    """Whether the plugin surely speaks to the agent's own Nomad, with whatever token."""
    inherits = parse_bool(plugin.get("nomad_config_inherit", "true"))
    home = {"nomad_address": agent.address, "nomad_region": agent.region}
    return all((plugin.get(key) or (own if inherits else "")) == own for key, own in home.items())
