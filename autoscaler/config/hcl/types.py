"""HCL's type constraints, and the conversions that they force."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

from attrs import evolve, field, frozen

from autoscaler.config.document import Body, Value, as_text
from autoscaler.config.hcl import operations
from autoscaler.config.hcl.operations import NoValue, Set, known
from autoscaler.config.hcl.tree import Node, first_token, nodes

_PLAIN = ("any", "string", "number", "bool")


@frozen
class Type:
    """A variable's type constraint. `kind` is its keyword, such as "map"."""

    kind: str = "any"
    elements: Sequence["Type"] = ()
    """One for a list, set or map, and one for each place of a tuple."""
    attributes: Mapping[str, "Type"] = field(factory=dict)


def parse(node: Node) -> Type:
    node, kind = _bare(node), str(first_token(node))
    if node.data == "identifier" and kind in _PLAIN:
        return Type(kind)
    arguments = nodes(nodes(node)[-1]) if node.data == "function_call" else []
    if len(arguments) == 1:
        inner = _bare(arguments[0])
        if kind in ("list", "set", "map"):
            return Type(kind, [parse(inner)])
        if kind == inner.data == "tuple":
            return Type(kind, [parse(each) for each in nodes(inner)])
        if kind == inner.data == "object":
            named = {str(first_token(each)): parse(nodes(each)[1]) for each in nodes(inner)}
            return Type(kind, attributes=named)
    raise NoValue("this is no type; write one such as string, number, bool or list(string)")


def _bare(node: Node) -> Node:
    while node.data == "expr_term":
        node = nodes(node)[0]
    return node


def type_of(value: Value) -> Type:
    """A variable that states no type takes its default's."""
    if isinstance(value, tuple):
        return Type("tuple", [type_of(each) for each in value])
    if isinstance(value, Body):
        return Type("object", attributes={each.key: type_of(each.value) for each in value.items})
    kinds: dict[type, str] = {str: "string", Decimal: "number", bool: "bool"}
    return Type(kinds.get(type(value), "any"))


def convert(value: Value, to: Type) -> Value:
    if known(value) is None or to.kind == "any":
        return value
    match to.kind, value:
        case "string", _:
            return operations.text(value)
        case "number", _:
            return operations.number(value)
        case "bool", _:
            return operations.truth(value)
        case "list" | "set", tuple():
            elements = unify(convert(each, to.elements[0]) for each in value)
            return as_set(elements) if to.kind == "set" else elements
        case "tuple", tuple() if len(value) == len(to.elements):
            return tuple(map(convert, value, to.elements))
        case "map", Body():
            values = unify(convert(each.value, to.elements[0]) for each in value.items)
            items = (evolve(each, value=new) for each, new in zip(value.items, values, strict=True))
            return evolve(value, items=tuple(items))
        case "object", Body() if all(map(value.get, to.attributes)):
            kept = (each for each in value.items if each.key in to.attributes)
            items = (evolve(i, value=convert(i.value, to.attributes[i.key])) for i in kept)
            return evolve(value, items=tuple(items))
    raise NoValue(f"this does not fit the type {to.kind}")


def unify(values: Iterable[Value]) -> tuple[Value, ...]:
    """A list has one type, so numbers and booleans beside a string become strings."""
    found = tuple(values)
    if not any(isinstance(each, str) for each in found):
        return found
    return tuple(each if (text := as_text(each)) is None else text for each in found)


def as_set(values: Iterable[Value]) -> Set:
    distinct = list({operations.to_json(each): each for each in values}.values())
    if len(distinct) > 1 and not all(isinstance(each, str | Decimal | bool) for each in distinct):
        raise NoValue("only Nomad knows the order of such a set", deferred=True)
    return Set(sorted(distinct, key=lambda v: (v, "") if isinstance(v, Decimal) else (0, str(v))))
