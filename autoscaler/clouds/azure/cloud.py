"""The `azure-vmss` target: virtual machine scale sets, uniform and flexible."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import structlog
import trio
from attrs import define, field, frozen

from autoscaler.clouds.azure import state
from autoscaler.clouds.azure.api import Api, Forbidden, NotFound, OverQuota, Record, open_client
from autoscaler.clouds.azure.backoff import Pause
from autoscaler.clouds.azure.changes import LONGEST_CHANGE, Changes
from autoscaler.clouds.azure.settings import VARIABLES, AzureAgent, azure_agent, azure_policy
from autoscaler.clouds.calls import Calls, before_sending, complete
from autoscaler.clouds.node_group import Cloud, Group, NodeGroup
from autoscaler.decide.settings import BadSetting
from autoscaler.drivers.kit import Kit
from autoscaler.sdk import Config, PluginError, Refused

log = structlog.get_logger(module="azure-vmss")

T = TypeVar("T")

_MOST_PAGES = 100
# Azure allows 12 reads of a scale set a minute, and the policy's own status takes up to half.
_LOOK_EVERY = 15.0
_REMEMBER_PROTECTION = 3600.0


def connect(config: Config, kit: Kit) -> Cloud:
    """Raise BadSetting. It may read files, but it uses no network.

    The SDK's search for a managed identity reads the process's environment, not the kit's.
    """
    agent = azure_agent(config, kit.env)
    if not agent.subscription:
        raise BadSetting("subscription_id", f"or {VARIABLES['subscription_id']} is required")
    return _Azure(
        config,
        agent,
        open_client(agent, kit.env),
        Calls("azure", kit.threads, kit.chance),
        kit.state.keep(_KnownSets()),
    )


@define
class _Known:
    """What is kept of a scale set from one call to the next, and across reloads."""

    changes: Changes
    # Azure has a budget for each of these.
    reads: Pause = field(factory=Pause)
    polls: Pause = field(factory=Pause)
    resizes: Pause = field(factory=Pause)
    deletions: Pause = field(factory=Pause)
    flexible: bool | None = None
    overprovisions: bool = False
    evicted: frozenset[str] = frozenset()
    protected_until: dict[str, float] = field(factory=dict)
    """The VMs whose protection showed only when they were about to be deleted."""


class _KnownSets(dict[str, _Known]):
    """By the name of the node group."""


@frozen
class _Azure:
    config: Config = field(repr=False)
    agent: AzureAgent
    client: Any = field(repr=False)
    calls: Calls
    known: _KnownSets

    def group(self, config: Config, /) -> NodeGroup:
        policy = azure_policy(self.config, config)
        # Azure's names have no case.
        name = f"azure-vmss/{self.agent.subscription}/{policy.resource_group}/{policy.name}".lower()
        known = self.known.setdefault(name, _Known(Changes(name)))
        api = Api(self.client, self.agent, policy)
        return _ScaleSet(name, self.agent.attempts, api, self.calls.on(name), known)


@define
class _ScaleSet:
    name: str
    attempts: int
    api: Api
    calls: Calls
    known: _Known
    look_every: float = _LOOK_EVERY
    removal_may_wait: float = LONGEST_CHANGE
    _size: int | None = None
    """As of the latest `describe` or `resize`, which saves reads when a quota is in the way."""

    def instance_of(self, facts: Mapping[str, str], /) -> str | None:
        name = facts.get("unique.platform.azure.name")
        group = facts.get("platform.azure.resource-group")
        # Scale sets of one name in two resource groups give their VMs the same names.
        if name and group and group.lower() != self.api.policy.resource_group.lower():
            return f"{group}/{name}"
        return name or None

    async def describe(self, *, before_write: bool) -> Group | None:
        changes, read = self.known.changes, self._read
        # First, so that a deletion is not forgotten while the list that is used still has its VM.
        await changes.follow(self._poll)
        deleting = changes.deleting
        try:
            found = await read(self.api.scale_set)
        except NotFound:
            return None
        with complete("Azure"):
            self.known.flexible = flexible = state.is_flexible(found)
            members = await self._list(partial(self.api.members, with_state=not flexible))
            machines = await self._list(self.api.machines) if flexible else members
            self._warn_of_overprovisioning(found)
            self._warn_of_evictions(state.evicted(found, machines))
            group = state.group(
                found,
                members,
                machines,
                # It only tells the last event, and has the smallest budget of all.
                {} if flexible or before_write else await read(self.api.instance_view),
                protected=self._protected(members),
                deleting=deleting | changes.deleting,
                resize_error=changes.resize_error,
            )
        changes.listed({each.id for each in group.instances})
        self._size = group.size
        return group

    async def resize(self, size: int, /) -> None:
        """It gets as much of a growth as the subscription's quotas allow."""
        asked, refusal = size, ""
        while True:
            try:
                link = await self._write(self.known.resizes, partial(self.api.resize, size))
                break
            except OverQuota as error:
                present, refusal = await self._present_size(), str(error)
                size = present + state.within_quota(size - present, refusal)
                if size <= present:
                    raise
        self._size = size
        self.known.changes.accepted(link)
        if refusal:
            log.warning(
                "a quota cut a growth short", group=self.name, asked=asked, size=size, error=refusal
            )

    async def remove(self, instance_id: str, /) -> None:
        """Azure lowers the capacity by itself, though not always at once.

        The request names a VM and no size, so a second one has nothing else to take.
        """
        if instance_id in self.known.changes.deleting:
            return
        with before_sending(), complete("Azure"):
            key = await self._key_of(instance_id)
        link = await self._write(self.known.deletions, partial(self.api.delete, key))
        self.known.changes.accepted(link, deletes=instance_id)

    async def _present_size(self) -> int:
        if self._size is None:
            with before_sending():
                await self.describe(before_write=True)
        if self._size is None:
            raise Refused("the scale set is gone")
        return self._size

    async def _write(self, budget: Pause, send: Callable[[], str]) -> str:
        try:
            with budget.honoured():
                return await self.calls.write(send)
        except Forbidden as error:
            if not self.known.flexible:
                raise
            raise Refused(
                f"{error}; a flexible set also needs Microsoft.Compute/virtualMachines/write on "
                "its resource group, and rights to its VMs' network"
            ) from None

    async def _key_of(self, name: str) -> str:
        """What the set calls a VM that may be deleted. It is never "*", which means all."""
        read, policy = partial(self._read, part_of_write=True), self.api.policy
        if self.known.flexible is None:
            self.known.flexible = state.is_flexible(await read(self.api.scale_set))
        pattern = r"([-\w.]+)" if self.known.flexible else rf"{re.escape(policy.name)}_([0-9]+)"
        if not (found := re.fullmatch(pattern, name, re.IGNORECASE)):
            raise Refused(f"{name} is not the name of a VM of {policy.name}")
        # A flexible set's list is not promised to tell, and Azure would not refuse the deletion.
        ask = policy.scale_in_protection and self.known.flexible
        if ask and state.is_protected(await read(partial(self.api.member, name))):
            self.known.protected_until[name] = trio.current_time() + _REMEMBER_PROTECTION
            raise Refused(f"{name} is protected from scale-in")
        return found[1]

    def _protected(self, members: list[Record]) -> set[str]:
        """A VM whose protection no list shows is remembered, or it would be drained again."""
        known, now = self.known, trio.current_time()
        known.protected_until = {k: end for k, end in known.protected_until.items() if now < end}
        listed = {each["name"] for each in members if state.is_protected(each)}
        return {*listed, *known.protected_until} if self.api.policy.scale_in_protection else set()

    async def _read(self, function: Callable[[], T], *, part_of_write: bool = False) -> T:
        with self.known.reads.honoured():
            return await self.calls.read(function, part_of_write=part_of_write)

    async def _poll(self, link: str) -> Record:
        with self.known.polls.honoured():
            return await self.calls.read_once(partial(self.api.operation, link))

    async def _list(self, page_at: Callable[[str | None], Record]) -> list[Record]:
        records: list[Record] = []
        link = None
        for _ in range(_MOST_PAGES):
            page = await self._read(partial(page_at, link))
            records += page["value"]
            if not (link := page.get("nextLink")):
                return records
        raise PluginError(f"the scale set's VMs take more than {_MOST_PAGES} pages")

    def _warn_of_evictions(self, evicted: frozenset[str]) -> None:
        if new := evicted - self.known.evicted:
            log.warning(
                "Azure evicted Spot VMs, and they count towards max until they are deleted; "
                "an eviction policy of Delete avoids that",
                group=self.name,
                instances=sorted(new),
            )
        self.known.evicted = evicted

    def _warn_of_overprovisioning(self, found: Record) -> None:
        """Azure chooses the spare VMs and when they go, so only the set's own setting can help."""
        overprovisions = bool(found["properties"].get("overprovision"))
        if overprovisions and not self.known.overprovisions:
            log.warning(
                "the scale set overprovisions, so Azure may delete new nodes that already have "
                "work; set its overprovision to false",
                group=self.name,
            )
        self.known.overprovisions = overprovisions
