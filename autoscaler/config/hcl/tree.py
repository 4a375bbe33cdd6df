"""Ways around the parse tree, whose templates are flat lists."""

import itertools
from collections.abc import Iterable
from typing import Any, TypeAlias

from attrs import define
from lark import Token, Tree

from autoscaler.config.hcl import strings
from autoscaler.config.hcl.operations import NoValue

Node: TypeAlias = Tree[Any]

_UNPAIRED = "this string's %{ } directives do not pair up"
# What may come next, by the open directive and its number of branches so far.
_FOLLOWERS = {
    ("template_if_start", 1): ("template_else", "template_endif"),
    ("template_if_start", 2): ("template_endif",),
    ("template_for_start", 1): ("template_endfor",),
}


@define
class Directive:
    """A template's `%{ if }` or `%{ for }`, with the parts up to and after its `%{ else }`."""

    head: Node
    branches: list[list["Part"]]


Part: TypeAlias = str | Node | Directive


def template_parts(string: Node) -> list[Part]:
    """Apply escapes and `~`, and nest what lies between a directive and its end."""
    flat = [part.children[0] for part in nodes(string)]
    root = Directive(string, [[]])
    opened = [root]
    for index, part in enumerate(flat):
        current = opened[-1]
        if isinstance(part, Token):
            text = strings.unescape(part) if part.type == "STRING_CHARS" else part[1:]
            if index > 0 and _strips(flat[index - 1], -2):
                text = text.lstrip()
            if index + 1 < len(flat) and _strips(flat[index + 1], 1):
                text = text.rstrip()
            current.branches[-1].append(text)
        elif part.data == "interpolation":
            current.branches[-1].append(part)
        elif part.data.endswith("_start"):
            opened.append(Directive(part, [[]]))
            current.branches[-1].append(opened[-1])
        elif part.data not in _FOLLOWERS.get((current.head.data, len(current.branches)), ()):
            raise NoValue(_UNPAIRED)
        elif part.data == "template_else":
            current.branches.append([])
        else:
            opened.pop()
    if len(opened) > 1:
        raise NoValue(_UNPAIRED)
    return root.branches[0]


def steps_to_read(parts: Iterable[Part]) -> int:
    """What one pass over them costs, whatever it yields."""
    steps, waiting = 0, list(parts)
    while waiting:
        part = waiting.pop()
        if isinstance(part, Directive):
            waiting += [part.head, *itertools.chain(*part.branches)]
        elif isinstance(part, Tree):
            waiting += part.children
        elif part.startswith("<<") and strings.is_template(part):
            steps += len(part)  # It is parsed each time.
        else:
            steps += 1 + len(part) // 16
    return steps


def _strips(part: Node | Token, side: int) -> bool:
    return isinstance(part, Tree) and part.children[side] == "~"


def is_reference(node: Node) -> bool:
    """Whether it is a name with nothing but keys after it, as `var.sizes["web"]` is."""
    while node.data in ("expr_term", "index_expr_term", "get_attr_expr_term"):
        if not isinstance(node.children[0], Tree):
            return False
        node = node.children[0]
    return node.data == "identifier"


def nodes(tree: Node) -> list[Node]:
    return [child for child in tree.children if isinstance(child, Tree)]


def first_token(node: Node | Token) -> Token:
    while isinstance(node, Tree):
        node = node.children[0]
    return node
