"""Keeps what each job's state adds to its status, so that a tick needs no more requests.

No write relies on this: each reads the job's state afresh.
"""

import math
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import trio
from attrs import define, evolve, field

from autoscaler.nomad.job_state import JobState
from autoscaler.nomad.jobspec_api import JobKey
from autoscaler.sdk import PluginError, Status
from autoscaler.sdk._values import Restriction

# A new agent has every job to look at, and its ticks need its CPU and Nomad's other connections.
_AT_ONCE, _A_SECOND = 4, 32
# Ticks come in bursts, so the rate is saved up between them, and a look waits briefly for its
# turn. The rest are left to a later tick.
_SAVED_FOR, _LONGEST_WAIT = 2.5, 0.25
_OLDEST = 30.0
_FORGOTTEN_AFTER = 3600.0


class _CachedRestriction(NamedTuple):
    restriction: Restriction | None
    abandoned: bool
    job_index: int
    since: float
    """When the job was first seen at that index."""
    expires: float
    used: float


@define
class Restrictions:
    """A cache of why jobs may not be scaled, kept across reloads. Times are on trio's clock."""

    _known: dict[JobKey, _CachedRestriction] = field(factory=dict)
    _looking_at: set[JobKey] = field(factory=set)
    _turns: trio.Semaphore = field(factory=lambda: trio.Semaphore(_AT_ONCE))
    _earned_at: float = -math.inf
    """When the looks so far were all earned at the rate."""
    _tidied: float = -math.inf

    def is_current(self, job: JobKey, job_index: int) -> bool:
        """Asking also keeps the job from being forgotten."""
        now, known = trio.current_time(), self._known.get(job)
        if known and now - known.used > _FORGOTTEN_AFTER / 2:
            self._known[job] = known._replace(used=now)
        return known is not None and known.job_index == job_index and now < known.expires

    def added_to(self, status: Status, job: JobKey, job_index: int) -> Status:
        """Add the last that is known."""
        known = self._known.get(job)
        if not (known and (known.restriction or known.abandoned)):
            return status
        abandoned = known.abandoned and known.job_index == job_index
        return evolve(status, restriction=known.restriction, abandoned=abandoned)

    async def refresh(
        self, job: JobKey, job_index: int, look: Callable[[], Awaitable[JobState]]
    ) -> None:
        """It is left to a later tick if many jobs want it, or if `look` fails."""
        now = trio.current_time()
        if job in self._looking_at or not await self._take_a_turn(now):
            return
        self._looking_at.add(job)
        try:
            # The status is good without it.
            with trio.move_on_after(max(trio.current_effective_deadline() - now, 0) / 2):
                self.keep(job, job_index, await look())
        except PluginError:
            pass
        finally:
            self._looking_at.discard(job)
            self._turns.release()

    async def _take_a_turn(self, now: float) -> bool:
        if (earned_at := max(self._earned_at, now - _SAVED_FOR) + 1 / _A_SECOND) > now:
            return False
        self._earned_at, halfway = earned_at, (now + trio.current_effective_deadline()) / 2
        if self._turns.value:
            self._turns.acquire_nowait()
            return True
        with trio.move_on_at(min(now + _LONGEST_WAIT, halfway)):
            await self._turns.acquire()
            return True
        return False

    def keep(self, job: JobKey, job_index: int, state: JobState) -> None:
        now, last = trio.current_time(), self._known.get(job)
        since = last.since if last and last.job_index == job_index else now
        # What has lasted for long is unlikely to end within the next tick.
        expires = math.inf if state.is_final else now + min((now - since) / 4, _OLDEST)
        self._known[job] = _CachedRestriction(
            state.restriction, state.abandoned, job_index, since, expires, now
        )
        if now - self._tidied >= _FORGOTTEN_AFTER:
            self._tidied, oldest = now, now - _FORGOTTEN_AFTER
            self._known = {key: each for key, each in self._known.items() if each.used > oldest}
