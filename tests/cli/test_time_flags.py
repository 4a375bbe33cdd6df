import time
from datetime import datetime

import pytest

from autoscaler.cli import main
from autoscaler.cli.time_flags import moment

NOW = datetime.fromisoformat("2027-01-15T09:00:30+01:00").timestamp()


@pytest.fixture(autouse=True)
def _in_paris(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "past", "ahead"),
    [
        ("03:12", "01-15T02:12", "01-16T02:12"),
        (" 3:12 UTC", "01-15T03:12", "01-16T03:12"),
        ("23:00", "01-14T22:00", "01-15T22:00"),
        ("09:00", "01-15T08:00", "01-15T08:00"),
        ("90m", "01-15T06:30:30", "01-15T09:30:30"),
        ("2027-01-10", "01-09T23:00", "01-09T23:00"),
        ("2027-07-10 3:12", "07-10T01:12", "07-10T01:12"),
        ("2027-01-10 03:12:05 CET", "01-10T02:12:05", "01-10T02:12:05"),
        ("2027-01-10 03:12 -05:00", "01-10T08:12", "01-10T08:12"),
        ("2027-10-31 02:30:00 CET", "10-31T01:30", "10-31T01:30"),
        ("2027-10-31 02:30:00 CEST", "10-31T00:30", "10-31T00:30"),
        ("2027-01-10T03:12Z", "01-10T03:12", "01-10T03:12"),
    ],
)
def test_times_as_people_type_them(text, past, ahead):
    for is_ahead, expected in ((False, past), (True, ahead)):
        found = moment(ahead=is_ahead, now=lambda: NOW)(text)
        assert found == datetime.fromisoformat(f"2027-{expected}Z").timestamp()


@pytest.mark.parametrize(
    "text", ["", "12", "yesterday", "25:00", "01/02/2027", "03:12 PST", "0001-01-01"]
)
def test_what_is_ambiguous_or_no_time_is_refused(text):
    with pytest.raises(ValueError, match="must be"):
        moment(ahead=False)(text)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("pin web -for 1h", "give -count, -min or -max"),
        ("pin web -count 2", "give -for"),
        ("pin web -count 2 -min 1 -for 1h", "-count excludes"),
        ("pin web -min 3 -max 2 -for 1h", "greater than -max"),
        ("pin web -min 3 -for 1h -at=10m\tago", "-at must be a time"),
        ("history -at 1h -since 2h", "-at excludes"),
        ("history -since 1h -until 2h", "-since must be before"),
        ("history -file /no/such.db", "No such file"),
        ("report web", "it covers all policies"),
    ],
)
def test_a_mistake_is_named_before_anything_is_asked(capsys, arguments, error):
    assert (
        main.run("autoscaler", [each.replace("\t", " ") for each in arguments.split(" ")], None)
        == 1
    )
    assert error in capsys.readouterr().err
