"""A server that answers queries in JSON, behind a rate limit."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import quote, urlencode

from attrs import frozen

from autoscaler.drivers.kit import Kit
from autoscaler.net.connection_pools import Budget
from autoscaler.net.http import Client, Reply
from autoscaler.net.retry_after import retry_after
from autoscaler.sdk import PluginError, Series
from autoscaler.sources.common_keys import Server
from autoscaler.sources.throttle import Throttle
from autoscaler.sources.values import LARGEST_REPLY, RawSeries, check_size
from autoscaler.text.masking import LONG, mask_values


@frozen
class Endpoint:
    """A client of one source's server, which keeps to its rate limit and masks its secrets."""

    _vendor: str
    _server: Server
    _http: Client
    _budget: Budget
    _throttle: Throttle
    _now: Callable[[], float]

    @classmethod
    def open(cls, vendor: str, server: Server, kit: Kit) -> "Endpoint":
        connection = server.connection
        # Accounts at one address have quotas of their own. A digest, since it holds secrets.
        login = (connection.address.userinfo, sorted(connection.headers.items()), server.parameters)
        account = hashlib.sha256(ascii(login).encode()).digest()
        throttle = Throttle.of(kit, f"{vendor} at {connection.address}", account, server.rate)
        budget = kit.budget(server.max_connections)
        return cls(vendor, server, kit.client(connection), budget, throttle, kit.now)

    async def request(
        self,
        path: str,
        params: Sequence[tuple[str, str]] = (),
        *,
        about: str,
        body: object = None,
        header: tuple[str, str] | None = None,
    ) -> Reply:
        """Wait for the rate limit, and then `send`."""
        await self.wait_turn(about)
        return await self.send(path, params, about=about, body=body, header=header)

    async def wait_turn(self, about: str, unanswered_for: float | None = None) -> None:
        await self._throttle.wait(self._http.limiter(self._budget), about, unanswered_for)

    async def send(
        self,
        path: str,
        params: Sequence[tuple[str, str]] = (),
        *,
        about: str,
        body: object = None,
        header: tuple[str, str] | None = None,
        resend: bool = True,
    ) -> Reply:
        """GET, or POST if there is a body, after `wait_turn`. Any reply but a 429 is returned."""
        fixed = self._server.parameters_but({name for name, _ in params})
        search = "&".join(filter(None, [*fixed, urlencode(params, quote_via=quote)]))
        reply = await self._http.request(
            "GET" if body is None else "POST",
            f"{path}?{search}" if search else path,
            self._budget,
            json_body=body,
            about=about,
            read_only=True,
            once=True,
            resend=resend,
            header=header,
            largest=LARGEST_REPLY,
        )
        if reply.status == 429:
            raise self._throttle.hold_off(self._asked_wait(reply))
        self._throttle.admitted()
        return reply

    async def read(
        self, reply: Reply, parse: Callable[[Any], list[RawSeries]], *secrets: str
    ) -> list[Series]:
        """`parse` may take the reply's shape for granted."""
        with self.reading(reply, *secrets):
            found = parse(reply.json())
            check_size([each.rows for each in found])
            every = [await each.series() for each in found]
            return [series for series in every if series.points or series.missing]

    @contextlib.contextmanager
    def reading(self, reply: Reply, *secrets: str) -> Iterator[None]:
        """Around code that takes the reply's success and shape for granted."""
        with _masking(*self._server.secrets, *secrets):
            if not 200 <= reply.status < 300:
                raise PluginError(f"{self._vendor} at {reply.describe()}")
            try:
                yield
            except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
                cause = f"sent no query result: {reply.excerpt()}"
                raise PluginError(f"{self._vendor} at {reply.sender} {cause}") from None

    def _asked_wait(self, reply: Reply) -> float | None:
        """Retry-After is a standard: seconds or a date. The other header is each vendor's own.

        Datadog resets in so many seconds, Instana at a Unix time, others at one in milliseconds.
        """
        for name in ("Retry-After", "X-RateLimit-Reset"):
            if (value := retry_after(reply.headers.get(name, ""), self._now())) is not None:
                # A whole number of seconds may have been rounded down.
                return value + 1
        return None


@contextlib.contextmanager
def _masking(*secrets: str) -> Iterator[None]:
    """The log knows the config's secrets, but not those from the environment or made here."""
    try:
        yield
    except PluginError as error:
        # Masking a shorter one would shred ordinary text. The log masks those as whole words.
        long = (secret for secret in secrets if len(secret) >= LONG)
        raise PluginError(mask_values(str(error), long)) from None
