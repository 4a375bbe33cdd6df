"""Tells which expressions can share a request to GetMetricData."""

import re

# Not SELECT, since a request may hold only one, nor METRICS, which reads the whole request.
_NAMES = """
    ABS AND ASC AVG CEIL DATAPOINT_COUNT DATE DAY DESC DIFF DIFF_TIME EPOCH FILL FIRST FLOOR
    HOUR IF LAST LINEAR LOG LOG10 MAX METRIC_COUNT MIN MINUTE MONTH OR PERIOD RATE REMOVE_EMPTY
    REPEAT RUNNING_SUM SEARCH SLICE SORT STDDEV SUM TIME_SERIES YEAR
"""
_WORDS = frozenset(_NAMES.split())
_STRING = re.compile(r"'[^']*'")
_WORD = re.compile(r"[A-Z_][A-Z0-9_]*")
# No lower case, with which every Id begins: an expression can read another by its Id.
_UNQUOTED = re.compile(r"[A-Z0-9_.,()\[\]+\-*/^<>=!&| \t\r\n]*")


def searches_in(text: str) -> int:
    """How many times it calls SEARCH. 0 unless it certainly reads nothing else of the request."""
    # Where a string ends must not depend on how CloudWatch reads a backslash.
    if "\\'" in text:
        return 0
    unquoted = _STRING.sub(" ", text)
    words = _WORD.findall(unquoted)
    is_known = _UNQUOTED.fullmatch(unquoted) and _WORDS.issuperset(words)
    return words.count("SEARCH") if is_known else 0
