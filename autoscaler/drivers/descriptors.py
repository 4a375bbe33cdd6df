"""What the rest of the agent knows about a driver without importing its code or its SDK.

Each `check_` function raises BadSetting, and neither reads a file nor uses the network.
"""

import importlib.util
import sys
from collections.abc import Callable, Mapping

from attrs import frozen

from autoscaler.decide.policy import Check
from autoscaler.decide.settings import BadSetting
from autoscaler.sdk import Config


def _anything(*_: object) -> None:
    pass


@frozen(kw_only=True)
class Driver:
    """The description of a built-in driver: its name, its keys, and where its code is."""

    kind: str
    name: str
    keys: tuple[str, ...] = ()
    """Those of its block's `config`. One that ends in * stands for all that begin so."""
    policy_keys: tuple[str, ...] = ()
    check_config: Callable[[Config], object] = _anything
    warns_of_unknown_keys: bool = True
    reaches_nomad: bool = False
    """Its block's `nomad_*` keys say how."""
    module: str = ""
    """It has `connect(config, kit)`, and is imported only when a block uses the driver."""
    extra: str = ""
    """The package's extra that installs `sdk_modules`, if they are optional."""
    sdk_modules: tuple[str, ...] = ()

    def has_its_sdk(self) -> bool:
        try:
            return all(map(importlib.util.find_spec, self.sdk_modules))
        except ModuleNotFoundError:
            return False

    def how_to_install(self) -> str:
        command = f"{sys.executable} -m pip install 'autoscaler-for-nomad[{self.extra}]'"
        return f'"{self.name}" needs its SDK; run: {command}'


@frozen(kw_only=True)
class SourceDriver(Driver):
    """The description of a metric source: which queries it takes, and how it answers."""

    kind: str = "apm"
    check_text: Callable[[str], object] = _anything
    doubt_about: Callable[[str], str | None] = _anything
    """A warning about a query, from a parser that is not fit to run in the agent."""
    needs_query: bool = True
    needs_window: bool = False
    query_characters: int | None = None
    """The most that one policy's queries may have in all, if they are slow to parse."""
    has_history: bool = True
    """If not, it answers any range with one point."""
    honours_step: bool = False
    query_sets_range: bool = False
    too_few_points: Callable[[Check, Config, int], str | None] = _anything
    """Why the check never gets so many points, if so. The config has only the `lint_keys`."""
    lint_keys: tuple[str, ...] = ()
    """A reload that changes one of these checks every policy again."""

    def check_query(self, text: str, *, instant: bool) -> None:
        """A source calls it again before each query, if some of it guards the server."""
        if instant and self.needs_window:
            raise BadSetting("query_window", f'cannot be "instant" for {self.name}')
        self.check_text(text)


@frozen(kw_only=True)
class TargetDriver(Driver):
    """The description of a target."""

    kind: str = "target"
    reaches_nomad: bool = True
    check_policy: Callable[[Config, Config], object] = _anything
    """It takes the config of the agent's block, and then the policy's `target` block."""


@frozen(kw_only=True)
class CloudDriver(TargetDriver):
    """The description of a cloud, whose node groups get the agent's scale-in."""

    group_keys: tuple[str, ...]
    """The policy keys that say which node group is meant, beginning with its own name."""
    needed_keys: tuple[str, ...] = ()
    """What the agent's block may have to supply for a policy to be valid."""
    grows_without_a_filter: bool = False
    """A policy may have no node filter, and then only grows its node group."""

    @property
    def stand_in_config(self) -> Config:
        """For where the agent's block is not known, or is simulated."""
        return dict.fromkeys(self.needed_keys, "unknown")


@frozen
class Drivers:
    """A set of drivers to look up by name."""

    sources: Mapping[str, SourceDriver]
    strategies: Mapping[str, Driver]
    targets: Mapping[str, TargetDriver]

    def of(self, kind: str) -> Mapping[str, Driver]:
        return (
            self.sources if kind == "apm" else self.targets if kind == "target" else self.strategies
        )

    @property
    def clouds(self) -> Mapping[str, CloudDriver]:
        return {name: each for name, each in self.targets.items() if isinstance(each, CloudDriver)}
