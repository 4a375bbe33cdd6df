"""The functions of jobspecs that give the same value wherever they run.

Each takes evaluated arguments. Several differ from Terraform's of the same name, as Nomad's do.
"""

import base64
import decimal
import hashlib
import inspect
import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from urllib.parse import quote_plus

from autoscaler.config.document import Body, Item, Value, from_json
from autoscaler.config.hcl import operations
from autoscaler.config.hcl.formatting import format_values
from autoscaler.config.hcl.operations import NoValue, Set, characters, known, number, text, whole
from autoscaler.config.hcl.types import as_set, unify
from autoscaler.config.problems import Place

_LONGEST_RANGE = 1024
_LARGEST_RESULT = 2**22
_NOWHERE = Place("")
_GROUP = re.compile(r"\$(?:(\$)|\{(\w+)\}|(\w+))", re.ASCII)


def call(name: str, arguments: Sequence[Value], place: Place) -> Value:
    if (function := _FUNCTIONS.get(name)) is None:
        raise NoValue(f"only Nomad can evaluate {name[:40]}()", deferred=True)
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise NoValue(f"{name}() does not take {len(arguments)} arguments") from None
    try:
        return _placed(function(*arguments), place)
    except NoValue as error:
        raise NoValue(f"{name}(): {error.unknown.cause}", deferred=error.unknown.deferred) from None
    except (ValueError, ArithmeticError):
        raise NoValue(f"{name}() has no result for these arguments") from None


def _placed(value: Value, place: Place) -> Value:
    """An object that a function has made is reported at the call."""
    if isinstance(value, Body) and value.place is _NOWHERE:
        return Body(tuple(Item(i.key, _placed(i.value, place), place) for i in value.items), place)
    return tuple(_placed(each, place) for each in value) if type(value) is tuple else value


def _list(value: Value) -> tuple[Value, ...]:
    if not isinstance(value, tuple):
        raise NoValue("a list is needed")
    return tuple(value)


def _members(value: Value) -> dict[str, Value]:
    if not isinstance(value, Body):
        raise NoValue("a map or an object is needed")
    return {text(key): each for key, each in operations.pairs(value)}


def _object(members: Iterable[tuple[str, Value]]) -> Body:
    return Body(tuple(Item(key, each, _NOWHERE) for key, each in dict(members).items()), _NOWHERE)


def _check_size(size: int) -> None:
    if size > _LARGEST_RESULT:
        raise NoValue("the result is too large")


def _first(values: Iterable[Value], cause: str) -> Value:
    for each in values:
        return each
    raise NoValue(cause)


def _rounded(mode: str) -> Callable[[Value], Value]:
    def rounded(value: Value) -> Value:
        exact = number(value)
        nearest = exact.to_integral_value()
        # As in floor(10 / 3 * 3), where the result depends on how the third was rounded.
        if 0 < abs(exact - nearest) < abs(exact).scaleb(-30):
            raise NoValue("only Nomad knows which way this number is rounded", deferred=True)
        return exact.to_integral_value(mode)

    return rounded


def _of_floats(function: Callable[[float, float], float]) -> Callable[[Value, Value], Value]:
    return lambda a, b: number(repr(function(float(number(a)), float(number(b)))))


def _parseint(digits: Value, base: Value) -> Value:
    if not isinstance(digits, str) or not re.fullmatch(r"[+-]?(?!0[xXbBoO])[0-9a-zA-Z]+", digits):
        raise NoValue("a string of digits is needed")
    return number(Decimal(int(digits, whole(base))))


def _each_letter(change: Callable[[str], str]) -> Callable[[Value], Value]:
    # Python would make "SS" of "ß".
    return lambda value: "".join(c if len(new := change(c)) > 1 else new for c in text(value))


def _join(separator: Value, first: Value, *more: Value) -> Value:
    parts = [text(known(each)) for listed in (first, *more) for each in _list(listed)]
    _check_size(len(parts) * len(text(separator)))
    return text(separator).join(parts)


def _split(separator: Value, value: Value) -> Value:
    return tuple(text(value).split(text(separator)) if text(separator) else text(value))


def _replace(value: Value, old: Value, new: Value) -> Value:
    _check_size(text(value).count(text(old)) * len(text(new)))
    return text(value).replace(text(old), text(new))


def _regex_replace(value: Value, pattern: Value, new: Value) -> Value:
    import re2  # Go's syntax, and its promise of linear time.

    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(text(pattern), options)
    except re2.error:
        raise NoValue("the pattern is not valid") from None
    pieces: list[str] = []
    source, end = text(value), -1
    for match in compiled.finditer(source):
        if match.end() == end:
            continue  # Go takes no empty match where another has just ended.
        groups = {str(n): match.group(n) for n in range(compiled.groups + 1)} | match.groupdict()
        _check_size((len(pieces) + len(source)) * len(text(new)))
        pieces += [source[max(end, 0) : match.start()], _expanded(text(new), groups)]
        end = match.end()
    return "".join(pieces) + source[max(end, 0) :]


def _expanded(template: str, groups: Mapping[str, str | None]) -> str:
    return _GROUP.sub(lambda found: found[1] or groups.get(found[2] or found[3]) or "", template)


def _substr(value: Value, offset: Value, length: Value) -> Value:
    rest = characters(text(value))[whole(offset) :]
    return rest if whole(length) < 0 else rest[: whole(length)]


def _indent(spaces: Value, value: Value) -> Value:
    _check_size(whole(spaces))
    return _replace(value, "\n", "\n" + " " * whole(spaces))


def _formatlist(template: Value, *values: Value) -> Value:
    lengths = {len(each) for each in values if isinstance(each, tuple)} or {1}
    if len(lengths) > 1:
        raise NoValue("the lists differ in length")
    lines, size = [], 0
    for row in range(lengths.pop()):
        cells = [known(each[row]) if isinstance(each, tuple) else each for each in values]
        lines.append(format_values(text(template), cells))
        _check_size(size := size + len(lines[-1]))
    return tuple(lines)


def _length(value: Value) -> Value:
    return Decimal(len(_members(value) if isinstance(value, Body) else _list(value)))


def _element(listed: Value, index: Value) -> Value:
    return known(_list(listed)[whole(index) % len(_list(listed))])


def _lookup(members: Value, key: Value, default: Value) -> Value:
    return known(_members(members).get(text(key), default))


def _flattened(values: Iterable[Value]) -> Iterator[Value]:
    for each in values:
        yield from _flattened(each) if isinstance(each, tuple) else [each]


def _distinct(listed: Value) -> Value:
    return tuple({operations.to_json(each): each for each in unify(_list(listed))}.values())


def _contains(listed: Value, value: Value) -> Value:
    return any(operations.are_equal(each, value, typed=True) for each in _list(listed))


def _slice(listed: Value, start: Value, end: Value) -> Value:
    if not 0 <= whole(start) <= whole(end) <= len(_list(listed)):
        raise NoValue("an index is out of range")
    return _list(listed)[whole(start) : whole(end)]


def _chunklist(listed: Value, size: Value) -> Value:
    values = unify(_list(listed))
    if (step := whole(size) or len(values) or 1) < 0:
        raise NoValue("the size is negative")
    return tuple(values[start : start + step] for start in range(0, len(values), step))


def _range(first: Value, second: Value = None, third: Value = None) -> Value:
    start, limit = (Decimal(0), number(first)) if second is None else map(number, (first, second))
    step = Decimal(1 if start <= limit else -1) if third is None else number(third)
    if not 0 <= (count := (limit - start) / step) <= _LONGEST_RANGE:
        raise NoValue(f"the step must reach the limit within {_LONGEST_RANGE} values")
    return tuple(start + index * step for index in range(math.ceil(count)))


def _intersection(first: Value, *more: Value) -> Value:
    sets = [{operations.to_json(each) for each in _list(listed)} for listed in more]
    return as_set(v for v in _list(first) if all(operations.to_json(v) in each for each in sets))


def _product(first: Value, second: Value, *more: Value) -> Value:
    given = (first, second, *more)
    if any(isinstance(each, Set) for each in given):
        raise NoValue("only Nomad knows the order of such a set", deferred=True)
    _check_size(16 * len(given) * math.prod(len(_list(each)) for each in given))
    return tuple(itertools.product(*(unify(_list(each)) for each in given)))


def _hash(name: str) -> Callable[[Value], Value]:
    return lambda v: hashlib.new(name, text(v).encode(), usedforsecurity=False).hexdigest()


_FUNCTIONS: Mapping[str, Callable[..., Value]] = {
    "abs": lambda value: number(value).copy_abs(),
    "ceil": _rounded(decimal.ROUND_CEILING),
    "floor": _rounded(decimal.ROUND_FLOOR),
    "log": _of_floats(math.log),
    "max": lambda *values: max(map(number, values)),
    "min": lambda *values: min(map(number, values)),
    "parseint": _parseint,
    "pow": _of_floats(math.pow),
    "signum": lambda value: Decimal(whole(value)).compare(0),
    "chomp": lambda value: text(value).rstrip("\r\n"),
    "format": lambda template, *values: format_values(text(template), values),
    "formatlist": _formatlist,
    "indent": _indent,
    "join": _join,
    "lower": _each_letter(str.lower),
    "regex_replace": _regex_replace,
    "replace": _replace,
    "split": _split,
    "strlen": lambda value: Decimal(len(characters(text(value)))),
    "strrev": lambda value: characters(text(value))[::-1],
    "substr": _substr,
    "title": lambda value: re.sub(r"(?<!\w)[a-z]", lambda first: first[0].upper(), _ascii(value)),
    "trim": lambda value, cut: text(value).strip(text(cut)),
    "trimprefix": lambda value, prefix: text(value).removeprefix(text(prefix)),
    "trimspace": lambda value: text(value).strip(),
    "trimsuffix": lambda value, suffix: text(value).removesuffix(text(suffix)),
    "upper": _each_letter(str.upper),
    "chunklist": _chunklist,
    "coalesce": lambda *values: _first((v for v in unify(values) if v is not None), "all are null"),
    "coalescelist": lambda *lists: _first(filter(None, map(_list, lists)), "all are empty"),
    "compact": lambda listed: tuple(text(known(v)) for v in _list(listed) if v not in (None, "")),
    "concat": lambda first, *more: tuple(v for each in (first, *more) for v in _list(each)),
    "contains": _contains,
    "distinct": _distinct,
    "element": _element,
    "flatten": lambda listed: tuple(_flattened(_list(listed))),
    "index": lambda collection, key: operations.element(collection, key),
    "keys": lambda members: tuple(_members(members)),
    "length": _length,
    "lookup": _lookup,
    "merge": lambda *all_: _object(p for v in all_ if v is not None for p in _members(v).items()),
    "range": _range,
    "setintersection": _intersection,
    "setproduct": _product,
    "setunion": lambda first, *more: as_set(unify(v for s in (first, *more) for v in _list(s))),
    "slice": _slice,
    "sort": lambda listed: tuple(sorted(text(known(each)) for each in _list(listed))),
    "values": lambda members: tuple(_members(members).values()),
    "zipmap": lambda keys, values: _object(zip(map(text, _list(keys)), _list(values), strict=True)),
    "base64decode": lambda value: base64.b64decode(text(value), validate=True).decode(),
    "base64encode": lambda value: base64.b64encode(text(value).encode()).decode(),
    "jsondecode": lambda value: known(from_json(json.loads(text(value)), _NOWHERE)),
    "jsonencode": operations.to_json,
    "urlencode": lambda value: quote_plus(text(value)),
    **{name: _hash(name) for name in ("md5", "sha1", "sha256", "sha512")},
}


def _ascii(value: Value) -> str:
    if not text(value).isascii():
        raise NoValue("only Nomad can evaluate it for text that is not ASCII", deferred=True)
    return text(value)
