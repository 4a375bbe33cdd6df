"""Follows Nomad's event stream, to tell which jobs have not changed since they were last read.

An event is only a hint to read again. Whenever the stream is in doubt, every job counts as changed.
"""

import json
import math
import random
from collections.abc import Callable
from functools import partial

import structlog
import trio
from attrs import define

from autoscaler.nomad.client import NomadClient, NomadError
from autoscaler.nomad.status_cache import StatusCache
from autoscaler.sdk import PluginError
from autoscaler.tasks import bugs
from autoscaler.tasks.backoff import Backoff
from autoscaler.tasks.deadline import Failed, bounded
from autoscaler.tasks.limiter import Overloaded

log = structlog.get_logger(module="nomad")

_GREETING_DEADLINE = 5.0
# Nomad sends a heartbeat every 30 s.
_SILENCE = 35.0
_REST = 600.0
_REVIEW_EVERY = 60.0
# Twice this is less than the shortest lifetime of a status.
_VOUCH_EVERY, _VOUCH_DEADLINE = 25.0, 5.0
# Roughly the bytes of events that cost as much to take in as one request does to make.
_BYTES_PER_READ = 10_000
# Decoding one holds up every policy, for about 10 ms a megabyte.
_LONGEST_LINE = 2 * 2**20


class _NotWorthIt(PluginError):
    """Trying again soon would not help."""


@define
class EventStream:
    """The task that follows Nomad's events, and tells the status cache which jobs have changed."""

    client: NomadClient
    readings: StatusCache
    chance: random.Random
    _received: int = 0
    _heard: int = 0
    """Nomad's index in this stream's latest event."""

    async def run(self) -> None:
        await self.readings.enough_jobs.wait()
        backoff, said = Backoff(self.chance), ""
        while True:
            began = trio.current_time()
            try:
                await self._listen()
            except* _NotWorthIt as group:
                if said != (reason := str(group.exceptions[0])):
                    said = reason
                    log.info("reading each job's status on every tick", reason=reason)
                self.readings.namespaces.clear()  # One that is no longer used may be to blame.
                await trio.sleep(_REST)
            except* Exception as group:
                # The readings that take its place report an outage.
                log.debug("the event stream ended", error=bugs.explain(group))
            if trio.current_time() - began > _SILENCE:
                backoff.reset()
            await backoff.wait()

    async def _listen(self) -> None:
        # Nomad takes "*" for the namespaces that exist now, and wants the right to read them all.
        followed, pending = frozenset(self.readings.namespaces), bytearray()
        silence, greeted = trio.move_on_after(_GREETING_DEADLINE), False
        namespace, self._heard = min(followed) if len(followed) == 1 else "*", 0

        def take(chunk: bytes) -> None:
            nonlocal greeted
            silence.deadline = trio.current_time() + _SILENCE
            self._received += len(chunk)
            pending.extend(chunk)
            if len(pending) > _LONGEST_LINE:
                raise _NotWorthIt("an event is too large")
            if b"\n" in chunk:
                *lines, pending[:] = pending.split(b"\n")
                for line in lines:
                    self._note(line)
                if not greeted:
                    greeted = True
                    self.readings.follow(followed)

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._review, followed, nursery.cancel_scope)
                nursery.start_soon(self._vouch, namespace)
                with silence:
                    await self._open(namespace, take)
                if silence.cancelled_caught and not greeted:
                    # Nomad answers 200 before it checks the token, and then says nothing.
                    where = "the jobs' namespace" if len(followed) == 1 else "every namespace"
                    raise _NotWorthIt(f"no events came; the token may lack read-job in {where}")
                nursery.cancel_scope.cancel()
        finally:
            self.readings.follow(frozenset())

    async def _open(self, namespace: str, take: Callable[[bytes], None]) -> None:
        try:
            await self.client.events(namespace, take)
        except Overloaded:
            raise _NotWorthIt("another target has the one stream from this address") from None
        except NomadError as error:
            if error.status in (403, 404, 405):
                raise _NotWorthIt(str(error)) from None
            raise

    async def _review(self, followed: frozenset[str], stream: trio.CancelScope) -> None:
        while self.readings.namespaces == followed:
            self.readings.asked = self._received = 0
            await trio.sleep(_REVIEW_EVERY)
            if self._received > _BYTES_PER_READ * (self.readings.asked + 1):
                raise _NotWorthIt("Nomad's events cost more than the requests that they save")
        stream.cancel()

    async def _vouch(self, namespace: str) -> None:
        """Ask the leader how far Nomad has got, which spares reading each job again to be sure.

        Nothing was missed if the stream gets as far too, or for as long as Nomad stands still.
        """
        latest, seen_from, seen_until = 0, math.inf, -math.inf
        while True:
            await trio.sleep(_VOUCH_EVERY)
            if self._heard >= latest:
                self.readings.vouch(-math.inf, seen_until)
            asked = trio.current_time()
            index = await bounded(_VOUCH_DEADLINE, partial(self.client.latest_change, namespace))
            if isinstance(index, Failed) or index is None:
                continue
            if index < latest:
                raise PluginError("Nomad's index has gone back, as after a restore")
            if index > latest:
                latest, seen_from = index, trio.current_time()
            seen_until = asked
            self.readings.vouch(-math.inf if self._heard >= index else seen_from, seen_until)

    def _note(self, line: bytearray) -> None:
        try:
            change = json.loads(line)
            if isinstance(index := change.get("Index"), int):
                self._heard = index
            for event in change.get("Events") or ():
                job = event["Key"] if event["Topic"] == "Job" else event["FilterKeys"][0]
                self.readings.touch(event["Namespace"], job)
        except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
            raise PluginError("Nomad sent an event in an unexpected form") from None
