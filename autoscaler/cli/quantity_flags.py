"""Flags that hold a span of time or a percentage."""

import re

import click

from autoscaler.text.duration import parse_duration

_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"


def span(name: str, text: str, forms: str = "a duration such as 90m, 36h or 14d") -> float:
    """Seconds. Unlike a config's durations, it may begin with days."""
    days = re.match(rf"({_NUMBER})d(?![+-])", text)
    rest = (text[days.end() :] or "0") if days else text
    try:
        seconds = parse_duration(rest) + (float(days[1]) * 86_400 if days else 0)
    except ValueError:
        seconds = 0
    if seconds <= 0:
        raise click.UsageError(f"-{name} must be {forms}, not {text[:40]!r}")
    return seconds


def share(name: str, text: str) -> float:
    """The sign is required, since a bare 0.5 could mean a half or half a percent."""
    if not re.fullmatch(rf"{_NUMBER}%", text) or float(text[:-1]) >= 100:
        raise click.UsageError(
            f"-{name} must be a percentage below 100, such as 1% or 0.5%, not {text[:40]!r}"
        )
    return round(float(text[:-1]) / 100, 12)
