"""Keeps a source within its configured rate, and quiet after its server has asked for that.

Its errors are `Busy`, since they say nothing about the query that gets them.
"""

import math
from collections.abc import Callable, Hashable
from datetime import UTC, datetime

import trio
from attrs import define, field, frozen

from autoscaler.drivers.kit import Kit
from autoscaler.sdk import Busy
from autoscaler.sources.common_keys import Rate
from autoscaler.tasks.limiter import Limiter, patience

# Datadog's and Instana's quotas last an hour at most.
_LONGEST_HOLD = 3600.0
_FIRST_GUESS, _LONGEST_GUESS = 5.0, 60.0
_TIME_TO_ANSWER = 1.0
_ROOM_LEFT_FOR = 60.0
_LONGEST_STARVED = 600.0


@define
class _Pace:
    queue: trio.Lock = field(factory=trio.Lock)
    queued: int = 0
    paid_until: float = -math.inf
    """When the requests so far will have been earned at the rate."""
    starved_for: float = 0.0
    starved_at: float = -math.inf
    """The longest that a query had gone unanswered when it lately found the queue full."""

    def share(self, unanswered_for: float, now: float) -> float:
        """How much of its patience a query may use.

        Ticks have fixed phases, so in an overload the same queries would always find the queue
        full, unless those that were answered lately leave them room.
        """
        if now - self.starved_at > _ROOM_LEFT_FOR or unanswered_for >= self.starved_for:
            return 1
        return unanswered_for / self.starved_for

    def note_full(self, unanswered_for: float, now: float) -> None:
        if self.share(unanswered_for, now) == 1:
            self.starved_for, self.starved_at = min(unanswered_for, _LONGEST_STARVED), now


@define
class _Hold:
    until: float = -math.inf
    why: str = ""
    guess: float = _FIRST_GUESS


@frozen
class Throttle:
    """A source's rate limit, together with any wait that its server has asked for."""

    _name: str
    _rate: Rate
    _now: Callable[[], float]
    _pace: _Pace
    _hold: _Hold

    @classmethod
    def of(cls, kit: Kit, name: str, account: Hashable, rate: Rate) -> "Throttle":
        """Sources with the same arguments share their state, across reloads too."""
        pace = kit.state.keep(_Pace(), name, account, rate)
        return cls(name, rate, kit.now, pace, kit.state.keep(_Hold(), name, account))

    async def wait(self, behind: Limiter, about: str, unanswered_for: float | None = None) -> None:
        """Return when a request may go out. A cancelled wait uses up none of the rate.

        The request goes on to the limiter `behind`, which knows how long its answer takes.
        It knows `unanswered_for` too, unless the query may have been answered in a batch.
        """
        self._check_hold()
        if not (interval := self._rate.interval):
            return
        pace, now = self._pace, trio.current_time()
        ahead = (self._rate.burst - 1) * interval
        turn = max(pace.paid_until, now) + pace.queued * interval - ahead
        # Else, under overload, each request would go out too late to be answered.
        left = trio.current_effective_deadline() - now
        usual = max(left - _TIME_TO_ANSWER, left / 2)
        longest = patience(left, behind.expected_seconds(about), usual=usual)
        if unanswered_for is None:
            unanswered_for = behind.unanswered_for(about)
        if turn - now > usual:
            pace.note_full(unanswered_for, now)
        if turn - now > longest * pace.share(unanswered_for, now):
            behind.note_shed(about)
            await trio.lowlevel.checkpoint()
            raise Busy(
                f"queries to {self._name} exceed the configured rate of {1 / interval:g} a second"
                "; raise it, or rate_burst if they only come together"
            )
        pace.queued += 1
        try:
            async with pace.queue:
                self._check_hold()
                await trio.sleep_until(pace.paid_until - ahead)
                self._check_hold()
                pace.paid_until = max(pace.paid_until, trio.current_time()) + interval
        finally:
            pace.queued -= 1

    def hold_off(self, seconds: float | None) -> Busy:
        """Return the error that queries now get. `seconds` is None if the server did not say."""
        hold, now = self._hold, trio.current_time()
        # Requests that were in flight together are turned down together, and count once.
        if seconds is None and now >= hold.until:
            seconds, hold.guess = hold.guess, min(hold.guess * 2, _LONGEST_GUESS)
        seconds = min(seconds or 0, _LONGEST_HOLD)
        if now + seconds > hold.until:
            hold.until = now + seconds
            # A time and not a countdown, so that the log sees one lasting error.
            end = datetime.fromtimestamp(self._now() + seconds, UTC)
            hold.why = f"{self._name} is rate limiting; no query is sent until {end:%H:%M:%S} UTC"
        return Busy(hold.why)

    def admitted(self) -> None:
        """Note that the server took a request."""
        if trio.current_time() >= self._hold.until:
            self._hold.guess = _FIRST_GUESS

    def _check_hold(self) -> None:
        if trio.current_time() < self._hold.until:
            raise Busy(self._hold.why)
