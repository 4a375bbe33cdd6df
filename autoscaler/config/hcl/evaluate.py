"""Evaluates a parse tree into a document."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import TypeAlias

from attrs import define
from lark import Tree

from autoscaler.config.document import Body, Expression, Item, Unknown, Value
from autoscaler.config.hcl import grammar, operations, strings
from autoscaler.config.hcl.operations import NoValue
from autoscaler.config.hcl.tree import (
    Node,
    Part,
    first_token,
    is_reference,
    nodes,
    steps_to_read,
    template_parts,
)
from autoscaler.config.problems import Place, UnreadableFile

# One step is an expression evaluated, or 16 characters produced. A file may take this many, and
# one more for each character that it has.
MAX_STEPS = 50_000

Scope: TypeAlias = Mapping[str, Value]


def read_hcl(text: str, file: str) -> Body:
    return ExpressionEvaluator(file, MAX_STEPS + len(text)).body(
        grammar.parse(text, file), {}, Place(file, 1)
    )


@define
class ExpressionEvaluator:
    """Evaluates one file as configs and policy files are: no variables, and only jsonencode."""

    file: str
    _steps_left: int = MAX_STEPS
    _read_job: Callable[[Node], list[Item]] | None = None
    _line: int = 1

    def body(self, tree: Node, scope: Scope, place: Place) -> Body:
        return Body(tuple(item for node in nodes(tree) for item in self.items(node, scope)), place)

    def items(self, node: Node, scope: Scope) -> list[Item]:
        """What one attribute or block comes to."""
        key, here = str(first_token(node)), self._place(node)
        _name, *labels, last = nodes(node)
        if node.data == "attribute":
            return [
                Item(key, self._attempt(last, scope, here), here, None, self._written(last, scope))
            ]
        if key == "job" and self._read_job:
            return self._read_job(node)
        names = tuple(self._label(label, here) for label in labels)
        return [Item(key, self.body(last, scope, here), here, names)]

    def template(self, text: str, place: Place) -> Value:
        """Evaluate the `${}` in a string from a JSON file."""
        self._steps_left += len(text)
        return self._guarded(lambda: self._template(text, {}), place)

    def _written(self, node: Node, scope: Scope) -> Expression | None:
        """With no variables, the value says all that the expression does."""
        return None

    def _attempt(self, node: Node, scope: Scope, place: Place) -> Value:
        return self._guarded(lambda: self._value(node, scope), place)

    def _guarded(self, evaluate: Callable[[], Value], place: Place) -> Value:
        self._line = place.line
        try:
            return evaluate()
        except NoValue as error:
            return error.unknown
        except RecursionError:
            raise UnreadableFile(place, "this expression is too long") from None

    def _label(self, node: Node, place: Place) -> str:
        if node.data != "string":
            return str(first_token(node))
        label = self._attempt(node, {}, place)
        if isinstance(label, Unknown) and not label.deferred:
            raise UnreadableFile(place, label.cause)
        if not isinstance(label, str):
            raise UnreadableFile(place, "a block's label cannot use variables or functions")
        return label

    def _place(self, node: Node) -> Place:
        return Place(self.file, first_token(node).line or 1)

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise UnreadableFile(
                Place(self.file, self._line), "this expands to too much to evaluate"
            )

    def _charge(self, value: Value) -> Value:
        """Pay for a value's whole size at each use, or a few lines could describe terabytes."""
        self._spend(1 + len(str(value)) // 16 if isinstance(value, str | Decimal) else 1)
        if isinstance(value, Body | tuple):
            for key, element in operations.pairs(value):
                self._charge(key)
                self._charge(element)
        return value

    def _value(self, node: Node, scope: Scope) -> Value:
        self._spend(1)
        parts = nodes(node)
        match node.data:
            case "expr_term":
                return self._value(parts[0], scope)
            case "int_lit" | "float_lit":
                return operations.number(str(first_token(node)))
            case "literal_value":
                return {"true": True, "false": False, "null": None}[first_token(node)]
            case "string":
                return self._string(node, scope)
            case "heredoc_template" | "heredoc_template_trim":
                return self._template(strings.heredoc_text(first_token(node)), scope)
            case "tuple":
                return tuple(self._value(part, scope) for part in parts)
            case "object":
                return Body(tuple(self._member(part, scope) for part in parts), self._place(node))
            case "identifier" | "index_expr_term" | "get_attr_expr_term" if is_reference(node):
                return self._charge(self._reference(node, scope))
            case "function_call":
                return self._call(parts, scope)
            case "conditional":
                chosen = 1 if operations.truth(self._value(parts[0], scope)) else 2
                value = self._value(parts[chosen], scope)
                # The two branches have one type.
                if isinstance(value, Decimal | bool):
                    with contextlib.suppress(NoValue):
                        if isinstance(self._value(parts[3 - chosen], scope), str):
                            return operations.text(value)
                return value
            case "unary_op":
                operand = self._value(parts[0], scope)
                if first_token(node) == "!":
                    return not operations.truth(operand)
                return operations.number(operand).copy_negate()
            case "binary_op":
                left, right = self._value(parts[0], scope), self._value(nodes(parts[1])[1], scope)
                if (symbol := str(first_token(parts[1]))) in ("==", "!="):
                    return self._are_equal(left, right) == (symbol == "==")
                return operations.binary(symbol, left, right)
            case "for_tuple_expr" | "for_object_expr":
                return self._for(node, scope)
            case "index_expr_term" | "get_attr_expr_term":
                return self._follow(self._value(parts[0], scope), parts[1:], scope)
            case "attr_splat_expr_term" | "full_splat_expr_term":
                value = self._value(parts[0], scope)
                elements = value if isinstance(value, tuple) else () if value is None else (value,)
                self._spend(len(elements) * steps_to_read(parts[1:]))
                return tuple(self._follow(each, nodes(parts[1]), scope) for each in elements)
        raise NoValue("this is not a valid expression")

    def _reference(self, node: Node, scope: Scope) -> Value:
        """A name and the keys after it. Only what they lead to is paid for, not all of `var`."""
        if node.data == "identifier":
            if first_token(node) not in scope:
                cause = "there are no variables; quote text, and write $${ for a literal ${"
                raise NoValue(cause, deferred=True)
            return operations.known(scope[first_token(node)])
        self._spend(1)
        return self._follow(self._reference(nodes(node)[0], scope), nodes(node)[1:], scope)

    def _are_equal(self, left: Value, right: Value) -> bool:
        return operations.are_equal(left, right, typed=False)

    def _member(self, node: Node, scope: Scope) -> Item:
        key, value = nodes(node)
        inner, place = nodes(key)[0], self._place(node)
        # A bare word is a key's name, not a variable.
        bare = len(list(inner.scan_values(bool))) == 1 and not first_token(inner).startswith("<<")
        name = str(first_token(inner)) if bare else operations.text(self._value(inner, scope))
        return Item(
            name, self._attempt(value, scope, place), place, None, self._written(value, scope)
        )

    def _follow(self, value: Value, steps: Sequence[Node], scope: Scope) -> Value:
        for step in steps:
            keys: Sequence[Value]
            if step.data == "braces_index":
                keys = [self._value(nodes(step)[0], scope)]
            else:
                keys = "".join(step.scan_values(bool)).split(".")[1:]
            for key in keys:
                value = operations.element(value, key)
        return value

    def _call(self, parts: Sequence[Node], scope: Scope) -> Value:
        if first_token(parts[0]) != "jsonencode":
            raise NoValue("there are no functions except jsonencode", deferred=True)
        arguments = nodes(parts[-1]) if parts[-1].data == "arguments" else []
        if len(arguments) != 1:
            raise NoValue("jsonencode takes one argument")
        return self._charge(operations.to_json(self._value(arguments[0], scope)))

    def _scopes(self, head: Node, repeated: Sequence[Part], scope: Scope) -> Iterator[Scope]:
        """Each turn pays for all that it repeats, or a long loop over a long text would be free."""
        *names, collection = nodes(head)
        steps = 1 + steps_to_read(repeated)
        for pair in operations.pairs(self._value(collection, scope)):
            self._spend(steps)
            yield {**scope, **dict(zip(map(first_token, names), pair[-len(names) :], strict=True))}

    def _for(self, node: Node, scope: Scope) -> Value:
        head, *results = nodes(node)
        condition = nodes(results.pop())[0] if results[-1].data == "for_cond" else None
        rows = [
            [self._value(result, inner) for result in results]
            for inner in self._scopes(head, nodes(node)[1:], scope)
            if condition is None or operations.truth(self._value(condition, inner))
        ]
        if node.data == "for_tuple_expr":
            return tuple(row[0] for row in rows)
        grouped: dict[str, list[Value]] = {}
        for key, value in rows:
            grouped.setdefault(operations.text(key), []).append(value)
        grouping, place = "..." in node.children, self._place(node)
        if not grouping and len(grouped) < len(rows):
            raise NoValue("this for expression gives one key twice")
        items = (Item(key, tuple(v) if grouping else v[0], place) for key, v in grouped.items())
        return Body(tuple(items), place)

    def _template(self, text: str, scope: Scope) -> Value:
        if not strings.is_template(text):
            return text
        try:
            tree = grammar.parse(f"text = {strings.quote_template(text)}", self.file)
        except UnreadableFile as error:
            cause = f"a ${{}} or %{{}} in this text is invalid: {error.problem.message}"
            raise NoValue(cause) from None
        return self._value(nodes(nodes(tree)[0])[-1], scope)

    def _string(self, node: Node, scope: Scope) -> Value:
        parts = template_parts(node)
        if len(parts) == 1 and isinstance(parts[0], Tree):
            # "${x}" alone keeps the type of x.
            return self._value(nodes(parts[0])[0], scope)
        return self._render(parts, scope)

    def _render(self, parts: Sequence[Part], scope: Scope) -> str:
        pieces = []
        for part in parts:
            if isinstance(part, str):
                piece = part
            elif isinstance(part, Tree):
                piece = operations.text(self._value(nodes(part)[0], scope))
            elif part.head.data == "template_for_start":
                scopes = self._scopes(part.head, part.branches[0], scope)
                piece = "".join(self._render(part.branches[0], inner) for inner in scopes)
            else:
                holds = operations.truth(self._value(nodes(part.head)[0], scope))
                piece = self._render([*part.branches, []][0 if holds else 1], scope)
            self._charge(piece)
            pieces.append(piece)
        return "".join(pieces)
