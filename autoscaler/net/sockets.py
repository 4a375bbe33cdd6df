"""A connection's bytes, with or without TLS. Every failure is an OSError.

trio's streams yield to the scheduler on every call. These yield only where they have to wait,
which a request always does: for its reply.
"""

import contextlib
import select
import socket
import ssl
from functools import partial
from typing import Any

import trio
from attrs import frozen

from autoscaler.net.address import Route
from autoscaler.tasks.limiter import Limiter
from autoscaler.tasks.threads import ThreadPool

_AT_ONCE = 64 * 1024
_MUST_WAIT = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


@frozen
class Connection:
    """An open socket, with or without TLS."""

    _socket: socket.socket

    async def send(self, data: bytes) -> None:
        left = memoryview(data)
        while left:
            try:
                left = left[self._socket.send(left) :]
            except _MUST_WAIT as blocked:
                await self._wait(writing=not isinstance(blocked, ssl.SSLWantReadError))

    async def receive(self) -> bytes:
        """Return nothing at the end. TLS keeps nothing back, as no record is larger than a read."""
        writing = False
        while True:
            await self._wait(writing=writing)
            try:
                return self._socket.recv(_AT_ONCE)
            except _MUST_WAIT as blocked:
                writing = isinstance(blocked, ssl.SSLWantWriteError)

    def is_quiet(self) -> bool:
        """An idle connection has something to read only if the other side is done with it."""
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return not poll.poll(0)

    def close(self) -> None:
        trio.lowlevel.notify_closing(self._socket)
        self._socket.close()

    async def shake_hands(self) -> None:
        assert isinstance(self._socket, ssl.SSLSocket)
        while True:
            try:
                return self._socket.do_handshake()
            except _MUST_WAIT as blocked:
                await self._wait(writing=isinstance(blocked, ssl.SSLWantWriteError))

    async def _wait(self, *, writing: bool) -> None:
        wait = trio.lowlevel.wait_writable if writing else trio.lowlevel.wait_readable
        await wait(self._socket)


async def connect(route: Route, host: str, port: int) -> Connection:
    """It leaves no socket open if it fails or is cancelled."""
    if route.address.socket:
        stream = await trio.open_unix_socket(route.address.socket)
    else:
        install()
        stream = await trio.open_tcp_stream(host, port)
    with contextlib.ExitStack() as unless_it_works:
        plain = unless_it_works.enter_context(socket.socket(fileno=stream.socket.detach()))
        plain.setblocking(False)
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection = Connection(plain)
        if route.address.secure:
            context, name = route.context or ssl.create_default_context(), route.server_name or host
            secure = context.wrap_socket(plain, server_hostname=name, do_handshake_on_connect=False)
            connection = Connection(unless_it_works.enter_context(secure))
            await connection.shake_hands()
        unless_it_works.pop_all()
    return connection


_FOR_EACH_HOST = 32
_installed = trio.lowlevel.RunVar("resolver installed", default=False)


class _Resolver(trio.abc.HostnameResolver):
    def __init__(self) -> None:
        self._pools: dict[object, ThreadPool] = {}

    async def getaddrinfo(self, host: bytes | None, *rest: Any) -> Any:
        if (pool := self._pools.get(host)) is None:
            what = f"threads that look up {(host or b'').decode()}"
            pool = self._pools[host] = ThreadPool(Limiter(_FOR_EACH_HOST, what))
        return await pool.run(partial(socket.getaddrinfo, host, *rest))

    async def getnameinfo(self, sockaddr: Any, flags: int) -> tuple[str, str]:
        return await trio.to_thread.run_sync(socket.getnameinfo, sockaddr, flags)


def install() -> None:
    """Make trio use this resolver for the rest of its run."""
    if not _installed.get():
        _installed.set(True)
        trio.socket.set_custom_hostname_resolver(_Resolver())
