"""Rewrites a query for one value of a label into one for many, where the answers provably agree.

Every selector must have `label="value"`, which becomes `label=~"a|b"`. Every step after that must
either work on each series by itself, or be told to keep the label apart:

    sum(rate(hits{job="a"}[1m]))    ->    sum by (job) (rate(hits{job=~"a|b"}[1m]))

Then no series of one value ever meets one of another, and the answer's series with `job="a"` are
those of the first query. Anything else, such as `or vector(0)`, `absent` or `topk`, is refused.

The trees are of a query's shape, in which each string is its number.
"""

import contextlib
import enum
import math
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import promql_parser as ast
from attrs import frozen

_MOST_LABELS = 4
# `histogram_quantile` joins the series that differ in these.
_OF_BUCKETS = ("le", "vmrange")
_OVER_TIME = ("avg", "min", "max", "sum", "count", "last", "present", "quantile", "stddev")
_FOR_EACH_SERIES = frozenset(
    [f"{each}_over_time" for each in _OVER_TIME]
    + ["rate", "irate", "increase", "delta", "idelta", "deriv", "predict_linear", "changes"]
    + ["resets", "abs", "ceil", "floor", "round", "sqrt", "exp", "ln", "log2", "log10", "sgn"]
    + ["clamp", "clamp_min", "clamp_max", "timestamp", "histogram_quantile"]
)
_AGGREGATIONS = ("sum", "avg", "min", "max", "count", "group", "stddev", "stdvar", "quantile")
_MATCHES = [
    (ast.MatchOp.Equal, "="),
    (ast.MatchOp.NotEqual, "!="),
    (ast.MatchOp.Re, "=~"),
    (ast.MatchOp.NotRe, "!~"),
]


class _CannotTell(Exception):
    pass


class _Gives(enum.Enum):
    """What a part gives in the query for one value."""

    NUMBER = enum.auto()
    LABELLED = enum.auto()
    """Series that have the label."""
    TOTAL = enum.auto()
    """One series with no labels at all."""
    UNLABELLED = enum.auto()
    """Series that lack the label, and may have others."""


class _Part(NamedTuple):
    text: str
    gives: _Gives


def partitioned(tree: ast.Expr, strings: int) -> Iterator[tuple[str, int, str]]:
    """For each label that will do: its name, its value's number, and the query for many values.

    In that query the regular expression has the number `strings`.
    """
    selectors: list[ast.VectorSelector] = []
    ast.walk(tree, lambda node: selectors.extend(_selector_in(node)))
    first, *others = [_equalities(each) for each in selectors] or [[]]
    shared = [pair for pair in first if all(pair in each for each in others)]
    for label, value in shared[:_MOST_LABELS]:
        with contextlib.suppress(_CannotTell):
            yield label, int(value), _Rewriter(label, value, strings).part(tree).text


def is_scalar(node: ast.Expr) -> bool:
    match node:
        case ast.ParenExpr() | ast.UnaryExpr():
            return is_scalar(node.expr)
        case ast.BinaryExpr():
            return is_scalar(node.lhs) and is_scalar(node.rhs)
        case ast.Call():
            return bool(node.func.return_type == ast.ValueType.Scalar)
    return isinstance(node, ast.NumberLiteral)


def _selector_in(node: ast.Expr) -> list[ast.VectorSelector]:
    if isinstance(node, ast.MatrixSelector):
        return [node.vector_selector]
    return [node] if isinstance(node, ast.VectorSelector) else []


def _equalities(selector: ast.VectorSelector) -> list[tuple[str, str]]:
    return [
        (each.name, each.value)
        for each in selector.matchers.matchers
        if each.op == ast.MatchOp.Equal
        and not (each.name.startswith("__") or each.name in _OF_BUCKETS)
    ]


@frozen
class _Rewriter:
    """It adds no parentheses and drops none, so a server groups the operators as it did before."""

    label: str
    value: str
    pattern: int

    def part(self, node: ast.Expr) -> _Part:
        match node:
            case ast.NumberLiteral() if math.isfinite(node.val):
                return _Part(repr(node.val).replace("+", ""), _Gives.NUMBER)
            case ast.ParenExpr():
                inner = self.part(node.expr)
                return _Part(f"({inner.text})", inner.gives)
            case ast.VectorSelector():
                return self._selector(node, "")
            case ast.MatrixSelector():
                return self._selector(node.vector_selector, f"[{_duration(node.range)}]")
            case ast.SubqueryExpr() if node.range and node.step:
                inner = self.part(node.expr)
                span = f"[{_duration(node.range)}:{_duration(node.step)}]{_offset(node.offset)}"
                return _Part(inner.text + span, inner.gives)
            case ast.Call() if node.func.name in _FOR_EACH_SERIES:
                return self._call(node.func.name, node.args)
            case ast.AggregateExpr() if str(node.op) in _AGGREGATIONS:
                return self._aggregation(node)
            case ast.BinaryExpr():
                return self._binary(node)
        raise _CannotTell

    def _selector(self, node: ast.VectorSelector, span: str) -> _Part:
        matchers = node.matchers.matchers
        own = [(each.op, each.value) for each in matchers if each.name == self.label]
        named = all(_is_a_name(each.name) for each in matchers)
        if own != [(ast.MatchOp.Equal, self.value)] or not (node.name and named):
            raise _CannotTell
        if node.matchers.or_matchers:
            raise _CannotTell
        texts = (
            f'{each.name}=~"{self.pattern}"'
            if each.name == self.label
            else f'{each.name}{next(text for op, text in _MATCHES if op == each.op)}"{each.value}"'
            for each in matchers
        )
        text = f"{node.name}{{{','.join(texts)}}}{span}{_offset(node.offset)}"
        return _Part(text, _Gives.LABELLED)

    def _call(self, name: str, arguments: list[ast.Expr]) -> _Part:
        parts = [self.part(each) for each in arguments]
        vectors = [each.gives for each in parts if each.gives is not _Gives.NUMBER]
        if len(vectors) != 1:
            raise _CannotTell
        return _Part(f"{name}({', '.join(each.text for each in parts)})", vectors[0])

    def _aggregation(self, node: ast.AggregateExpr) -> _Part:
        labels = node.modifier.labels if node.modifier else []
        if not all(map(_is_a_name, labels)):
            raise _CannotTell
        others = [each for each in labels if each != self.label]
        is_without = node.modifier and node.modifier.type == ast.AggModifierType.Without
        if is_without:
            clause, keeps = f"without ({', '.join(others)})", self.label not in labels
        else:
            clause, keeps = f"by ({', '.join([*others, self.label])})", self.label in labels
        arguments = [node.expr] if node.param is None else [node.param, node.expr]
        call = self._call(f"{node.op} {clause} ", arguments)
        if keeps and call.gives is _Gives.LABELLED:
            return call
        return _Part(call.text, _Gives.UNLABELLED if is_without or others else _Gives.TOTAL)

    def _binary(self, node: ast.BinaryExpr) -> _Part:
        left, right, how = self.part(node.lhs), self.part(node.rhs), node.modifier
        if how and (how.matching or how.group_labels is not None or _fills(how)):
            raise _CannotTell
        sides = [each.gives for each in (left, right) if each.gives is not _Gives.NUMBER]
        # If only one side had the label, no series matched, and now some would. And VictoriaMetrics
        # matches a lone series that has no labels with every other, until it gains this one.
        if len(sides) == 2 and set(sides) not in ({_Gives.LABELLED}, {_Gives.TOTAL}):
            raise _CannotTell
        operator = f"{node.op} bool" if how and how.return_bool else str(node.op)
        return _Part(f"{left.text} {operator} {right.text}", sides[0] if sides else _Gives.NUMBER)


def _fills(how: ast.BinModifier) -> bool:
    return (how.fill_values.lhs, how.fill_values.rhs) != (None, None)


def _is_a_name(label: str) -> bool:
    """A label that was written in quotes is a string's number here."""
    return not label.isdigit()


def _duration(span: timedelta) -> str:
    milliseconds = span // timedelta(milliseconds=1)
    return f"{milliseconds}ms" if milliseconds % 1000 else f"{milliseconds // 1000}s"


def _offset(span: timedelta | None) -> str:
    return f" offset {_duration(span)}" if span else ""
