"""Logs a lasting or flapping fault without flooding."""

from collections.abc import Hashable

import structlog
import trio
from attrs import define, field

log = structlog.get_logger(module="runtime")

QUIET_PERIOD = 600.0
_CAUSES_PER_PERIOD = 3


@define
class _Trouble:
    message: str
    period_start: float
    causes: set[str] = field(factory=set)
    repeats: int = 0
    announced: bool = False
    """The last line about it said that it is failing."""


@define
class Troubles:
    """Each cause is logged when it appears, and then once a period with a count of repeats."""

    _known: dict[Hashable, _Trouble] = field(factory=dict)

    def report(
        self,
        key: Hashable,
        message: str,
        cause: str,
        *,
        level: str = "warning",
        remind: bool = True,
        **fields: object,
    ) -> None:
        now = trio.current_time()
        trouble = self._known.setdefault(key, _Trouble(message, now))
        if now - trouble.period_start >= QUIET_PERIOD and (remind or not trouble.announced):
            trouble.period_start = now
            trouble.causes.clear()
        if cause in trouble.causes or len(trouble.causes) >= _CAUSES_PER_PERIOD:
            trouble.repeats += 1
            log.debug(message, error=cause, **fields)
            return
        if trouble.repeats:
            fields["repeats"] = trouble.repeats
        trouble.causes.add(cause)
        trouble.message, trouble.repeats, trouble.announced = message, 0, True
        getattr(log, level)(message, error=cause, **fields)

    def clear(self, key: Hashable, **fields: object) -> None:
        if (trouble := self._known.get(key)) and trouble.announced:
            trouble.announced = False
            log.info("recovered", was=trouble.message, **fields)
