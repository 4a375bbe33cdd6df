"""The task that moves what is recorded into the file. No policy ever waits for it."""

import math
from collections import deque
from collections.abc import Sequence
from functools import partial

import trio
from attrs import define, field

from autoscaler.events.decision_log.entries import Entry, Totals
from autoscaler.events.decision_log.hours import LeadCounter
from autoscaler.events.decision_log.recorder import BACKLOG, Recorder
from autoscaler.events.decision_log.schema import Unusable
from autoscaler.events.decision_log.writer import FileWriter
from autoscaler.runtime.conditions import Conditions
from autoscaler.tasks.threads import RunBlocking

_PACE = 2.0
_HOURS_EVERY = 60.0
_RETRY_AFTER = 10.0
_HUNG_AFTER = 60.0


@define
class Keeper:
    """Writes in a thread, and holds on to what a failure has left unwritten."""

    recorder: Recorder
    writer: FileWriter
    run_blocking: RunBlocking
    conditions: Conditions
    lead: LeadCounter
    fault: str = ""
    """Why the latest write failed."""
    _writing: Sequence[Entry] = ()
    _hours: list[Totals] = field(factory=list)
    _hours_due: float = -math.inf
    _asked: trio.Event = field(factory=trio.Event)
    _flushed: trio.Event = field(factory=trio.Event)
    _is_closing: bool = False

    def unwritten(self) -> list[Entry]:
        return [*self._writing, *self.recorder.entries]

    async def flush(self) -> None:
        """Wait for an attempt to write all that is recorded by now. The caller sets a deadline."""
        self._hours_due, flushed = -math.inf, self._flushed
        self._asked.set()
        self.recorder.filled.set()
        await flushed.wait()

    async def close(self) -> None:
        self._is_closing = True
        await self.flush()

    async def run(self) -> None:
        while True:
            self._asked, self.recorder.filled = trio.Event(), trio.Event()
            flushed, self._flushed, is_last = self._flushed, trio.Event(), self._is_closing
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._warn_if_hung)
                    await self._write()
                    nursery.cancel_scope.cancel()
                if is_last:
                    await self.run_blocking(self.writer.close)
                    return
            finally:
                flushed.set()
            with trio.move_on_after(_RETRY_AFTER if self.fault else _PACE):
                await self._asked.wait()
            if not self.fault:
                with trio.move_on_at(self._hours_due):
                    await self.recorder.filled.wait()

    async def _write(self) -> None:
        recorder = self.recorder
        entries = self._writing = list(recorder.entries)
        recorder.entries.clear()
        self.lead.advance(recorder.now())
        if not self._hours and trio.current_time() >= self._hours_due:
            self._hours = [*recorder.take_hours(), *self.lead.take()]
            self._hours_due = trio.current_time() + _HOURS_EVERY
        hours, self._hours = self._hours, []
        try:
            await self.run_blocking(partial(self.writer.write, entries, hours, recorder.now()))
        except Unusable as error:
            recorder.entries = deque([*entries, *recorder.entries], BACKLOG)
            self._hours = hours
            self._report(str(error))
        else:
            self.fault = ""
            self.conditions.clear("decision log")
        finally:
            self._writing = ()

    async def _warn_if_hung(self) -> None:
        while True:
            await trio.sleep(_HUNG_AFTER)
            self._report("the disk does not answer")

    def _report(self, cause: str) -> None:
        # One warning for one outage, though a full disk gives several errors by turns.
        self.fault = self.fault or f"{self.writer.path}: {cause}"
        message = "cannot write the decision log; scaling goes on"
        self.conditions.report("decision log", message, self.fault, remind=False)
