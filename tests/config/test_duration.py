import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.text.duration import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("1h30m", 5400),
        (".5s", 0.5),
        ("+1.s", 1),
        ("-2m", -120),
        ("1ms1us1ns", 0.001001001),
        ("5\u00b5s", 5e-6),
    ],
)
def test_valid(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("10", 'mean "10s"'),
        ("2d", 'mean "48h"'),
        ("", "such as"),
        ("1 s", "such as"),
        ("1s\n", "such as"),
        ("1e3s", "such as"),
        ("9999999h", "292 years"),
    ],
)
def test_invalid(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_duration(text)


@given(st.integers(-(10**10), 10**10))
def test_what_is_written_reads_back(millis):
    assert parse_duration(format_duration(millis / 1000)) == pytest.approx(millis / 1000, abs=1e-8)


@given(st.lists(st.tuples(st.integers(0, 999), st.sampled_from("smh")), min_size=1, max_size=5))
def test_parts_add_up(parts):
    expected = sum(amount * {"s": 1, "m": 60, "h": 3600}[unit] for amount, unit in parts)
    assert parse_duration("".join(f"{amount}{unit}" for amount, unit in parts)) == expected


@given(st.text("0123456789.+-smhnu\u00b5\u0661 ", max_size=12))
def test_any_text_gives_a_number_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        assert abs(parse_duration(text)) < 2**63 / 1e9
