"""What an InfluxQL query's rows mean: buckets, samples, or one figure for its whole range."""

import math
import re

from attrs import frozen

from autoscaler.decide.readings import range_for_buckets

_QUOTED = r"""'(?:[^'\\\r\n]|\\.)*+' | "(?:[^"\\\r\n]|\\.)*+" """
_HIDDEN = re.compile(
    rf"""(?P<comment> --[^\r\n]*+ | /\*(?s:.*?)(?:\*/|\Z) )
    | {_QUOTED} | (?<=~)\s*+/(?:[^/\\]|\\.)*+/ | ['"](?s:.*)""",
    re.VERBOSE,
)
_UNITS = {"ns": 1e-9, "u": 1e-6, "µ": 1e-6, "ms": 1e-3}
_UNITS |= {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_PART = re.compile(r"([0-9]{1,12})(ns|u|µ|ms|[smhdw])")
_DURATION = r"(?:[0-9]{1,12}(?:ns|u|µ|ms|[smhdw])){1,8}"
_BUCKET = re.compile(rf"\btime\s*+\(\s*+({_DURATION})", re.I)
_BOUND = re.compile(
    rf"\btime\s*+([<>])=?\s*+now\s*+\(\s*+\)(?:\s*+-\s*+({_DURATION}))?(?!\w|\s*+[-+])", re.I
)
_FROM = re.compile(r"\bfrom\b", re.I)
_CALL = re.compile(r"\b(\w++)\s*+\(")
_FIELD = re.compile(r'\(\s*+("\s*+"|[a-zA-Z_]\w*+)\s*+[,)]')
_FILLED = re.compile(r"\bfill\s*+\(\s*+previous\s*+\)", re.I)
# These give one row, dated at the range's start or at whichever sample they pick.
_SUMMARIES = {"count", "integral", "mean", "median", "mode", "spread", "stddev", "sum"}
_SUMMARIES |= {"min", "max", "percentile", "first"}


@frozen(kw_only=True)
class Plan:
    """How to run a query so that its rows can be dated."""

    text: str
    period: float = 0.0
    """That of its `GROUP BY time()`."""
    starts_ago: float = math.inf
    ends_ago: float = 0.0
    is_summary: bool = False
    """Its row's time does not say how recent its samples are."""
    last_sample: str = ""
    """A statement whose newest row says so, where one can be made."""


def plan(text: str) -> Plan:
    code = _HIDDEN.sub(_blank, text)
    if not (source := _FROM.search(code)) or ";" in code.rstrip().rstrip(";"):
        return Plan(text=text)
    # No comment or semicolon, which would swallow a statement after it.
    length = len(code.rstrip().rstrip(";").rstrip())
    bounds = list(_BOUND.finditer(code))
    ends_ago = max((_seconds(each[2]) for each in bounds if each[1] == "<"), default=0)
    lower = [each for each in bounds if each[1] == ">" and each[2]]
    starts_ago = min((_seconds(each[2]) for each in lower), default=math.inf)

    # A subquery's comes first, and its buckets are cut just the same.
    buckets = _BUCKET.findall(code)
    nested = len(_FROM.findall(code)) > 1
    calls = {name.lower() for name in _CALL.findall(code[: source.start()])}
    is_summary = bool(calls & _SUMMARIES) or ("last" in calls and _count_calls(code, source) > 1)
    if buckets and not (nested and is_summary and not _BUCKET.search(_outer_tail(code))):
        period, body = max(map(_seconds, buckets)), text[:length]
        if starts_ago < (least := math.ceil(ends_ago + range_for_buckets(period))):
            for each in reversed(lower):
                if _seconds(each[2]) < least:
                    body = f"{body[: each.start(2)]}{least}s{body[each.end(2) :]}"
            starts_ago = least
        # It repeats the last bucket of a series that has ended.
        unfilled = _FILLED.sub("fill(none)", body) if _FILLED.search(code) else ""
        return Plan(
            text=body, period=period, starts_ago=starts_ago, ends_ago=ends_ago, last_sample=unfilled
        )
    field = _FIELD.search(code, 0, source.start())
    last = ""
    if is_summary and field and not nested:
        last = f"SELECT last({text[field.start(1) : field.end(1)]}) {text[source.start() : length]}"
    return Plan(text=text[:length], ends_ago=ends_ago, is_summary=is_summary, last_sample=last)


def _blank(piece: re.Match[str]) -> str:
    """As long as what it hides, so that a place in the code is the same place in the text."""
    size = len(piece[0])
    if piece[0].lower() == '"time"':
        return " time "
    return " " * size if piece["comment"] else f'"{" " * (size - 2)}"'[:size]


def _count_calls(code: str, source: re.Match[str]) -> int:
    return len(_CALL.findall(code, 0, source.start()))


def _outer_tail(code: str) -> str:
    """What follows the last subquery."""
    depth, start = 0, _FROM.search(code)
    for bracket in re.compile(r"[()]").finditer(code, start.end() if start else 0):
        depth += 1 if bracket[0] == "(" else -1
        if depth == 0:
            return code[bracket.end() :]
    return ""


def _seconds(duration: str | None) -> float:
    parts = _PART.findall((duration or "").lower())
    return sum(int(number) * _UNITS[unit] for number, unit in parts)
