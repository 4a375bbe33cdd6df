"""Tells whether a query's value at a moment is the same whatever range it is asked for."""

import re

# A string that is never closed matches to the end, so that nothing is scanned twice.
_STRINGS = re.compile(
    r""" "(?:[^"\\]|\\.)*+" | '(?:[^'\\]|\\.)*+' | `[^`]*+` | (?P<unclosed>["'`].*) """,
    re.VERBOSE | re.DOTALL,
)
_CALLED = re.compile(r"\b(\w++)\s*+(?:\(|\b(?:by|without)\b)", re.IGNORECASE)
# Only PromQL's. A dialect may look at the whole range, as MetricsQL's `range_avg` does.
_PLAIN = re.compile(
    r"""
    (avg|min|max|sum|count|last|present|absent|quantile|stddev|stdvar)(_over_time)?
    | histogram_(quantile|fraction|avg|count|sum) | i?rate | i?delta | increase | deriv
    | predict_linear | changes | resets | clamp(_min|_max)? | abs | ceil | floor | round | sqrt
    | exp | ln | log2 | log10 | sgn | scalar | vector | time | timestamp | hour | minute
    | day_of_(week|month|year) | month | topk | bottomk | group | label_(replace|join)
    | by | without | on | ignoring | group_(left|right) | and | or | unless | bool
    """,
    re.VERBOSE | re.IGNORECASE,
)


def ignores_its_range(query: str) -> bool:
    """False when in doubt."""
    code = _STRINGS.sub(lambda found: "#" if found["unclosed"] else '""', query)
    # `@ start()` names the range, and a comment may hold a quote that hides code.
    return not re.search("[@#]", code) and all(map(_PLAIN.fullmatch, _CALLED.findall(code)))
