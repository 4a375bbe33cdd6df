"""Checks each field as a value is made, so that a bad one fails the call that made it.

Left alone, it would break whatever showed it later: the status, the metrics or a webhook.
"""

import json
import numbers
import typing
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import attrs

from autoscaler.sdk._errors import BadValue

# Floats, and so JSON's readers, hold every whole number up to here.
LARGEST_COUNT = 2**53
# From the year 1 to 9999, less a day at each end for time zones.
_EARLIEST, _LATEST = -62_135_510_400, 253_402_214_400
_LONGEST_TEXT = 8000
_LARGEST_JSON = 2**16

Check = Callable[[Any, str], Any]
"""Given a value and its name, returns it in its plain form, or raises BadValue."""


def checked(owner: type, fields: "list[attrs.Attribute[Any]]") -> "list[attrs.Attribute[Any]]":
    """A `field_transformer` that gives each field the check that its annotation calls for."""

    def converter(field: "attrs.Attribute[Any]") -> Callable[[Any], Any]:
        check, name = _check_for(field.type), f"{owner.__name__}.{field.name}"
        default = field.default
        if default is None or default == "":
            return lambda value: (
                default if value is None or value is default else check(value, name)
            )
        return lambda value: value if value is default else check(value, name)

    return [each.evolve(converter=converter(each)) for each in fields]


def _check_for(kind: Any) -> Check:
    if type(None) in typing.get_args(kind):
        return _check_for(typing.get_args(kind)[0])
    if typing.get_origin(kind) is Annotated:
        check: Check = kind.__metadata__[0]
        return check
    plain: dict[type, Check] = {str: text, bool: flag}
    return plain.get(kind) or one_of(kind)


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
        raise BadValue(f"{name} must be >= 0 and <= {LARGEST_COUNT}")
    return number


def capped(value: object, name: str) -> int:
    """For a count that is only asked for. The policy's limits cap it further."""
    return max(-LARGEST_COUNT, min(whole(value, name), LARGEST_COUNT))


def real(value: Any, name: str) -> float:
    if not hasattr(value, "__float__"):
        raise wrong(value, name, "a number")
    try:
        return float(value)
    except (OverflowError, TypeError, ValueError):
        raise BadValue(f"{name} must be a number that a float can hold") from None


def share(value: object, name: str) -> float:
    if not 0 <= (number := real(value, name)) <= 1:
        raise BadValue(f"{name} must be from 0 to 1, not {number:g}")
    return number


def time(value: object, name: str) -> float:
    if not _EARLIEST <= (seconds := real(value, name)) <= _LATEST:
        raise BadValue(f"{name} must be in Unix seconds, not {seconds:g}")
    return seconds


def seconds(value: object, name: str) -> float:
    if not 0 <= (length := real(value, name)) <= _LATEST:
        raise BadValue(f"{name} must be a number of seconds, not {length:g}")
    return length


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


def opaque(value: object, name: str) -> object:
    return value


def sequence(value: object, name: str) -> tuple[Any, ...]:
    if type(value) is not tuple and not isinstance(value, Iterable):
        raise wrong(value, name, "a tuple")
    return tuple(value)


def json_object(value: Any, name: str) -> object:
    """A copy. What JSON cannot hold fails here, and not in a write."""
    if value == {}:
        return {}
    try:
        encoded = json.dumps(dict(value), allow_nan=False)
        if len(encoded) <= _LARGEST_JSON:
            return json.loads(encoded)
        cause = f"it is over {_LARGEST_JSON >> 10} KiB"
    except (TypeError, ValueError, RecursionError) as error:
        cause = str(error)
    raise BadValue(f"{name} must be a mapping that JSON can hold: {cause}")


def encodable(words: str) -> str:
    """A plain str with no lone surrogate, which UTF-8 cannot hold."""
    if type(words) is str and words.isascii():
        return words
    return str.encode(words, errors="backslashreplace").decode()


Count = Annotated[int, count]
Time = Annotated[float, time]
