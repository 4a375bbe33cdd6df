"""The simulated cloud's API, and the adapter that stands in for the SDKs, which need threads."""

import json
from collections.abc import Mapping

import trio
from attrs import frozen

from autoscaler.clouds.node_group import Busy, Group
from autoscaler.sdk import Config, PluginError, Refused
from autoscaler.sim import wire
from autoscaler.sim.pool import INSTANCE_ID, LivePool
from autoscaler.sim.scenario.model import group_named_in
from autoscaler.sim.wire import Request, Response, Wire
from autoscaler.tasks import fence

CLOUD = "http://cloud.invalid"


def answer(pool: LivePool | None, request: Request) -> Response:
    if pool is None:
        return wire.reply(404, "no such group")
    refusal = ""
    if request.path == "resize":
        refusal = pool.resize(request.json()["size"], request.time)
    elif request.path == "terminate":
        refusal = pool.remove(request.json()["instance"], request.time)
    return wire.reply(400 if refusal else 200, refusal)


@frozen
class SimulatedCloud:
    wire: Wire
    pools: Mapping[str, LivePool]
    """By the name of the group."""

    def group(self, config: Config) -> "_Group":
        return _Group(self, group_named_in(config) or "")


@frozen
class _Group:
    cloud: SimulatedCloud
    name: str
    attempts: int = 15

    def instance_of(self, facts: Mapping[str, str]) -> str | None:
        return facts.get(INSTANCE_ID)

    async def describe(self, *, before_write: bool) -> Group | None:
        if (pool := self.cloud.pools.get(self.name)) is None:
            return None
        await self._call("describe")
        return pool.describe()

    async def resize(self, size: int) -> None:
        await self._call("resize", size=size)

    async def remove(self, instance_id: str) -> None:
        await self._call("terminate", instance=instance_id)

    async def _call(self, action: str, **values: object) -> None:
        if action != "describe":
            fence.check()
        body = json.dumps({"group": self.name, **values}).encode()
        request = Request(
            trio.current_time(), CLOUD, "POST", action, (), {}, body, "", self.cloud.wire.sender
        )
        try:
            response = await self.cloud.wire.handle(request)
            said = await response.aread()
        except wire.Unreachable:
            raise Busy("cannot connect to the cloud") from None
        except wire.Broken:
            raise PluginError("the connection to the cloud broke") from None
        if (status := response.status_code) != 200:
            kind = Busy if status == 429 else Refused if status < 500 else PluginError
            raise kind(f"the cloud answered {status}: {said.decode()}")
