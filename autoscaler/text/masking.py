"""Finds secrets in text that others wrote, however it has been escaped, respaced or cut.

Listing a secret's escaped forms would miss the next server's, so the text is unescaped instead, a
layer at a time, and each layer is searched. No pattern is compiled from a secret's value, unless it
is a HeaderValue: a job's author chooses some of them.
"""

import bisect
import functools
import html
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from html.entities import html5
from typing import Self, TypeAlias

from attrs import field, frozen

MASK = "[redacted]"
LONG = 8
"""A shorter secret is masked only as a whole word, or it would shred ordinary text."""

_MOST_LAYERS = 3  # Such as a URL, in JSON, in a repr.
_MOST_HITS = 100
_MOST_CUTS = 4
_HEAD = 4
_HEX = "[0-9a-fA-F]"
_BYTE = r"(?:%|\\x)"
_ESCAPES = (
    r"""\\[\\/"'nrt]""",
    rf"\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}",  # A surrogate pair.
    rf"\\u{_HEX}{{4}}",
    rf"\\U000{_HEX}{{5}}",
    rf"{_BYTE}[c-fC-F]{_HEX}(?:{_BYTE}[89abAB]{_HEX}){{1,3}}",  # One character of UTF-8.
    rf"{_BYTE}{_HEX}{{2}}",
    r"&#?[a-zA-Z0-9]{2,8};",
)
_ESCAPE = re.compile(f"({'|'.join(_ESCAPES)})")
# A form writes a space as a plus.
_SPACING = re.compile(r"([\s+]{2,}|[^\S ]|\+)")
_MAY_HIDE = re.compile(r"[\\%&+]|[^\S ]|  ")
_ELLIPSIS = re.compile(r"\.\.\.|…")
_BROKEN_END = re.compile(r"(\\[uUx]?[0-9a-fA-F]{0,7}|%[0-9a-fA-F]?|&#?\w{0,8}|\ufffd)? ?\Z")
_WORD = re.compile(r"\w")
_PLAIN_WORDS = re.compile(r"[A-Z]?[a-z ./_-]*")

_Span: TypeAlias = tuple[int, int]


@frozen
class Secret:
    """A value to mask wherever it appears, in any escaping."""

    _forms: tuple[str, ...] = field(repr=False)
    """It may itself hold what looks like an escape, which is then undone along with the rest."""

    @classmethod
    def of(cls, value: str) -> Self:
        forms = (layer.text.strip() for layer in _layers(value))
        # What is left of "%20%20+a" must not be taken for a secret.
        least = max(min(len(value.strip()), _HEAD), 1)
        return cls(tuple(dict.fromkeys(form for form in forms if len(form) >= least)))

    def spans_in(self, text: str) -> Iterator[_Span]:
        for form in self._forms:
            if form[:_HEAD] in text:
                yield from _whole(form, text)
                yield from _cut_short(form, text)


@frozen
class HeaderValue:
    """A value too ordinary to mask everywhere, such as "1". It is masked after its name."""

    name: str
    value: str = field(repr=False)

    def spans_in(self, text: str) -> Iterator[_Span]:
        return (found.span(1) for found in self._pattern.finditer(text))

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        # CGI spells X-Team as HTTP_X_TEAM.
        name = "[-_]".join(map(re.escape, re.split("[-_]", self.name)))
        return re.compile(rf"(?<![^\W_])(?i:{name})\W{{1,8}}?({re.escape(self.value)})(?!\w)")


def mask(text: str, secrets: Sequence[Secret | HeaderValue]) -> str:
    if not secrets:
        return text
    spans = [
        layer.in_original(span)
        for layer in _layers(text)
        for secret in secrets
        for span in secret.spans_in(layer.text)
    ]
    parts, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def mask_values(text: str, values: Iterable[str | None]) -> str:
    """For a secret that only its caller knows, such as a token that it has just fetched."""
    return mask(text, [Secret.of(value) for value in values if value])


@frozen
class _Layer:
    text: str
    _source: "_Layer | None" = None
    _before: Sequence[str] = ()
    """The source's text in pieces: plain ones, with one that was rewritten between each two."""
    _after: Sequence[str] = ()

    def in_original(self, span: _Span) -> _Span:
        if self._source is None:
            return span
        return self._source.in_original((self._place(span[0]), self._place(span[1])))

    def _place(self, offset: int) -> int:
        before, after = self._starts
        piece = bisect.bisect_right(after, offset) - 1
        return before[piece] + offset - after[piece]

    @functools.cached_property
    def _starts(self) -> list[list[int]]:
        return [[0, *itertools.accumulate(map(len, each))] for each in (self._before, self._after)]


def _layers(text: str) -> Iterator[_Layer]:
    yield (layer := _Layer(text))
    if not _MAY_HIDE.search(text):
        return
    for _ in range(_MOST_LAYERS):
        if len(before := _ESCAPE.split(layer.text)) == 1:
            break
        after = before.copy()
        after[1::2] = map(_unescaped, before[1::2])
        yield (layer := _Layer("".join(after), layer, before, after))
    if len(before := _SPACING.split(layer.text)) > 1:
        after = before.copy()
        after[1::2] = " " * (len(before) // 2)
        yield _Layer("".join(after), layer, before, after)


@functools.lru_cache(maxsize=1024)
def _unescaped(escape: str) -> str:
    if escape[0] == "&":
        return html.unescape(escape) if escape[1] == "#" else html5.get(escape[1:], escape)
    if escape[0] == "%" or escape[1] == "x":
        data = bytes.fromhex(re.sub(r"[%\\x]", "", escape))
        return data.decode(errors="replace") if len(data) > 1 else chr(data[0])
    if escape[1] == "U":
        return chr(int(escape[2:], 16))
    return "'" if escape == "\\'" else str(json.loads(f'"{escape}"'))


def _whole(secret: str, text: str) -> Iterator[_Span]:
    start = text.find(secret)
    for _ in range(_MOST_HITS):
        if start < 0:
            return
        end = start + len(secret)
        in_a_word = _WORD.match(text, end) or (start and _WORD.match(text, start - 1))
        if len(secret) >= LONG or not in_a_word:
            yield start, end
        start = text.find(secret, end)
    if start >= 0:
        yield start, len(text)  # Cheaper than going on, and as safe.


def _cut_short(secret: str, text: str) -> Iterator[_Span]:
    """The start of the secret, where an ellipsis or the end of the text shows a cut."""
    if len(secret) < LONG:
        return
    ellipses = (found.start() for found in _ELLIPSIS.finditer(text))
    for cut in (*itertools.islice(ellipses, _MOST_CUTS), len(text)):
        broken = _BROKEN_END.search(text, max(cut - 12, 0), cut)
        end = broken.start() if broken else cut
        start = text.find(secret[:_HEAD], max(end - len(secret) + 1, 0), end)
        for _ in range(_MOST_CUTS):
            if start < 0:
                break
            if secret.startswith(part := text[start:end]):
                # With no ellipsis, a name may merely begin as the secret does.
                if cut < len(text) or not (len(part) < LONG or _PLAIN_WORDS.fullmatch(part)):
                    yield start, cut - (text[cut - 1] == " ")
                break
            start = text.find(secret[:_HEAD], start + 1, end)
