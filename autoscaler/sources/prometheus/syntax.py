"""Whether a query parses as PromQL, by the `promql-parser` package.

That is native code which holds the GIL, panics on some durations, takes quadratic time in the depth
of a query and then overflows its stack. So what is known to harm it is kept from it. This is for
`validate`: the server's own answer to the first query tells the agent more.
"""

import re

import promql_parser
import re2

from autoscaler.sources.prometheus.promql import STRING

# The time is quadratic in this, and the stack is linear.
MOST_OPERATORS = 300
_LONGEST_CAUSE = 120
_LONGEST_SECONDS = 2**63 / 1e9  # Prometheus keeps a duration as nanoseconds in 64 bits.
# A string that is never closed matches to the end, so that nothing is scanned twice.
_NOT_CODE = re.compile(rf""" {STRING} | (?P<comment>\#[^\r\n]*+) | ["'`].* """, re.X | re.S)
_REWRITTEN = re.compile(
    rf""" [=!]~ \s*+ (?P<pattern>{STRING}) | {STRING} | ["'`].*
    | (?P<renamed> \b holt_winters (?=\s*+\() ) """,
    re.X | re.S,
)
_OPERATOR = re.compile(r"[-+*/%^(\[@]|[<>]|[=!]=|(?<![a-z_])(?:and|or|unless|atan2|offset)", re.I)
_NUMBER = re.compile(
    r"(?<![\w.])(0x[0-9a-f]++|[0-9.][0-9._]*+(?:e[+-]?[0-9]++)?|inf\b|nan\b)", re.I
)
_DURATIONS = re.compile(r"\[[^][]*+|(?<=\boffset)[\s+-]*+[\w.]++(?:(?<=e)[+-][0-9]++)?", re.I)


def doubt_about(query: str) -> str | None:
    """A warning, and never an error: the server may know a syntax that the parser does not."""
    text = _NOT_CODE.sub(_plainly, query)
    code = _NOT_CODE.sub('""', text)
    if len(_OPERATOR.findall(code)) > MOST_OPERATORS:
        return f"query is not checked as PromQL: it has over {MOST_OPERATORS} operators and calls"
    if (cause := _fault_in(text, code)) is None:
        return None
    return (
        f"query does not parse as PromQL: {cause[:_LONGEST_CAUSE]}; if it is MetricsQL or needs a "
        "newer Prometheus, it may still work, and -promql=false skips this check"
    )


def _plainly(found: re.Match[str]) -> str:
    """No comments, and no raw strings, in which the parser wrongly looks for escapes."""
    if found["comment"]:
        return " "
    if found[0].startswith("`") and found[0].count("`") == 2:
        escaped = re.sub(r'["\\]', r"\\\g<0>", found[0][1:-1]).replace("\n", "\\n")
        return f'"{escaped}"'
    return found[0]


def _fault_in(text: str, code: str) -> str | None:
    # Rust reports a panic on standard error before it can be caught, so the known one is avoided.
    if not all(map(_is_in_range, _NUMBER.findall(" ".join(_DURATIONS.findall(code))))):
        return "duration out of range"
    try:
        promql_parser.parse(_REWRITTEN.sub(_for_the_parser, text))
    except ValueError as error:
        return str(error)
    except BaseException as error:
        # PyO3 derives it from BaseException, and exports it nowhere.
        if type(error).__name__ != "PanicException":
            raise
        return f"the parser gave up: {error}"
    return None


def _is_in_range(number: str) -> bool:
    try:
        is_hex = number.lower().startswith("0x")
        return (int(number, 16) if is_hex else float(number.replace("_", ""))) < _LONGEST_SECONDS
    except ValueError:
        return True  # It is no number, as the parser will say.


def _for_the_parser(found: re.Match[str]) -> str:
    if found["renamed"]:
        return "double_exponential_smoothing"  # The parser has only the name from Prometheus 3.
    if not found["pattern"]:
        return found[0]
    # A selector needs one matcher that an absent label fails, so that much has to be kept.
    return found[0][:2] + ('""' if _matches_empty(found["pattern"]) else '"x"')


def _matches_empty(literal: str) -> bool:
    """Raises ValueError if it is no regular expression.

    Prometheus has RE2's syntax. The parser has Rust's, and can take 0.2 s for `\\w{1000}`.
    """
    string = promql_parser.parse(literal)
    assert isinstance(string, promql_parser.StringLiteral)
    options = re2.Options()
    options.log_errors, options.max_mem = False, 2**16
    try:
        pattern = re2.compile(string.val, options)
    except re2.error as error:
        # What follows the colon is the pattern, which may have come from a secret variable.
        cause = error.args[0].decode(errors="replace").partition(":")[0]
        if "too large" in cause:
            return False  # Only for the memory that it is given here.
        raise ValueError(f"invalid regular expression: {cause}") from None
    return pattern.fullmatch("") is not None
