"""Times as an operator types them."""

import contextlib
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from datetime import time as time_of_day

from autoscaler.cli.options import span

_FORMS = 'a time such as 03:12, "2027-01-15 03:12" or 2027-01-15T03:12Z, or a duration such as 90m'
_SPELLINGS = (
    (re.compile(r"\s*(UTC|GMT|z)$", re.I), "Z"),
    (re.compile(r"\s+(?=[+-][0-9])"), ""),
    (re.compile(r"(^|[ T])(?=[0-9]:)"), r"\g<1>0"),
)


def moment(*, ahead: bool, now: Callable[[], float] = time.time) -> Callable[[str], float]:
    """A reader of Unix time. With no zone it is this machine's.

    A time of day is the next such if `ahead`, and otherwise the last. A duration counts that way.
    """

    def read(text: str) -> float:
        written, way = text.strip(), 1 if ahead else -1
        # As `history` prints it.
        zone = next((name for name in time.tzname if written.endswith(f" {name}")), "UTC")
        written = written if zone in ("UTC", "GMT") else written.removesuffix(f" {zone}")
        for pattern, spelling in _SPELLINGS:
            written = pattern.sub(spelling, written)
        with contextlib.suppress(ValueError, OverflowError):
            if re.match(r"[0-9]{4}-", written):
                return _within_range(_in_zone(datetime.fromisoformat(written), zone).timestamp())
            if re.match(r"[0-9]{2}:", written):
                return _nearest(time_of_day.fromisoformat(written), now(), way)
        return _within_range(
            now() + way * span(text.strip().removesuffix("" if ahead else " ago"), _FORMS)
        )

    return read


def _in_zone(found: datetime, zone: str) -> datetime:
    """In the hour that comes twice, the zone's name says which is meant."""
    second = found.replace(fold=1)
    return second if found.tzinfo is None and second.astimezone().tzname() == zone else found


def _nearest(clock: time_of_day, now: float, way: int) -> float:
    today = datetime.fromtimestamp(now, UTC).astimezone(clock.tzinfo).date()
    first, second = (datetime.combine(today + timedelta(days), clock) for days in (0, way))
    # The minute that is running counts as both past and to come.
    return (first if way * (first.timestamp() - now) > -60 * (way > 0) else second).timestamp()


def _within_range(found: float) -> float:
    if not 0 <= found < 2**33:
        raise ValueError("must be between the years 1970 and 2240")
    return found
