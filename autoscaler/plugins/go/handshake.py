"""The line by which a plugin says where it listens."""

import re
from urllib.parse import quote

from autoscaler.sdk import PluginError
from autoscaler.text.truncation import cut

ENV = {
    "NOMAD_AUTOSCALER_PLUGIN_MAGIC_COOKIE": (
        "e082fa04d587a6525d683666fa253d6afda00f20c122c54a80a3ed57fec99ff3"
    ),
    "PLUGIN_PROTOCOL_VERSIONS": "1",
    "PLUGIN_MIN_PORT": "10000",
    "PLUGIN_MAX_PORT": "25000",
}


def target_of(line: str) -> str:
    """The address, as gRPC writes it."""
    parts = line.strip().split("|")
    if len(parts) < 4:
        raise PluginError(f"its first line is no handshake: {cut(line, 200)!r}")
    core, version, network, address, protocol, certificate = [*parts, "", ""][:6]
    if (core, version) != ("1", "1"):
        raise PluginError(f"it speaks version {core[:9]}|{version[:9]} of the protocol, not 1|1")
    if protocol != "grpc":
        raise PluginError("it does not speak gRPC; rebuild it on nomad-autoscaler 0.3 or later")
    if certificate:
        raise PluginError("it asks for TLS, which the protocol does not use")
    if network == "unix" and address.startswith("/"):
        return f"unix:{quote(address)}"
    # Its config holds secrets, and goes there in the clear.
    if network == "tcp" and re.fullmatch(r"127\.0\.0\.1:[0-9]{1,5}", address):
        return f"ipv4:{address}"
    raise PluginError(f"it listens on {address[:200]!r}, which is neither a socket nor loopback")
