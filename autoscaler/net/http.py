"""The HTTP client. Callers set the deadlines, with cancel scopes."""

import functools
import json
import re
import ssl
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

import httpx
import trio
from attrs import field, frozen

from autoscaler import __version__
from autoscaler.net import fence
from autoscaler.net.address import Route, basic_auth
from autoscaler.net.frames import drop_frames
from autoscaler.net.pools import Budget, Lane, Pools
from autoscaler.net.text import cut
from autoscaler.sdk import PluginError, Refused

MAX_REPLY_BYTES = 64 * 2**20
_EXCERPT = 300
_SLOW_AFTER = 0.5
_MOST_APART = 50_000


@frozen
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes = field(repr=False)
    sender: str

    def json(self) -> Any:
        try:
            return json.loads(self.body.decode(errors="replace"))
        except (ValueError, RecursionError):
            raise PluginError(f"{self.sender} did not answer in JSON: {self.excerpt()}") from None

    def excerpt(self) -> str:
        words = self.body[: 4 * _EXCERPT].decode(errors="replace").split()
        return cut(" ".join(words), _EXCERPT)

    def describe(self) -> str:
        return f"{self.describe_status()}: {self.excerpt()}"

    def describe_status(self) -> str:
        # Following a redirect would hand our credentials to whoever it names.
        moved = " (redirects are not followed)" if 300 <= self.status < 400 else ""
        return f"{self.sender} answered {self.status}{moved}"


@frozen
class Client:
    pools: Pools
    route: Route
    headers: Mapping[str, str] = field(factory=dict, repr=False)
    _apart: dict[str, Budget] = field(factory=dict, repr=False)
    """The calls that hung or were slow last time, each with the budget that it gets instead."""

    async def request(
        self,
        method: str,
        path: str,
        budget: Budget,
        *,
        params: Mapping[str, str] | None = None,
        json_body: object = None,
        form: Mapping[str, str] | None = None,
        about: str = "",
        once: bool = False,
        header: tuple[str, str] | None = None,
        largest: int | None = None,
        listen: Callable[[bytes], None] | None = None,
    ) -> Reply:
        """Raise Refused if nothing was sent, and PluginError if no whole reply came.

        `about` tells which requests are the same call, where the URL does not. `once` says that
        this URL will not be asked for again. `largest` replaces the limit on the reply's bytes.
        `listen` is given the body of a 200 as it arrives, in place of the reply.
        """
        sender = str(self.route.address)
        headers, body = self._headers, b""
        if header:
            headers = [*headers, (header[0].encode(), header[1].encode())]
        if method != "GET":
            kind = b"application/x-www-form-urlencoded" if form else b"application/json"
            body = (_encode(form) if form else json.dumps(json_body)).encode()
            headers = [*headers, (b"Content-Type", kind), (b"Content-Length", b"%d" % len(body))]
        target = path + (f"{'&' if '?' in path else '?'}{_encode(params)}" if params else "")
        url = (httpx.URL if once else _url)(self.route.address.base + target)
        call = f"{budget.name} {about or target}"
        # Given a stream, httpx takes the rest as it is, at a fraction of the cost.
        request = httpx.Request(method, url, headers=headers, stream=httpx.ByteStream(body))

        async def exchange(lane: Lane) -> Reply:
            if method != "GET":
                fence.check()
            sent = trio.current_time()
            try:
                response = await lane.transport.handle_async_request(request)
            except trio.Cancelled:
                if trio.current_time() - sent >= _SLOW_AFTER:
                    self._set_apart(call, budget.for_hung)
                raise
            slow = trio.current_time() - sent >= _SLOW_AFTER
            self._set_apart(call, budget.for_slow if slow else None)
            stream = response.stream
            assert isinstance(stream, httpx.AsyncByteStream)
            try:
                if listen and response.status_code == 200:
                    async for chunk in stream:
                        listen(chunk)
                    content = b""
                else:
                    content = await _read(response, sender, largest or MAX_REPLY_BYTES)
                return Reply(response.status_code, response.headers, content, sender)
            finally:
                await stream.aclose()

        try:
            return await self.pools.use(self.route, self._apart.get(call, budget), exchange)
        except (httpx.ConnectError, httpx.ProxyError) as error:
            drop_frames(error)
            raise Refused(f"cannot connect to {sender}: {_cause(error)}") from None
        except (httpx.TransportError, OSError) as error:
            raise PluginError(f"the connection to {sender} broke: {_cause(error)}") from None

    def _set_apart(self, call: str, budget: Budget | None) -> None:
        if budget is None:
            self._apart.pop(call, None)
        elif len(self._apart) < _MOST_APART:
            self._apart[call] = budget

    @functools.cached_property
    def _headers(self) -> list[tuple[bytes, bytes]]:
        headers = httpx.Headers(encoding="utf-8")
        headers["Host"] = _url(self.route.address.base).netloc.decode()
        headers["User-Agent"] = f"autoscaler-for-nomad/{__version__}"
        # Without compression, the limit on a reply's size is also a limit on memory.
        headers["Accept-Encoding"] = "identity"
        if self.route.address.userinfo:
            headers["Authorization"] = basic_auth(self.route.address.userinfo)
        for name, value in self.headers.items():
            headers[name] = value
        return headers.raw


# A policy asks the same things on every tick, and parsing a URL costs more than sending it.
_url = functools.lru_cache(maxsize=16_384)(httpx.URL)
_quoted = functools.lru_cache(maxsize=32_768)(functools.partial(quote, safe=""))
_is_plain = re.compile(r"[\w.-]*", re.ASCII).fullmatch


def _quote(text: str) -> str:
    # Times are plain, and would crowd the queries out of the cache.
    return text if _is_plain(text) else _quoted(text)


def _encode(pairs: Mapping[str, str]) -> str:
    return "&".join([f"{key}={_quote(value)}" for key, value in pairs.items()])


def segment(name: str) -> str:
    """Quote a name so that it stays one segment of a URL's path."""
    return name.replace(".", "%2E") if name in (".", "..") else _quote(name)


async def _read(response: httpx.Response, sender: str, largest: int) -> bytes:
    assert isinstance(response.stream, httpx.AsyncByteStream)
    for name, value in response.headers.raw:
        if name.lower() == b"content-length" and value.isdigit() and int(value) > largest:
            raise _too_large(sender, largest)
    body, chunks = bytearray(), aiter(response.stream)
    async for chunk in chunks:
        body += chunk
        if len(body) > largest:
            # Unlike `break`, a cancel unwinds httpx's nested generators.
            with trio.move_on_after(0):
                async for _ in chunks:
                    pass
            raise _too_large(sender, largest)
    return bytes(body)


def _too_large(sender: str, largest: int) -> PluginError:
    return PluginError(f"{sender} sent a reply larger than {largest >> 20} MiB")


def _cause(error: BaseException) -> str:
    """The innermost message: the outer ones are empty or say only that something failed."""
    message = getattr(error, "strerror", None) or str(error) or "closed by the other side"
    while inner := (
        error.exceptions[0]
        if isinstance(error, BaseExceptionGroup)
        else error.__cause__ or error.__context__
    ):
        error = inner
        if isinstance(error, ssl.SSLError):
            return str(error)
        if isinstance(error, OSError) and error.strerror:
            message = error.strerror.rpartition(": ")[2]
    return message
