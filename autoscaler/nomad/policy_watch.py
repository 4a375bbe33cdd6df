"""Follows the scaling policies of Nomad's jobs, with one blocking query for all of them."""

import hashlib
import json
import random
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

import structlog
import trio
from attrs import define, evolve, field

from autoscaler.config.agent import Nomad
from autoscaler.config.catalog import PolicyFeed
from autoscaler.config.jobspec import fetched_draft
from autoscaler.config.policy import PolicyDraft, job_policy_name
from autoscaler.config.rules import Rules
from autoscaler.nomad.api import PolicyStub
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.ownership import POLICY_CONTENT, NotHeld, check_owner
from autoscaler.nomad.policy_cache import PolicyCache, PolicyVersion, namespace_of, owner_of
from autoscaler.nomad.stopped_jobs import follow_stopped_jobs
from autoscaler.sdk import PluginError
from autoscaler.tasks import bugs
from autoscaler.tasks.backoff import Backoff
from autoscaler.tasks.concurrency import for_each

log = structlog.get_logger(module="policy")

T = TypeVar("T")

_LIST_DEADLINE = 30.0
_FETCH_DEADLINE = 10.0
_FETCHES_AT_ONCE = 4
_RETRIES_AT_ONCE = 2
_COMPARED_AT_ONCE = 1000
_RESUMED_AT_ONCE = 25
_PACE = 0.25


class _Listed(NamedTuple):
    stubs: Sequence[PolicyStub] | None
    """None if the list is the one that the cache already matches."""
    stamp: tuple[int, int]


class WatchFeed(PolicyFeed, Protocol):
    def unreadable(self, cause: str, /) -> None:
        """One policy cannot be fetched, though others can. An empty cause ends that."""

    def waited(self, policy_id: str, seconds: float, /) -> None:
        """It was this long in the queue, which counts toward its first tick if it is new."""


@define
class NomadPolicies:
    """The policy source for jobspecs' `scaling` blocks."""

    client: NomadClient
    config: Nomad
    rules: Rules
    known: PolicyCache
    feed: WatchFeed
    chance: random.Random
    _queue: OrderedDict[str, PolicyStub] = field(factory=OrderedDict)
    """To be fetched. Those that are known to have changed are at the front."""
    _queued_since: float = 0.0
    """When the queue was last empty."""
    _fetching: dict[str, PolicyStub] = field(factory=dict)
    _idle: trio.lowlevel.ParkingLot = field(factory=trio.lowlevel.ParkingLot)
    _failed: trio.Event = field(factory=trio.Event)
    _long_poll: trio.CancelScope = field(factory=trio.CancelScope)
    _outdated: bool = False
    """A read before a write has found what the list has not told."""
    _is_listed: bool = False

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
        async with trio.open_nursery() as nursery:
            for _ in range(_FETCHES_AT_ONCE):
                nursery.start_soon(bugs.keep_running, self._fetch_forever, name="fetch")
            nursery.start_soon(bugs.keep_running, self._retry_forever, name="fetch again")
            stops = follow_stopped_jobs, self.client, self.known
            nursery.start_soon(bugs.keep_running, *stops, name="stopped jobs")
            await self._list_forever()

    async def confirm(self, policy_id: str) -> bool:
        """Whether Nomad has what we last fetched. If not, the watch catches up at once.

        It compares content, since a restore from a snapshot can reuse an index.
        """
        if (ours := self.known.versions.get(policy_id)) is None:
            return False
        owner = ours.draft.owner
        found = await self.client.policy(owner["Namespace"], policy_id)
        if not isinstance(index := (found or {}).get("ModifyIndex", 0), int):
            raise PluginError("Nomad's scaling policy has an unexpected form: its ModifyIndex")
        if found is not None and _digest(found) == ours.digest:
            if ours.owned_at != index:
                try:
                    await check_owner(self.client, owner, found)
                except NotHeld:
                    ours.is_suspect = True
                    raise
                ours.owned_at, ours.is_suspect = index, False
            return True
        if policy_id in self.known.versions and policy_id not in self.known.doubted:
            self.known.doubted.add(policy_id)
            # More may have changed, which only the list can tell.
            self._outdated = True
            self._long_poll.cancel()
            stub = PolicyStub(id=policy_id, enabled=True, modify_index=index, target=dict(owner))
            self._enqueue(stub, first=True)
        elif policy_id in self._queue:
            self._queue.move_to_end(policy_id, last=False)
        return False

    async def _list_forever(self) -> None:
        backoff, started, index = Backoff(self.chance), trio.current_time(), 0
        while True:
            if self._outdated:
                self._outdated, started, index = False, trio.current_time(), 0
            try:
                stubs, stamp = await self._list(index, trio.current_time() - started)
                index = self.known.index
                if stubs is not None:
                    await self._take(stubs, stamp)
                del stubs  # Megabytes, and the next list may be minutes away.
            except Exception as error:
                self._is_listed, index = False, 0
                self.feed.failed(error)
                await backoff.wait()
            else:
                self._is_listed = True
                self._report()
                backoff.reset()
                await trio.sleep(_PACE if index else 1)

    async def _take(self, stubs: Sequence[PolicyStub], stamp: tuple[int, int]) -> None:
        known = self.known
        known.matched = None
        await self._follow(stubs)
        if known.checked_with != self.config:
            await self._check_access(stubs)
            known.checked_with = self.config
        if not (self._queue or self._fetching or known.failing):
            known.matched = self.config, stamp

    async def _resume(self) -> None:
        drafts = [
            d for d in self.known.catalog.drafts() if self.config.watches(d.owner["Namespace"])
        ]
        self.known.retain({draft.id for draft in drafts})
        self.feed.retain(self.known.versions)
        # Those that are due first, and a few at a time, so that their ticks are not kept waiting.
        drafts.sort(key=lambda draft: self.feed.due(draft.id))
        # Under other rules each is parsed again, which can take long.
        at_once = _RESUMED_AT_ONCE if self.known.parsed_with == self.rules else 1
        self.known.parsed_with = self.rules if at_once > 1 else None
        async for draft in _in_slices(drafts, at_once):
            self.feed.put(draft.id, self.known.catalog.admit(draft, self.rules))
        self.known.parsed_with = self.rules

    async def _list(self, index: int, age: float) -> _Listed:
        names = self.config.namespaces
        namespace = names[0] if len(names) == 1 else "*"
        if index and not self._outdated:
            # Nomad counts a blocking query against its connection limit until the wait is over,
            # even after we hang up. A young watch waits briefly, so reloads cannot pile them up.
            wait = min(self.config.block_query_wait_time, max(age, 1))
            asked = trio.current_time()
            # Nomad adds up to a sixteenth.
            self._long_poll = trio.CancelScope()
            with trio.move_on_after(wait * 17 / 16 + _LIST_DEADLINE) as deadline, self._long_poll:
                try:
                    return await self._read_list(namespace, index, wait)
                except PluginError:
                    # Proxies cut long polls as a matter of course. The plain read below tells
                    # that from an outage.
                    await trio.sleep_until(asked + 1)
            if deadline.cancelled_caught:
                self.known.doubt()
        try:
            with trio.move_on_after(_LIST_DEADLINE):
                return await self._read_list(namespace)
            raise PluginError(f"Nomad did not list the scaling policies in {_LIST_DEADLINE:g}s")
        except PluginError:
            # While we hear nothing, indexes could go back and catch up again unseen.
            self.known.doubt()
            raise

    async def _read_list(self, namespace: str, after: int = 0, wait: float = 0) -> _Listed:
        known, found = self.known, await self.client.policies(namespace, after=after, wait=wait)
        if found.index < known.index:
            known.doubt()
        known.index = found.index
        known.audit(trio.current_time())
        is_known = found.index and known.matched == (self.config, found.stamp)
        is_needed = not is_known or known.doubted or known.failing or known.cluster is None
        return _Listed(await found.stubs() if is_needed else None, found.stamp)

    async def _follow(self, stubs: Sequence[PolicyStub]) -> None:
        known = self.known
        wanted: dict[str, PolicyStub] = {}
        disabled: dict[str, PolicyStub] = {}
        async for stub in _in_slices(stubs, _COMPARED_AT_ONCE):
            if self.config.watches(namespace_of(stub)):
                (wanted if stub.enabled else disabled)[stub.id] = stub
        ids, known.disabled = set(wanted), disabled
        known.listed_again.set()
        known.doubted &= ids
        for by_id in (self._queue, self._fetching, known.failing):
            for key in by_id.keys() - ids:
                del by_id[key]
        gone = [key for key in known.versions if key not in ids]
        known.retain(ids)
        async for key in _in_slices(gone, _RESUMED_AT_ONCE):
            self.feed.put(key, None)
        self.feed.retain(ids)
        if known.cluster != self._cluster:
            known.cluster = self._cluster
            await self._resume()
        # Backwards, so that those put at the front end up in the list's order.
        async for stub in _in_slices(list(wanted.values())[::-1], _COMPARED_AT_ONCE):
            if stub.id in known.failing:
                known.failing[stub.id] = stub
                continue
            ours = self._fetching.get(stub.id) or known.versions.get(stub.id)
            # "Differs", not "is higher": a restore from a snapshot moves indexes back.
            changed = ours is None or ours.modify_index != stub.modify_index
            if changed or stub.id in known.doubted:
                self._enqueue(stub, first=changed and stub.id not in self._queue)

    def _enqueue(self, stub: PolicyStub, *, first: bool) -> None:
        if not self._queue:
            self._queued_since = trio.current_time()
        self._queue[stub.id] = stub
        if first:
            self._queue.move_to_end(stub.id, last=False)
        self._idle.unpark()

    async def _fetch_forever(self) -> None:
        while True:
            if self._queue:
                policy_id, stub = self._queue.popitem(last=False)
                waited = trio.current_time() - self._queued_since
                await self._fetch(stub)
                self.feed.waited(policy_id, waited)
            else:
                await self._idle.park()

    async def _retry_forever(self) -> None:
        """Apart from the queue, so that a policy that hangs each time keeps no other waiting."""
        backoff = Backoff(self.chance)

        async def retry(policy_id: str) -> None:
            # Only a list shows that it is still one of ours.
            if self._is_listed and (failing := self.known.failing.get(policy_id)):
                await self._fetch(failing)

        while True:
            if not self.known.failing:
                backoff.reset()
                self._failed = trio.Event()
                await self._failed.wait()
            await backoff.wait()
            await for_each(list(self.known.failing), _RETRIES_AT_ONCE, retry)

    def _report(self, cause: str = "") -> None:
        """The source as a whole has failed only if it lists policies and gives none."""
        if not self._is_listed or self._queue:
            return
        known = self.known
        if known.versions or not (self._fetching or known.failing):
            self.feed.recovered()
            if cause or not known.failing:
                self.feed.unreadable(cause)
        elif cause:
            self.feed.failed(PluginError(cause))

    async def _check_access(self, stubs: Sequence[PolicyStub]) -> None:
        """Asked for every namespace, Nomad does not refuse a token. It just shows it less."""
        names = self.config.namespaces
        if names == ("*",) and not stubs:
            log.info("Nomad lists no scaling policies; if it has some, check the token")
        listed = {namespace_of(stub) for stub in stubs}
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
        known, key, cause = self.known, stub.id, ""
        # A copy, by which to tell if the policy has since gone or a later fetch has begun.
        self._fetching[key] = stub = evolve(stub)
        try:
            found = await _read(self.client, stub)
            # One that is not found was deleted since the list, which will now say so.
            if self._fetching.get(key) is stub and found is not None:
                self._admit(stub, found)
        except Exception as error:
            name = job_policy_name(stub.target)
            cause = f"cannot read the policy of {name}: {bugs.explain(error)}"
        finally:
            if is_latest := self._fetching.get(key) is stub:
                del self._fetching[key]
        if is_latest:
            known.failing.pop(key, None)
            if cause:
                known.failing[key] = stub
                self._failed.set()
        self._report(cause)

    def _admit(self, stub: PolicyStub, found: Mapping[str, object]) -> None:
        known, before = self.known, self.known.versions.get(stub.id)
        digest, draft = _digest(found), fetched_draft(stub.id, owner_of(stub), found)
        if before and (before.digest, before.draft.owner) == (digest, draft.owner):
            draft = before.draft
        elif before and (stub.modify_index <= before.modify_index or before.is_suspect):
            # One that a restore has undone, or that its job never held, is no last good version.
            known.catalog.forget(stub.id)
        self.feed.put(stub.id, known.catalog.admit(draft, self.rules))
        known.versions[stub.id] = PolicyVersion(stub.modify_index, digest, draft)
        known.doubted.discard(stub.id)


async def _in_slices(items: Iterable[T], size: int) -> AsyncIterator[T]:
    for count, item in enumerate(items, 1):
        yield item
        if count % size == 0:
            await trio.lowlevel.checkpoint()


async def fetch_draft(client: NomadClient, stub: PolicyStub) -> PolicyDraft | None:
    found = await _read(client, stub)
    return None if found is None else fetched_draft(stub.id, owner_of(stub), found)


async def _read(client: NomadClient, stub: PolicyStub) -> Mapping[str, object] | None:
    with trio.move_on_after(_FETCH_DEADLINE):
        return await client.policy(namespace_of(stub), stub.id)
    raise PluginError(f"no answer in {_FETCH_DEADLINE:g}s")


def _digest(found: Mapping[str, object]) -> bytes:
    """Of what the policy says. Nomad gives its keys in another order on each read."""
    try:
        text = json.dumps([found.get(key) for key in POLICY_CONTENT], sort_keys=True)
    except RecursionError:
        text = "too deep to be valid"
    return hashlib.sha256(text.encode()).digest()
