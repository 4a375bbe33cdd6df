from collections.abc import Mapping

import trio
from attrs import Factory, define

from autoscaler.ha.lock import Lock, Locking
from autoscaler.ha.peers import Peer
from autoscaler.nomad.variables import Variable
from autoscaler.runtime.leases import Leases
from autoscaler.sdk import PluginError

_POLL_EVERY = 1.0
_LONGEST_WAIT = 30.0


@define
class SingleLock:
    """The election with one lock for everything, as nomad-autoscaler takes it."""

    locking: Locking
    leases: Leases
    conflict: str = ""
    leader: Peer | None = None
    _lock: Lock = Factory(
        lambda self: Lock(self.locking, self.locking.settings.lock_path), takes_self=True
    )
    _seen: Variable | None = None
    """Read before the attempt that failed, so that no release goes unnoticed."""

    async def step(self) -> None:
        await self._lock.keep()
        self.leases.grant(0, self._lock.until)
        if self._lock.id is None:
            self._seen = await self._read()
            await self._lock.acquire()
            self.leases.grant(0, self._lock.until)
        items = self._seen.items if self._seen and not self._lock.id else {}
        self.leader = Peer.of(items) if "holder" in items else None
        shards = items.get("shards")
        self.conflict = (
            f"the lock is held with {shards[:9]} shards, and we have none" if shards else ""
        )

    async def wait(self) -> None:
        if self._lock.id:
            await trio.sleep_until(self._lock.renew_at)
        elif self._seen is None:
            # The token may be allowed only to write the variable.
            await trio.sleep(_POLL_EVERY)
        elif not await self._read(self._seen.modify_index, _LONGEST_WAIT):
            await trio.sleep(_POLL_EVERY)

    def to_release(self) -> Mapping[int | None, Lock]:
        return {0: self._lock}

    async def _read(self, after: int = 0, wait: float = 0) -> Variable | None:
        try:
            return await self.locking.ask(
                lambda variables: variables.read(self._lock.path, after=after, wait=wait), wait=wait
            )
        except PluginError:
            return None
