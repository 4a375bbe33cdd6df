"""An installed plugin as a source, a strategy, a target or a cloud."""

from collections.abc import Sequence
from typing import Any, TypeVar
from urllib.parse import quote

import trio
from attrs import AttrsInstance, evolve, field, fields, frozen

from autoscaler import sdk
from autoscaler.clouds.node_group import AsyncCloud
from autoscaler.config.origins import Installed
from autoscaler.decide import settings
from autoscaler.plugins.python.calls import Caller, contained
from autoscaler.sdk import Cloud, Config, Group, PluginError
from autoscaler.sources.values import about, check_size

T = TypeVar("T", bound=AttrsInstance)

_POINTS_A_SLICE = 5000
_NEEDED = {
    "apm": ("query",),
    "strategy": ("run",),
    "target": ("identify", "status", "scale"),
    "cloud": ("GROUP_KEYS", "INSTANCE_ATTRIBUTE", "describe", "resize", "remove"),
}


def build(kind: str, origin: Installed, config: sdk.Config) -> Any:
    """It runs the plugin's own code, so it blocks."""
    with contained():
        plugin = origin.factory(dict(config))
        needed = _NEEDED["cloud" if origin.is_cloud else kind]
        if lacking := [name for name in needed if not getattr(plugin, name, None)]:
            raise sdk.PluginError(f"the plugin lacks {', '.join(lacking)}")
        if origin.is_cloud:
            if isinstance(plugin.GROUP_KEYS, str):
                raise sdk.PluginError("the plugin's GROUP_KEYS must be a tuple")
            for key in sdk._checks.sequence(plugin.GROUP_KEYS, "the plugin's GROUP_KEYS"):
                sdk._checks.identifier(key, "each of the plugin's GROUP_KEYS")
            sdk._checks.identifier(plugin.INSTANCE_ATTRIBUTE, "the plugin's INSTANCE_ATTRIBUTE")
    return plugin


@frozen
class Adapter:
    """An installed source, strategy or target. Each call gets a copy of the policy's config."""

    plugin: Any = field(repr=False)
    caller: Caller

    async def query(self, query: sdk.Query) -> Sequence[sdk.Series]:
        found = await self.caller.read(
            about(query), self.plugin.query, evolve(query, target=dict(query.target))
        )
        if not isinstance(found, list | tuple):
            raise sdk.PluginError(f"query returned a {type(found).__name__}, not a list of Series")
        check_size([None] * len(found))
        series = [checked(each, sdk.Series, "query") for each in found]
        check_size([each.points for each in series])
        return [evolve(each, points=await plain_points(each.points)) for each in series]

    async def run(self, given: sdk.StrategyInput) -> sdk.Proposal:
        key, own = (given.check, *given.config.items()), evolve(given, config=dict(given.config))
        return checked(await self.caller.read(key, self.plugin.run, own), sdk.Proposal, "run")

    def identify(self, config: sdk.Config) -> str:
        with contained():
            return sdk._checks.encodable(str(self.plugin.identify(dict(config))))

    async def status(self, config: sdk.Config) -> sdk.Status | None:
        return await self._read(self.plugin.status, config)

    async def confirm(self, config: sdk.Config) -> sdk.Status | None:
        return await self._read(getattr(self.plugin, "confirm", self.plugin.status), config)

    async def scale(self, action: sdk.Action, config: sdk.Config) -> sdk.Skipped | None:
        # Not left to each author to remember.
        if action.dry_run:
            return None
        result = await self.caller.write(
            self.identify(config), self.plugin.scale, action, dict(config)
        )
        return checked(result, sdk.Skipped, "scale") if isinstance(result, sdk.Skipped) else None

    async def _read(self, method: Any, config: sdk.Config) -> sdk.Status | None:
        status = await self.caller.read(self.identify(config), method, dict(config))
        return None if status is None else checked(status, sdk.Status, "status")


async def plain_points(points: Sequence[Any]) -> tuple[sdk.Point, ...]:
    """A Point checks nothing itself, since the built-in sources make so many."""
    plain = []
    with contained():
        for number, point in enumerate(points, 1):
            if not isinstance(point, sdk.Point):
                raise sdk._checks.wrong(point, "a series' points", "Points")
            time = sdk._checks.time(point.time, "Point.time")
            plain.append(sdk.Point(time, sdk._checks.real(point.value, "Point.value")))
            if number % _POINTS_A_SLICE == 0:
                await trio.lowlevel.checkpoint()
    return tuple(plain)


def checked(value: Any, expected: type[T], method: str) -> T:
    """A copy that has passed its checks, which a subclass or a later change could get round."""
    if not isinstance(value, expected):
        raise sdk.PluginError(
            f"{method} returned a {type(value).__name__}, not a {expected.__name__}"
        )
    with contained():
        return expected(**{each.name: getattr(value, each.name) for each in fields(expected)})


@frozen
class CloudAdapter(AsyncCloud):
    """Any `sdk.Cloud`, with its blocking calls run in threads and its answers checked."""

    plugin: Cloud = field(repr=False)
    caller: Caller
    GROUP_KEYS = property(lambda self: self.plugin.GROUP_KEYS)
    INSTANCE_ATTRIBUTE = property(lambda self: self.plugin.INSTANCE_ATTRIBUTE)

    def identify(self, config: Config, /) -> str:
        for key in (keys := self.plugin.GROUP_KEYS):
            settings.text(config, key)
        # The block is part of the name, since two blocks may be two accounts.
        return "/".join([self.caller.name, *(quote(config[key], safe="") for key in keys)])

    async def describe(self, config: Config, /, *, before_write: bool = True) -> Group | None:
        found = await self.caller.read(self.identify(config), self.plugin.describe, dict(config))
        if found is None:
            return None
        group = checked(found, Group, "describe")
        if len({each.id for each in group.instances}) < len(group.instances):
            raise PluginError("describe lists an instance twice")
        return group

    async def resize(self, config: Config, size: int, /) -> None:
        await self.caller.write(self.identify(config), self.plugin.resize, dict(config), size)

    async def remove(self, config: Config, key: str, /) -> None:
        await self.caller.write(self.identify(config), self.plugin.remove, dict(config), key)
