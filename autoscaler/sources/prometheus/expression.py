"""The PromQL queries that are known to mean the same inside a larger one.

`promql-parser` never sees a query's strings. It reads their escapes in its own way, and takes up to
a second over a regular expression. So each string is replaced by its number, and what is left is
the query's *shape*. That is parsed once, however many policies differ only in their strings.
"""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import promql_parser as ast
from attrs import frozen

from autoscaler.sources.prometheus.partitions import is_scalar, partitioned
from autoscaler.sources.prometheus.promql import STRING

LONGEST = 2048
TAG = "autoscaler_query"
"""The label that a union overwrites."""
# Each step down the parser's tree copies all that is below, and a deep tree overflows its stack.
_MOST_OPERATORS, _MOST_STRINGS = 32, 48
_OPERATOR = re.compile(r"[-+*/%^(\[<>]|[=!]=|\b(?:and|or|unless|atan2)\b", re.IGNORECASE)
# Servers disagree on whether a carriage return ends a comment. Such a comment, or a string that is
# never closed, matches to the end, so that nothing is scanned twice.
_NOT_CODE = re.compile(
    rf""" (?P<string> {STRING} ) | (?P<comment> \#[^\r\n]*+ (?=\r?\n|\Z) ) | ["'`\#].* """,
    re.VERBOSE | re.DOTALL,
)
_DURATION = r"(?:[0-9]{1,6}(?:ms|[smhdwy]))++ (?![\w.])"
# Left out are `@`, which can name the range, a subquery with no step, which VictoriaMetrics gives
# the range's, and numbers such as `010` or `5m`, which servers read differently.
_is_common_promql = re.compile(
    rf"""(?: [ \t\r\n(){{}},=!~<>+*/%^-] | "[0-9]++"
    | (?i: offset ) \s++ -? {_DURATION} | (?! (?i: offset ) \b ) [a-zA-Z_:][\w:]*+
    | \[ \s*+ {_DURATION} (?: \s*+ : \s*+ {_DURATION} )? \s*+ \]
    | (?: 0 | [1-9][0-9]{{0,14}} ) (?: \.[0-9]{{1,15}} )? (?: e-?[0-9]{{1,2}} )? (?![\w.])
    )++""",
    re.VERBOSE | re.ASCII,
).fullmatch
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_NUMBERED = re.compile(r'"([0-9]+)"')


@frozen(eq=False)
class Template:
    """A query without its strings: the code between them, and their numbers."""

    code: Sequence[str]
    numbers: Sequence[int]

    @classmethod
    def of(cls, text: str) -> "Template":
        parts = _NUMBERED.split(text)
        return cls(parts[::2], [int(each) for each in parts[1::2]])

    def filled(self, literals: Sequence[str]) -> str:
        rest = (literals[n] + code for n, code in zip(self.numbers, self.code[1:], strict=True))
        return self.code[0] + "".join(rest)


@frozen(eq=False)
class Merger:
    """A way to ask for many values of one label at once."""

    label: str
    number: int
    """That of the string which is the label's value."""
    template: Template
    """Its last string is a new one: the regular expression for the values."""


@frozen(eq=False)
class _Shape:
    template: Template
    mergers: Sequence[Merger]


class Expression(NamedTuple):
    """A query that gives a vector, whose value at a time depends on nothing but that time."""

    shape: _Shape
    strings: tuple[str, ...]
    """Decoded, and each only once."""

    def text(self) -> str:
        """On one line, with no comment."""
        return self.shape.template.filled([quoted(each) for each in self.strings])


def parse(query: str) -> Expression | None:
    """None when in doubt."""
    if len(query) > LONGEST or TAG in query:
        return None
    numbers: dict[str | None, int] = {}

    def numbered(found: re.Match[str]) -> str:
        if found["comment"]:
            return " "
        text = _decoded(found[0]) if found["string"] else None
        return f'"{numbers.setdefault(text, len(numbers))}"'

    code = _NOT_CODE.sub(numbered, query)
    strings = tuple(each for each in numbers if each is not None)
    shape = _shape(code, len(strings)) if len(strings) == len(numbers) else None
    return Expression(shape, strings) if shape else None


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _decoded(literal: str) -> str | None:
    """None unless every server reads it alike."""
    quote, text = literal[0], literal[1:-1]
    if not text.isprintable():
        return None
    if quote == "`":
        # VictoriaMetrics takes a backslash before the last quote for an escape.
        return None if text.endswith("\\") else text
    return _ESCAPE.sub(r"\1", text) if set(_ESCAPE.findall(text)) <= {"\\", quote} else None


@functools.lru_cache(maxsize=4096)
def _shape(code: str, strings: int) -> _Shape | None:
    if len(_OPERATOR.findall(code)) > _MOST_OPERATORS or code.count('"') > 2 * _MOST_STRINGS:
        return None
    if not _is_common_promql(code):
        return None
    try:
        tree = ast.parse(code)
    except ValueError:
        return None
    if not (_gives_numbers(tree) and ast.walk(tree, _is_settled)):
        return None
    line = " ".join(code.split())
    mergers = [
        Merger(label, number, Template.of(text))
        for label, number, text in partitioned(tree, strings)
        # Or else the same string is also in another place, where it would have to vary too.
        if f'"{number}"' not in text
    ]
    return _Shape(Template.of(f"vector({line})" if is_scalar(tree) else line), mergers)


def _gives_numbers(tree: ast.Expr) -> bool:
    while isinstance(tree, ast.ParenExpr):
        tree = tree.expr
    return not isinstance(tree, ast.MatrixSelector | ast.SubqueryExpr | ast.StringLiteral)


def _is_settled(node: ast.Expr) -> bool:
    """Whether its value is the same at any step and over any range."""
    if not isinstance(node, ast.Call):
        return True
    if node.func.name == "timestamp":
        # VictoriaMetrics makes anything else a subquery, at the range's step.
        return isinstance(node.args[0], ast.VectorSelector)
    # Among these are some that tell the range or the step.
    return not node.func.experimental
