"""HCL blocks as values, so that two versions of a policy can be compared before either is text."""

from collections.abc import Mapping, Sequence

from attrs import field, frozen

from autoscaler.config.document import Expression
from autoscaler.config.hcl.writing import Literal, aligned, literal, nested
from autoscaler.config.reader import Reader


@frozen
class Block:
    """A block to print, with the block of the user's that it stands for."""

    head: str
    keys: Mapping[str, Literal | None]
    """None is for a key at its default. It is printed only if an expression gave it that."""
    children: Sequence["Block"] = ()
    expressions: Mapping[str, Expression] = field(factory=dict)
    """By key, what the user wrote for it, where that is more than a literal."""
    is_implied: bool = False
    """It says only what the defaults say, so it too is printed only for an expression's sake."""

    @property
    def has_expressions(self) -> bool:
        return bool(self.expressions) or any(each.has_expressions for each in self.children)


def block(
    head: str,
    written: Reader | None,
    keys: Mapping[str, Literal | None],
    *children: Block | None,
    is_implied: bool = False,
) -> Block:
    items = (written.body.get(key) for key in keys) if written else ()
    found = {each.key: each.expression for each in items if each and each.expression}
    # What could steer a terminal is left to `literal`, which escapes it.
    safe = {
        k: e for k, e in found.items() if e.text.replace("\n", "").replace("\t", "").isprintable()
    }
    return Block(head, keys, [each for each in children if each], safe, is_implied)


def lines_of(tuned: Block, written: Block) -> list[str]:
    """The two have one shape. A value that is the same in both keeps its expression."""
    if tuned.is_implied and not tuned.has_expressions:
        return []
    texts, left_out = {}, []
    for key, value in tuned.keys.items():
        expression = tuned.expressions.get(key)
        if expression and value == written.keys[key]:
            texts[key] = expression.text
        elif value is not None:
            texts[key] = literal(value) + (f" # was {expression.brief}" if expression else "")
        elif expression:
            left_out.append(f"# no {key}; was {expression.brief}")
    children = (lines_of(*pair) for pair in zip(tuned.children, written.children, strict=True))
    return nested(tuned.head, [*aligned(texts), *left_out], *children)
