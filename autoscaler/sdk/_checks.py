"""Checks each field as a value is made, so that a bad one fails the call that made it.

Left alone, it would break whatever showed it later: the status, the metrics or a webhook.
"""

import numbers
from collections.abc import Callable
from typing import Any

import attrs

from autoscaler.sdk._errors import BadValue

# Floats, and so JSON's readers, hold every whole number up to here.
LARGEST_COUNT = 2**53
# From the year 1 to 9999, less a day at each end for time zones.
_EARLIEST, _LATEST = -62_135_510_400, 253_402_214_400
_LONGEST_TEXT = 8000

Check = Callable[[Any, str], Any]
"""Given a value and its name, returns it in its plain form, or raises BadValue."""


def checked(check: Check, default: object = attrs.NOTHING) -> Any:
    """A field. One whose default is None may be None, and None also stands for an empty text."""

    def convert(value: Any, owner: Any, field: Any) -> Any:
        if value is default or (value is None and default == ""):
            return default
        try:
            return check(value, field.name)
        except BadValue as error:
            raise BadValue(f"{type(owner).__name__}.{error}") from None

    converter = attrs.Converter(convert, takes_self=True, takes_field=True)
    return attrs.field(default=default, converter=converter)


def wrong(value: object, name: str, wanted: str) -> BadValue:
    """It names only the type, since the value may be a secret, or huge."""
    return BadValue(f"{name} must be {wanted}, not {type(value).__name__}")


def one_of(kind: type) -> Check:
    def check(value: object, name: str) -> object:
        if not isinstance(value, kind):
            raise wrong(value, name, f"of the type {kind.__name__}")
        return value

    return check


def whole(value: object, name: str) -> int:
    if type(value) is int:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise wrong(value, name, "an int")
    return int(value)


def count(value: object, name: str) -> int:
    if not 0 <= (number := whole(value, name)) <= LARGEST_COUNT:
        raise BadValue(f"{name} must be from 0 to {LARGEST_COUNT}")
    return number


def real(value: Any, name: str) -> float:
    if not hasattr(value, "__float__"):
        raise wrong(value, name, "a number")
    try:
        return float(value)
    except (OverflowError, TypeError, ValueError):
        raise BadValue(f"{name} must be a number that a float can hold") from None


def time(value: object, name: str) -> float:
    if not _EARLIEST <= (seconds := real(value, name)) <= _LATEST:
        raise BadValue(f"{name} must be in Unix seconds, not {seconds:g}")
    return seconds


def flag(value: object, name: str) -> bool:
    if value is not None and value not in (True, False):
        raise wrong(value, name, "True or False")
    return bool(value)


def text(value: object, name: str) -> str:
    """A long one is cut between words, which leaves a secret whole for the log to mask."""
    if not isinstance(value, str):
        raise wrong(value, name, "a str")
    if len(value) > _LONGEST_TEXT:
        value = value[: _LONGEST_TEXT - 4].rpartition(" ")[0] + " ..."
    return encodable(value)


def identifier(value: object, name: str) -> str:
    """Never altered, since it is handed back."""
    if (plain := text(value, name)) != value:
        raise BadValue(f"{name} must be valid Unicode of at most {_LONGEST_TEXT} characters")
    return plain


def encodable(words: str) -> str:
    """A plain str with no lone surrogate, which UTF-8 cannot hold."""
    return str.encode(words, errors="backslashreplace").decode()
