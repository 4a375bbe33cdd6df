"""Durations as Go writes them: `1h30m`, `.5s`, `0`."""

import math
import re

_NANOS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6, "s": 10**9}
_NANOS |= {"m": 60 * 10**9, "h": 3600 * 10**9}
_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_NANOS)})")
_WHOLE = re.compile(rf"[+-]?(0|({_PART.pattern})+)")


def parse_duration(text: str) -> float:
    """Return seconds, or raise ValueError with the cause."""
    if len(text) > 100 or not _WHOLE.fullmatch(text):
        raise ValueError(f'must be a duration such as "30s" or "1h30m"{_hint(text)}')
    nanos = sum(_nanos(amount, unit) for amount, unit in _PART.findall(text))
    if nanos >= 2**63:
        raise ValueError("must be shorter than 292 years")
    return (-nanos if text.startswith("-") else nanos) / 10**9


def format_duration(seconds: float) -> str:
    whole, nanos = divmod(round(abs(seconds) * 10**9), 10**9)
    hours, minutes, rest = whole // 3600, whole // 60 % 60, whole % 60
    text = (f"{hours}h" if hours else "") + (f"{minutes}m" if minutes else "")
    if rest or nanos or not text:
        text += f"{rest}.{nanos:09}".rstrip("0").rstrip(".") + "s"
    return f"-{text}" if seconds < 0 else text


def _nanos(amount: str, unit: str) -> int:
    whole, _, fraction = amount.partition(".")
    return int(whole + fraction) * _NANOS[unit] // int(10 ** len(fraction))


def _hint(text: str) -> str:
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", text):
        return f'; {text} has no unit, did you mean "{text}s"?'
    if re.fullmatch(r"[0-9]{1,6}d", text):
        return f'; there is no unit for days, did you mean "{int(text[:-1]) * 24}h"?'
    return f", not {text[:40]!r}"


def span(seconds: float) -> str:
    """A short duration for a message, rounded up, such as "90s" or "7m"."""
    whole = math.ceil(round(seconds, 3))
    if whole % 3600 == 0 and whole:
        return f"{whole // 3600}h"
    return (
        f"{math.ceil(whole / 60)}m"
        if whole > 300 or (whole % 60 == 0 and whole > 60)
        else f"{whole}s"
    )
