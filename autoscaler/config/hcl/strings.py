"""Escapes and heredocs."""

import re

from autoscaler.config.hcl.operations import NoValue

_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_SIMPLE = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\"}
_QUOTED = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
_OPENER = re.compile(r"\$\$\{|%%\{|[$%]\{")
_SIGNIFICANT = re.compile(r'\\.|\$\$\{|%%\{|[$%]\{|[{}"]')


def unescape(raw: str) -> str:
    def replace(match: re.Match[str]) -> str:
        code = match[1]
        if code in _SIMPLE:
            return _SIMPLE[code]
        point = int(code[1:], 16) if len(code) > 1 else -1
        if not 0 <= point <= 0x10FFFF or 0xD800 <= point <= 0xDFFF:
            raise NoValue("this string has an invalid escape; write \\\\ for a backslash")
        return chr(point)

    return _ESCAPE.sub(replace, raw)


def heredoc_text(token: str) -> str:
    opener, *lines, _closer = token.split("\n")
    if opener.startswith("<<-"):
        indent = min((len(line) - len(line.lstrip()) for line in lines if line.strip()), default=0)
        lines = [line[indent:] if line.strip() else line for line in lines]
    return "".join(f"{line}\n" for line in lines)


def is_template(text: str) -> bool:
    return "${" in text or "%{" in text


def quote_template(text: str) -> str:
    """Rewrite a heredoc's text as the quoted string that means the same, for the parser."""
    parts, start = [], 0
    while opener := _OPENER.search(text, start):
        end = opener.end() if len(opener[0]) == 3 else _closing_brace(text, opener.end())
        parts += [text[start : opener.start()].translate(_QUOTED), text[opener.start() : end]]
        start = end
    return '"' + "".join(parts) + text[start:].translate(_QUOTED) + '"'


def _closing_brace(text: str, start: int) -> int:
    opened = ["{"]
    for match in _SIGNIFICANT.finditer(text, start):
        mark, in_string = match[0], opened[-1] == '"'
        if mark == ('"' if in_string else "}"):
            opened.pop()
            if not opened:
                return match.end()
        elif mark in ("${", "%{") or (mark in ("{", '"') and not in_string):
            opened.append(mark[-1])
    raise NoValue("a ${ or %{ has no closing }; write $${ or %%{ for the characters themselves")
