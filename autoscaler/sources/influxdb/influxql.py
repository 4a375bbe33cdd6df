"""What an InfluxQL query's rows mean: buckets, samples, or one figure for its whole range."""

import math
import re
from collections.abc import Sequence

from attrs import evolve, frozen

from autoscaler.decide.readings import LATE_SAMPLES, range_for_buckets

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
_BUCKET = re.compile(rf"\btime\s*+\(\s*+({_DURATION})(?:\s*+,\s*+(-)?({_DURATION}))?", re.I)
_BOUND = re.compile(
    rf"\btime\s*+([<>])=?\s*+now\s*+\(\s*+\)(?:\s*+-\s*+({_DURATION}))?(?!\w|\s*+[-+])", re.I
)
_FROM = re.compile(r"\bfrom\b", re.I)
_SELECT = re.compile(r"\bselect\b", re.I)
_LIMIT = re.compile(r"\blimit\b", re.I)
_CLAUSE_OR_BRACKET = re.compile(
    r"[();]|\b(?:group|order|limit|offset|slimit|soffset)\b|\b(?:fill|tz)\s*+\(", re.I
)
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
    cut_at: float | None = None
    """If the text has been made to end with a whole bucket, when that one ends."""
    is_summary: bool = False
    """Its row's time does not say how recent its samples are."""
    last_sample: str = ""
    """A statement whose only row says so."""


def plan(text: str, now: float) -> Plan:
    code = _HIDDEN.sub(_blank, text)
    if not (source := _FROM.search(code)) or ";" in code.rstrip().rstrip(";"):
        return Plan(text=text)
    bounds = list(_BOUND.finditer(code))
    ends_ago = max((_seconds(each[2]) for each in bounds if each[1] == "<"), default=0)
    lower = [each for each in bounds if each[1] == ">" and each[2]]
    starts_ago = min((_seconds(each[2]) for each in lower), default=math.inf)

    nested = len(_FROM.findall(code)) > 1
    calls = [name.lower() for name in _CALL.findall(code, 0, source.start())]
    is_summary = bool(_SUMMARIES.intersection(calls)) or ("last" in calls and len(calls) > 1)
    is_summary = is_summary and not _BUCKET.search(_outer_tail(code) if nested else code)
    # fill(previous) repeats the last bucket of a series that has ended.
    last = _last_sample(text, code) if is_summary or _FILLED.search(code) else ""
    found = Plan(text=text, ends_ago=ends_ago, is_summary=is_summary, last_sample=last)
    buckets = ((_seconds(each[1]), _offset(each)) for each in _BUCKET.finditer(code))
    period, offset = max(buckets, default=(0, 0))
    if not period:
        return found

    least = math.ceil(ends_ago + range_for_buckets(period))
    found = evolve(found, period=period, starts_ago=max(starts_ago, least))
    if not (lower and (nested or _LIMIT.search(code))):
        short = (each for each in lower if _seconds(each[2]) < least)
        return evolve(found, text=_replaced(text, [each.span(2) for each in short], f"{least}s"))
    # The server picks among the buckets or sums them up, so it must be given only whole ones.
    end = (now - max(ends_ago, LATE_SAMPLES) - offset) // period * period + offset
    start = end - max((end - now + starts_ago) // period, 1) * period
    whole = f" time >= {round(start * 1000)}ms AND time < {round(end * 1000)}ms "
    text = _replaced(text, [each.span() for each in lower], whole)
    return evolve(found, text=text, starts_ago=math.inf, cut_at=end)


def _last_sample(text: str, code: str) -> str:
    """For the newest row that the innermost statement reads."""
    source = list(_FROM.finditer(code))[-1]
    selects = [each.end() for each in _SELECT.finditer(code, 0, source.start())]
    field = _FIELD.search(code, selects[-1] if selects else 0, source.start())
    depth, end = 0, len(code.rstrip())
    for mark in _CLAUSE_OR_BRACKET.finditer(code, source.end()):
        depth += mark[0] == "("
        if depth == 0:
            end = mark.start()
            break
        depth -= mark[0] == ")"
    name = text[field.start(1) : field.end(1)] if field else "*"
    # A line of its own, since a comment may come before it.
    return f"SELECT {name} {text[source.start() : end]}\nORDER BY time DESC LIMIT 1"


def _replaced(text: str, spans: Sequence[tuple[int, int]], new: str) -> str:
    for start, end in reversed(spans):
        text = text[:start] + new + text[end:]
    return text


def _offset(bucket: re.Match[str]) -> float:
    return _seconds(bucket[3]) * (-1 if bucket[2] else 1)


def _blank(piece: re.Match[str]) -> str:
    """As long as what it hides, so that a place in the code is the same place in the text."""
    size = len(piece[0])
    if piece[0].lower() == '"time"':
        return "time  "
    return " " * size if piece["comment"] else f'"{" " * (size - 2)}"'[:size]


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
