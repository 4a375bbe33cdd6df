"""One copy of the short names that thousands of policies repeat."""

import functools

_LONGEST = 32


def shared(text: str) -> str:
    """As `sys.intern`, which in some Pythons never lets go of what a job's author wrote."""
    return _first(text) if len(text) <= _LONGEST else text


@functools.lru_cache(maxsize=1024)
def _first(text: str) -> str:
    return text
