"""The `ibmcloud-ig` target: instance groups of IBM Cloud's VPC."""

from collections.abc import Mapping
from functools import partial

import structlog
from attrs import define, field, frozen

from autoscaler.clouds.calls import TRIES, Calls, before_sending, complete
from autoscaler.clouds.ibmcloud import state
from autoscaler.clouds.ibmcloud.api import Api, Clients, NotFound, Record, next_start
from autoscaler.clouds.ibmcloud.settings import IbmAgent, ibm_agent, ibm_policy
from autoscaler.clouds.node_group import Busy, Cloud, Group, NodeGroup, Stage
from autoscaler.drivers.kit import Kit
from autoscaler.sdk import Config, PluginError, Refused
from autoscaler.tasks.backoff import Backoff

log = structlog.get_logger(module="ibmcloud-ig")

_INSTANCE_ID = "unique.platform.ibm.instance-id"
_MOST_PAGES = 100


def connect(config: Config, kit: Kit) -> Cloud:
    """Raise BadSetting. It does no I/O."""
    agent = ibm_agent(config)
    return _Ibm(config, agent, Clients(agent), Calls("ibm", kit.threads, kit.chance))


@frozen
class _Ibm:
    config: Config = field(repr=False)
    agent: IbmAgent
    clients: Clients
    calls: Calls
    resizes_without_a_pool: bool = True

    def group(self, config: Config, /) -> NodeGroup:
        policy = ibm_policy(self.config, config)
        return _InstanceGroup(self.agent.attempts, Api(self.clients, policy), self.calls.on(policy))


@define
class _InstanceGroup:
    attempts: int
    api: Api
    calls: Calls
    resizes_to_remove: bool = True
    _ids_by_name: Mapping[str, str] = field(factory=dict)
    """As of the latest `describe`, which a survey begins with."""
    _given_up: int | None = None
    """The count that IBM had stopped trying to reach, likewise."""

    @property
    def name(self) -> str:
        return f"ibmcloud-ig/{self.api.policy.group_id}"

    def instance_of(self, facts: Mapping[str, str], /) -> str | None:
        """Nomad does not fingerprint IBM Cloud. A host name counts only if it is a member's, so a
        node that was named otherwise is unidentified, and is not taken for somebody else's."""
        host = facts.get("unique.hostname", "").partition(".")[0].lower()
        return facts.get(_INSTANCE_ID, "").strip() or self._ids_by_name.get(host)

    async def describe(self, *, before_write: bool) -> Group | None:
        try:
            found = await self.calls.read(self.api.group)
        except NotFound:
            return None
        with complete("IBM Cloud"):
            managers = await self._list("managers") if before_write and found["managers"] else []
            members = state.memberships(await self._list("memberships"))
            self._ids_by_name = {each.name: each.instance.id for each in members if each.name}
            group = state.group(found, members, managers)
            count = found["membership_count"]
        self._given_up = count if count > group.size else None
        return group

    async def resize(self, size: int, /) -> None:
        if size == self._given_up:
            await self._withdraw_failed_launches(size)
        await self.calls.write(partial(self.api.resize, size))

    async def remove(self, instance_id: str, /) -> None:
        """IBM has no call that takes one instance and lowers the count. A lower count deletes the
        oldest, so only that one can be removed."""
        backoff = Backoff(self.calls.chance)
        for tries_left in reversed(range(TRIES)):
            # Each try looks again, since another may have become the oldest during the pause.
            group = await self._look()
            _check_removable(instance_id, group)
            try:
                await self.calls.write_once(partial(self.api.resize, group.size - 1))
                return
            except Busy:
                if not tries_left:
                    raise
            await backoff.wait()

    async def _withdraw_failed_launches(self, count: int) -> None:
        """IBM does not try them again, and the count that it already has would be no change."""
        group = await self._look()
        if group.size >= count:
            return
        if group.busy:
            raise Busy(group.busy)
        await self.calls.write_once(partial(self.api.resize, group.size))
        log.warning("ordering failed launches again", group=self.name, error=group.launch_error)

    async def _look(self) -> Group:
        """The memberships come last, since it is their age that matters."""
        with before_sending(), complete("IBM Cloud"):
            found = await self.calls.read(self.api.group, part_of_write=True)
            listed = await self._list("memberships", part_of_write=True)
            return state.group(found, state.memberships(listed), [])

    async def _list(self, kind: str, *, part_of_write: bool = False) -> list[Record]:
        records: list[Record] = []
        start = None
        for _ in range(_MOST_PAGES):
            read = partial(self.api.page, kind, start)
            page = await self.calls.read(read, part_of_write=part_of_write)
            records += page[kind]
            if not (start := next_start(page)):
                return records
        raise PluginError(f"the group's {kind} take more than {_MOST_PAGES} pages")


def _check_removable(instance_id: str, group: Group) -> None:
    """Raise unless a count of one less deletes this instance and no other."""
    staying = [each for each in group.instances if each.stage is not Stage.LEAVING]
    if instance_id not in (each.id for each in staying):
        raise Refused(f"{instance_id} is no member of the group")
    if group.no_removals:
        raise Refused(group.no_removals)
    if staying[0].id != instance_id:
        raise Refused(f"IBM Cloud would delete the oldest, {staying[0].id}, and not {instance_id}")
    if staying[0].protected:
        raise Refused(f"{instance_id} would outlive its membership")
    # IBM does not say whether one that it is deleting still counts, so none may be under way.
    if group.busy or len(staying) != group.size:
        raise Busy(group.busy or "the group has fewer instances than its count")
