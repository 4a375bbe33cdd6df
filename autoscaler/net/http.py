"""The HTTP client. Callers set the deadlines, with cancel scopes."""

import contextlib
import functools
import json
import re
import ssl
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import trio
from attrs import evolve, field, frozen

from autoscaler import __version__
from autoscaler.net.address import Route, basic_auth
from autoscaler.net.connection_pools import Budget, NoReply, Pools, Transport
from autoscaler.sdk import PluginError, Refused
from autoscaler.tasks import fence, time_slices
from autoscaler.tasks.limiter import Limiter
from autoscaler.tasks.tracebacks import drop_frames
from autoscaler.text.truncation import cut

T = TypeVar("T")

MAX_REPLY_BYTES = 64 * 2**20
# A reply full of tiny values costs many times what a real one of its size does.
_BYTES_PER_VALUE = 10
_EXCERPT = 300
# In characters. It bounds the caches in bytes, whatever a job's author writes.
_LONGEST_CACHED = 256
_NOT_JSON = object()


@frozen
class Reply:
    """A whole HTTP response."""

    status: int
    headers: Mapping[str, str]
    body: bytes = field(repr=False)
    sender: str
    _decoded: object = field(default=_NOT_JSON, repr=False)
    """For a body that is too large to decode at once."""

    def json(self) -> Any:
        if len(self.body) <= time_slices.JSON_AT_ONCE:
            with contextlib.suppress(ValueError, RecursionError):
                return json.loads(self.body.decode(errors="replace"))
        if self._decoded is _NOT_JSON:
            raise PluginError(f"{self.sender} did not answer in JSON: {self.excerpt()}")
        return self._decoded

    def excerpt(self) -> str:
        words = self.body[: 4 * _EXCERPT].decode(errors="replace").split()
        if len(self.body) > 4 * _EXCERPT:
            words[-1:] = ["..."]  # It may be half of a secret.
        return cut(" ".join(words), _EXCERPT)

    def describe(self) -> str:
        return f"{self.describe_status()}: {self.excerpt()}"

    def describe_status(self) -> str:
        # Following a redirect would hand our credentials to whoever it names.
        moved = " (redirects are not followed)" if 300 <= self.status < 400 else ""
        return f"{self.sender} answered {self.status}{moved}"


@frozen
class Client:
    """An HTTP client for one server, on the shared connection pools."""

    pools: Pools
    route: Route
    headers: Mapping[str, str] = field(factory=dict, repr=False)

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
        read_only: bool = False,
        once: bool = False,
        header: tuple[str, str] | None = None,
        largest: int | None = None,
        listen: Callable[[bytes], None] | None = None,
        decode: bool = True,
        resend: bool = True,
    ) -> Reply:
        """Raise Refused if nothing was sent, and PluginError if no whole reply came.

        `about` names a call that comes again, so that its pool can tell those that hang.
        `read_only` says that it changes nothing, though it is no GET. `once` says that this URL
        will not be asked for again. `largest` replaces the limit on the reply's bytes. `listen` is
        given the body of a 200 as it arrives, in place of the reply. With `decode` off, a large
        body is left for `json_list`. With `resend` off, a read that meets a
        closed connection is left to the caller to send again.
        """
        sender, reading = str(self.route.address), read_only or method == "GET"
        headers, body, largest = self._headers, b"", largest or MAX_REPLY_BYTES
        if header:
            headers = [*headers, (header[0].encode(), header[1].encode())]
        if method != "GET":
            kind = b"application/x-www-form-urlencoded" if form else b"application/json"
            body = (_encode(form) if form else json.dumps(json_body)).encode()
            headers = [*headers, (b"Content-Type", kind), (b"Content-Length", b"%d" % len(body))]
        target = path + (f"{'&' if '?' in path else '?'}{_encode(params)}" if params else "")
        url = self._url(target, once=once)
        # Given a stream, httpx takes the rest as it is, at a fraction of the cost.
        request = httpx.Request(method, url, headers=headers, stream=httpx.ByteStream(body))

        async def exchange(transport: Transport) -> Reply:
            if not reading:
                fence.check()
            try:
                response = await transport.handle_async_request(request)
            except (httpx.ConnectError, httpx.ProxyError):
                raise
            except (httpx.TransportError, OSError) as error:
                raise NoReply(_broke(sender, error)) from None
            stream = response.stream
            assert isinstance(stream, httpx.AsyncByteStream)
            try:
                if listen and response.status_code == 200:
                    async for chunk in stream:
                        listen(chunk)
                    content = b""
                else:
                    content = await _read(response, sender, largest)
                return Reply(response.status_code, response.headers, content, sender)
            finally:
                await stream.aclose()

        try:
            reply = await self.pools.use(
                self.route, budget, exchange, about=about, reading=reading, resend=resend
            )
        except (httpx.ConnectError, httpx.ProxyError) as error:
            drop_frames(error)
            raise Refused(f"cannot connect to {sender}: {_cause(error)}") from None
        except (httpx.TransportError, OSError) as error:
            raise PluginError(_broke(sender, error)) from None
        return await _with_its_json(reply, largest) if decode else reply

    def limiter(self, budget: Budget) -> Limiter:
        return self.pools.limiter(self.route, budget)

    def _url(self, target: str, *, once: bool) -> httpx.URL:
        parse = httpx.URL if once or len(target) > _LONGEST_CACHED else _cached_url
        try:
            return parse(self.route.address.base + target)
        except httpx.InvalidURL as error:
            raise Refused(f"cannot make a URL for {self.route.address}: {error}") from None

    @functools.cached_property
    def _headers(self) -> list[tuple[bytes, bytes]]:
        headers = httpx.Headers(encoding="utf-8")
        headers["Host"] = _cached_url(self.route.address.base).netloc.decode()
        headers["User-Agent"] = f"autoscaler-for-nomad/{__version__}"
        # Without compression, the limit on a reply's size is also a limit on memory.
        headers["Accept-Encoding"] = "identity"
        if self.route.address.userinfo:
            headers["Authorization"] = basic_auth(self.route.address.userinfo)
        for name, value in self.headers.items():
            headers[name] = value
        return headers.raw


# A policy asks the same things on every tick, and parsing a URL costs more than sending it.
# A large fleet seldom asks for one job or query by itself, so these need not hold one.
_cached_url = functools.lru_cache(maxsize=2048)(httpx.URL)
# JSON can spell half of a surrogate pair, which UTF-8 cannot.
_quoted = partial(quote, safe="", errors="surrogatepass")
_cached_quoted = functools.lru_cache(maxsize=2048)(_quoted)
_is_plain = re.compile(r"[\w.-]*", re.ASCII).fullmatch


def _quote(text: str) -> str:
    # Times are plain, and would crowd the queries out of the cache.
    if _is_plain(text):
        return text
    return (_quoted if len(text) > _LONGEST_CACHED else _cached_quoted)(text)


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


async def _with_its_json(reply: Reply, largest: int) -> Reply:
    if len(reply.body) <= time_slices.JSON_AT_ONCE:
        return reply
    try:
        return evolve(reply, decoded=await time_slices.decode_json(_text_of(reply, largest)))
    except (ValueError, RecursionError):
        return reply


async def json_list(reply: Reply, convert: Callable[[Any], T]) -> list[T]:
    """For a reply that was not decoded. It takes less memory than decoding it whole."""
    try:
        return await time_slices.decode_list(_text_of(reply, MAX_REPLY_BYTES), convert)
    except (ValueError, RecursionError):
        raise PluginError(f"{reply.sender} sent no JSON list: {reply.excerpt()}") from None


def _text_of(reply: Reply, largest: int) -> str:
    most_values = largest // _BYTES_PER_VALUE
    if sum(map(reply.body.count, b",[{")) > most_values:
        raise PluginError(f"{reply.sender} sent a reply with more than {most_values:,} values")
    return reply.body.decode(errors="replace")


def _too_large(sender: str, largest: int) -> PluginError:
    return PluginError(f"{sender} sent a reply larger than {largest >> 20} MiB")


def _broke(sender: str, error: Exception) -> str:
    return f"the connection to {sender} broke: {_cause(error)}"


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
