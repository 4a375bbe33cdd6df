"""How large one policy may be.

Policies are parsed and evaluated on the event loop that they all share. These limits are checked
before anything else reads a policy, and what reads it afterwards takes time in proportion.
"""

from collections.abc import Iterable, Mapping
from decimal import Decimal

from attrs import define

from autoscaler.config.document import Body, Item, Unknown, Value
from autoscaler.config.problems import Place
from autoscaler.decide.settings import parse_bool

MOST_CHARACTERS = 64 * 2**10
MOST_VALUES = 5_000
LONGEST_STRING = 16 * 2**10
LONGEST_NAME = 1024
MOST_PROBLEMS = 20
"""Of one policy's errors, and of its warnings, that are reported."""


class _TooLarge(Exception):
    pass


def within_limits(scaling: Body, names: Iterable[str]) -> Body:
    """The block itself, or if it is too large, a small one that is invalid and says why."""
    enabled = scaling.get("enabled")
    return refusal(scaling, names, scaling.place, enabled and enabled.value) or scaling


def refusal(
    scaling: Body | Mapping[str, object], names: Iterable[str], place: Place, enabled: object
) -> Body | None:
    """What stands in for a block that is too large, so that none of it stays in memory.

    `scaling` may be decoded JSON. `names` are the policy's own, or its job's and group's.
    """
    size = _Size(place)
    try:
        for name in names:
            size.add_name(name)
        size.add(scaling)
    except _TooLarge as error:
        # Switching a policy off must work whatever else is wrong with it.
        is_off = enabled is False or (isinstance(enabled, str) and parse_bool(enabled) is False)
        values: dict[str, Value] = {"enabled": not is_off, "min": "0", "max": "0"}
        values["policy"] = Unknown(str(error))
        return Body(tuple(Item(key, value, size.place) for key, value in values.items()), place)
    return None


@define
class _Size:
    place: Place
    """That of the value being counted."""
    _values: int = 0
    _characters: int = 0

    def add(self, whole: object) -> None:
        """It stops at the first limit, so the cost does not depend on how far past it that is."""
        self._count(values=1)
        waiting: list[tuple[str, object, Place]] = [("", whole, self.place)]
        while waiting:
            key, value, self.place = waiting.pop()
            if isinstance(value, Body):
                self._count(values=len(value.items))
                for item in value.items:
                    self._add_head(item)
                waiting += ((item.key, item.value, item.place) for item in reversed(value.items))
            elif isinstance(value, dict):
                self._count(values=len(value))
                for name in value:
                    self.add_name(name)
                waiting += ((name, each, self.place) for name, each in reversed(value.items()))
            elif isinstance(value, list | tuple):
                self._count(values=len(value))
                waiting += ((key, each, self.place) for each in reversed(value))
            elif isinstance(value, str | Decimal):
                self._add_text(key, str(value))

    def add_name(self, name: str) -> None:
        if len(name) > LONGEST_NAME:
            raise _TooLarge(_past(f"a name that begins {name[:20]!r}", len(name), LONGEST_NAME))
        self._count(characters=len(name))

    def _add_head(self, item: Item) -> None:
        self.place = item.place
        for name in (item.key, *(item.labels or ())):
            self.add_name(name)
        if item.labels is not None:
            # Nomad wraps a block, and each of its labels, in a list. What `validate` accepts in a
            # jobspec must be accepted in that form too.
            self._count(values=1 + 2 * len(item.labels))

    def _add_text(self, key: str, text: str) -> None:
        if len(text) > LONGEST_STRING:
            raise _TooLarge(_past(key[:80], len(text), LONGEST_STRING))
        self._count(characters=len(text))

    def _count(self, *, values: int = 0, characters: int = 0) -> None:
        self._values += values
        self._characters += characters
        if self._values > MOST_VALUES:
            raise _TooLarge(f"it has more than {MOST_VALUES:,} values, which is the limit")
        if self._characters > MOST_CHARACTERS:
            most = f"{MOST_CHARACTERS:,} characters"
            raise _TooLarge(f"its keys and values have more than {most}, which is the limit")


def _past(what: str, length: int, limit: int) -> str:
    return f"{what} has {length:,} characters, and the limit is {limit:,}"
