"""Typed access to a block, which notes each problem and carries on."""

import enum
from collections.abc import Callable, Collection, Iterator
from decimal import Decimal
from typing import ParamSpec, TypeVar

from attrs import evolve, frozen

from autoscaler.config.document import Body, Item, Unknown, Value, as_text
from autoscaler.config.problems import Place, Problem, Problems, suggest
from autoscaler.decide import settings
from autoscaler.decide.settings import parse_bool, parse_int

P = ParamSpec("P")
T = TypeVar("T")


class Dialect(enum.Enum):
    """The kind of document, which decides how strictly a block is read."""

    HCL = enum.auto()
    JSON = enum.auto()
    """Objects stand for blocks."""
    JOBSPEC = enum.auto()
    """Objects stand for blocks, unknown keys only warn, and variables may be unknown."""


@frozen
class Reader:
    """A block with typed getters. Each returns None for a key that is absent, null or wrong."""

    body: Body
    problems: Problems
    dialect: Dialect
    path: str = ""
    label: str = ""

    def error(self, key: str, message: str) -> None:
        self.problems.error(self.body.place_of(key), self._within(message))

    def warn(self, key: str, message: str) -> None:
        self.problems.warn(self.body.place_of(key), self._within(message))

    def disable(self, key: str, why: str) -> None:
        message = self._within(f"the policy is not run: {why}")
        self.problems.add(Problem(self.body.place_of(key), message, is_error=False, disables=True))

    def attempt(self, parse: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """Call a parser of settings, and note the BadSetting that it may raise."""
        try:
            return parse(*args, **kwargs)
        except settings.BadSetting as error:
            self.error(error.key, str(error))
            return None

    def has(self, key: str) -> bool:
        return (item := self.body.get(key)) is not None and item.value is not None

    def is_deferred(self, key: str) -> bool:
        """Whether only Nomad can tell what the key is."""
        return any(isinstance(item.value, Unknown) for item in self.body.all(key))

    def require(self, key: str) -> None:
        if not self.has(key):
            self.error(key, f"{key} is required")

    def names(self) -> list[str]:
        return list(dict.fromkeys(item.key for item in self.body.items))

    def allow(self, known: Collection[str], *, strict: bool | None = None) -> None:
        if strict is None:
            strict = self.dialect is not Dialect.JOBSPEC
        known = dict.fromkeys(known)
        for item in self.body.items:
            if item.key == "dynamic" and item.labels and self.dialect is Dialect.JOBSPEC:
                message = "Nomad expands no dynamic block in a policy, so this one has no effect"
                self.problems.error(item.place, self._within(message))
            elif item.key not in known and self.problems.takes(is_error=strict):
                what = f'unknown {"key" if item.labels is None else "block"} "{item.key[:80]}"'
                report = self.problems.error if strict else self.problems.warn
                effect = "" if strict else " has no effect"
                report(item.place, self._within(what + effect + suggest(item.key, known)))

    def value(self, key: str) -> Value:
        items = self.body.all(key)
        if not items:
            return None
        if len(items) > 1:
            self.error(key, f"{key} is set twice; the first is at {items[0].place}")
        if items[-1].labels is not None:
            self.error(key, f'{key} is an attribute, not a block: write "{key} = ..."')
            return None
        return self._known(items[-1])

    def text(self, key: str) -> str | None:
        value = self.value(key)
        if value is not None and as_text(value) is None:
            self.error(key, f"{key} must be a string, number or boolean")
        return as_text(value)

    def flag(self, key: str) -> bool | None:
        if (text := self.text(key)) is None:
            return None
        if (value := parse_bool(text)) is None:
            self.error(key, f"{key} must be true or false, not {text[:40]!r}")
        return value

    def integer(self, key: str, *, least: int = 0, most: int | None = None) -> int | None:
        if (text := self.text(key)) is None:
            return None
        if (value := parse_int(text)) is None:
            self.error(key, f"{key} must be a whole number, not {text[:40]!r}")
        elif value < least:
            self.error(key, f"{key} must be at least {least}, not {value}")
        elif most is not None and value > most:
            self.error(key, f"{key} must be at most {most}, not {value}")
        else:
            return value
        return None

    def number(self, key: str, *, least: float = 0, most: float = 1e15) -> float | None:
        value = self.attempt(settings.number, {key: self.text(key) or ""}, key)
        if value is not None and not least <= value <= most:
            self.error(key, f"{key} must be between {least:g} and {most:g}, not {value:g}")
            return None
        return value

    def duration(self, key: str) -> float | None:
        if not (text := self.text(key)):
            return None
        seconds = self.attempt(settings.duration, {key: text}, key, 0.0)
        if seconds is not None and seconds < 0:
            self.error(key, f"{key} must not be negative")
            return None
        return seconds

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        if not (text := self.text(key)) or text in choices:
            return text or None
        listed = " or ".join(f'"{choice}"' for choice in choices)
        self.error(key, f"{key} must be {listed}, not {text[:40]!r}{suggest(text, choices)}")
        return None

    def texts(self, key: str, *, or_one: bool = False) -> list[str] | None:
        if (value := self.value(key)) is None:
            return None
        if or_one and isinstance(value, str | Decimal):
            value = (value,)
        texts = [as_text(element) for element in value] if isinstance(value, tuple) else [None]
        if None in texts:
            self.error(key, f"{key} must be a list of strings")
            return None
        return [text for text in texts if text is not None]

    def mapping(self, key: str) -> "Reader | None":
        """An attribute whose value is an object. Of a repeated key in one, the last wins."""
        value = self.value(key)
        if isinstance(value, Body):
            items = tuple({item.key: item for item in value.items}.values())
            return evolve(self, body=evolve(value, items=items), path=self._below(key))
        if value is not None:
            self.error(key, f'{key} must be an object: {{ key = "value" }}')
        return None

    def all_text(self) -> dict[str, str]:
        """Every key as a string, as plugins take their config."""
        return {key: text for key in self.names() if (text := self.text(key)) is not None}

    def block(self, key: str, *, labelled: bool = False) -> "Reader | None":
        found = self.blocks(key, labelled=labelled)
        if len(found) > 1:
            message = f"only one {key} block is allowed; the first is at {found[0].body.place}"
            self.problems.error(found[1].body.place, self._within(message))
        return found[0] if found else None

    def blocks(self, key: str, *, labelled: bool = False) -> list["Reader"]:
        found = []
        for item in self.body.all(key):
            for label, body in self._bodies(item, labelled):
                path = self._below(f'{key} "{label}"' if labelled else key)
                found.append(Reader(body, self.problems, self.dialect, path, label))
        return found

    def _bodies(self, item: Item, labelled: bool) -> Iterator[tuple[str, Body]]:
        form = f'{item.key} "<name>" {{ ... }}' if labelled else f"{item.key} {{ ... }}"
        if isinstance(item.value, Unknown):
            self._known(item)
        elif item.labels is not None and len(item.labels) == labelled:
            assert isinstance(item.value, Body)
            yield "".join(item.labels), item.value
        elif item.labels is not None or self.dialect is Dialect.HCL:
            self._malformed(item.place, item.key, form)
        elif not labelled:
            yield from (("", body) for body in self._objects(item, item.key, form))
        else:
            for by_label in self._objects(item, item.key, form):
                for named in by_label.items:
                    yield from ((named.key, body) for body in self._objects(named, item.key, form))

    def _objects(self, item: Item, key: str, form: str) -> Iterator[Body]:
        value = self._known(item)
        for element in value if isinstance(value, tuple) else (value,):
            if isinstance(element, Body):
                yield element
            elif element is not None:
                self._malformed(item.place, key, form)

    def _malformed(self, place: Place, key: str, form: str) -> None:
        self.problems.error(place, self._within(f"{key} must be a block of the form {form}"))

    def _known(self, item: Item) -> Value:
        if not isinstance(item.value, Unknown):
            return item.value
        if item.value.deferred and self.dialect is Dialect.JOBSPEC:
            message = f"{item.key} is not checked: {item.value.cause}"
            self.problems.warn(item.place, self._within(message))
        else:
            self.problems.error(item.place, self._within(f"{item.key}: {item.value.cause}"))
        return None

    def _below(self, name: str) -> str:
        return f"{self.path} > {name}" if self.path else name

    def _within(self, message: str) -> str:
        return f"{self.path}: {message}" if self.path else message
