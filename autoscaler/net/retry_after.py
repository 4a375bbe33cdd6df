"""Reads how long a server has asked us to stay away."""

import contextlib
from email.utils import mktime_tz, parsedate_tz

# No wait is 30 years long, so a larger number is a Unix time.
_A_TIME = 1e9
_A_TIME_IN_MS = 1000 * _A_TIME


def retry_after(text: str, now: float | None = None) -> float | None:
    """The seconds that such a header asks for. With `now`, it may be a date or a Unix time too."""
    try:
        value = float(text)
    except ValueError:
        if now is None or (date := http_date(text)) is None:
            return None
        value = date
    if now is not None and value > _A_TIME:
        value = (value / 1000 if value > _A_TIME_IN_MS else value) - now
    return value if value >= 0 else None


def http_date(text: str) -> float | None:
    with contextlib.suppress(ValueError, OverflowError):
        if date := parsedate_tz(text):
            return mktime_tz(date)
    return None
