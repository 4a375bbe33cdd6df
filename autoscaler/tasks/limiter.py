"""Shares a fixed number of slots, such as connections or threads, among calls with deadlines.

A plain semaphore collapses under overload: each call gets its slot just before its deadline, is
cancelled, and so nothing is ever answered. These rules prevent that.

- A call waits for at most half of its time, and less if it needs more than the other half.
- Calls that hung last time go last. They, and new calls, leave slots for those known to work.
- Among the rest, those that have lately used the least go first, so an overload is shared in turn.
- A call that is shed keeps its place in a line that outlasts its tick, and at the head of that
  line gets a pass to be served as new. Ticks have fixed phases, so without this the same calls
  could lose each time.
"""

import bisect
import enum
import itertools
import math
from collections import OrderedDict
from typing import NamedTuple, Self

import trio
from attrs import define, field

from autoscaler.sdk import Busy

# A call that is cancelled sooner has shown nothing.
_HUNG_AFTER = 0.5
# One that is answered after this long keeps others waiting just as one that hangs does.
_VERY_SLOW = 10.0
_HALF_LIFE = 600.0
# As a share of the slots. A pass is out until its call's turn is over.
_PASSES = 0.1
_PASS_AWAITED = 30.0
_REMEMBERED_FOR = 3600.0
# Enough for a call on each tick of every policy that one agent can run. Rarer calls go first.
_MOST_REMEMBERED = 25_000


class Overloaded(Busy):
    """A call that was shed before it began."""


class _Kind(enum.IntEnum):
    PROMPT = 0
    NEW = 1
    """It has yet to be answered, or to hang."""
    LONG = 2
    """It hung last time, or was very slow."""


# A new call has used nothing yet, and would otherwise never get a turn in an overload.
_ORDER = (_Kind.NEW, _Kind.PROMPT, _Kind.LONG)


class _History(NamedTuple):
    """How one call has gone. The default stands for a call that is new."""

    seconds: float = 0.0
    """How long its answer is expected to take."""
    hung: bool = False
    usage: float = 0.0
    """The time for which it has held slots since it began or ceased to hang, as of `at`."""
    at: float = 0.0
    answered: float = -math.inf
    very_slow: bool = False
    """Its last answer was. Unlike `seconds`, this does not fade while the call is shed."""

    @property
    def kind(self) -> _Kind:
        if self.hung or self.very_slow or self.seconds > _VERY_SLOW:
            return _Kind.LONG
        return _Kind.PROMPT if self.answered > -math.inf else _Kind.NEW

    def rank(self, now: float) -> float:
        """Lowest first. Of those that hang, one that worked a moment ago is likeliest to again."""
        silent_for = min(now - self.answered, _REMEMBERED_FOR) if self.hung else 1
        return self.usage_at(now) * silent_for

    def usage_at(self, now: float) -> float:
        return self.usage and self.usage * math.exp2((self.at - now) / _HALF_LIFE)

    def answered_after(self, held: float, now: float) -> "_History":
        usage = held + (0 if self.hung else self.usage_at(now))
        return _History(held, False, usage, now, now, held > _VERY_SLOW)

    def cancelled_after(self, held: float, now: float, *, timed_out: bool) -> "_History":
        # A reload cancels calls that are doing well.
        hung = self.hung or held >= _HUNG_AFTER + (0 if timed_out else 2 * self.seconds)
        # It may have been sent too late, so it is sent sooner each time.
        seconds = max(self.seconds, min(held, 2 * self.seconds + _HUNG_AFTER))
        usage = held + (self.usage_at(now) if hung == self.hung else 0)
        return _History(seconds, hung, usage, now, self.answered, self.very_slow)

    def shed(self, now: float) -> "_History":
        """What it needs may be out of date, so it waits longer each time."""
        seconds = self.seconds * (0.5 if self.hung else 0.9)
        return self._replace(seconds=seconds, usage=self.usage_at(now), at=now)


_NEW = _History()


@define(eq=False)
class Slot:
    """One call's place in a limiter. Release it, or leave a `with` block on it."""

    _limiter: "Limiter"
    key: int | None
    kind: _Kind
    deadline: float
    since: float | None = None
    """None unless it is held."""

    def release(self, *, cancelled: bool = False) -> None:
        """Only the first call counts."""
        self._limiter.release(self, cancelled=cancelled)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.release(cancelled=error is not None and not isinstance(error, Exception))


class _Waiter(NamedTuple):
    hung: bool
    rank: float
    arrival: int
    slot: Slot
    task: trio.lowlevel.Task


@define(eq=False)
class Limiter:
    """A semaphore that sheds calls under overload. Keep it across reloads, to know which hang."""

    size: int
    what: str
    """Names the slots in a message, such as "connections to Nomad"."""
    advice: str = ""
    """How an operator gets more of them."""
    _held: list[int] = field(factory=lambda: [0 for _ in _Kind])
    _queues: list[list[_Waiter]] = field(factory=lambda: [[] for _ in _Kind])
    """For each kind, sorted."""
    _arrivals: "itertools.count[int]" = field(factory=itertools.count)
    _histories: OrderedDict[int, _History] = field(factory=OrderedDict)
    """By the hash of a call's name, which a job's author may have made long. Oldest first."""
    _line: OrderedDict[int, float] = field(factory=OrderedDict)
    """The LONG calls that were shed since their last turn, and until when each may come back."""
    _passes: dict[int, float] = field(factory=dict)
    """Those that have reached the head of the line, and when."""
    _on_a_pass: set[Slot] = field(factory=set)

    @property
    def in_use(self) -> int:
        return sum(self._held)

    async def acquire(self, about: str = "") -> Slot:
        """Raise Overloaded if there is no slot in time. It yields only if it has to wait.

        `about` names the call, so that the next of that name is judged by how this one went.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        now, key = trio.current_time(), hash(about) if about else None
        history = self._history(key)
        left = (deadline := trio.current_effective_deadline()) - now
        # One that hung has had all of its time before, and must get it again to show that it works.
        if left < history.seconds * (0.5 if history.hung else 1):
            self._remember(key, history._replace(seconds=0.0), now)
            raise Overloaded("not sent, since it last took longer than the time that is left")
        slot = Slot(self, key, self._kind(key, history, now), deadline)
        if self._has_room(slot):
            self._grant(slot, now)
            return slot
        with trio.move_on_after(patience(left, history.seconds, usual=left / 2)):
            await self._wait(slot, history, now)
            return slot
        if slot.kind is _Kind.LONG and key in self._histories and key not in self._passes:
            assert key is not None
            # It has been away for a quarter of its interval at least.
            self._line[key] = now + 4 * (now - history.at) + _PASS_AWAITED
        self.note_shed(about)
        raise Overloaded(self._why_not(slot))

    def note_shed(self, about: str) -> None:
        """Also for a call that a rate limit turned away because of `expected_seconds`."""
        now, key = trio.current_time(), hash(about) if about else None
        self._remember(key, self._history(key).shed(now), now)

    def release(self, slot: Slot, *, cancelled: bool) -> None:
        if slot.since is None:
            return
        now, history = trio.current_time(), self._history(slot.key)
        if cancelled:
            history = history.cancelled_after(now - slot.since, now, timed_out=now >= slot.deadline)
        else:
            history = history.answered_after(now - slot.since, now)
        if slot.key is not None:
            self._leave_line(slot.key)
        self._remember(slot.key, history, now)
        slot.since = None
        self._held[slot.kind] -= 1
        self._on_a_pass.discard(slot)
        if any(self._queues):
            self._admit(now)

    def resize(self, size: int) -> None:
        """Slots that are held beyond the new size stay held."""
        if size != self.size:
            self.size = size
            self._admit(trio.current_time())

    def expected_seconds(self, about: str) -> float:
        return self._history(hash(about)).seconds

    def unanswered_for(self, about: str) -> float:
        return trio.current_time() - self._history(hash(about)).answered

    def is_unused(self) -> bool:
        """Whether dropping it would lose nothing."""
        self._forget(trio.current_time())
        return not (self.in_use or self._histories)

    def _kind(self, key: int | None, history: _History, now: float) -> _Kind:
        if key is None:
            return _Kind.PROMPT
        if key in self._line:
            self._hand_out_passes(now)
        return _Kind.NEW if key in self._passes else history.kind

    def _hand_out_passes(self, now: float) -> None:
        """One that stays unused holds up the line only briefly, and remains valid."""
        newest = reversed(self._passes.values())
        awaited = itertools.takewhile(lambda at: now - at < _PASS_AWAITED, newest)
        out = len(self._on_a_pass) + sum(1 for _ in awaited)
        while self._line and out < self.size * _PASSES:
            key, comes_back_by = self._line.popitem(last=False)
            if comes_back_by >= now:
                self._passes[key] = now
                out += 1

    def _leave_line(self, key: int) -> None:
        self._line.pop(key, None)
        self._passes.pop(key, None)

    def _has_room(self, slot: Slot) -> bool:
        if slot.kind is _Kind.PROMPT:  # As below, for the usual case.
            return sum(self._held) < self.size
        kinds = range(slot.kind + 1)
        return all(sum(self._held[kind:]) < _most(self.size, kind) for kind in kinds)

    def _grant(self, slot: Slot, now: float) -> None:
        slot.since = now
        self._held[slot.kind] += 1
        if slot.key is not None and self._passes.pop(slot.key, None) is not None:
            self._on_a_pass.add(slot)

    async def _wait(self, slot: Slot, history: _History, now: float) -> None:
        queue, task = self._queues[slot.kind], trio.lowlevel.current_task()
        waiter = _Waiter(history.hung, history.rank(now), next(self._arrivals), slot, task)
        bisect.insort(queue, waiter)

        def leave(_: object) -> trio.lowlevel.Abort:
            del queue[bisect.bisect_left(queue, waiter)]
            return trio.lowlevel.Abort.SUCCEEDED

        await trio.lowlevel.wait_task_rescheduled(leave)

    def _admit(self, now: float) -> None:
        for kind in _ORDER:
            queue = self._queues[kind]
            while queue and self._has_room(queue[0].slot):
                waiter = queue.pop(0)
                self._grant(waiter.slot, now)
                trio.lowlevel.reschedule(waiter.task)

    def _why_not(self, slot: Slot) -> str:
        if slot.kind is _Kind.LONG:
            share = f"such calls have taken their half of the {self.size:,} {self.what}"
            return f"not sent, since it hung or was very slow last time, and {share}"
        if self.in_use < self.size:
            share = f"the last fifth of the {self.size:,} {self.what} is for calls known to work"
            return f"not sent, since {share}{self.advice}"
        return f"not sent, since all {self.size:,} {self.what} are in use{self.advice}"

    def _history(self, key: int | None) -> _History:
        return _NEW if key is None else self._histories.get(key, _NEW)

    def _remember(self, key: int | None, history: _History, now: float) -> None:
        if key is not None:
            self._histories[key] = history
            self._histories.move_to_end(key)
            self._forget(now)

    def _forget(self, now: float) -> None:
        known = self._histories
        while known and (
            len(known) > _MOST_REMEMBERED or now - next(iter(known.values())).at > _REMEMBERED_FOR
        ):
            self._leave_line(known.popitem(last=False)[0])


def _most(size: int, kind: int) -> int:
    """The slots for a kind together with those after it."""
    return (size, size - size // 5, max(size // 2, 1))[kind]


def patience(left: float, expected: float, *, usual: float) -> float:
    """How long a call may wait for its turn: the `usual`, unless its answer needs more time.

    With 7.5 s left and an answer expected in 4 s, it waits 2.5 s. It always waits a little, or a
    call that needs nearly all of its time would never get a turn in a queue that keeps moving.
    """
    return max(min(usual, left - 1.25 * expected), left / 20, 0)
