"""Five-field cron expressions: Debian's dialect, with `?`, `15W`, `FRIL` and names in full.

cronsim reads the fields. Its own search goes a day at a time for up to 50 years, which a job's
author could make take seconds, so the one here goes a month at a time.
"""

import bisect
import calendar
import re
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, date, datetime
from typing import Self

from attrs import frozen
from cronsim import CronSim, CronSimError

_LONGEST = 500
_DAY_NAMES = ["SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY"]
_MONTH_NAMES = [
    *("JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE", "JULY", "AUGUST"),
    *("SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER"),
]
_NEAREST_WEEKDAY = re.compile(r"(0?[1-9]|[12][0-9]|3[01])W")
_A_LEAP_YEAR = 2000
# The rarest day, a fifth Monday or the like in February, can be 40 years in coming.
_YEARS_SEARCHED = 41


@frozen(kw_only=True)
class Cron:
    minutes: bytes
    hours: bytes
    months: bytes
    """Each of these three is in order."""
    days: tuple[int, ...]
    """Of the month, with cronsim's LAST and LAST_WEEKDAY."""
    nearest: tuple[int, ...]
    """The days of the month that stand for the nearest Monday to Friday."""
    weekdays: tuple[int | tuple[int, int], ...]
    """Sunday is 0 or 7. A pair also says which one of the month, or cronsim's LAST."""
    needs_both: bool
    """Whether a day has to match both as a day of the month and as a day of the week."""
    is_periodic: bool
    """It names no one time of day, and so fires again in an hour that the clocks repeat."""

    @classmethod
    def parse(cls, expression: str) -> Self:
        """Raise ValueError with the cause."""
        minute, hour, day, month, weekday = _fields(expression)
        terms = day.split(",")
        nearest = {int(term[:-1]) for term in terms if _NEAREST_WEEKDAY.fullmatch(term)}
        plain = ",".join(term for term in terms if not _NEAREST_WEEKDAY.fullmatch(term))
        month = _numbered(month, _MONTH_NAMES, first=1)
        weekday = _numbered(weekday, _DAY_NAMES, first=0)
        # A range may end on Sunday, which then counts as 7.
        weekday = re.sub(r"(?<=[1-6])-0(?![0-9])", "-7", weekday)
        try:
            read = CronSim(
                f"{minute} {hour} {plain or 1} {month} {weekday}", datetime.fromtimestamp(0, UTC)
            )
        except CronSimError as error:
            raise ValueError(str(error).lower()) from None
        days = read.days if plain else set()
        # Debian takes `*/2` for unrestricted. Here only a bare star is.
        needs_both = "*" in terms or "*" in weekday.split(",")
        longest = max(calendar.monthrange(_A_LEAP_YEAR, each)[1] for each in read.months)
        if needs_both and min(days | nearest) > longest:
            raise ValueError("bad day-of-month")
        return cls(
            minutes=bytes(sorted(read.minutes)),
            hours=bytes(sorted(read.hours)),
            months=bytes(sorted(read.months)),
            days=tuple(days),
            nearest=tuple(nearest),
            weekdays=tuple(read.weekdays),
            needs_both=needs_both,
            is_periodic=minute.startswith("*") or hour.startswith("*"),
        )

    def latest(self, wall: datetime) -> datetime | None:
        """The last minute that matches, up to and including this one."""
        for day in self._days_back_from(wall.date()):
            until = (wall.hour, wall.minute) if day == wall.date() else (23, 59)
            if time := self._latest_time(*until):
                return datetime(day.year, day.month, day.day, *time, tzinfo=wall.tzinfo)
        return None

    def _latest_time(self, hour: int, minute: int) -> tuple[int, int] | None:
        if hour in self.hours and (passed := bisect.bisect_right(self.minutes, minute)):
            return hour, self.minutes[passed - 1]
        if earlier := bisect.bisect_left(self.hours, hour):
            return self.hours[earlier - 1], self.minutes[-1]
        return None

    def _days_back_from(self, today: date) -> Iterator[date]:
        for year in range(today.year, today.year - _YEARS_SEARCHED, -1):
            for month in reversed(self.months):
                if (year, month) <= (today.year, today.month):
                    for day in sorted(self.days_in(year, month), reverse=True):
                        if (year, month, day) <= (today.year, today.month, today.day):
                            yield date(year, month, day)

    def days_in(self, year: int, month: int) -> Collection[int]:
        opens_on, last = calendar.monthrange(year, month)
        by_date = set(self.days)
        by_date.update(_weekday_near(day, opens_on, last) for day in self.nearest if day <= last)
        if CronSim.LAST in by_date:
            by_date.add(last)
        if CronSim.LAST_WEEKDAY in by_date:
            by_date.add(_weekday_near(last, opens_on, last))
        by_weekday: set[int] = set()
        for each in self.weekdays:
            weekday, which = each if isinstance(each, tuple) else (each, 0)
            days = range(1 + (weekday - 1 - opens_on) % 7, last + 1, 7)
            if which:
                days = days[-1:] if which == CronSim.LAST else days[which - 1 : which]
            by_weekday.update(days)
        if self.needs_both:
            return by_date & by_weekday
        return by_weekday | by_date.intersection(range(1, last + 1))


def _fields(expression: str) -> list[str]:
    if len(expression) > _LONGEST:
        raise ValueError(f"it is longer than {_LONGEST} characters")
    if len(fields := expression.upper().replace("?", "*").split()) != 5:
        raise ValueError("it needs five fields: minute, hour, day of month, month, day of week")
    return fields


def _numbered(field: str, names: Sequence[str], *, first: int) -> str:
    for number, name in enumerate(names, first):
        field = field.replace(name, str(number)).replace(name[:3], str(number))
    return field


def _weekday_near(day: int, opens_on: int, last: int) -> int:
    """The Monday to Friday nearest to `day`, without leaving the month."""
    weekday = (opens_on + day - 1) % 7
    if weekday == calendar.SATURDAY:
        return day - 1 if day > 1 else day + 2
    if weekday == calendar.SUNDAY:
        return day + 1 if day < last else day - 2
    return day
