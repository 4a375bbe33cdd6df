import contextlib
import socket
import ssl
from typing import Any

import httpx
import trio

from autoscaler.net import sockets
from autoscaler.net.address import Route
from autoscaler.tasks import fence


class ProxyTransport(httpx.AsyncBaseTransport):
    """An httpx transport of one connection through a proxy: the stock one, with two gaps closed."""

    def __init__(self, route: Route) -> None:
        self._server_name, self._writing = route.server_name, False
        self._raw: Any = None
        self._stock = httpx.AsyncHTTPTransport(
            # Plain HTTP never uses the context. An empty one saves loading the system's roots.
            verify=route.context or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            proxy=route.proxy,
            trust_env=False,
            limits=httpx.Limits(max_connections=1, keepalive_expiry=None),
            socket_options=[(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)],
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        request.extensions["trace"], self._writing = self._trace, request.method != "GET"
        if self._server_name:
            request.extensions["sni_hostname"] = self._server_name
        sockets.install()
        return await self._stock.handle_async_request(request)

    async def aclose(self) -> None:
        # A cancelled close still closes the socket, and does not wait for the peer.
        if self._raw is not None:
            with trio.move_on_after(0), contextlib.suppress(Exception):
                await self._raw.aclose()
        await self._stock.aclose()

    async def _trace(self, event: str, info: dict[str, Any]) -> None:
        # httpcore forgets the socket if it is cancelled during the TLS handshake.
        if event.endswith("connect_tcp.complete"):
            self._raw = info["return_value"]
        elif self._writing and event.endswith("send_request_headers.started"):
            fence.check()  # Again, since connecting takes time.
