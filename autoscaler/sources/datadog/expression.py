"""Tells which queries keep to their own place in a list that commas separate.

Datadog publishes no grammar, so this accepts only what any reading would take for one query.
"""

import re

# What a scope holds, such as `env:prod,!host:a*` or `zone IN (a, b) AND (c OR d)`.
_SCOPE = re.compile(r"\{([\w\s:.,/*!?@()-]*+)\}", re.ASCII)
# A function's further arguments, such as `, 5, 'mean')`. A query there might count as another.
_ARGUMENTS = re.compile(r"(?:,\s*+(?:[\w.-]++|'[\w.-]*+')\s*+)++\)", re.ASCII)
_REST = re.compile(r"[\w\s:.()+*/-]*+", re.ASCII)
_BRACKET = re.compile(r"\w?\(|\)|,")


def is_one_query(text: str) -> bool:
    scopes, outside = _SCOPE.findall(text), _SCOPE.sub(":", text)
    return (
        bool(scopes)
        and text.isprintable()
        and all(_is_nested(scope.replace(",", "")) for scope in scopes)
        and _is_nested(outside)
        and _REST.fullmatch(_ARGUMENTS.sub(")", outside)) is not None
    )


def _is_nested(text: str) -> bool:
    """Whether its brackets match, and each comma is directly within those of a function."""
    is_call: list[bool] = []
    for token in _BRACKET.findall(text):
        if token.endswith("("):
            is_call.append(token != "(")
        elif not is_call or (token == "," and not is_call[-1]):
            return False
        elif token == ")":
            is_call.pop()
    return not is_call
