"""An httpx transport of one HTTP/1.1 connection, straight to its server.

httpx's stock transport parses in Python and yields to the scheduler a dozen times a request, which
was most of the agent's CPU. This one leaves the protocol to httptools, and only moves the bytes.
"""

from collections.abc import AsyncIterator

import httptools
import httpx

from autoscaler.net.address import Route
from autoscaler.net.sockets import Connection, connect
from autoscaler.tasks import fence

_MOST_WITHOUT_BODY = 100 * 1024


class _Incoming(httpx.AsyncByteStream):
    """One reply. httptools calls the `on_` methods as it is fed."""

    def __init__(self, connection: Connection) -> None:
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self.reusable = False
        self._connection, self._ended, self._without_body = connection, False, 0
        self._chunks: list[bytes] = []
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)

    def on_message_begin(self) -> None:
        if self._ended:
            raise ValueError("a second reply to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Or else it is a trailer.
            self.headers.append((name, value.rstrip()))

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status
        else:
            self.headers.clear()

    def on_body(self, body: bytes) -> None:
        self._chunks.append(body)
        self._without_body = 0

    def on_message_complete(self) -> None:
        assert self._parser is not None
        if self.status:
            self._ended, self.reusable = True, self._parser.should_keep_alive()

    async def receive(self) -> None:
        assert self._parser is not None
        if not (data := await self._connection.receive()):
            if not self.status or self._has_a_length():
                raise httpx.RemoteProtocolError("closed by the other side before a whole reply")
            self._ended = True
            return
        self._without_body += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.reusable = False
            if not self._ended:
                raise httpx.RemoteProtocolError(f"the reply is not HTTP: {error}") from None
        if self._without_body > _MOST_WITHOUT_BODY:
            raise httpx.RemoteProtocolError("the reply's headers are too long")

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        while not self._chunks:
            if self._ended:
                raise StopAsyncIteration
            await self.receive()
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)

    async def aclose(self) -> None:
        self._parser = None  # The two refer to each other.

    def _has_a_length(self) -> bool:
        names = (name.lower() for name, _ in self.headers)
        return any(name in (b"content-length", b"transfer-encoding") for name in names)


class DirectTransport(httpx.AsyncBaseTransport):
    """A transport of one connection. Close it after a request that raised or was cancelled."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._connection: Connection | None = None
        self._last: _Incoming | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        message, connection = _message(request), self._connection
        if connection is None or not self._may_reuse(connection):
            await self.aclose()
            connection = self._connection = await self._connect(request.url)
            if request.method != "GET":
                fence.check()  # Again, since connecting takes time.
        self._last = incoming = _Incoming(connection)
        await connection.send(message)
        while not incoming.status:
            await incoming.receive()
        return httpx.Response(incoming.status, headers=incoming.headers, stream=incoming)

    async def aclose(self) -> None:
        if self._connection is not None:
            self._connection.close()
        if self._last is not None:
            await self._last.aclose()
        self._connection = self._last = None

    def _may_reuse(self, connection: Connection) -> bool:
        return bool(self._last and self._last.reusable) and connection.is_quiet()

    async def _connect(self, url: httpx.URL) -> Connection:
        port = url.port or (443 if url.scheme == "https" else 80)
        try:
            return await connect(self._route, url.raw_host.decode(), port)
        except (OSError, UnicodeError) as error:
            raise httpx.ConnectError(str(error)) from error


def _message(request: httpx.Request) -> bytes:
    lines = [b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)]
    lines += map(b": ".join, request.headers.raw)
    head = b"\r\n".join(lines)
    if len(head.translate(None, b"\r\n\0")) != len(head) - 2 * (len(lines) - 1):
        raise httpx.LocalProtocolError("a header holds a line break")
    assert isinstance(request.stream, httpx.ByteStream)
    return b"".join((head, b"\r\n\r\n", *request.stream))
