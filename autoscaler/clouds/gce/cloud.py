"""The `gce-mig` target: Compute Engine's managed instance groups, zonal and regional."""

import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import structlog
import trio
from attrs import define, evolve, field, frozen
from google.cloud.compute_v1 import Operation

from autoscaler.clouds.calls import Calls
from autoscaler.clouds.gce import state
from autoscaler.clouds.gce.api import Api, Clients, Forbidden, NotFound
from autoscaler.clouds.gce.auth import Session
from autoscaler.clouds.gce.settings import GcePolicy, gce_agent, gce_policy
from autoscaler.clouds.node_group import Cloud, Group, NodeGroup
from autoscaler.drivers.kit import Kit
from autoscaler.sdk import Config, PluginError

log = structlog.get_logger(module="gce-mig")

_POLL_INTERVAL = 0.5
_MOST_PAGES = 100


def connect(config: Config, kit: Kit) -> Cloud:
    """Raise BadSetting. It may read files, but it uses no network.

    Google's search for default credentials reads the process's environment, not the kit's.
    """
    agent = gce_agent(config)
    session = Session(agent.credentials)
    return _Gce(
        config,
        zonal=Clients.open(agent.endpoint, session, regional=False),
        regional=Clients.open(agent.endpoint, session, regional=True),
        calls=Calls("gce", kit.threads, kit.chance),
    )


@define
class _Gce:
    config: Config = field(repr=False)
    zonal: Clients
    regional: Clients
    calls: Calls
    _warned: bool = False

    def group(self, config: Config, /) -> NodeGroup:
        policy = gce_policy(self.config, config)
        api = Api(self.regional if policy.regional else self.zonal, policy)
        return _Mig(self, policy, api, self.calls.on(policy))

    def cannot_poll(self, error: Forbidden) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "not allowed to read Compute Engine operations, so a change that fails later "
                "is taken as accepted; grant compute.zoneOperations.get, or "
                "compute.regionOperations.get for a regional group",
                error=str(error),
            )


@frozen
class _Mig:
    cloud: _Gce
    policy: GcePolicy
    api: Api
    calls: Calls

    @property
    def name(self) -> str:
        return f"gce-mig/{self.policy.project}/{self.policy.location}/{self.policy.name}"

    @property
    def attempts(self) -> int:
        return self.policy.attempts

    def instance_of(self, facts: Mapping[str, str], /) -> str | None:
        # The metadata server gives it as projects/<number>/zones/<zone>.
        zone = facts.get("platform.gce.zone", "").rpartition("/")[2]
        name = facts.get("unique.platform.gce.hostname", "").partition(".")[0]
        return f"zones/{zone}/instances/{name}" if zone and name else None

    async def describe(self, *, before_write: bool) -> Group | None:
        try:
            # In this order, a removal between the two never shows as an instance to spare.
            manager = await self.calls.read(self.api.manager)
            group = state.group(manager, await self._members())
        except NotFound:
            return None
        autoscaler = manager.status.autoscaler.rpartition("/")[2]
        return (
            await self._with_autoscaler(group, autoscaler) if before_write and autoscaler else group
        )

    async def resize(self, size: int, /) -> None:
        await self._write(partial(self.api.resize, size))

    async def remove(self, instance_id: str, /) -> None:
        await self._write(partial(self.api.delete, instance_id))

    async def _with_autoscaler(self, group: Group, name: str) -> Group:
        """One that is not off makes every resize fail, and would undo a removal."""
        try:
            mode = (
                await self.calls.read(partial(self.api.autoscaler, name))
            ).autoscaling_policy.mode
        except NotFound:
            return group
        except Forbidden:
            # Growth may be tried, since Compute Engine refuses it if it must.
            why = f"cannot tell if the autoscaler {name} is off; grant compute.autoscalers.get"
            return evolve(group, no_removals=why)
        why = f"the autoscaler {name} sets the group's size; delete it or set its mode to OFF"
        return group if mode == "OFF" else evolve(group, no_changes=why)

    async def _members(self) -> list[Any]:
        members: list[Any] = []
        token = None
        for _ in range(_MOST_PAGES):
            page = await self.calls.read(partial(self.api.instances, token))
            members += page.managed_instances
            if not (token := page.next_page_token):
                return members
        raise PluginError(f"the group's instances take more than {_MOST_PAGES} pages")

    async def _write(self, send: Callable[[str], Any]) -> None:
        # Not drawn from `chance`: a seed would repeat an ID, and that write would be ignored.
        operation = await self.calls.write(partial(send, str(uuid.uuid4())))
        if not operation.name:
            raise PluginError("Compute Engine answered the change with no operation")
        poll = partial(self.api.operation, operation.name)
        while operation.status != Operation.Status.DONE:
            await trio.sleep(_POLL_INTERVAL)
            try:
                operation = await self.calls.read(poll, part_of_write=True)
            except Forbidden as error:
                # The Go agent reads no operations, so roles that were made for it may not.
                self.cloud.cannot_poll(error)
                return
            except PluginError as error:
                # Never Refused: it is the poll that was turned down, and the write went through.
                raise PluginError(f"cannot tell how the change ended: {error}") from None
        state.check_outcome(operation)
