"""Tells systemd how the agent is doing, if it asks. The protocol is that of sd_notify(3)."""

import contextlib
import socket
import time
from collections.abc import Mapping

import trio
from attrs import frozen


@frozen
class Systemd:
    """A client of systemd's notification socket."""

    env: Mapping[str, str]

    def notify(self, state: str) -> None:
        if not (address := self.env.get("NOTIFY_SOCKET")):
            return
        if state == "RELOADING=1":
            state += f"\nMONOTONIC_USEC={time.monotonic_ns() // 1000}"
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as to:
            to.setblocking(False)
            to.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)

    async def feed_watchdog(self) -> None:
        """From the event loop, so that systemd restarts an agent whose loop is blocked."""
        micros = self.env.get("WATCHDOG_USEC", "")
        while micros.isdecimal() and int(micros):
            self.notify("WATCHDOG=1")
            await trio.sleep(int(micros) / 3e6)
