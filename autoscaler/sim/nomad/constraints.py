"""Nomad's constraint operators that compare two values. None is a value that is not set."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

DISTINCT = ("distinct_hosts", "distinct_property")
"""These two look at other allocations, and not only at the node."""
UNARY = ("is_set", "is_not_set")

_ORDERS: Mapping[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_VERSION = re.compile(r"v?(\d{1,18}(?:\.\d{1,18})*)(?:-?([A-Za-z0-9][\w.-]*))??(?:\+[\w.-]+)?")
_CLAUSE = re.compile(r"\s*(~>|[<>!]=|[<>=]|)\s*(\S+)\s*")


class _Version(NamedTuple):
    numbers: tuple[int, ...]
    """As many as were written."""
    prerelease: str

    @property
    def padded(self) -> tuple[int, ...]:
        return self.numbers + (0,) * (8 - len(self.numbers))

    @property
    def rank(self) -> tuple[object, ...]:
        """A prerelease comes before its release, and in it numbers come before words."""
        parts = [
            (0, int(p), "") if p.isdecimal() else (1, 0, p) for p in self.prerelease.split(".")
        ]
        return self.padded, not self.prerelease, parts


def holds(operand: str, left: str | None, right: str | None) -> bool:
    if operand in ("!=", "not"):
        return left != right
    if operand in UNARY:
        return (left is not None) == (operand == "is_set")
    compare = _BINARY.get(operand)
    return compare is not None and left is not None and right is not None and compare(left, right)


def fault_in(operand: str, right: str) -> str:
    """Why Nomad would refuse a job with this constraint, if it would."""
    if operand == "regexp":
        try:
            re.compile(right)
        except (re.error, OverflowError, RecursionError) as error:
            return f"is not a regular expression: {error}"
    if operand in ("version", "semver") and _clauses(right, semver=operand == "semver") is None:
        return 'must be like ">= 1.2, < 2.0"'
    if operand == "distinct_property" and not re.fullmatch(r"([1-9][0-9]{0,8})?", right):
        return "must be how many allocations may share a value, at least 1"
    return ""


def _ordered(compare: Callable[[Any, Any], bool]) -> Callable[[str, str], bool]:
    def check(left: str, right: str) -> bool:
        for number in (int, float):
            try:
                return compare(number(left), number(right))
            except ValueError:
                continue
        return compare(left, right)

    return check


def _members(text: str) -> set[str]:
    return {each.strip() for each in text.split(",")}


def _matches(left: str, right: str) -> bool:
    return not fault_in("regexp", right) and re.search(right, left) is not None


def _version(text: str) -> _Version | None:
    match = _VERSION.fullmatch(text)
    return _Version(tuple(map(int, match[1].split("."))), match[2] or "") if match else None


def _clauses(text: str, *, semver: bool) -> list[tuple[str, _Version]] | None:
    found = []
    for match in map(_CLAUSE.fullmatch, text.split(",")):
        if not match or not (version := _version(match[2])) or (semver and match[1] == "~>"):
            return None
        found.append((match[1] or "=", version))
    return found


def _in_range(left: str, right: str, *, semver: bool) -> bool:
    have, clauses = _version(left), _clauses(right, semver=semver)
    if have is None or clauses is None:
        return False
    return all(_meets(have, sign, want, semver=semver) for sign, want in clauses)


def _meets(have: _Version, sign: str, want: _Version, *, semver: bool) -> bool:
    if sign in ("=", "!="):
        return (have.rank == want.rank) == (sign == "=")
    # For `version`, a prerelease is in no range but one that names a prerelease of the same number.
    if not semver and have.prerelease and not (want.prerelease and have.padded == want.padded):
        return False
    if sign != "~>":
        return _ORDERS[sign](have.rank, want.rank)
    fixed = want.numbers[:-1]
    alike = bool(have.prerelease) == bool(want.prerelease)
    return alike and have.padded[: len(fixed)] == fixed and _ORDERS[">="](have.rank, want.rank)


_BINARY: Mapping[str, Callable[[str, str], bool]] = {
    **dict.fromkeys(("=", "==", "is"), operator.eq),
    **{sign: _ordered(compare) for sign, compare in _ORDERS.items()},
    **dict.fromkeys(("set_contains", "set_contains_all"), lambda a, b: _members(a) >= _members(b)),
    "set_contains_any": lambda left, right: bool(_members(left) & _members(right)),
    "regexp": _matches,
    "version": lambda left, right: _in_range(left, right, semver=False),
    "semver": lambda left, right: _in_range(left, right, semver=True),
}
OPERATORS = (*_BINARY, "!=", "not", *UNARY, *DISTINCT)
