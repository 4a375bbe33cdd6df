"""The client over real loopback sockets."""

import gc
import socket
import ssl
import threading

import psutil
import pytest
import trio
import trio.testing
import trustme

from autoscaler.net import http
from autoscaler.net.address import Address, Route, proxy_for
from autoscaler.net.connection_pools import Budget, Pools
from autoscaler.net.http import Client
from autoscaler.net.tls import Tls, TlsError
from autoscaler.sdk import PluginError, Refused

TWO = Budget("test", 2)
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


class Server:
    """Answers each request with `reply`, or with None, never."""

    def __init__(self, nursery):
        self.nursery, self.reply, self.context = nursery, OK, None
        self.heard, self.hearing = [], trio.Event()
        self.connections = 0

    async def start(self, scheme="http"):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await self.nursery.start(trio.serve_listeners, self.handle, listeners)
        return Address.parse(f"{scheme}://127.0.0.1:{listeners[0].socket.getsockname()[1]}")

    async def handle(self, stream):
        self.connections += 1
        if self.context:
            stream = trio.SSLStream(stream, self.context, server_side=True, https_compatible=True)
        try:
            async for data in stream:
                self.heard.append(data)
                self.hearing.set()
                if self.reply:
                    await stream.send_all(self.reply)
                    if self.reply is not OK:
                        return
        except trio.BrokenResourceError:
            pass


@pytest.fixture
async def server(nursery):
    return Server(nursery)


@pytest.fixture
async def pools():
    pools = Pools()
    yield pools
    await pools.close_idle()


def sockets_to(address):
    port = int(address.base.rpartition(":")[2])
    return sum(1 for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port)


async def get(pools, address, **route):
    return await Client(pools, Route(address=address, **route)).request("GET", "/", TWO)


async def test_many_callers_share_the_budget(server, pools):
    address = await server.start()
    async with trio.open_nursery() as callers:
        for _ in range(50):
            callers.start_soon(get, pools, address)
    assert (len(server.heard), server.connections) == (50, 2)


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_cancelled_requests_and_handshakes_leak_no_slot_and_no_socket(server, pools, scheme):
    server.reply, address = None, await server.start(scheme)
    context = Tls(skip_verify=True).load()
    gc.disable()
    try:
        for _ in range(100):
            server.hearing = trio.Event()
            async with trio.open_nursery() as callers:
                for _ in range(4):
                    callers.start_soon(lambda: get(pools, address, context=context))
                await server.hearing.wait()
                callers.cancel_scope.cancel()
        assert sockets_to(address) == 0
    finally:
        gc.enable()
    server.reply = OK
    if scheme == "https":
        server.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trustme.CA().issue_cert("x").configure_cert(server.context)
    assert (await get(pools, address, context=context)).body == b"ok"


async def test_the_budget_holds_when_the_route_changes(server, pools):
    address = await server.start()
    for number in range(10):
        await get(pools, address, server_name=f"name-{number}")
    assert sockets_to(address) == 2


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nok", "broke"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n", "broke"),
        (b"HTTP/1.1 200 OK\r\nContent-", "broke"),
        (b"HTTP/1.1 200 OK\r\nA: " + b"x" * 2**18 + b"\r\n\r\n", "too long"),
        (b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n", "broke"),
        (b"nonsense\r\n\r\n", "broke"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n", "larger than"),
        (b"HTTP/1.1 200 OK\r\n\r\n" + b"x" * 2**21, "larger than"),
    ],
    ids=[
        "cut",
        "cut chunks",
        "cut headers",
        "endless headers",
        "upgrade",
        "nonsense",
        "declared",
        "endless",
    ],
)
async def test_a_bad_reply_is_an_error_that_may_have_had_effect(
    server, pools, monkeypatch, reply, cause
):
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 2**20)
    server.reply, address = reply, await server.start()
    with pytest.raises(PluginError, match=cause) as caught:
        await get(pools, address)
    assert not isinstance(caught.value, Refused)
    assert sockets_to(address) == 0


async def test_a_refused_connection_had_no_effect(pools):
    with trio.socket.socket() as unused:
        await unused.bind(("127.0.0.1", 0))
        with pytest.raises(
            Refused, match=r"cannot connect to http://127.0.0.1:\d+: Connection refused"
        ):
            await get(pools, Address.parse(f"http://u:p@127.0.0.1:{unused.getsockname()[1]}"))


async def test_a_unix_socket(server, pools, nursery, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "api.sock"
    listener = trio.socket.socket(trio.socket.AF_UNIX)
    await listener.bind(str(path))
    listener.listen()
    await nursery.start(trio.serve_listeners, server.handle, [trio.SocketListener(listener)])
    assert (await get(pools, Address.parse(f"unix://{path}"))).body == b"ok"
    assert b"Host: 127.0.0.1\r\n" in server.heard[0]


async def test_a_proxy_gets_the_whole_url(server, pools):
    proxy = await server.start()
    await get(pools, Address.parse("http://nomad.invalid:4646/prefix/"), proxy=proxy.base)
    assert server.heard[0].startswith(b"GET http://nomad.invalid:4646/prefix/ HTTP/1.1")


async def test_a_server_is_verified_against_the_named_ca_and_name(server, pools, tmp_path):
    ca, server.context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("server.global.nomad").configure_cert(server.context)
    ca.cert_pem.write_to_path(tmp_path / "any-name.crt")
    address, trusting = await server.start("https"), Tls(ca_path=str(tmp_path)).load()
    name = {"server_name": "server.global.nomad"}
    assert (await get(pools, address, context=trusting, **name)).status == 200
    for route in ({"context": trusting}, {"context": Tls().load(), **name}):
        with pytest.raises(Refused, match="certificate verify failed"):
            await get(pools, address, **route)


@pytest.mark.parametrize(
    ("tls", "cause"),
    [
        (Tls(client_cert=__file__), "set together"),
        (Tls(ca_cert=__file__), "cannot load a PEM certificate"),
        (Tls(client_cert=__file__, client_key="-----BEGIN s3cret"), "not the file's contents"),
    ],
)
def test_bad_tls_settings(tls, cause):
    with pytest.raises(TlsError, match=cause):
        tls.load()


@pytest.mark.parametrize(
    ("url", "no_proxy", "expected"),
    [
        ("http://nomad.example", "", "http://plain:1"),
        ("https://nomad.example", "", "http://secure:2"),
        ("http://127.0.0.2", "", None),
        ("http://localhost", "", None),
        ("unix:///api.sock", "", None),
        ("http://nomad.example:4646", "other, *.example", None),
        ("http://192.0.2.7", "192.0.2.0/24", None),
    ],
)
def test_which_addresses_are_proxied(url, no_proxy, expected):
    env = {"HTTP_PROXY": "plain:1", "https_proxy": "http://secure:2", "NO_PROXY": no_proxy}
    assert proxy_for(Address.parse(url), env) == expected


async def test_a_name_that_hangs_in_dns_holds_up_no_other(server, pools, nursery, monkeypatch):
    port = (await server.start()).base.rpartition(":")[2]
    released, real = threading.Event(), socket.getaddrinfo

    def look_up(host, port, family=0, type=0, proto=0, flags=0):
        if flags & socket.AI_NUMERICHOST:
            raise socket.gaierror(socket.EAI_NONAME, "not a number")
        if host == b"source.invalid":
            released.wait(60)
            raise socket.gaierror(socket.EAI_AGAIN, "no answer")
        return real("127.0.0.1", port, family, type, proto, flags)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    source = Client(pools, Route(address=Address.parse(f"http://source.invalid:{port}")))
    try:
        async with trio.open_nursery() as queries:
            for _ in range(100):
                queries.start_soon(source.request, "GET", "/", Budget("source", 100))
            await trio.testing.wait_all_tasks_blocked()
            assert (await get(pools, Address.parse(f"http://nomad.invalid:{port}"))).body == b"ok"
            queries.cancel_scope.cancel()
    finally:
        released.set()


async def test_a_url_that_is_too_long_is_refused_unsent(server, pools):
    client = Client(pools, Route(address=await server.start()))
    with pytest.raises(Refused, match="URL too long"):
        await client.request("GET", "/" + "x" * 70_000, TWO)
