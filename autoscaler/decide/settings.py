"""Reads typed values from the string maps that configure plugins."""

import math
import re

from autoscaler.sdk import Config, PluginError
from autoscaler.text.duration import parse_duration

_TRUE = {"1", "t", "T", "true", "True", "TRUE"}
_FALSE = {"0", "f", "F", "false", "False", "FALSE"}
_INTEGER = re.compile(r"([+-]?[0-9]{1,18})(\.0*)?")
_NUMBER = re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)", re.I)


class BadSetting(PluginError):
    """A key of a plugin's config that is missing or invalid."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(f"{key} {cause}")
        self.key = key


def parse_bool(text: str) -> bool | None:
    """Accept the spellings that Go programs do."""
    return True if text in _TRUE else False if text in _FALSE else None


def parse_int(text: str) -> int | None:
    """The text "2.0" is whole, as it would be without its quotes."""
    return int(match[1]) if (match := _INTEGER.fullmatch(text)) else None


def flag(config: Config, key: str, *, default: bool = False) -> bool:
    value = parse_bool(config.get(key) or str(default))
    if value is None:
        raise BadSetting(key, "must be true or false")
    return value


def integer(config: Config, key: str, *, least: int | None = None) -> int | None:
    if not (text := config.get(key)):
        return None
    value = parse_int(text)
    if value is None:
        raise BadSetting(key, f"must be a whole number, not {text[:40]!r}")
    if least is not None and value < least:
        raise BadSetting(key, f"must be at least {least}, not {value}")
    return value


def number(config: Config, key: str, *, infinite: bool = False) -> float | None:
    if not (text := config.get(key)):
        return None
    if not _NUMBER.fullmatch(text) or not (infinite or math.isfinite(float(text))):
        raise BadSetting(key, f"must be a number, not {text[:40]!r}")
    return float(text)


def required(key: str) -> BadSetting:
    return BadSetting(key, "is required")


def text(config: Config, key: str) -> str:
    """One that is required."""
    if not config.get(key):
        raise required(key)
    return config[key]


def duration(config: Config, key: str, default: float) -> float:
    try:
        return parse_duration(config[key]) if config.get(key) else default
    except ValueError as error:
        raise BadSetting(key, str(error)) from None
