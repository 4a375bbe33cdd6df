"""Keeps a job's writes apart from each other, and from the reads of its scale status.

Before 1.8.2, each call stores the whole job as it was when the call began, so of two that scale
different groups at once, one undoes the other.

Before 1.8.3, Nomad records a scaling event in a map that a status read uses without a lock, and the
server dies if the two meet. The agent goes on evaluating while it writes, so they could.
"""

import contextlib
import math
from collections.abc import AsyncIterator, Hashable

import trio
from attrs import Factory, define

# Far longer than a server takes over either call. One that hangs must not hold up the job's others.
_LONGEST_TURN = 1.0


@define(eq=False)
class _Turn:
    writes: bool
    alone: bool
    ends_by: float = 0.0
    begun: trio.Event = Factory(trio.Event)
    done: trio.Event = Factory(trio.Event)


# Not a field of a client: each plugin has a client of its own, and a write outlives a reload.
_turns = trio.lowlevel.RunVar[dict[tuple[Hashable, bool], list[_Turn]]]("job turns")


@contextlib.asynccontextmanager
async def turn_at(job: Hashable, *, writes: bool, alone: bool = False) -> AsyncIterator[None]:
    """Wait for the calls that came first. Only reads may overlap.

    Between a write that goes `alone` and any other, the later waits however long the earlier takes.
    """
    _turns.set(turns := _turns.get({}))
    ahead = [*turns.get((job, True), ()), *(turns.get((job, False), ()) if writes else ())]
    key, turn = (job, writes), _Turn(writes, alone)
    turns.setdefault(key, []).append(turn)
    try:
        for earlier in ahead:
            await earlier.begun.wait()
            in_full = writes and earlier.writes and (alone or earlier.alone)
            with trio.move_on_at(math.inf if in_full else earlier.ends_by):
                await earlier.done.wait()
        turn.ends_by = trio.current_time() + _LONGEST_TURN
        turn.begun.set()
        yield
    finally:
        turn.begun.set()
        turn.done.set()
        turns[key].remove(turn)
        if not turns[key]:
            del turns[key]
