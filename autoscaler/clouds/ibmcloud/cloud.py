"""The `ibmcloud-ig` target: instance groups of IBM Cloud's VPC."""

from collections.abc import Mapping
from functools import partial

import structlog
from attrs import field, frozen

from autoscaler.clouds.calls import (
    TRIES,
    Calls,
    NotFound,
    Record,
    all_pages,
    before_sending,
    complete,
)
from autoscaler.clouds.ibmcloud import state
from autoscaler.clouds.ibmcloud.api import Api, Clients, next_start
from autoscaler.clouds.ibmcloud.settings import DRIVER, IbmAgent, ibm_agent, ibm_policy
from autoscaler.clouds.node_group import AsyncCloud, Capabilities
from autoscaler.drivers.kit import Kit
from autoscaler.sdk import Busy, Config, Group, Refused, Stage
from autoscaler.tasks.backoff import Backoff

log = structlog.get_logger(module="ibmcloud-ig")


def connect(config: Config, kit: Kit) -> AsyncCloud:
    """Raise BadSetting. It does no I/O."""
    agent = ibm_agent(config)
    return _Ibm(config, agent, Clients(agent), Calls("ibm", kit.threads, kit.chance))


@frozen
class _Ibm(AsyncCloud):
    GROUP_KEYS, INSTANCE_ATTRIBUTE = DRIVER.group_keys, "unique.platform.ibm.instance-id"
    config: Config = field(repr=False)
    agent: IbmAgent
    clients: Clients
    calls: Calls
    _given_up: dict[str, int | None] = field(factory=dict)
    """By group, the count that IBM had stopped trying to reach when it was last described."""

    def identify(self, config: Config, /) -> str:
        return f"ibmcloud-ig/{ibm_policy(self.config, config).group_id}"

    def capabilities(self, config: Config, latest: Group | None) -> Capabilities:
        return Capabilities(attempts=self.agent.attempts, resizes_to_remove=True)

    def instance_of(self, config: Config, facts: Mapping[str, str], latest: object) -> str | None:
        """Nomad does not fingerprint IBM Cloud. A host name counts only if it is a member's, so a
        node that was named otherwise is unidentified, and is not taken for somebody else's."""
        host = facts.get("unique.hostname", "").partition(".")[0].lower()
        ids_by_name = latest.ids_by_name if isinstance(latest, state.InstanceGroup) else {}
        return facts.get(self.INSTANCE_ATTRIBUTE, "").strip() or ids_by_name.get(host)

    async def describe(self, config: Config, /, *, before_write: bool = True) -> Group | None:
        api, calls = self._about(config)
        try:
            found = await calls.read(api.group)
        except NotFound:
            return None
        with complete("IBM Cloud"):
            has_managers = before_write and found["managers"]
            managers = await _list(api, calls, "managers") if has_managers else []
            group = state.group(found, await _list(api, calls, "memberships"), managers)
            count = found["membership_count"]
        self._given_up[api.policy.group_id] = count if count > group.size else None
        return group

    async def resize(self, config: Config, size: int, /) -> None:
        api, calls = self._about(config)
        if size == self._given_up.get(api.policy.group_id):
            await self._withdraw_failed_launches(config, size)
        await calls.write(partial(api.resize, size))

    async def remove(self, config: Config, instance_id: str, /) -> None:
        """IBM has no call that takes one instance and lowers the count. A lower count deletes the
        oldest, so only that one can be removed."""
        api, calls = self._about(config)
        backoff = Backoff(self.calls.chance)
        for tries_left in reversed(range(TRIES)):
            # Each try looks again, since another may have become the oldest during the pause.
            group = await _look(api, calls)
            _check_removable(instance_id, group)
            try:
                await calls.write_once(partial(api.resize, group.size - 1))
                return
            except Busy:
                if not tries_left:
                    raise
            await backoff.wait()

    async def _withdraw_failed_launches(self, config: Config, count: int) -> None:
        """IBM does not try them again, and the count that it already has would be no change."""
        api, calls = self._about(config)
        group = await _look(api, calls)
        if group.size >= count:
            return
        if group.busy:
            raise Busy(group.busy)
        await calls.write_once(partial(api.resize, group.size))
        name = self.identify(config)
        log.warning("ordering failed launches again", group=name, error=group.launch_error)

    def _about(self, config: Config) -> tuple[Api, Calls]:
        policy = ibm_policy(self.config, config)
        return Api(self.clients, policy), self.calls.on(policy)


async def _look(api: Api, calls: Calls) -> Group:
    """The memberships come last, since it is their age that matters."""
    with before_sending(), complete("IBM Cloud"):
        found = await calls.read(api.group, part_of_write=True)
        listed = await _list(api, calls, "memberships", part_of_write=True)
        return state.group(found, listed, [])


async def _list(api: Api, calls: Calls, kind: str, *, part_of_write: bool = False) -> list[Record]:
    async def page(start: str | None) -> tuple[list[Record], str | None]:
        found = await calls.read(partial(api.page, kind, start), part_of_write=part_of_write)
        return found[kind], next_start(found)

    return await all_pages(f"the group's {kind}", page)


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
