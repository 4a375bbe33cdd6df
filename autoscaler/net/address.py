"""Where a service is, and how to reach it."""

import base64
import ipaddress
import re
import ssl
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from attrs import field, frozen

from autoscaler.net.tls import Tls

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


@frozen(kw_only=True)
class Address:
    """A server's URL or Unix socket."""

    base: str
    """Scheme, host and any path prefix. It holds no credentials, so it may be logged."""
    socket: str | None = None
    userinfo: str = field(default="", repr=False)

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Raise ValueError with a cause that does not repeat the text, which may be secret."""
        # Imported here because checking a policy file needs no HTTP client.
        import httpx

        text = text.strip()
        if text.startswith("unix://"):
            if text == "unix://":
                raise ValueError("needs the socket's path after unix://")
            return cls(base="http://127.0.0.1", socket=text.removeprefix("unix://"))
        if not text.lower().startswith(("http://", "https://")):
            raise ValueError("must start with http://, https:// or unix://")
        try:
            parts = urlsplit(text)
            userinfo, _, host = parts.netloc.rpartition("@")
            base = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
            valid = parts.port != 0 and httpx.URL(base).host and " " not in host
        except (ValueError, httpx.InvalidURL):
            valid = False
        if not valid:
            raise ValueError("is not a valid URL")
        return cls(base=base, userinfo=unquote(userinfo))

    @property
    def secure(self) -> bool:
        return self.base.startswith("https:")

    def __str__(self) -> str:
        return f"unix://{self.socket}" if self.socket else self.base


@frozen(kw_only=True)
class ConnectionSettings:
    """All that it takes to make a client for one server."""

    address: Address
    tls: Tls
    server_name: str = ""
    headers: Mapping[str, str] = field(factory=dict, repr=False)


@frozen(kw_only=True)
class Route:
    """An address with its TLS settings and proxy. Only equal routes share a connection."""

    address: Address
    context: ssl.SSLContext | None = None
    server_name: str = ""
    proxy: str | None = field(default=None, repr=False)


def proxy_for(address: Address, env: Mapping[str, str]) -> str | None:
    """Follow HTTP_PROXY, HTTPS_PROXY and NO_PROXY. Loopback is never proxied."""
    # Imported here because it is slow, and checking files has no use for it.
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    def setting(name: str) -> str:
        return env.get(name.upper()) or env.get(name, "")

    parts = urlsplit(address.base)
    proxy, host = setting(f"{parts.scheme}_proxy"), parts.hostname or ""
    exempt = setting("no_proxy").replace("*.", ".")
    if not proxy or host == "localhost" or _within(host, f"127.0.0.0/8,::1,{exempt}"):
        return None
    if proxy_bypass_environment(parts.netloc, {"no": exempt}):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _within(host: str, networks: str) -> bool:
    for network in networks.split(","):
        try:
            if ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False):
                return True
        except ValueError:
            continue
    return False


def basic_auth(userinfo: str) -> str:
    """The Authorization header for `user` or `user:password`."""
    user, _, password = userinfo.partition(":")
    pair = f"{user}:{password}".encode(errors="surrogateescape")
    return "Basic " + base64.b64encode(pair).decode()


def is_header(name: str, value: str) -> bool:
    return bool(_HEADER_NAME.fullmatch(name)) and not _CONTROL.search(value)
