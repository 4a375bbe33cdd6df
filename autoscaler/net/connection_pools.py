"""Bounded pools of connections that outlive reloads.

httpx's own pool slows down with the square of its callers and loses slots to cancellation. So a
pool here is a `Limiter` in front of a stack of transports that have one connection each.
"""

import contextlib
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

import httpx
import trio
from attrs import field, frozen

from autoscaler.net.address import Route
from autoscaler.net.proxy_transport import ProxyTransport
from autoscaler.net.transport import DirectTransport
from autoscaler.sdk import PluginError
from autoscaler.tasks.limiter import Limiter

T = TypeVar("T")
Transport = httpx.AsyncBaseTransport
Connect = Callable[[Route], Transport]

_IDLE_SECONDS = 60.0
# A server may close an idle connection just as a request sets out, which shows within this long.
# A read is then sent again. A write cannot be, so it takes no connection that has been idle longer.
_CLOSING_RACE = 1.0


def connect(route: Route) -> Transport:
    """A transport over a real socket, which its first request opens."""
    return ProxyTransport(route) if route.proxy else DirectTransport(route)


class NoReply(PluginError):
    """The connection broke before a reply began."""


@frozen
class Budget:
    """A share of the connections to one address, so that one kind of call cannot starve another."""

    name: str
    size: int
    advice: str = ""
    """Ends the message of a call that is shed."""


class _Idle(NamedTuple):
    route: Route
    transport: Transport
    since: float


@frozen
class _Pool:
    limiter: Limiter
    idle: deque[_Idle] = field(factory=deque)
    """The most recently used is last, and is used first, so those that are not needed expire."""


class Pools:
    """The agent's connection pools, whose limits hold across plugins and reloads."""

    def __init__(self, connect: Connect = connect) -> None:
        self._connect = connect
        self._pools: dict[tuple[str, str], _Pool] = {}

    async def use(
        self,
        route: Route,
        budget: Budget,
        call: Callable[[Transport], Awaitable[T]],
        *,
        about: str,
        reading: bool,
        resend: bool = True,
    ) -> T:
        """Lend `call` a connection, which is closed if the call raises or is cancelled."""
        pool = self._pool(route, budget)
        with await pool.limiter.acquire(about):
            if used := await self._take(pool, route, _IDLE_SECONDS if reading else _CLOSING_RACE):
                began = trio.current_time()
                try:
                    return await self._lend(pool, route, used, call)
                except NoReply:
                    if not (reading and resend) or trio.current_time() - began >= _CLOSING_RACE:
                        raise
            return await self._lend(pool, route, self._connect(route), call)

    def limiter(self, route: Route, budget: Budget) -> Limiter:
        return self._pool(route, budget).limiter

    async def close_idle(self) -> None:
        """Close what is not in use. Requests in flight go on, and none is forgotten."""
        for key, pool in list(self._pools.items()):
            while pool.idle:
                await _close(pool.idle.pop().transport)
            if pool.limiter.is_unused():
                self._pools.pop(key, None)

    def _pool(self, route: Route, budget: Budget) -> _Pool:
        key = (str(route.address), budget.name)
        if (pool := self._pools.get(key)) is None:
            what = f"connections to {route.address} for {budget.name}"
            pool = self._pools[key] = _Pool(Limiter(budget.size, what, budget.advice))
        pool.limiter.resize(budget.size)
        return pool

    async def _take(self, pool: _Pool, route: Route, longest_idle: float) -> Transport | None:
        """If it returns None, there is room for a new connection."""
        idle, limiter, now = pool.idle, pool.limiter, trio.current_time()
        while idle and now - idle[0].since >= longest_idle:
            await _close(idle.popleft().transport)
        for back, each in enumerate(reversed(idle), 1):
            if each.route is route or each.route == route:
                del idle[-back]
                return each.transport
        while idle and len(idle) + limiter.in_use > limiter.size:
            await _close(idle.popleft().transport)
        return None

    async def _lend(
        self,
        pool: _Pool,
        route: Route,
        transport: Transport,
        call: Callable[[Transport], Awaitable[T]],
    ) -> T:
        try:
            result = await call(transport)
        except BaseException:
            await _close(transport)
            raise
        pool.idle.append(_Idle(route, transport, trio.current_time()))
        return result


async def _close(transport: Transport) -> None:
    with trio.move_on_after(1, shield=True), contextlib.suppress(Exception):
        await transport.aclose()
