"""An in-process network, in place of the agent's sockets."""

import functools
import json
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, Protocol, TypeAlias
from urllib.parse import parse_qsl, unquote, unquote_plus

import httpx
import trio
from attrs import define, field

from autoscaler.net.address import Route

Response: TypeAlias = httpx.Response
Broken = httpx.TransportError
Unreachable = httpx.ConnectError


@define
class Request:
    """An HTTP request, as a simulated server receives it."""

    time: float
    server: str
    method: str
    path: str
    query: tuple[tuple[str, str], ...]
    headers: Mapping[str, str]
    body: bytes
    token: str
    sender: int = 1
    """Which agent."""

    @functools.cached_property
    def params(self) -> dict[str, str]:
        return dict(self.query)

    @functools.cached_property
    def form(self) -> dict[str, str]:
        pairs = (pair.partition("=") for pair in self.body.decode().split("&") if pair)
        return {key: _unquote_form(value) for key, _, value in pairs} or self.params

    def json(self) -> Any:
        return json.loads(self.body)


class Chunks(Protocol):
    async def next(self) -> bytes:
        """Return nothing at the end."""


def reply(
    status: int, body: bytes | str = b"", headers: Mapping[str, str] | None = None
) -> Response:
    stream = httpx.ByteStream(body.encode() if isinstance(body, str) else body)
    return httpx.Response(status, headers=headers, stream=stream)


def json_reply(data: object) -> Response:
    return reply(200, json.dumps(data))


def streamed(chunks: Chunks) -> Response:
    return httpx.Response(200, stream=_Stream(chunks))


def stalled(response: Response, hung_up: Callable[[], None]) -> Response:
    """The same headers, and a body that never comes."""
    return httpx.Response(response.status_code, headers=response.headers, stream=_Stall(hung_up))


def refused() -> Exception:
    return httpx.ConnectError("Connection refused")


def cut() -> Exception:
    return httpx.RemoteProtocolError("peer closed connection without sending a complete reply")


@define
class Wire:
    """One agent's simulated network, which counts its connections to each server."""

    handle: Callable[[Request], Awaitable[Response]]
    admits: Callable[[str, int], bool] = lambda server, connections: True
    """Whether a server takes a connection that brings it to this many."""
    sender: int = 1
    open: Counter[str] = field(factory=Counter)
    most_open: Counter[str] = field(factory=Counter)

    def connect(self, route: Route) -> httpx.AsyncBaseTransport:
        return _Connection(self, str(route.address))


class _Connection(httpx.AsyncBaseTransport):
    def __init__(self, wire: Wire, server: str) -> None:
        self._wire, self._server, self._connected = wire, server, False

    async def handle_async_request(self, request: httpx.Request) -> Response:
        wire, server = self._wire, self._server
        if not self._connected:
            if not wire.admits(server, wire.open[server] + 1):
                await trio.lowlevel.checkpoint()
                return reply(429, "Your IP is issuing too many concurrent connections")
            self._connected = True
            wire.open[server] += 1
            wire.most_open[server] = max(wire.most_open[server], wire.open[server])
        path, query = _split(request.url.raw_path)
        assert isinstance(request.stream, httpx.ByteStream)
        token = dict(request.headers.raw).get(b"X-Nomad-Token", b"").decode()
        time, body = trio.current_time(), b"".join(request.stream)
        return await wire.handle(
            Request(
                time, server, request.method, path, query, request.headers, body, token, wire.sender
            )
        )

    async def aclose(self) -> None:
        self._wire.open[self._server] -= self._connected
        self._connected = False


class _Stream(httpx.AsyncByteStream):
    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks

    # Not a generator: one that is abandoned is closed whenever the collector gets to it.
    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        if chunk := await self._chunks.next():
            return chunk
        raise StopAsyncIteration


class _Stall(httpx.AsyncByteStream):
    def __init__(self, hung_up: Callable[[], None]) -> None:
        self._hung_up: Callable[[], None] | None = hung_up

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        try:
            await trio.sleep_forever()
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        hung_up, self._hung_up = self._hung_up, None
        if hung_up:
            hung_up()


@functools.lru_cache(maxsize=4096)
def _split(target: bytes) -> tuple[str, tuple[tuple[str, str], ...]]:
    path, _, query = target.decode().partition("?")
    return unquote(path), tuple(parse_qsl(query, keep_blank_values=True))


_unquote_form = functools.lru_cache(maxsize=4096)(unquote_plus)
