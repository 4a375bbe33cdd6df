"""Keeps known secrets out of text that others wrote, such as a proxy's error page."""

import re
from collections import deque
from collections.abc import Iterable

_MASK = "[redacted]"
_SHORT = 8
# A write in flight may still fail with the secrets of a config that has been replaced.
_CONFIGS_REMEMBERED = 16


class Redactor:
    def __init__(self) -> None:
        self._recent: deque[frozenset[str]] = deque(maxlen=_CONFIGS_REMEMBERED)
        self._pattern: re.Pattern[str] | None = None

    def learn(self, secrets: Iterable[str]) -> None:
        found = frozenset(secret.strip() for secret in secrets) - {""}
        if not found or (self._recent and self._recent[-1] == found):
            return
        self._recent.append(found)
        longest_first = sorted(frozenset().union(*self._recent), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern_of, longest_first)))

    def __call__(self, text: str) -> str:
        return self._pattern.sub(_MASK, text) if self._pattern else text


def _pattern_of(secret: str) -> str:
    # A short one is masked only as a whole word, or it would shred ordinary text.
    escaped = re.escape(secret)
    return escaped if len(secret) >= _SHORT else rf"(?<!\w){escaped}(?!\w)"
