"""The `ibmcloud-ig` target: instance groups of IBM Cloud's VPC."""

import contextlib
import random
from collections.abc import Collection, Mapping
from functools import partial

from attrs import define, field, frozen

from autoscaler.clouds import ibmcloud_state
from autoscaler.clouds.calls import Calls, before_sending, complete
from autoscaler.clouds.ibmcloud_api import Api, Clients, NotFound, Record, next_start
from autoscaler.clouds.ibmcloud_state import Membership
from autoscaler.clouds.threads import Threads
from autoscaler.cluster.groups import Busy, Cloud, Group, NodeGroup, Stage
from autoscaler.config.ibmcloud import IbmAgent, ibm_agent, ibm_policy
from autoscaler.net.backoff import Backoff
from autoscaler.sdk import Config, PluginError, Refused

_INSTANCE_ID = "unique.platform.ibm.instance-id"
_MOST_PAGES = 100
_TRIES_TO_LOWER = 5


def connect(
    config: Config,
    env: Mapping[str, str],
    threads: Threads,
    chance: random.Random,
    kept: dict[object, object],
) -> Cloud:
    """Raise BadSetting. It does no I/O."""
    agent = ibm_agent(config)
    return _Ibm(config, agent, Clients(agent), Calls("ibm", threads, chance))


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
            members = ibmcloud_state.memberships(await self._list("memberships"))
            self._ids_by_name = {each.name: each.instance.id for each in members if each.name}
            return ibmcloud_state.group(found, members, managers)

    async def resize(self, size: int, /) -> None:
        await self.calls.write(partial(self.api.resize, size))

    async def remove(self, instance_id: str, /) -> None:
        """IBM has no one call for this. It replaces a membership that is deleted, and a lower
        count makes it delete the oldest. So the count is lowered into the gap that is left."""
        with before_sending():
            count, members = await self._look()
        doomed = _removable(instance_id, count, members)
        unanswered = None
        try:
            await self.calls.write(partial(self.api.delete, doomed.id))
        except Refused:
            raise
        except PluginError as error:
            unanswered = error
        try:
            await self._close_gap(count, doomed)
        except PluginError as error:
            # Never Refused: the deletion went through, or may have.
            why = f"the count was not lowered after the deletion, so IBM will replace it: {error}"
            raise (unanswered or PluginError(why)) from None
        # If this fails, the removal has still been made.
        with contextlib.suppress(PluginError):
            await self._take_back_replacement({each.id for each in members})
        if unanswered:
            raise unanswered

    async def _close_gap(self, count: int, doomed: Membership) -> None:
        """Each try looks again, since the gap may have been filled during the pause."""
        backoff = Backoff(self.calls.chance)
        failure = PluginError("the deletion does not show")
        for tried in range(_TRIES_TO_LOWER):
            if tried:
                await backoff.wait()
            now, members = await self._look()
            staying = [each.id for each in members if each.stays]
            if doomed.id in staying:
                continue
            if now < count:
                return None
            if now > count or len(staying) >= count:
                raise PluginError("the group had already begun to grow")
            try:
                return await self.calls.write_once(partial(self.api.resize, count - 1))
            except Busy as error:
                failure = error
        raise failure

    async def _take_back_replacement(self, earlier: Collection[str]) -> None:
        """One that began between our look and the lower count would cost the oldest its place."""
        count, members = await self._look()
        staying = [each for each in members if each.stays]
        new = [m for m in staying if m.id not in earlier and m.instance.stage is Stage.ARRIVING]
        if new and len(staying) > count:
            await self.calls.write(partial(self.api.delete, new[0].id))

    async def _look(self) -> tuple[int, list[Membership]]:
        """The memberships come last, since it is their age that matters."""
        with complete("IBM Cloud"):
            count = (await self.calls.read(self.api.group, part_of_write=True))["membership_count"]
            listed = await self._list("memberships", part_of_write=True)
            return int(count), ibmcloud_state.memberships(listed)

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


def _removable(instance_id: str, count: int, members: Collection[Membership]) -> Membership:
    staying = [each for each in members if each.stays]
    doomed = next((each for each in staying if each.instance.id == instance_id), None)
    if doomed is None:
        raise Refused(f"{instance_id} is no member of the group")
    if doomed.instance.protected:
        raise Refused(f"{instance_id} would outlive its membership")
    if len(staying) > count:
        raise Busy("the group has more instances than its count")
    return doomed
