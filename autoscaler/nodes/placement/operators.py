"""Nomad's constraint operators. Each answers True, False, or None if it cannot tell."""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

from autoscaler.nodes.placement import versions

EQUAL = ("=", "==", "is")
UNEQUAL = ("!=", "not")
ORDER: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_LONGEST_PATTERN = 2000
_PATTERN_MEMORY = 256 * 1024


def holds(left: str | None, operand: str, right: str | None) -> bool | None:
    """None stands for an attribute that the node does not have."""
    if operand in ("is_set", "is_not_set"):
        return (left is not None) == (operand == "is_set")
    if operand in UNEQUAL:
        return (left or "") != (right or "")
    if left is None or right is None:
        return False
    if operand in EQUAL:
        return left == right
    if operand in ORDER:
        return _in_order(left, ORDER[operand], right)
    if operand in ("set_contains", "set_contains_all", "set_contains_any"):
        has, wants = ({each.strip() for each in text.split(",")} for text in (left, right))
        return bool(has & wants) if operand == "set_contains_any" else wants <= has
    if operand in ("version", "semver"):
        return versions.satisfies(left, right, semver=operand == "semver")
    if operand == "regexp" and len(right) <= _LONGEST_PATTERN and (pattern := _compiled(right)):
        return pattern.search(left.encode(errors="replace")) is not None
    return None


def glob(pattern: str, text: str) -> bool:
    first, *rest = pattern.split("*")
    if not rest or not text.startswith(first):
        return pattern == text
    text = text.removeprefix(first)
    for part in rest[:-1]:
        _, found, text = text.partition(part) if part else ("", "*", text)
        if not found:
            return False
    return text.endswith(rest[-1])


def _in_order(left: str, compare: Callable[[Any, Any], bool], right: str) -> bool:
    for form, number in ((_INTEGER, int), (_DECIMAL, float)):
        if form.fullmatch(left) and form.fullmatch(right):
            return compare(number(left), number(right))
    return compare(left, right)


@functools.lru_cache(maxsize=16)
def _compiled(pattern: str) -> Any:
    import re2  # Go's syntax, and its promise of linear time.

    options = re2.Options()
    options.log_errors, options.max_mem = False, _PATTERN_MEMORY
    try:
        return re2.compile(pattern.encode(errors="replace"), options)
    except re2.error:
        return None
