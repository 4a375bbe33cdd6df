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
_MOST_RANGES = 24
_DAY_NAMES = ["SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY"]
_MONTH_NAMES = [
    *("JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE", "JULY", "AUGUST"),
    *("SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER"),
]
_MOST_DAYS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_NEAREST_WEEKDAY = re.compile(r"(0?[1-9]|[12][0-9]|3[01])W")
# The rarest day, a fifth Monday or the like in February, can be 40 years in coming.
_YEARS_SEARCHED = 41


@frozen(kw_only=True)
class Cron:
    """A parsed cron expression, which can find the last minute that it matched."""

    minutes: bytes
    hours: bytes
    months: bytes
    """Each of these three is in order."""
    days: tuple[int, ...]
    """Of the month, with cronsim's LAST and LAST_WEEKDAY."""
    nearest: tuple[int, ...]
    """The days of the month that stand for the nearest Monday to Friday."""
    weekdays: tuple[int | tuple[int, int], ...]
    """Sunday is 0 or 7. A pair also says which one of the month, or cronsim's LAST.

    A day matches if any of these three has it.
    """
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
        days, weekdays = read.days if plain else set(), read.weekdays
        # A field that is unrestricted leaves it to the other. Debian takes `*/2` for that, and
        # here only a bare star is.
        if "*" in weekday.split(","):
            weekdays = set()
            if min(days | nearest) > max(_MOST_DAYS[each - 1] for each in read.months):
                raise ValueError("bad day-of-month")
        elif "*" in terms:
            days, nearest = set(), set()
        return cls(
            minutes=bytes(sorted(read.minutes)),
            hours=bytes(sorted(read.hours)),
            months=bytes(sorted(read.months)),
            days=tuple(days),
            nearest=tuple(nearest),
            weekdays=tuple(weekdays),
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
        found = set(self.days)
        found.update(_weekday_near(day, opens_on, last) for day in self.nearest if day <= last)
        if CronSim.LAST in found:
            found.add(last)
        if CronSim.LAST_WEEKDAY in found:
            found.add(_weekday_near(last, opens_on, last))
        for each in self.weekdays:
            weekday, which = each if isinstance(each, tuple) else (each, 0)
            days = range(1 + (weekday - 1 - opens_on) % 7, last + 1, 7)
            if which:
                days = days[-1:] if which == CronSim.LAST else days[which - 1 : which]
            found.update(days)
        return [day for day in found if 1 <= day <= last]


def _fields(expression: str) -> list[str]:
    if len(expression) > _LONGEST:
        raise ValueError(f"it is longer than {_LONGEST} characters")
    if len(fields := expression.upper().replace("?", "*").split()) != 5:
        raise ValueError("it needs five fields: minute, hour, day of month, month, day of week")
    # Each is expanded to all its values.
    if sum(map("".join(fields).count, "*-/")) > _MOST_RANGES:
        raise ValueError(f"it has more than {_MOST_RANGES} stars, ranges and steps")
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
