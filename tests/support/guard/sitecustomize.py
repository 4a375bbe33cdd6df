"""Refuses traffic that would leave loopback. Agents under test import this as they start."""

import ipaddress
import os
import sys
from pathlib import Path

LOG_VARIABLE = "LOOPBACK_VIOLATIONS"


def is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in ("localhost", None)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _audit(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not is_loopback(host):
        # Written down as well, since the code under test may swallow the error.
        with Path(os.environ[LOG_VARIABLE]).open("a") as log:
            log.write(f"{event} {host}\n")
        raise PermissionError(f"tests may not reach {host}")


sys.addaudithook(_audit)
