"""Reads JSON into a document, with the line of every key."""

import decimal
import json
import re
from collections.abc import Iterator
from decimal import Decimal

from autoscaler.config.document import MAX_DEPTH, TOO_DEEP, Body, Item, Value, as_number
from autoscaler.config.problems import Place, UnreadableFile

# An unclosed string or comment matches to the end, so that nothing is scanned twice.
_TOKEN = re.compile(r'"(?:[^"\\\n]+|\\.)*"?|//.*|#.*|/\*[\s\S]*?(?:\*/|\Z)|[][{}:\n]')
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Members(list[tuple[str, object]]):
    """An object as it was written: a repeated key is a repeated block."""


def read_json(text: str, file: str) -> Body:
    clean, key_lines = _scan(text, file)
    try:
        data = json.loads(
            clean,
            object_pairs_hook=_Members,
            parse_float=_number,
            parse_int=_number,
            parse_constant=_number,
        )
    except json.JSONDecodeError as error:
        cause = f"invalid JSON at column {error.colno}: {error.msg.removesuffix(' at').lower()}"
        # Python 3.13 points at the comma, and earlier ones at the bracket.
        if re.match(r",\s*[]}]", clean[clean.rfind(",", 0, error.pos + 1) :]):
            cause = "invalid JSON: a comma comes just before this closing bracket"
        raise UnreadableFile(Place(file, error.lineno), cause) from None
    value = _convert(data, Place(file, 1), iter(key_lines))
    if not isinstance(value, Body):
        raise UnreadableFile(Place(file, 1), "the file must hold one JSON object")
    return value


def _number(text: str) -> Decimal:
    try:
        return Decimal(text)
    except decimal.InvalidOperation:
        return Decimal("inf")


def _scan(text: str, file: str) -> tuple[str, list[int]]:
    """Blank out comments, check the nesting, and note each key's line."""
    key_lines: list[int] = []
    line, depth = 1, 0

    def visit(match: re.Match[str]) -> str:
        nonlocal line, depth
        token = match[0]
        if token.startswith("/*") and not token[2:].endswith("*/"):
            raise UnreadableFile(Place(file, line), "this comment has no closing */")
        line += token.count("\n")
        depth += (token in "[{") - (token in "]}")
        if depth > MAX_DEPTH:
            raise UnreadableFile(Place(file, line), TOO_DEEP)
        if token == ":":
            key_lines.append(line)
        is_comment = token[0] in "/#"
        return "\n".join(" " * len(each) for each in token.split("\n")) if is_comment else token

    return _TOKEN.sub(visit, text), key_lines


def _convert(data: object, place: Place, key_lines: Iterator[int]) -> Value:
    if isinstance(data, _Members):
        items = []
        for key, member in data:
            here = Place(place.source, next(key_lines))
            item = Item(_text(key, here), _convert(member, here, key_lines), here)
            # This key is HCL's way to write a comment in JSON.
            if key != "//":
                items.append(item)
        return Body(tuple(items), place)
    if isinstance(data, list):
        return tuple(_convert(element, place, key_lines) for element in data)
    if isinstance(data, str):
        return _text(data, place)
    if isinstance(data, Decimal):
        return as_number(data)
    assert data is None or isinstance(data, bool)
    return data


def _text(text: str, place: Place) -> str:
    if _SURROGATE.search(text):
        raise UnreadableFile(place, "this string has half of a \\u surrogate pair")
    return text
