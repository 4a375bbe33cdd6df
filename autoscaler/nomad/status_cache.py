"""The last status read of each task group, and whether it can still be trusted.

It can only while an event stream is open that would have told of a change to its job.
"""

import math
import random

import trio
from attrs import define, field

from autoscaler.sdk import Status

Key = tuple[str, str, str, bool]
"""Namespace, job, group, and whether it is for a dry run."""

# With fewer, a request on each tick costs next to nothing.
FEWEST_JOBS = 50
# A server that is cut off from its leader sends no events, so their absence proves little.
OLDEST = 120.0
# Even a stream that is sound has none for a scale call without a count.
_LONGEST_VOUCHED = 10
"""As a multiple of a status's own lifetime."""
# Nomad records who scaled a job just after the job's event, and sends no second one.
_AFTERMATH, _LONGEST_AFTERMATH = 2.0, 30.0
_FORGOTTEN_AFTER = 600.0


@define(weakref_slot=False)
class CachedStatus:
    """A task group's status, with when it was read and when it expires."""

    status: Status
    job_index: int
    digest: int
    """A hash of Nomad's reply."""
    began: float
    lifetime: float
    vouched: float
    """Up to when it is certain that any change would have been heard of."""
    may_be_vouched: bool


@define
class StatusCache:
    """A cache of task groups' statuses, which events invalidate. Times are on trio's clock."""

    chance: random.Random
    namespaces: set[str] = field(factory=set)
    """The namespaces in which a status has been read."""
    asked: int = 0
    """How often a status has been wanted."""
    enough_jobs: trio.Event = field(factory=trio.Event)
    _last: dict[Key, CachedStatus] = field(factory=dict)
    _unsettled_until: dict[tuple[str, str], float] = field(factory=dict)
    """For each job that is read, until when a read may miss its latest change."""
    _followed: frozenset[str] = frozenset()
    _followed_since: float = math.inf
    _tidied: float = -math.inf

    def unchanged(self, key: Key) -> CachedStatus | None:
        """The last reading, if nothing says that it may be out of date."""
        self.asked += 1
        if (last := self._last.get(key)) is None or key[0] not in self._followed:
            return None
        settled = self._unsettled_until.get(key[:2], math.inf) <= last.began
        heard = settled and self._followed_since < last.began
        return last if heard and trio.current_time() < last.vouched + last.lifetime else None

    def about_to_read(self, key: Key) -> CachedStatus | None:
        """Take the last reading out, so that a read that fails leaves nothing to go by."""
        now = trio.current_time()
        if now - self._tidied >= _FORGOTTEN_AFTER:
            self._tidied = now
            self._forget(now - _FORGOTTEN_AFTER)
        self._unsettled_until.setdefault(key[:2], -math.inf)
        return self._last.pop(key, None)

    def _forget(self, before: float) -> None:
        """Jobs that are no longer read. One that still is gets read once more, at worst."""
        self._last = {key: each for key, each in self._last.items() if each.vouched > before}
        read = {key[:2] for key in self._last}
        known = self._unsettled_until.items()
        self._unsettled_until = {job: at for job, at in known if job in read or at > before}

    def keep(
        self, key: Key, status: Status, job_index: int, digest: int, began: float
    ) -> CachedStatus:
        self.namespaces.add(key[0])
        lifetime = 0.0
        if len(self._unsettled_until) >= FEWEST_JOBS:
            self.enough_jobs.set()
            lifetime = OLDEST * self.chance.uniform(0.5, 1)
        # What looks like a release may be a scale call whose record is slow to follow.
        touched = self._unsettled_until.get(key[:2], began)
        is_final = not status.set_by_release or began > touched + _LONGEST_AFTERMATH
        reading = CachedStatus(status, job_index, digest, began, lifetime, began, is_final)
        self._last[key] = reading
        return reading

    def touch(self, namespace: str, job: str) -> None:
        if (namespace, job) in self._unsettled_until:
            self._unsettled_until[namespace, job] = trio.current_time() + _AFTERMATH

    def vouch(self, start: float, end: float) -> None:
        """No change between these times has gone without a `touch`."""
        for each in self._last.values():
            if each.may_be_vouched and start <= each.vouched < end:
                each.vouched = min(end, each.began + (_LONGEST_VOUCHED - 1) * each.lifetime)

    def follow(self, namespaces: frozenset[str]) -> None:
        """From now on, every change in these namespaces, and in no other, brings a `touch`."""
        self._followed, self._followed_since = namespaces, trio.current_time()
