"""An `sdk.Cloud` as the groups that the shared scale-in works on."""

from collections.abc import Mapping
from urllib.parse import quote

from attrs import field, frozen

from autoscaler.decide import settings
from autoscaler.plugins.python.adapters import checked
from autoscaler.plugins.python.calls import Caller
from autoscaler.sdk import Cloud, Config, Group, PluginError


@frozen
class Groups:
    plugin: Cloud = field(repr=False)
    caller: Caller

    def group(self, config: Config, /) -> "_Group":
        for key in (keys := self.plugin.GROUP_KEYS):
            if not config.get(key):
                raise settings.required(key)
        # The block is part of the name, since two blocks may be two accounts.
        name = "/".join([self.caller.name, *(quote(config[key], safe="") for key in keys)])
        return _Group(self.plugin, self.caller, config, name)


@frozen
class _Group:
    plugin: Cloud = field(repr=False)
    caller: Caller
    config: Config = field(repr=False)
    name: str
    attempts: int = 15

    def instance_of(self, facts: Mapping[str, str], /) -> str | None:
        return facts.get(self.plugin.INSTANCE_ATTRIBUTE) or None

    async def describe(self, *, before_write: bool) -> Group | None:
        found = await self.caller.read(self.name, self.plugin.describe, dict(self.config))
        if found is None:
            return None
        group = checked(found, Group, "describe")
        if len({each.id for each in group.instances}) < len(group.instances):
            raise PluginError("describe lists an instance twice")
        return group

    async def resize(self, size: int, /) -> None:
        await self.caller.write(self.name, self.plugin.resize, dict(self.config), size)

    async def remove(self, instance_id: str, /) -> None:
        await self.caller.write(self.name, self.plugin.remove, dict(self.config), instance_id)
