"""One shape for HCL files, JSON files and the policies that Nomad's API returns."""

import contextlib
import functools
import json
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import TypeAlias

from attrs import field, frozen

from autoscaler.config.problems import Place
from autoscaler.text.sharing import shared

MAX_DEPTH = 64
TOO_DEEP = f"this is nested more than {MAX_DEPTH} levels deep"


@frozen
class Unknown:
    """An expression with no value here. It is a problem only if something reads it."""

    cause: str
    deferred: bool = False
    """It needs a variable or function that Nomad may supply, so it is not wrong in a jobspec."""


@frozen
class Expression:
    """What was written for a value that is more than a literal."""

    text: str
    inputs: tuple[str, ...]
    """The variables that decide it, as `var.x`, and the locals that no variable decides."""

    @property
    def brief(self) -> str:
        """On one line."""
        return " ".join(self.text.split())


@frozen
class Item:
    """One attribute or block of a document, with its position."""

    key: str
    value: "Value"
    place: Place
    labels: tuple[str, ...] | None = None
    """None for an attribute or a JSON member, and a tuple for an HCL block."""
    expression: Expression | None = field(default=None, eq=False, repr=False)
    """Kept only within a job's `scaling` block."""


@frozen
class Body:
    """A block's contents, or an object."""

    items: tuple[Item, ...]
    place: Place

    @functools.cached_property
    def _by_key(self) -> dict[str, list[Item]]:
        index: dict[str, list[Item]] = {}
        for item in self.items:
            index.setdefault(item.key, []).append(item)
        return index

    def all(self, key: str) -> Sequence[Item]:
        # Bodies stay in memory, and most are too small to be worth an index.
        if len(self.items) > 32:
            return self._by_key.get(key, ())
        return [item for item in self.items if item.key == key]

    def get(self, key: str) -> Item | None:
        return items[-1] if (items := self.all(key)) else None

    def text(self, key: str) -> str:
        """Empty unless it is a string, a number or a boolean. It reports nothing."""
        return ((item := self.get(key)) and as_text(item.value)) or ""

    def place_of(self, key: str) -> Place:
        return item.place if (item := self.get(key)) else self.place


Value: TypeAlias = str | Decimal | bool | tuple["Value", ...] | Body | Unknown | None


def as_text(value: Value) -> str | None:
    """A primitive as a string, with numbers as plain decimals. None for anything else."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Decimal):
        text = f"{value:f}" if value else "0"
        return text.rstrip("0").rstrip(".") if "." in text else text
    return value if isinstance(value, str) else None


def as_number(value: Decimal) -> Decimal | Unknown:
    """Refuse what would take a gigabyte to write out, such as 1e999999999."""
    if not value.is_finite() or (value and abs(value.adjusted()) > 308):
        return Unknown("the number is out of range")
    return value


def first_unknown(items: Iterable[Item]) -> tuple[Item, Unknown] | None:
    """The innermost item that holds an expression with no value."""

    def within(item: Item, value: Value) -> tuple[Item, Unknown] | None:
        if isinstance(value, tuple):
            return next(filter(None, (within(item, each) for each in value)), None)
        if isinstance(value, Body):
            return first_unknown(value.items)
        return (item, value) if isinstance(value, Unknown) else None

    return next(filter(None, (within(item, item.value) for item in items)), None)


def from_json(data: object, place: Place, depth: int = 0) -> Value:
    """Convert decoded JSON that has no positions of its own."""
    if depth > MAX_DEPTH:
        return Unknown(TOO_DEEP)
    if isinstance(data, dict):
        items = (
            Item(shared(key), from_json(v, place, depth + 1), place) for key, v in data.items()
        )
        return Body(tuple(items), place)
    if isinstance(data, list):
        return tuple(from_json(element, place, depth + 1) for element in data)
    if isinstance(data, str):
        return shared(data)
    if data is None or isinstance(data, bool):
        return data
    return as_number(Decimal(repr(data)))


@frozen(weakref_slot=False)
class Packed:
    """An object that is kept as JSON, at a tenth of a Body's size."""

    _text: str
    _place: Place

    @classmethod
    def of(cls, data: dict[str, object], place: Place) -> "Packed | Body":
        """One that may be too deep to decode again stays a Body."""
        with contextlib.suppress(RecursionError):
            text = json.dumps(data, separators=(",", ":"))
            if text.count("[") + text.count("{") <= 4 * MAX_DEPTH:
                return cls(text, place)
        return _as_body(data, place)

    def unpack(self) -> Body:
        return _as_body(json.loads(self._text), self._place)


def _as_body(data: object, place: Place) -> Body:
    body = from_json(data, place)
    assert isinstance(body, Body)
    return body
