"""The simulated cloud's API, and the adapter that stands in for the SDKs, which need threads."""

import json
from collections.abc import Mapping

import trio
from attrs import frozen

from autoscaler.clouds.node_group import AsyncCloud
from autoscaler.sdk import Busy, Config, Group, PluginError, Refused
from autoscaler.sim import wire
from autoscaler.sim.pool import INSTANCE_ID, LivePool
from autoscaler.sim.scenario.model import group_named_in
from autoscaler.sim.wire import Request, Response, Wire
from autoscaler.tasks import fence

CLOUD = "http://cloud.invalid"


def answer(group: LivePool | None, request: Request) -> Response:
    if group is None:
        return wire.reply(404, "no such group")
    refusal = ""
    if request.path == "resize":
        refusal = group.resize(request.json()["size"], request.time)
    elif request.path == "terminate":
        refusal = group.remove(request.json()["instance"], request.time)
    return wire.reply(400 if refusal else 200, refusal)


@frozen
class SimulatedCloud(AsyncCloud):
    """Stands in for every cloud, and sends its calls over the simulated network."""

    GROUP_KEYS, INSTANCE_ATTRIBUTE = (), INSTANCE_ID
    wire: Wire
    groups: Mapping[str, LivePool]

    def identify(self, config: Config) -> str:
        return group_named_in(config) or ""

    async def describe(self, config: Config, *, before_write: bool = True) -> Group | None:
        if (group := self.groups.get(self.identify(config))) is None:
            return None
        await self._call(config, "describe")
        return group.describe()

    async def resize(self, config: Config, size: int) -> None:
        await self._call(config, "resize", size=size)

    async def remove(self, config: Config, instance_id: str) -> None:
        await self._call(config, "terminate", instance=instance_id)

    async def _call(self, config: Config, action: str, **values: object) -> None:
        if action != "describe":
            fence.check()
        body = json.dumps({"group": self.identify(config), **values}).encode()
        request = Request(
            trio.current_time(), CLOUD, "POST", action, (), {}, body, "", self.wire.sender
        )
        try:
            response = await self.wire.handle(request)
            said = await response.aread()
        except wire.Unreachable:
            raise Busy("cannot connect to the cloud") from None
        except wire.Broken:
            raise PluginError("the connection to the cloud broke") from None
        if (status := response.status_code) != 200:
            kind = Busy if status == 429 else Refused if status < 500 else PluginError
            raise kind(f"the cloud answered {status}: {said.decode()}")
