"""An installed plugin, or a script, as a cloud."""

from urllib.parse import quote

from attrs import field, frozen

from autoscaler.clouds.node_group import AsyncCloud
from autoscaler.decide import settings
from autoscaler.plugins.python.adapters import checked
from autoscaler.plugins.python.calls import Caller
from autoscaler.sdk import Cloud, Config, Group, PluginError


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
