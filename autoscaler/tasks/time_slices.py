"""Long computations on a server's reply, done in slices so that other policies keep their ticks.

A thread would not do: `json.loads` holds the interpreter's lock until it returns.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import trio
from attrs import define

T = TypeVar("T")
U = TypeVar("U")

JSON_AT_ONCE = 128 * 1024
"""Characters. Whatever they hold, decoding them takes a few milliseconds."""
_ITEMS_AT_ONCE = 250
_VALUES_AT_ONCE = 2000
_DEEPEST = 64
_decode_at = json.JSONDecoder().raw_decode
_skip_space = re.compile(r"[ \t\n\r]*").match


async def mapped(items: Sequence[T], convert: Callable[[T], U]) -> list[U]:
    converted: list[U] = []
    for start in range(0, len(items), _ITEMS_AT_ONCE):
        if start:
            await trio.lowlevel.checkpoint()
        converted += map(convert, items[start : start + _ITEMS_AT_ONCE])
    return converted


async def decode_json(text: str) -> Any:
    """As `json.loads`, and so it raises ValueError or RecursionError."""
    decoder = _Decoder(text, text[:JSON_AT_ONCE])
    return decoder.at_the_end(await decoder.value(0))


async def decode_list(text: str, convert: Callable[[Any], U]) -> list[U]:
    """The same for a list, whose items are never all in memory as they came."""
    decoder = _Decoder(text, text[:JSON_AT_ONCE])
    decoder.expect("[")
    return decoder.at_the_end(await decoder.array(1, convert))


@define
class _Decoder:
    """`json` decodes each value that fits in a slice. This only walks those that do not."""

    _text: str
    _slice: str
    _slice_start: int = 0
    _at: int = 0
    _values: int = 0

    def peek(self) -> str:
        spaces = _skip_space(self._text, self._at)
        assert spaces is not None
        self._at = spaces.end()
        return self._text[self._at : self._at + 1]

    def at_the_end(self, value: T) -> T:
        if self.peek():
            raise ValueError("there is more after the end")
        return value

    async def value(self, depth: int) -> Any:
        first = self.peek()
        self._values += 1
        if self._values % _VALUES_AT_ONCE == 0:
            await trio.lowlevel.checkpoint()
        if self._at - self._slice_start > JSON_AT_ONCE // 2:
            await trio.lowlevel.checkpoint()
            self._slice = self._text[self._at : self._at + JSON_AT_ONCE]
            self._slice_start = self._at
        if first not in ("[", "{"):
            # From the whole text, since a number that the slice cuts short is still a number.
            value, self._at = _decode_at(self._text, self._at)
            return value
        try:
            value, end = _decode_at(self._slice, self._at - self._slice_start)
        except ValueError:
            if depth > _DEEPEST:
                raise
        else:
            self._at = self._slice_start + end
            return value
        await trio.lowlevel.checkpoint()
        self._at += 1
        return await (self.array(depth + 1) if first == "[" else self._object(depth + 1))

    async def array(
        self, depth: int, convert: Callable[[Any], Any] = lambda item: item
    ) -> list[Any]:
        items: list[Any] = []
        while not self._ends("]", is_first=not items):
            items.append(convert(await self.value(depth)))
        return items

    async def _object(self, depth: int) -> dict[str, Any]:
        members: dict[str, Any] = {}
        while not self._ends("}", is_first=not members):
            if not isinstance(key := await self.value(depth), str):
                raise ValueError("a key is not a string")
            self.expect(":")
            members[key] = await self.value(depth)
        return members

    def _ends(self, bracket: str, *, is_first: bool) -> bool:
        if self.peek() == bracket:
            self._at += 1
            return True
        if not is_first:
            self.expect(",")
        return False

    def expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise ValueError(f"{mark} is missing")
        self._at += 1
