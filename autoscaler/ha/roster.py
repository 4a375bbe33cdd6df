"""Which agents share the lock, and where they answer. No decision depends on it.

Each holds a lock of its own, whose variable has its address. So only a token that may write under
the lock's path can publish an address, and that of a dead agent lapses with its lock.
"""

import contextlib
import re
from functools import partial

import structlog
import trio
from attrs import define

from autoscaler.ha.lock import Lock, Locking
from autoscaler.ha.peers import Peer
from autoscaler.nomad.client import READS
from autoscaler.nomad.variables import Variable, VariableClient
from autoscaler.sdk import PluginError

log = structlog.get_logger(module="ha")

_TRY_AGAIN_AFTER = 15.0
_MOST = 200


@define
class Roster:
    """Lists the live agents. With shards the election enters this one, and otherwise `attend`."""

    locking: Locking
    lock: Lock | None = None
    _fault: str = ""

    async def attend(self) -> None:
        locking = self.locking
        while True:
            try:
                if self.lock is None or self.lock.id is None:
                    await self._enter()
                assert self.lock is not None
                await trio.sleep_until(min(self.lock.renew_at, trio.current_time() + 60))
                await self.lock.keep()
                self._fault = ""
            except PluginError as error:
                if not self._fault:
                    log.info("the other agents cannot find this one", error=str(error))
                self._fault = str(error)
                await trio.sleep(min(_TRY_AGAIN_AFTER, locking.settings.lock_ttl / 2))

    async def others(self) -> list[Peer]:
        """Raise PluginError if that cannot be known."""
        variables, found = self.locking.variables(), set()
        for member in [each for each in await self._members() if each.is_unchanged][:_MOST]:
            if (read := await variables.read(member.path, budget=READS)) and read.is_unchanged:
                found.add(Peer.of(read.items))
        own = self.locking.agent
        # Nomad does not refuse a list. It just shows less.
        if own not in found:
            needs = (
                f'"write", "read" and "list" on the variables {self.locking.settings.lock_path}/*'
            )
            raise PluginError(
                self._fault or f"this one is not listed either; its token needs {needs}"
            )
        return sorted(each for each in found if not each.is_at(own))

    async def _enter(self) -> None:
        for gone in [each.path for each in await self._members() if not each.is_unchanged][:_MOST]:
            # Only tidiness depends on it, so the token need not be allowed to.
            with contextlib.suppress(PluginError):
                await self.locking.ask(partial(VariableClient.delete, path=gone))
        path = f"{self.locking.settings.lock_path}/agents/{self.locking.new_id()[:18]}"
        self.lock = Lock(self.locking, path)
        await self.lock.acquire()

    async def _members(self) -> list[Variable]:
        prefix = f"{self.locking.settings.lock_path}/"
        listed, _ = await self.locking.ask(lambda variables: variables.under(prefix, budget=READS))
        member = re.compile(rf"{re.escape(prefix)}(shards-[0-9]+/)?agents/[^/]+")
        return [each for each in listed if member.fullmatch(each.path)]
