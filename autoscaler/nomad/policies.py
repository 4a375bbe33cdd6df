"""Follows the scaling policies of Nomad's jobs, with one blocking query for all of them."""

import random
from collections.abc import Iterator, Sequence

import structlog
import trio
from attrs import define, field

from autoscaler.config.agent import Nomad
from autoscaler.config.catalog import Catalog, Feed, Listed
from autoscaler.config.jobspec import fetched_draft
from autoscaler.config.policy import Draft, job_policy_name
from autoscaler.config.rules import Rules
from autoscaler.net.backoff import Backoff
from autoscaler.net.limits import for_each
from autoscaler.nomad.api import PolicyStub
from autoscaler.nomad.client import NomadClient
from autoscaler.sdk import PluginError

log = structlog.get_logger(module="policy")

_LIST_DEADLINE = 30.0
_FETCH_DEADLINE = 10.0
_FETCHES_AT_ONCE = 4
_RESUMED_AT_ONCE = 25
_PACE = 0.25
_AUDIT_EVERY = 120.0
_AUDITED_AT_ONCE = 20


@define
class Known:
    """What we have read from Nomad. It outlives reloads, so one costs no fetches."""

    catalog: Catalog = field(factory=Catalog)
    versions: dict[str, int] = field(factory=dict)
    """The ModifyIndex of each policy in the catalog."""
    cluster: tuple[str, str] | None = field(default=None, repr=False)
    """The address and region that last confirmed them."""
    checked_with: Nomad | None = None
    index: int = 0
    """That of the latest list."""
    doubted: set[str] = field(factory=set)
    """To be fetched again: after a restore, an index that we know can mean another version."""
    disabled: dict[str, PolicyStub] = field(factory=dict)
    """These are never fetched."""
    audit_at: float | None = None
    audited_up_to: str = ""

    def listed(self) -> Iterator[Listed]:
        yield from self.catalog.listed()
        yield from map(_as_switched_off, self.disabled.values())

    def find(self, policy_id: str) -> Listed | None:
        stub = self.disabled.get(policy_id)
        return self.catalog.find(policy_id) or (_as_switched_off(stub) if stub else None)

    def doubt(self) -> None:
        self.doubted = set(self.versions)

    def audit(self, now: float) -> None:
        """Doubt a few in turn: within one blocking query, indexes can go back and catch up."""
        if self.audit_at is not None and now >= self.audit_at:
            ids = sorted(self.versions, key=lambda key: (key <= self.audited_up_to, key))
            self.doubted.update(chosen := ids[:_AUDITED_AT_ONCE])
            self.audited_up_to = chosen[-1] if chosen else ""
        if self.audit_at is None or now >= self.audit_at:
            self.audit_at = now + _AUDIT_EVERY

    def retain(self, policy_ids: set[str]) -> None:
        self.catalog.retain(policy_ids)
        self.versions = {key: index for key, index in self.versions.items() if key in policy_ids}


@define
class NomadPolicies:
    client: NomadClient
    config: Nomad
    rules: Rules
    known: Known
    feed: Feed
    chance: random.Random

    @property
    def _cluster(self) -> tuple[str, str]:
        return self.config.address, self.config.region

    async def run(self) -> None:
        # After a reload, go on with what we knew, whether or not Nomad answers now.
        # At a new address, wait to hear that it has the same policies.
        if self.known.cluster == self._cluster:
            await self._resume()
        else:
            self.known.cluster = None
        backoff, started, index = Backoff(self.chance), trio.current_time(), 0
        while True:
            try:
                stubs, index = await self._list(index, trio.current_time() - started)
                if index < self.known.index:
                    self.known.doubt()
                self.known.index = index
                self.known.audit(trio.current_time())
                await self._follow(stubs)
                if self.known.checked_with != self.config:
                    await self._check_access(stubs)
                    self.known.checked_with = self.config
                del stubs  # Megabytes, and the next list may be minutes away.
            except Exception as error:
                self.feed.failed(error)
                index = 0
                await backoff.wait()
            else:
                self.feed.recovered()
                backoff.reset()
                await trio.sleep(_PACE if index else 1)

    async def _resume(self) -> None:
        drafts = [
            d for d in self.known.catalog.drafts() if self.config.watches(d.owner["Namespace"])
        ]
        self.known.retain({draft.id for draft in drafts})
        self.feed.retain(self.known.versions)
        # Those that are due first, and a few at a time, so that their ticks are not kept waiting.
        drafts.sort(key=lambda draft: self.feed.due(draft.id))
        for count, draft in enumerate(drafts, 1):
            self.feed.put(draft.id, self.known.catalog.admit(draft, self.rules))
            if count % _RESUMED_AT_ONCE == 0:
                await trio.lowlevel.checkpoint()

    async def _list(self, index: int, age: float) -> tuple[Sequence[PolicyStub], int]:
        names = self.config.namespaces
        namespace = names[0] if len(names) == 1 else "*"
        if index:
            # Nomad counts a blocking query against its connection limit until the wait is over,
            # even after we hang up. A young watch waits briefly, so reloads cannot pile them up.
            wait = min(self.config.block_query_wait_time, max(age, 1))
            asked = trio.current_time()
            # Nomad adds up to a sixteenth.
            with trio.move_on_after(wait * 17 / 16 + _LIST_DEADLINE) as deadline:
                try:
                    return await self.client.policies(namespace, after=index, wait=wait)
                except PluginError:
                    # Proxies cut long polls as a matter of course. The plain read below tells
                    # that from an outage.
                    await trio.sleep_until(asked + 1)
            if deadline.cancelled_caught:
                self.known.doubt()
        try:
            with trio.move_on_after(_LIST_DEADLINE):
                return await self.client.policies(namespace)
            raise PluginError(f"Nomad did not list the scaling policies in {_LIST_DEADLINE:g}s")
        except PluginError:
            # While we hear nothing, indexes could go back and catch up again unseen.
            self.known.doubt()
            raise

    async def _follow(self, stubs: Sequence[PolicyStub]) -> None:
        watched = [stub for stub in stubs if self.config.watches(_namespace(stub))]
        wanted = [stub for stub in watched if stub.enabled]
        self.known.disabled = {stub.id: stub for stub in watched if not stub.enabled}
        ids = {stub.id for stub in wanted}
        self.known.retain(ids)
        self.feed.retain(ids)
        if self.known.cluster != self._cluster:
            self.known.cluster = self._cluster
            await self._resume()
        # "Differs", not "is higher": a restore from a snapshot moves indexes back.
        changed = [s for s in wanted if self.known.versions.get(s.id) != s.modify_index]
        doubted = self.known.doubted.intersection(ids).difference(stub.id for stub in changed)
        self.known.doubted = doubted.union(stub.id for stub in changed)
        changed += [stub for stub in wanted if stub.id in doubted]
        errors: list[str] = []

        async def fetch(stub: PolicyStub) -> None:
            try:
                await self._fetch(stub)
            except PluginError as error:
                errors.append(f"cannot read the policy of {job_policy_name(stub.target)}: {error}")

        await for_each(changed, _FETCHES_AT_ONCE, fetch)
        if errors:
            raise PluginError(errors[0])

    async def _check_access(self, stubs: Sequence[PolicyStub]) -> None:
        """Asked for every namespace, Nomad does not refuse a token. It just shows it less."""
        names = self.config.namespaces
        if names == ("*",) and not stubs:
            log.info("Nomad lists no scaling policies; if it has some, check the token")
        listed = {_namespace(stub) for stub in stubs}
        empty = [name for name in names if name not in listed]
        with trio.move_on_after(_FETCH_DEADLINE):
            for name in empty if len(names) > 1 else ():
                try:
                    await self.client.policies(name)
                except PluginError as error:
                    log.warning(
                        "cannot list a namespace's policies", namespace=name, error=str(error)
                    )

    async def _fetch(self, stub: PolicyStub) -> None:
        if (draft := await fetch_draft(self.client, stub)) is None:
            return  # Deleted since the list, which will now say so.
        self.feed.put(stub.id, self.known.catalog.admit(draft, self.rules))
        self.known.versions[stub.id] = stub.modify_index
        self.known.doubted.discard(stub.id)


async def fetch_draft(client: NomadClient, stub: PolicyStub) -> Draft | None:
    owner = owner_of(stub)
    with trio.move_on_after(_FETCH_DEADLINE) as deadline:
        found = await client.policy(_namespace(stub), stub.id)
    if deadline.cancelled_caught:
        raise PluginError(f"no answer in {_FETCH_DEADLINE:g}s")
    return None if found is None else fetched_draft(stub.id, owner, found)


def owner_of(stub: PolicyStub) -> dict[str, str]:
    return {**stub.target, "Namespace": _namespace(stub)}


def _namespace(stub: PolicyStub) -> str:
    return stub.target.get("Namespace") or "default"


def _as_switched_off(stub: PolicyStub) -> Listed:
    return Listed(stub.id, job_policy_name(owner_of(stub)), "nomad", switched_off=True)
