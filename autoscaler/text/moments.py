"""Times as people read them. Each names its zone."""

from datetime import UTC, datetime


def utc_minute(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"


def local_second(time: float) -> str:
    """In this machine's zone, for a command's output."""
    return f"{datetime.fromtimestamp(time, UTC).astimezone():%Y-%m-%d %H:%M:%S %Z}"
