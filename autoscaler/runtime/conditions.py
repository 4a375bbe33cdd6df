"""Tracks lasting or flapping faults, so that people are told of them without a flood."""

from collections.abc import Container, Hashable, Iterator

import trio
from attrs import define, evolve, field, frozen

from autoscaler.runtime.events import ConditionCleared, ConditionRaised, emit

QUIET_PERIOD = 600.0
_CAUSES_PER_PERIOD = 3
_RELAPSE_AFTER = 30.0


@define
class _Tracked:
    message: str
    period_start: float
    reported: float
    since: float | None = None
    """When it began, if it has not ended."""
    causes: set[str] = field(factory=set)
    repeats: int = 0
    announced: bool = False
    """The last line about it said that it is failing."""
    latest: "Condition | None" = None


@frozen(kw_only=True)
class Condition:
    """A fault or warning that stands."""

    message: str
    cause: str
    title: str
    """The message, or a form of it that names what it is about."""
    since: float
    seen: float
    """Both are on trio's clock."""


@define
class Conditions:
    """A set of conditions. Each cause is news when it appears, and then once a period."""

    _known: dict[Hashable, _Tracked] = field(factory=dict)

    def report(
        self,
        key: Hashable,
        message: str,
        cause: str,
        *,
        level: str = "warning",
        after: float = 0.0,
        remind: bool = True,
        title: str = "",
        **details: object,
    ) -> None:
        """Nothing is emitted until it has lasted for `after`."""
        event = ConditionRaised(message=message, cause=cause, level=level, details=details)
        self.report_event(key, event, after, remind, title)

    def report_event(
        self,
        key: Hashable,
        event: ConditionRaised,
        after: float = 0,
        remind: bool = True,
        title: str = "",
    ) -> None:
        now, message, cause = trio.current_time(), event.message, event.cause
        tracked = self._known.setdefault(key, _Tracked(message, now, now))
        tracked.reported = now
        if tracked.since is None:
            tracked.since = now
        if now - tracked.since < after:
            return
        tracked.latest = Condition(
            message=message, cause=cause, title=title or message, since=tracked.since, seen=now
        )
        # The log must not go on saying "recovered" of a fault that is back to stay.
        relapsed = not tracked.announced and now - tracked.since >= _RELAPSE_AFTER
        due = now - tracked.period_start >= QUIET_PERIOD and (remind or not tracked.announced)
        if relapsed or due:
            tracked.period_start = now
            tracked.causes.clear()
        if cause in tracked.causes or len(tracked.causes) >= _CAUSES_PER_PERIOD:
            tracked.repeats += 1
            emit(evolve(event, is_repeat=True))
            return
        event = evolve(event, repeats=tracked.repeats)
        tracked.causes.add(cause)
        tracked.message, tracked.repeats, tracked.announced = message, 0, True
        emit(event)

    def standing(self, within: float) -> Iterator[Condition]:
        """Those that have not ended, and were last reported at most `within` ago."""
        for tracked in self._known.values():
            if tracked.latest and trio.current_time() - tracked.latest.seen <= within:
                yield tracked.latest

    def retain(self, kind: type, keys: Container[Hashable]) -> None:
        """Forget the other keys of this type, which nobody will report or clear again."""
        known = self._known.items()
        self._known = {key: each for key, each in known if key in keys or type(key) is not kind}

    def clear_if_quiet(self, key: Hashable, period: float) -> None:
        """For a fault that comes and goes, so that one success does not show it to be over."""
        if (tracked := self._known.get(key)) and trio.current_time() - tracked.reported >= period:
            self.clear(key)

    def clear(self, key: Hashable, **details: object) -> None:
        if (tracked := self._known.get(key)) is None:
            return
        tracked.since = tracked.latest = None
        if tracked.announced:
            tracked.announced = False
            emit(ConditionCleared(message=tracked.message, details=details))
