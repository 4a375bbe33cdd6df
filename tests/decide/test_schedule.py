from datetime import date, datetime, timedelta

import pytest

from autoscaler.decide.schedule import Schedule, check_cron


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
        check_cron(text)
