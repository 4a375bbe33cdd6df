"""Who may see inside the agent. Many listen on 0.0.0.0 just for their health checks."""

import hmac
import ipaddress
import re

from starlette.requests import Request

_HOST = re.compile(r"(?:\[([^\]]*)\]|([^:]*))(?::[0-9]*)?")
_OF_PROXIES = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")


def refusal(request: Request, token: str) -> tuple[int, str] | None:
    """The status and the reason, unless the caller may see policies and tasks."""
    if token:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode(), token.encode())
        why = "this needs the agent's http.api_token, as a bearer token"
        return None if scheme.lower() == "bearer" and matches else (401, why)
    why = "without http.api_token, this is served only to loopback clients, by a loopback name"
    return None if is_local(request) else (403, why)


def is_local(request: Request) -> bool:
    """Whether it began on this machine, and not at a proxy's client or in another site's page."""
    headers = request.headers
    return (
        bool(request.client and _is_loopback(request.client.host))
        and not any(header in headers for header in _OF_PROXIES)
        # The Host gives away a page whose name has been pointed at 127.0.0.1, and the Origin one
        # that simply posts there.
        and _names_loopback(headers.get("host", ""))
        and ("origin" not in headers or _names_loopback(headers["origin"].partition("://")[2]))
    )


def _names_loopback(authority: str) -> bool:
    host = _HOST.fullmatch(authority)
    name = (host[1] or host[2] or "") if host else ""
    return name.lower() == "localhost" or _is_loopback(name)


def _is_loopback(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
