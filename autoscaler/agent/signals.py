"""Signals, caught from the first moment of the process. Imports nothing slow."""

import os
import signal
import threading
from collections.abc import Callable

HARD_EXIT_AFTER = 4.5


class Signals:
    """Holds signals until the event loop can take them, and makes sure that a stop ends us."""

    def __init__(self) -> None:
        self._deliver: Callable[[int], None] | None = None
        self._early: list[int] = []
        self._stopping = False

    def install(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
            signal.signal(number, self._handle)

    def deliver_to(self, deliver: Callable[[int], None]) -> None:
        """`deliver` is called in a signal handler."""
        self._deliver = deliver
        while self._early:
            deliver(self._early.pop(0))

    def _handle(self, number: int, _: object) -> None:
        if number in (signal.SIGINT, signal.SIGTERM):
            if self._deliver is None:
                os._exit(0)  # Nothing has been started.
            self._arm_hard_exit()
        if self._deliver is None:
            self._early.append(number)
        else:
            self._deliver(number)

    def _arm_hard_exit(self) -> None:
        # For code that blocks the event loop, which no cancel scope can interrupt.
        if not self._stopping:
            self._stopping = True
            timer = threading.Timer(HARD_EXIT_AFTER, os._exit, [0])
            timer.daemon = True
            timer.start()
