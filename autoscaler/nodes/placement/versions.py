"""The `version` and `semver` operators, which differ from each other and from Python's rules."""

import operator
import re
from typing import NamedTuple

_LONGEST = 200
_VERSION = re.compile(r"v?([0-9]+(?:\.[0-9]+)*)(?:-?([0-9A-Za-z~.-]+))?(?:\+[0-9A-Za-z~.-]+)?")
_TERM = re.compile(r"\s*(~>|[<>!]=|[<>=]|)\s*(\S+)\s*")
_COMPARE = {
    "": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "~>": operator.ge,
}


class _Version(NamedTuple):
    numbers: tuple[int, ...]
    prerelease: str

    def padded(self, length: int) -> tuple[int, ...]:
        return self.numbers + (0,) * (length - len(self.numbers))

    def rank(self, length: int) -> tuple[object, ...]:
        """A prerelease comes before its release, and its numbers before its words."""
        parts = self.prerelease.split(".")
        ranked = [(0, int(each), "") if each.isdecimal() else (1, 0, each) for each in parts]
        return self.padded(length), not self.prerelease, ranked


def satisfies(version: str, terms: str, *, semver: bool) -> bool | None:
    """None if either is not understood."""
    if max(len(version), len(terms)) > _LONGEST or (has := _parse(version)) is None:
        return None
    verdicts = [_meets(has, term, semver) for term in terms.split(",")]
    return None if None in verdicts else all(verdicts)


def _meets(has: _Version, term: str, semver: bool) -> bool | None:
    found = _TERM.fullmatch(term)
    if not found or (bound := _parse(found[2])) is None or (semver and found[1] == "~>"):
        return None
    sign, length = found[1], max(len(has.numbers), len(bound.numbers))
    if not semver and sign not in ("", "=", "!="):
        # With `version`, a prerelease is in a range only if the bound is one of the same release.
        same_release = has.padded(length) == bound.padded(length)
        if has.prerelease and not (bound.prerelease and same_release):
            return False
        fixed = bound.numbers[:-1]
        moved = has.padded(length)[: len(fixed)] != fixed
        if sign == "~>" and (moved or (bound.prerelease and not has.prerelease)):
            return False
    return bool(_COMPARE[sign](has.rank(length), bound.rank(length)))


def _parse(text: str) -> _Version | None:
    found = _VERSION.fullmatch(text)
    # A dot cannot begin a prerelease, so the numbers were not all numbers.
    if not found or (found[2] or "").startswith("."):
        return None
    return _Version(tuple(map(int, found[1].split("."))), found[2] or "")
