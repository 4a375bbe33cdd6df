"""Looks up host names so that one that hangs holds up no other.

trio's own look-ups share 40 threads, which a source's hundreds of connections would take from
Nomad's.
"""

import socket
from functools import partial
from typing import Any

import trio

from autoscaler.tasks.limiter import Limiter
from autoscaler.tasks.threads import ThreadPool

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
