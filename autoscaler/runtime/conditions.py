"""Logs a lasting or flapping fault without flooding."""

from collections.abc import Container, Hashable, Iterator

import structlog
import trio
from attrs import define, field, frozen

log = structlog.get_logger(module="runtime")

QUIET_PERIOD = 600.0
_CAUSES_PER_PERIOD = 3
_RELAPSE_AFTER = 30.0


@define
class _Trouble:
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
    message: str
    cause: str
    subject: str
    since: float
    seen: float
    """Both are on trio's clock."""


@define
class Conditions:
    """Each cause is logged when it appears, and then once a period with a count of repeats."""

    _known: dict[Hashable, _Trouble] = field(factory=dict)

    def report(
        self,
        key: Hashable,
        message: str,
        cause: str,
        *,
        level: str = "warning",
        after: float = 0.0,
        remind: bool = True,
        **fields: object,
    ) -> bool:
        """Return whether it was logged. It must first have lasted for `after`."""
        now = trio.current_time()
        trouble = self._known.setdefault(key, _Trouble(message, now, now))
        trouble.reported = now
        if trouble.since is None:
            trouble.since = now
        if now - trouble.since < after:
            return False
        subject = str(fields.get("check", ""))
        trouble.latest = Condition(
            message=message, cause=cause, subject=subject, since=trouble.since, seen=now
        )
        # The log must not go on saying "recovered" of a fault that is back to stay.
        relapsed = not trouble.announced and now - trouble.since >= _RELAPSE_AFTER
        due = now - trouble.period_start >= QUIET_PERIOD and (remind or not trouble.announced)
        if relapsed or due:
            trouble.period_start = now
            trouble.causes.clear()
        if cause in trouble.causes or len(trouble.causes) >= _CAUSES_PER_PERIOD:
            trouble.repeats += 1
            log.debug(message, error=cause, **fields)
            return False
        if trouble.repeats:
            fields["repeats"] = trouble.repeats
        trouble.causes.add(cause)
        trouble.message, trouble.repeats, trouble.announced = message, 0, True
        getattr(log, level)(message, error=cause, **fields)
        return True

    def standing(self, within: float) -> Iterator[Condition]:
        """Those that have not ended, and were last reported at most `within` ago."""
        for trouble in self._known.values():
            if trouble.latest and trio.current_time() - trouble.latest.seen <= within:
                yield trouble.latest

    def retain(self, kind: type, keys: Container[Hashable]) -> None:
        """Forget the other keys of this type, which nobody will report or clear again."""
        known = self._known.items()
        self._known = {key: each for key, each in known if key in keys or type(key) is not kind}

    def clear_if_quiet(self, key: Hashable, period: float) -> None:
        """For a fault that comes and goes, so that one success does not show it to be over."""
        if (trouble := self._known.get(key)) and trio.current_time() - trouble.reported >= period:
            self.clear(key)

    def clear(self, key: Hashable, **fields: object) -> None:
        if (trouble := self._known.get(key)) is None:
            return
        trouble.since = trouble.latest = None
        if trouble.announced:
            trouble.announced = False
            log.info("recovered", was=trouble.message, **fields)
