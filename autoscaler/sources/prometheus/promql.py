"""Finds the selectors of a query, to ask when their samples were taken.

It takes tokens and no parser, since it must also read dialects such as MetricsQL.
"""

import math
import re
from collections.abc import Iterator

STRING = r""" "(?:[^"\\]|\\.)*+" | '(?:[^'\\]|\\.)*+' | `[^`]*+` """
"""A pattern for `re.VERBOSE`."""
_MATCHERS = rf""" \{{ (?: {STRING} | [^"'`{{}}] )*+ \}} """
_TOKEN = re.compile(
    rf"""
    {STRING} | \#[^\n]*+ | [0-9.][\w.]*+
    | (?i: by | without | on | ignoring | group_left | group_right ) \s*+ \( [^()]*+ \)
    | (?i: and | or | unless | bool | offset | atan2 | group_left | group_right | inf | nan
         | default | if | ifnot | keep_metric_names | limit ) (?![\w:])
    | \w++ (?= \s*+ (?: \( | (?i: by | without ) \b ) )
    | (?P<selector> [a-zA-Z_:][\w:]*+ (?: \s*+ {_MATCHERS} )? | {_MATCHERS} )
      (?: \s*+ \[ (?P<range> [^\[\]]*+ ) \] )?
      (?P<shifted> \s*+ (?: @ | (?i: offset ) \b ) )?
    | \[ (?P<subquery> [^\[\]]*+ ) \]
    | ["'`{{] .*
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}
_MOST_SELECTORS = 8
_LONGEST_READ = 16 * 2**10
_LONGEST_RANGE = 3600


def sample_times(query: str) -> str | None:
    """A query with a series for each selector in this one: the time of its newest sample.

    None if it selects nothing, as in `vector(5)`.
    """
    parts = [_newest_sample(*each) for each in dict.fromkeys(_selectors(query))][:_MOST_SELECTORS]
    if len(parts) > 1:
        parts = [f'label_replace({each}, "n", "{n}", "", "")' for n, each in enumerate(parts)]
    return " or ".join(parts) or None


def _selectors(query: str) -> Iterator[tuple[str, int]]:
    """Each with the seconds that the query looks back at it. Those of the past are left out."""
    tokens = list(_TOKEN.finditer(query)) if len(query) <= _LONGEST_READ else []
    outer = max((_seconds(each["subquery"]) for each in tokens), default=0)
    for token in tokens:
        if token["selector"] and not token["shifted"]:
            reach = min(_seconds(token["range"]) + outer, _LONGEST_RANGE)
            yield token["selector"], math.ceil(reach)


def _seconds(duration: str | None) -> float:
    parts = re.findall(r"([0-9]{1,9})(ms|[smhdwy])?", (duration or "").partition(":")[0])
    return sum(int(number) * _UNITS[unit or "s"] for number, unit in parts)


def _newest_sample(selector: str, reach: int) -> str:
    now = f"max(timestamp({selector}))"
    if not reach:
        return now
    # `rate(x[5m])` has a value for minutes after `x` has none.
    return f"({now} or max_over_time({now}[{reach}s:{math.ceil(reach / 60)}s]))"
