"""What the agent's config contributes to the reading of a policy."""

import contextlib
from collections.abc import Mapping
from typing import Self

from attrs import Factory, field, frozen

from autoscaler.config import drivers, source_cloudwatch
from autoscaler.config.agent import PLUGIN_KINDS, AgentConfig, Nomad, Policies
from autoscaler.config.origins import Origins
from autoscaler.config.problems import suggest
from autoscaler.config.reader import Reader
from autoscaler.decide.settings import BadSetting, parse_bool
from autoscaler.sdk import Config


@frozen
class Rules:
    policy: Policies = Factory(Policies)
    plugins: Mapping[str, Mapping[str, str]] | None = None
    """Drivers by kind and name. None for a policy that is checked without its agent's config."""
    elsewhere: frozenset[tuple[str, str]] = frozenset()
    """By kind and name, the plugins that may be set to another Nomad than the agent's."""
    targets: Mapping[str, Config] = field(factory=dict, repr=False)
    """The config of each target plugin."""
    origins: Origins = field(factory=dict)
    periods: Mapping[str, int] = field(factory=dict)
    """That of each CloudWatch source."""

    @classmethod
    def of(cls, config: AgentConfig, origins: Origins) -> Self:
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
        periods = {}
        for name, plugin in config.apm.items():
            if plugin.driver == "cloudwatch":
                with contextlib.suppress(BadSetting):  # It is reported with the source.
                    periods[name] = source_cloudwatch.read_period(plugin.config)
        return cls(config.policy, plugins, elsewhere, targets, origins, periods)

    def configured_driver(self, kind: str, name: str) -> str:
        """Without a config, a plugin is taken to be named after it."""
        return name if self.plugins is None else self.plugins[kind].get(name, "")

    def driver(self, kind: str, name: str) -> str:
        """Empty if it is external."""
        return "" if (kind, name) in self.origins else self.configured_driver(kind, name)

    def can_run(self, kind: str, name: str) -> bool:
        return (kind, name) in self.origins or self.driver(kind, name) in drivers.AVAILABLE[kind]

    def check_plugin(self, kind: str, name: str, reader: Reader, key: str = "") -> None:
        builtin = drivers.AVAILABLE[kind]
        if self.plugins is None:
            if name not in builtin and (hint := suggest(name, builtin)):
                reader.warn(key, f'the agent\'s config must define {kind} "{name}"{hint}')
        elif name not in self.plugins[kind]:
            hint = suggest(name, self.plugins[kind])
            reader.error(key, f'the agent\'s config has no {kind} "{name}"{hint}')
        elif not self.can_run(kind, name):
            why = f'driver "{self.driver(kind, name)}" is not built in, and cannot run here'
            reader.warn(key, f"the policy is not run: {why}")


def _is_at_home(plugin: Config, agent: Nomad) -> bool:
    """Whether the plugin surely speaks to the agent's own Nomad, with whatever token."""
    inherits = parse_bool(plugin.get("nomad_config_inherit", "true"))
    home = {"nomad_address": agent.address, "nomad_region": agent.region}
    return all((plugin.get(key) or (own if inherits else "")) == own for key, own in home.items())
