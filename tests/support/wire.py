"""An in-process network: each lane of the agent's pools is one connection to a fake server."""

import json
from collections import Counter
from urllib.parse import parse_qsl, unquote

import httpx
import trio
from attrs import frozen


@frozen
class Request:
    time: float
    server: str
    method: str
    path: str
    params: dict
    headers: httpx.Headers
    body: bytes

    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode())) or self.params


class Wire:
    def __init__(self, servers):
        self.servers = servers
        self.requests = []
        self.open = Counter()
        self.most_open = Counter()
        self._faults = []

    def connect(self, route):
        return _Connection(self, str(route.address))

    def inject(self, fault, when):
        """Apply `fault(request, proceed)` to matching requests. Returns what undoes it."""
        entry = (fault, when)
        self._faults.append(entry)
        return lambda: self._faults.remove(entry)

    def seen(self, when):
        return [request for request in self.requests if when(request)]

    async def exchange(self, request):
        self.requests.append(request)
        await trio.lowlevel.checkpoint()
        if request.server not in self.servers:
            await refuse(request, None)
        proceed = self.servers[request.server].handle
        for fault, when in self._faults:
            if when(request):
                return await fault(request, proceed)
        return await proceed(request)


class _Connection(httpx.AsyncBaseTransport):
    def __init__(self, wire, server):
        self._wire, self._server = wire, server
        wire.open[server] += 1
        wire.most_open[server] = max(wire.most_open[server], wire.open[server])

    async def handle_async_request(self, request):
        path, _, query = request.url.raw_path.decode().partition("?")
        seen = Request(
            trio.current_time(),
            self._server,
            request.method,
            unquote(path),
            dict(parse_qsl(query)),
            request.headers,
            request.read(),
        )
        return await self._wire.exchange(seen)

    async def aclose(self):
        self._wire.open[self._server] -= 1


async def hang(request, proceed):
    await trio.sleep_forever()


async def refuse(request, proceed):
    raise httpx.ConnectError("Connection refused")


async def cut(request, proceed):
    """The request takes effect, and its reply is lost."""
    await proceed(request)
    raise httpx.RemoteProtocolError("peer closed connection without sending complete message body")


def answer(status, text=""):
    async def fault(request, proceed):
        return httpx.Response(status, text=text)

    return fault


def delay(seconds):
    async def fault(request, proceed):
        await trio.sleep(seconds)
        return await proceed(request)

    return fault
