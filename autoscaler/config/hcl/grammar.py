"""Parses HCL with python-hcl2's grammar, corrected where it differs from the language.

Here the lexer deals with comments and with newlines inside brackets, as HCL specifies. That also
makes the grammar small enough to compile at start, so nothing is cached on disk.
"""

import functools
import gc
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path

from lark import Lark, Token, Tree
from lark.exceptions import UnexpectedInput, UnexpectedToken
from lark.lark import PostLex

from autoscaler.config.document import MAX_DEPTH, TOO_DEEP
from autoscaler.config.problems import Place, UnreadableFile

_CORRECTIONS = r"""
%ignore /#[^\n]*/
%ignore /\/\/[^\n]*/
%ignore /\/\*[\s\S]*?\*\//
%override NL_OR_COMMENT: /\n/
%override NAME: /[^\W\d][\w-]*/
%override EQ: /=(?!=|>)/
%override COLON: /:(?!:)/
%override INT_LITERAL: /[0-9]+/
%override FLOAT_LITERAL.1: /[0-9]+(\.[0-9]+([eE][+-]?[0-9]+)?|[eE][+-]?[0-9]+)/
%override ESCAPED_INTERPOLATION.2: "$${"
%override ESCAPED_DIRECTIVE.2: "%%{"
%override STRING_CHARS.1: /(?:[^"\\\n$%]+|\\.|\$(?!\$?\{)|%(?!%?\{))+/
%override HEREDOC_TEMPLATE: /<<(?P<h>[^\W\d][\w-]*)[ \t]*\n(?:.*\n)*?[^\S\n]*(?P=h)[^\S\n]*(?=\n)/
%override HEREDOC_TEMPLATE_TRIM: /<<-(?P<t>[^\W\d][\w-]*)[ \t]*\n(?:.*\n)*?[^\S\n]*(?P=t)[^\S\n]*(?=\n)/
%override TEMPLATE_STRING: /\x00\x00/
_nl: NL_OR_COMMENT
%override body: _nl? ((attribute | block) _nl)* (attribute | block)?
%override object: LBRACE _nl? (object_elem (_nl | _nl? COMMA _nl?))* object_elem? RBRACE
%override for_object_expr: LBRACE _nl? for_intro expression FOR_OBJECT_ARROW expression ELLIPSIS? for_cond? RBRACE
%override interpolation: INTERP_START STRIP_MARKER? expression STRIP_MARKER? RBRACE
%override short_index: DOT INT_LITERAL | DOT FLOAT_LITERAL
%override !unary_op: (MINUS | NOT) unary_expr
"""  # noqa: E501

_OPENS = {"LBRACE", "LPAR", "LSQB", "INTERP_START", "DIRECTIVE_START"}
_CLOSES = {"RBRACE", "RPAR", "RSQB"}
_NEWLINE = "NL_OR_COMMENT"
_CLOSER = {"{": "}", "(": ")", "[": "]", "${": "}", "%{": "}", '"': '"'}


class _Broken(Exception):
    def __init__(self, line: int | None, cause: str) -> None:
        self.line, self.cause = line or 1, cause


class _Newlines(PostLex):
    """Passes on only the newlines that end something, and keeps count of the nesting."""

    always_accept = (_NEWLINE,)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        opened: list[tuple[Token, bool]] = []  # Each with whether newlines count inside it.
        before = previous = ""
        for token in stream:
            kind = token.type
            in_string = bool(opened) and opened[-1][0].type == "DBLQUOTE"
            if kind == _NEWLINE:
                if in_string:
                    raise _Broken(token.line, 'this string has no closing " on its line')
                if previous == _NEWLINE or (opened and not opened[-1][1]):
                    continue
            elif kind in _CLOSES or (kind == "DBLQUOTE" and in_string):
                del opened[-1:]
            elif kind in _OPENS or kind == "DBLQUOTE":
                opened.append((token, kind == "LBRACE"))
                if len(opened) > MAX_DEPTH:
                    raise _Broken(token.line, TOO_DEEP)
            elif kind == "NAME" and previous == "FOR" and before == "LBRACE":
                opened[-1] = (opened[-1][0], False)
            if previous != _NEWLINE:
                before = previous
            previous = kind
            yield token
        if opened:
            last = opened[-1][0]
            raise _Broken(last.line, f"this {last} has no closing {_CLOSER[last]}")


@functools.cache
def _parser() -> Lark:
    # Found without importing the package, most of which we have no use for.
    spec = importlib.util.find_spec("hcl2")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("python-hcl2 is not installed")
    grammar = Path(spec.origin).with_name("hcl2.lark").read_text(encoding="utf-8")
    grammar = grammar.replace("new_line_or_comment?", "")
    return Lark(
        grammar + _CORRECTIONS, parser="lalr", postlex=_Newlines(), maybe_placeholders=False
    )


def prepare() -> None:
    """Compile the grammar now, and free the 6 MB of reference cycles that this leaves."""
    _parser()
    gc.collect()


def parse(text: str, file: str) -> Tree[Token]:
    """Return the tree of the file's body. Errors never quote a value: it may be a secret."""
    try:
        body = _parser().parse(text + "\n").children[0]
    except _Broken as broken:
        raise UnreadableFile(Place(file, broken.line), broken.cause) from None
    except UnexpectedInput as error:
        raise UnreadableFile(Place(file, max(error.line, 1)), _explain(error, text)) from None
    assert isinstance(body, Tree)
    return body


def _explain(error: UnexpectedInput, text: str) -> str:
    rest = text[error.pos_in_stream or 0 :][:3]
    if rest.startswith("/*"):
        return "this comment has no closing */"
    if "<<" in text[max((error.pos_in_stream or 0) - 1, 0) :][:3]:
        return "a heredoc needs <<NAME at the end of a line, and NAME alone on a later one"
    if isinstance(error, UnexpectedToken) and error.token.type == _NEWLINE:
        if {"EQ", "LBRACE"} <= error.expected:
            return 'expected "=" or "{" before the end of the line'
        return "the line ends too soon"
    found = repr(rest[:1]) if re.match(r"[^\w\s]", rest) else "text"
    is_a_quote = rest[:1] in "'\u201c\u201d\u2018"
    hint = '; strings take plain double quotes (")' if is_a_quote else ""
    return f"unexpected {found} at column {error.column}{hint}"
