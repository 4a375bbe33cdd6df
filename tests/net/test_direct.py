"""The forms of HTTP/1.1 that a server may answer in, over real loopback sockets."""

import functools
import ssl

import pytest
import trio
import trustme

from autoscaler.net.address import Address, Route
from autoscaler.net.connection_pools import Budget, Pools
from autoscaler.net.http import Client
from autoscaler.net.tls import Tls
from autoscaler.sdk import PluginError

ONE = Budget("test", 1)
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1;x=y\r\nk\r\n0\r\n"


@pytest.fixture(params=["http", "https"])
async def serve(request, nursery):
    """Returns a client of a server that runs the handler, and the list of its connections."""
    pools, context = Pools(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("x").configure_cert(context)

    async def start(handler):
        async def handle(stream):
            connections.append(stream)
            if request.param == "https":
                stream = trio.SSLStream(stream, context, server_side=True, https_compatible=True)
            try:
                await handler(stream)
            except trio.BrokenResourceError:
                return

        connections = []
        listen = functools.partial(trio.serve_tcp, handle, 0, host="127.0.0.1")
        port = (await nursery.start(listen))[0].socket.getsockname()[1]
        address = Address.parse(f"{request.param}://127.0.0.1:{port}")
        route = Route(address=address, context=Tls(skip_verify=True).load())
        return Client(pools, route), connections

    yield start
    await pools.close_idle()


@pytest.mark.parametrize("piece", [1, 1000])
@pytest.mark.parametrize(
    ("reply", "connections"),
    [
        (OK, 1),
        (CHUNKED + b"\r\n", 1),
        (CHUNKED + b"Trailer: x\r\n\r\n", 1),
        (b"HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n" + OK, 1),
        (b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok", 2),
        (b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok", 2),
    ],
)
async def test_a_reply_is_read_whole_and_its_connection_kept_if_it_may_be(
    serve, reply, connections, piece
):
    async def handler(stream):
        async for _ in stream:
            for start in range(0, len(reply), piece):
                await stream.send_all(reply[start : start + piece])

    client, made = await serve(handler)
    replies = [await client.request("GET", "/", ONE) for _ in range(2)]
    assert [(each.status, each.body) for each in replies] == [(200, b"ok")] * 2
    assert not {"link", "trailer"} & set(replies[0].headers)
    assert len(made) == connections


@pytest.mark.parametrize("reply", [OK, b"HTTP/1.1 200 OK\r\n\r\nok"])
async def test_a_connection_that_the_server_closed_is_not_used_again(serve, reply):
    closed = trio.Event()

    async def handler(stream):
        await stream.receive_some()
        await stream.send_all(reply)
        await stream.aclose()
        closed.set()

    client, _ = await serve(handler)
    assert (await client.request("PUT", "/", ONE)).body == b"ok"
    await closed.wait()
    assert (await client.request("PUT", "/", ONE)).body == b"ok"


async def test_a_reply_that_nobody_asked_for_answers_no_later_request(serve):
    async def handler(stream):
        async for _ in stream:
            await stream.send_all(OK + OK.replace(b"ok", b"no"))

    client, _ = await serve(handler)
    assert [(await client.request("GET", "/", ONE)).body for _ in range(2)] == [b"ok", b"ok"]


async def test_megabytes_go_both_ways(serve):
    text = "0123456789" * 800_000

    async def handler(stream):
        heard = bytearray()
        while not heard.endswith(b'9"'):
            heard += await stream.receive_some()
        body = heard.partition(b"\r\n\r\n")[2]
        await stream.send_all(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body) + body)

    client, _ = await serve(handler)
    assert (await client.request("PUT", "/", ONE, json_body=text)).json() == text


@pytest.mark.parametrize("value", ["a\r\nX: y", "a\nb", "a\rb", "a\0b"])
async def test_a_header_that_would_break_its_line_is_neither_sent_nor_quoted(serve, value):
    client, made = await serve(None)
    with pytest.raises(PluginError, match="line break") as caught:
        await client.request("GET", "/", ONE, header=("X-Token", f"s3cret{value}"))
    assert (made, "s3cret" in str(caught.value)) == ([], False)


def closing_as_the_second_request_comes(heard):
    """As nginx does when its keepalive_timeout ends at that moment."""

    async def handler(stream):
        heard.append(await stream.receive_some())
        await stream.send_all(OK)
        if request := await stream.receive_some():
            heard.append(request)
        await trio.aclose_forcefully(stream)

    return handler


@pytest.mark.parametrize(("method", "read_only"), [("GET", False), ("POST", True)])
async def test_a_read_that_got_no_byte_is_sent_again(serve, mock_clock, method, read_only):
    client, made = await serve(closing_as_the_second_request_comes(heard := []))
    for _ in range(2):
        assert (await client.request(method, "/", ONE, read_only=read_only)).body == b"ok"
    assert (len(made), len(heard)) == (2, 3)


async def test_a_write_is_not(serve, mock_clock):
    client, made = await serve(closing_as_the_second_request_comes(heard := []))
    await client.request("PUT", "/", ONE)
    with pytest.raises(PluginError, match="broke"):
        await client.request("PUT", "/", ONE)
    assert (len(made), len(heard)) == (1, 2)


async def test_so_a_write_takes_no_connection_that_has_been_idle(serve, mock_clock):
    client, made = await serve(closing_as_the_second_request_comes([]))
    await client.request("PUT", "/", ONE)
    mock_clock.jump(2)
    assert (await client.request("PUT", "/", ONE)).body == b"ok"
    assert len(made) == 2
