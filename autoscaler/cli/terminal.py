"""Output that any terminal can take, and a progress bar that keeps out of its way."""

import shutil
import sys
import time
from collections.abc import Iterable
from typing import Self, TextIO

from autoscaler.text.escaping import printable

_SHOW_AFTER = 1.0
_REDRAW_EVERY = 0.1
_WIDTH = 30


def write_out(text: str) -> None:
    _write(sys.stdout, text)


def print_lines(lines: Iterable[str]) -> None:
    write_out("".join(f"{printable(line)}\n" for line in lines))


def width() -> int | None:
    """None for a pipe, which gets whole lines."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def write_error(line: str) -> None:
    _write(sys.stderr, printable(line) + "\n")


def _write(stream: TextIO, text: str) -> None:
    # A name need not be valid in the terminal's encoding.
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
    stream.flush()


class ProgressBar:
    """A bar that appears once a run proves long. click's cannot share a terminal with output."""

    def __init__(self, total: float) -> None:
        self._total, self._started, self._visible = total, time.monotonic(), False
        self._next_draw = self._started + _SHOW_AFTER if sys.stderr.isatty() else float("inf")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._clear()

    def write(self, text: str) -> None:
        if sys.stdout.isatty():
            self._clear()
        write_out(text)

    def advance(self, done: float) -> None:
        if (now := time.monotonic()) < self._next_draw or not done:
            return
        share = done / self._total
        left = (now - self._started) * (1 - share) / share
        bar = ("#" * int(share * _WIDTH)).ljust(_WIDTH, "-")
        _write(sys.stderr, f"\r[{bar}] {share:4.0%}  {left:.0f}s left\x1b[K")
        self._visible, self._next_draw = True, now + _REDRAW_EVERY

    def _clear(self) -> None:
        if self._visible:
            _write(sys.stderr, "\r\x1b[K")
            self._visible = False
