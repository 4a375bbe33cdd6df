from datetime import UTC, date, datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.decide.cron import Cron
from autoscaler.decide.schedule import Schedule


def at(text):
    return datetime.fromisoformat(f"{text}Z").timestamp()


@pytest.mark.parametrize(
    "schedule", [Schedule("0 9 * * *", "0 17 * * *"), Schedule("0 9 * * *", duration=8 * 3600)]
)
@pytest.mark.parametrize(
    ("time", "is_open"),
    [("08:59:59.9", False), ("09:00:00", True), ("16:59:59.9", True), ("17:00:00", False)],
)
def test_a_window_includes_its_start_and_not_its_end(schedule, time, is_open):
    assert schedule.is_open(at(f"2027-05-03T{time}")) == is_open


def test_a_window_may_span_a_weekend():
    weekend = Schedule("0 18 * * fri", "0 6 * * Monday")
    assert [weekend.is_open(at(f"2027-05-0{day}T12:00")) for day in (1, 2, 3)] == [
        True,
        True,
        False,
    ]


def test_a_start_that_is_also_an_end_is_closed():
    assert not Schedule("0 9 * * *", "0 9 * * *").is_open(at("2027-05-03T10:00"))


# May 2027 begins on a Saturday and ends on a Monday.
@pytest.mark.parametrize(
    ("fields", "days"),
    [
        ("L * ?", [31]),
        ("LW may *", [31]),
        ("1W * *", [3]),
        ("15W,16W,20 * *", [14, 17, 20]),
        ("? * 5L", [28]),
        ("* * FRIL", [28]),
        ("* * fri#2", [14]),
        ("* * 7", [2, 9, 16, 23, 30]),
        ("* * 0", [2, 9, 16, 23, 30]),
        ("* * SAT-SUN", [1, 2, 8, 9, 15, 16, 22, 23, 29, 30]),
        ("4 * MON", [3, 4, 10, 17, 24, 31]),
        ("*/14 * MON", [1, 3, 10, 15, 17, 24, 29, 31]),
        ("* June *", []),
    ],
)
def test_days(fields, days):
    schedule = Schedule(f"0 0 {fields}", duration=3600)
    month = (date(2027, 5, 1) + timedelta(n) for n in range(31))
    assert [day.day for day in month if schedule.is_open(at(f"{day}T00:30"))] == days


@pytest.mark.parametrize(
    "text", ["@daily", "0 0 0 * * *", "61 * * * *", "0 0 32W * *", "0 0 30 2 *", "a b c d e"]
)
def test_bad_expressions(text):
    with pytest.raises(ValueError, match=r"five fields|bad "):
        Cron.parse(text)


@pytest.mark.parametrize("days", ["31W 2,4,6,9,11 *", "30W,31 feb ?", "31 4 *"])
def test_a_day_that_never_comes_is_refused(days):
    with pytest.raises(ValueError, match="bad day-of-month"):
        Cron.parse(f"0 0 {days}")


def test_an_expression_has_only_so_many_ranges():
    Cron.parse(f"{','.join(map(str, range(60)))} 0-5,7-9,11-15/2 1-7,15-21 */2 1-5")
    with pytest.raises(ValueError, match="more than 24 stars, ranges and steps"):
        Cron.parse(f"{'*,' * 100}0 0 1 1 1")


def test_the_rarest_day_is_found_in_a_few_steps_and_once_a_minute(monkeypatch):
    searched, days_in = [], Cron.days_in
    monkeypatch.setattr(Cron, "days_in", lambda *given: searched.append(1) or days_in(*given))
    # The last was in 2072, since 2100 is no leap year.
    schedule = Schedule("0 0 * 2 MON#5", duration=41 * 365 * 86_400)
    assert all(schedule.is_open(at(f"2112-02-28T00:00:{second:02}")) for second in range(60))
    assert len(searched) == 41


@given(
    st.tuples(
        st.sampled_from(["*", "0", "*/7", "15,45", "59"]),
        st.sampled_from(["*", "0", "1-3", "*/5", "23"]),
        st.sampled_from(["*", "1", "L", "LW", "29", "5-9"]),
        st.sampled_from(["*", "2", "3,11", "*/3"]),
        st.sampled_from(["*", "0", "7", "1#5", "5L", "1-5"]),
    ).map(" ".join),
    st.datetimes(datetime(2020, 1, 1), datetime(2090, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
)
def test_the_search_finds_what_cronsims_does(expression, time):
    time = time.replace(second=1, microsecond=0)
    assert Cron.parse(expression).latest(time) == next(CronSim(expression, time, reverse=True))


def openings(schedule, first, hours=30):
    """The spans, in UTC, for which it is open."""
    minutes = [at(first) + 60 * minute for minute in range(60 * hours)]
    spans = (list(run) for is_open, run in groupby(minutes, schedule.is_open) if is_open)
    return [f"{datetime.fromtimestamp(run[0], UTC):%d %H:%M} +{len(run)}m" for run in spans]


# New York goes from 02:00 to 03:00 at 07:00 UTC on 14 March 2027, and from 02:00 back to 01:00 at
# 06:00 UTC on 7 November. Lord Howe goes back by half an hour at 15:00 UTC on 3 April.
@pytest.mark.parametrize(
    ("zone", "start", "end", "first", "expected"),
    [
        (
            "America/New_York",
            "0 9 * * *",
            "0 17 * * *",
            "2027-03-13T12:00",
            ["13 14:00 +480m", "14 13:00 +300m"],
        ),
        ("America/New_York", "0 22 * * *", "0 6 * * *", "2027-03-13T12:00", ["14 03:00 +420m"]),
        ("America/New_York", "0 22 * * *", "0 6 * * *", "2027-11-06T12:00", ["07 02:00 +540m"]),
        ("America/New_York", "30 2 * * *", "15 3 * * *", "2027-03-13T12:00", ["14 07:00 +15m"]),
        ("America/New_York", "30 1 * * *", "45 1 * * *", "2027-11-06T12:00", ["07 05:30 +15m"]),
        ("America/New_York", "30 1 * * *", "0 3 * * *", "2027-11-06T12:00", ["07 05:30 +150m"]),
        ("Australia/Lord_Howe", "45 1 * * *", "0 3 * * *", "2027-04-03T00:00", ["03 14:45 +105m"]),
        ("Asia/Kolkata", "0 0 * * MON", "0 1 * * MON", "2027-05-02T00:00", ["02 18:30 +60m"]),
    ],
)
def test_a_time_of_day_comes_once_across_a_change_of_the_clocks(zone, start, end, first, expected):
    assert openings(Schedule(start, end, timezone=ZoneInfo(zone)), first) == expected


@pytest.mark.parametrize("first", ["2027-03-14T04:00", "2027-11-07T04:00"])
def test_an_hourly_window_opens_in_every_real_hour(first):
    hourly = Schedule("0 * * * *", duration=600, timezone=ZoneInfo("America/New_York"))
    assert [each[3:] for each in openings(hourly, first, 5)] == [
        f"0{h}:00 +10m" for h in range(4, 9)
    ]


def test_an_end_that_the_clocks_skip_does_not_close_the_start_that_follows_it():
    all_but_an_hour = Schedule("0 3 * * *", "0 2 * * *", timezone=ZoneInfo("Europe/Paris"))
    assert all_but_an_hour.is_open(datetime.fromisoformat("2026-03-29T12:00Z").timestamp())
