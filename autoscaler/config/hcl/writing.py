"""Writes HCL as `nomad fmt` lays it out."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

Literal = str | float | Decimal | bool

_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}


def quoted(text: str) -> str:
    """Nothing in it can end the string, begin a template or steer a terminal."""

    def escaped(mark: str) -> str:
        code = ord(mark)
        if mark in _ESCAPES or mark.isprintable():
            return _ESCAPES.get(mark, mark)
        return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"

    return '"' + "".join(map(escaped, text)).replace("${", "$${").replace("%{", "%%{") + '"'


def literal(value: Literal) -> str:
    return quoted(value) if isinstance(value, str) else str(value).lower().removesuffix(".0")


def aligned(texts: Mapping[str, str]) -> list[str]:
    width = max(map(len, texts), default=0)
    return [f"{key:<{width}} = {text}" for key, text in texts.items()]


def nested(head: str, *parts: Sequence[str]) -> list[str]:
    """A block, with an empty line between its parts.

    Only the start of each string is indented, so a heredoc that is one string keeps its meaning.
    """
    body = [line and f"  {line}" for part in parts if part for line in ("", *part)][1:]
    return [f"{head} {{", *body, "}"] if body else [f"{head} {{}}"]
