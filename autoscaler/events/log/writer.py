"""Writes log lines from a thread, so that a reader who stops reading cannot stop the agent."""

import contextlib
import os
import queue
import select
import threading
import time

_BACKLOG = 50_000
# Waking this thread for a line costs the agent more than making the line does.
_GATHER_FOR = 0.02
_AT_ONCE = 1000


class LogWriter:
    """A bounded queue of log lines, and the thread that writes them."""

    def __init__(self, descriptor: int, backlog: int = _BACKLOG) -> None:
        self._descriptor = descriptor
        self._lines: queue.Queue[str | threading.Event] = queue.Queue(backlog)
        self.dropped = 0
        """Lines lost because the backlog was full."""
        threading.Thread(target=self._drain, name="log output", daemon=True).start()

    def write(self, line: str) -> None:
        try:
            self._lines.put_nowait(line)
        except queue.Full:
            self.dropped += 1

    def flush(self, timeout: float) -> None:
        written = threading.Event()
        with contextlib.suppress(queue.Full):
            self._lines.put(written, timeout=timeout / 2)
            written.wait(timeout / 2)

    def _drain(self) -> None:
        while True:
            taken = [self._lines.get()]
            taken += [self._lines.get() for _ in range(min(self._lines.qsize(), _AT_ONCE))]
            text = "".join(f"{line}\n" for line in taken if isinstance(line, str))
            with contextlib.suppress(OSError):
                self._send(text.encode(errors="backslashreplace"))
            for flushed in taken:
                if isinstance(flushed, threading.Event):
                    flushed.set()
            if self._lines.qsize() < _AT_ONCE:
                time.sleep(_GATHER_FOR)

    def _send(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])
