"""Wakes the policies whose ticks are due: the longest overdue first, and a few at a time.

An agent that is short of CPU so falls behind mostly here, where a tick costs no memory and no
deadline runs. Nothing is held during an evaluation, so one that hangs keeps no other waiting.
"""

import contextvars
from collections.abc import Callable

import trio
from attrs import define, field

from autoscaler.runtime.conditions import Conditions
from autoscaler.tasks import bugs

# For each of the scheduler's rounds. It is about what a source's connections can take in one.
_AT_ONCE = 8
_LATE = 1.0
# Longer than it takes to catch up after a reload.
_WARN_AFTER = 60.0
# Even in an overload some ticks are prompt, such as the first after a reload.
_OVER_AFTER = 30.0


@define(eq=False)
class Sleeper:
    """Where one task sleeps. A cancel scope would do, but costs memory and CPU at every tick."""

    _task: trio.lowlevel.Task | None = None

    @property
    def is_asleep(self) -> bool:
        return self._task is not None

    def lie_down(self) -> Callable[[object], trio.lowlevel.Abort]:
        """Pass the result to `wait_task_rescheduled` at once."""
        self._task = trio.lowlevel.current_task()
        return self._abort

    def wake(self) -> None:
        """Does nothing unless a task is asleep."""
        task, self._task = self._task, None
        if task:
            trio.lowlevel.reschedule(task)

    def _abort(self, _: object) -> trio.lowlevel.Abort:
        self._task = None
        return trio.lowlevel.Abort.SUCCEEDED


@define
class TickScheduler:
    """Those due at the same moment share a timer, since one costs a tenth of an evaluation."""

    nursery: trio.Nursery
    conditions: Conditions
    _alone: set[float] = field(factory=set)
    _shared: dict[float, dict[trio.lowlevel.Task, Sleeper]] = field(factory=dict)
    _ringing: trio.Lock = field(factory=trio.Lock)
    _context: contextvars.Context = field(factory=contextvars.copy_context)
    """An alarm serves many policies, so it must not log as the one that happened to set it."""

    async def sleep_until(self, due: float, sleeper: Sleeper | None = None) -> None:
        """Or until `sleeper` is woken."""
        # A policy's old task may get here after its new one, which has the same sleeper.
        await trio.lowlevel.checkpoint_if_cancelled()
        sleeper = sleeper or Sleeper()
        if due in self._alone and due not in self._shared:
            self._shared[due] = {}
            self._context.run(lambda: self.nursery.start_soon(self._ring, due, name="alarm"))
        if (sleepers := self._shared.get(due)) is not None:
            # By task, since the old one may also leave after the new one has come.
            sleepers[task := trio.lowlevel.current_task()] = sleeper
            try:
                await trio.lowlevel.wait_task_rescheduled(sleeper.lie_down())
            finally:
                del sleepers[task]
            return
        # The first may well stay the only one, and then a task would cost more than it saves.
        self._alone.add(due)
        asked = trio.current_time()
        try:
            with trio.move_on_at(due):
                await trio.lowlevel.wait_task_rescheduled(sleeper.lie_down())
        finally:
            self._alone.discard(due)
        self._context.run(self._note_waking, due, asked)

    async def let_ticks_begin(self, until: float) -> None:
        """For work that can wait: return once the ticks that are due have begun, or at `until`."""
        if self._ringing.locked():
            with trio.move_on_at(until):
                async with self._ringing:
                    pass

    async def _ring(self, due: float) -> None:
        asked = trio.current_time()
        await trio.sleep_until(due)
        async with self._ringing:
            # Timers that expire together get here in any order, and may do each other's work.
            sleepers = self._shared.pop(min(self._shared))
            queue = list(sleepers)
            for first in range(0, len(queue), _AT_ONCE):
                for task in queue[first : first + _AT_ONCE]:
                    # One that was woken meanwhile may be asleep again, until a later tick.
                    if sleeper := sleepers.get(task):
                        sleeper.wake()
                await trio.lowlevel.checkpoint()
        with bugs.contained():
            self._note_waking(due, asked)

    def _note_waking(self, due: float, asked: float) -> None:
        self.conditions.clear_if_quiet("late", _OVER_AFTER)
        # A tick that was asked for late, as after a slow query, says nothing of our CPU.
        if trio.current_time() - max(due, asked) > _LATE:
            cause = "the agent is short of CPU; lengthen the intervals, or add agents with shards"
            self.conditions.report("late", "evaluations begin late", cause, after=_WARN_AFTER)
