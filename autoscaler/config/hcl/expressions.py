"""Keeps the text of an expression beside its value, for a command that writes a policy back."""

import re
from collections.abc import Iterator, Mapping, Sequence

from lark import Token

from autoscaler.config.document import Expression
from autoscaler.config.hcl import strings
from autoscaler.config.hcl.tree import Node

_LITERALS = {
    *("expr_term", "int_lit", "float_lit", "literal_value", "string", "string_part"),
    *("heredoc_template", "heredoc_template_trim"),
}
_NAMED = re.compile(r'(?<![\w.-])(var|local)\s*+(?:\.|\[\s*+")\s*+([\w-]++)')
_TEMPLATE = re.compile(r"(?<![$%])[$%]\{[^}]*+")


def expression_at(
    node: Node, text: str, by_local: Mapping[str, Sequence[str]]
) -> Expression | None:
    """None for a literal. `text` is the file's, and `by_local` has `names_in` each `local.x`."""
    tokens = list(_tokens(node))
    is_template = any(each.startswith("<<") and strings.is_template(each) for each in tokens)
    if not is_template and all(each.data in _LITERALS for each in node.iter_subtrees()):
        return None
    return Expression(text[tokens[0].start_pos : tokens[-1].end_pos], _inputs(node, by_local))


def _inputs(node: Node, by_local: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """A local that is computed from others stands for those."""
    waiting, found = names_in(node), []
    seen = set(waiting)
    for name in waiting:
        if not (further := by_local.get(name, ())):
            found.append(name)
        waiting += [each for each in further if each not in seen]
        seen.update(further)
    return tuple(found)


def names_in(node: Node) -> list[str]:
    """The variables and locals that it names itself."""
    return list(dict.fromkeys(map(".".join, _NAMED.findall(" ".join(_code(node))))))


def _code(node: Node) -> Iterator[str]:
    previous = ""
    for token in _tokens(node):
        if token.startswith("<<"):
            yield from _TEMPLATE.findall(token)  # A heredoc is one token.
        elif token.type != "STRING_CHARS" or previous.endswith('["'):
            yield token
        previous = previous[-1:] + token


def _tokens(node: Node) -> Iterator[Token]:
    """In order. Lark's own walk recurses, and a branch that is never evaluated may be deep."""
    waiting: list[Node | Token] = [node]
    while waiting:
        if isinstance(each := waiting.pop(), Token):
            yield each
        else:
            waiting += reversed(each.children)
