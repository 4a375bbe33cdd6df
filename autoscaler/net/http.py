"""The HTTP client. Callers set the deadlines, with cancel scopes."""

import json
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

import httpx
import trio
from attrs import field, frozen

from autoscaler import __version__
from autoscaler.net.address import Route, basic_auth
from autoscaler.net.pools import Budget, Pools
from autoscaler.sdk import PluginError, Refused

MAX_REPLY_BYTES = 64 * 2**20
_EXCERPT = 300


@frozen
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes = field(repr=False)
    sender: str

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            raise PluginError(f"{self.sender} did not answer in JSON: {self.excerpt()}") from None

    def excerpt(self) -> str:
        words = self.body[: 4 * _EXCERPT].decode(errors="replace").split()
        text = " ".join(words)
        # Cutting between words leaves an echoed secret whole, so that it can be redacted.
        return text if len(text) <= _EXCERPT else text[:_EXCERPT].rpartition(" ")[0] + " ..."

    def describe(self) -> str:
        # Following a redirect would hand our credentials to whoever it names.
        moved = " (redirects are not followed)" if 300 <= self.status < 400 else ""
        return f"{self.sender} answered {self.status}{moved}: {self.excerpt()}"


@frozen
class Client:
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
    ) -> Reply:
        """Raise Refused if nothing was sent, and PluginError if no whole reply came."""
        address = self.route.address
        query = "?" + urlencode(params, quote_via=quote) if params else ""
        request = httpx.Request(
            method, address.base + path + query, headers=self._headers(), json=json_body, data=form
        )
        if self.route.server_name:
            request.extensions["sni_hostname"] = self.route.server_name
        try:
            async with self.pools.lane(self.route, budget) as lane:
                request.extensions["trace"] = lane.trace
                response = await lane.transport.handle_async_request(request)
                try:
                    body = await _read(response, str(address))
                finally:
                    await response.aclose()
        except (httpx.ConnectError, httpx.ProxyError) as error:
            raise Refused(f"cannot connect to {address}: {_cause(error)}") from None
        except (httpx.TransportError, OSError) as error:
            raise PluginError(f"the connection to {address} broke: {_cause(error)}") from None
        return Reply(response.status_code, response.headers, body, str(address))

    def _headers(self) -> httpx.Headers:
        headers = httpx.Headers(
            # Without compression, the limit on a reply's size is also a limit on memory.
            {"User-Agent": f"autoscaler-for-nomad/{__version__}", "Accept-Encoding": "identity"},
            encoding="utf-8",
        )
        if self.route.address.userinfo:
            headers["Authorization"] = basic_auth(self.route.address.userinfo)
        for name, value in self.headers.items():
            headers[name] = value
        return headers


def segment(name: str) -> str:
    """Quote a name so that it stays one segment of a URL's path."""
    return name.replace(".", "%2E") if name in (".", "..") else quote(name, safe="")


async def _read(response: httpx.Response, sender: str) -> bytes:
    assert isinstance(response.stream, httpx.AsyncByteStream)
    body = bytearray()
    declared = response.headers.get("content-length", "")
    if not (declared.isdecimal() and int(declared) > MAX_REPLY_BYTES):
        with trio.CancelScope() as too_large:
            async for chunk in response.stream:
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    # Unlike `break`, this unwinds httpx's nested generators.
                    too_large.cancel()
        if not too_large.cancel_called:
            return bytes(body)
    raise PluginError(f"{sender} sent a reply larger than {MAX_REPLY_BYTES >> 20} MiB")


def _cause(error: BaseException) -> str:
    """The innermost message: the outer ones are empty or say only that something failed."""
    message = str(error) or "closed by the other side"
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
