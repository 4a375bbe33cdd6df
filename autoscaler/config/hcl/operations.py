"""HCL's conversions and operators, on values that are already evaluated."""

import decimal
import json
import operator
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal

from autoscaler.config.document import Body, Unknown, Value, as_number, as_text

_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_EXACT = decimal.Context(prec=34)
_ARITHMETIC = {
    "+": _EXACT.add,
    "-": _EXACT.subtract,
    "*": _EXACT.multiply,
    "/": _EXACT.divide,
    "%": _EXACT.remainder,
}
_ORDER: dict[str, Callable[[Decimal, Decimal], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_HTML_SAFE = {ord(c): f"\\u{ord(c):04x}" for c in "<>&\u2028\u2029"}


class NoValue(Exception):
    """An expression that cannot be evaluated. The cause never quotes it, as it may be a secret."""

    def __init__(self, cause: str, *, deferred: bool = False) -> None:
        self.unknown = Unknown(cause, deferred)


class Set(tuple[Value, ...]):
    """A set, in the order in which `for` walks it."""

    __slots__ = ()


def known(value: Value) -> Value:
    if isinstance(value, Unknown):
        raise NoValue(value.cause, deferred=value.deferred)
    return value


def number(value: Value) -> Decimal:
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        try:
            value = Decimal(value)
        except decimal.InvalidOperation:
            value = Decimal("inf")
    if not isinstance(value, Decimal):
        raise NoValue("a number is needed in this expression")
    known(as_number(value))
    return value


def truth(value: Value) -> bool:
    if not isinstance(value, bool) and value not in ("true", "false", "1", "0"):
        raise NoValue("true or false is needed in this expression")
    return value in (True, "true", "1")


def text(value: Value) -> str:
    if (result := as_text(value)) is None:
        raise NoValue("a string, number or boolean is needed in this expression")
    return result


def whole(value: Value) -> int:
    if (exact := number(value)) != int(exact):
        raise NoValue("a whole number is needed in this expression")
    return int(exact)


def characters(text: str) -> str:
    """The text, if each of its code points is one character to a reader, as HCL counts them."""
    if any(ord(each) >= 0x300 and unicodedata.category(each)[0] in "MCS" for each in text):
        raise NoValue("only Nomad can count the characters of this text", deferred=True)
    return text


def are_equal(left: Value, right: Value, *, typed: bool) -> bool:
    """With `typed` a list may be no tuple and a map no object, which we do not keep track of."""
    if (same := to_json(left) == to_json(right)) and typed and isinstance(left, tuple | Body):
        raise NoValue("only Nomad knows whether these have one type; use length()", deferred=True)
    return same


def binary(symbol: str, left: Value, right: Value) -> Value:
    if symbol in ("&&", "||"):
        return (all if symbol == "&&" else any)([truth(left), truth(right)])
    if symbol in _ORDER:
        return _ORDER[symbol](number(left), number(right))
    try:
        return number(_ARITHMETIC[symbol](number(left), number(right)))
    except decimal.DecimalException:
        raise NoValue("this divides by zero or is out of range") from None


def element(collection: Value, key: Value) -> Value:
    if isinstance(collection, Body) and (item := collection.get(text(key))):
        return known(item.value)
    if type(collection) is tuple:
        index = number(key)
        if index == int(index) and 0 <= index < len(collection):
            return known(collection[int(index)])
    raise NoValue("this expression asks for an element that does not exist")


def pairs(collection: Value) -> list[tuple[Value, Value]]:
    """What `for` walks over: a list in order, an object by key."""
    if isinstance(collection, Set):
        return [(value, value) for value in collection]
    if isinstance(collection, tuple):
        return [(Decimal(index), value) for index, value in enumerate(collection)]
    if isinstance(collection, Body):
        members = {item.key: item.value for item in collection.items}
        return [(key, members[key]) for key in sorted(members)]
    raise NoValue("for needs a list or an object")


def to_json(value: Value) -> str:
    """`jsonencode`: sorted keys, no spaces, and the characters of HTML escaped."""
    value = known(value)
    if isinstance(value, Body):
        return "{" + ",".join(f"{to_json(k)}:{to_json(v)}" for k, v in pairs(value)) + "}"
    if isinstance(value, tuple):
        return "[" + ",".join(map(to_json, value)) + "]"
    if isinstance(value, Decimal):
        return text(value)
    return json.dumps(value, ensure_ascii=False).translate(_HTML_SAFE)
