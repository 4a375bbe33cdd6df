"""The settings that several metric sources share."""

from collections.abc import Collection, Hashable, Mapping
from urllib.parse import unquote_plus, urlsplit

from attrs import field, frozen

from autoscaler.config.connections import header_value, parse_address
from autoscaler.decide import settings
from autoscaler.decide.settings import BadSetting
from autoscaler.net.address import ConnectionSettings, basic_auth
from autoscaler.net.tls import Tls
from autoscaler.sdk import Config

LOGIN_KEYS = ("address", "basic_auth_user", "basic_auth_password", "header_*")
LOAD_KEYS = ("rate_per_sec", "rate_burst", "max_connections")
BATCH_KEY = "batch_queries"
TLS_KEYS = ("ca_cert", "client_cert", "client_key", "skip_verify")
# Enough for 1,000 policies at 10 s whose queries take 7 s, or for 10,000 at 1 s.
MAX_CONNECTIONS = 1024
# Quoting can triple it, and a URL holds 64 KiB.
_LONGEST_QUERY = 16 * 2**10


@frozen(kw_only=True)
class Rate:
    """How fast a source may send requests."""

    interval: float
    """Seconds for each request, on average. 0 for no limit."""
    burst: int


@frozen(kw_only=True)
class Server:
    """Where a source's server is, and how much load it may be given."""

    connection: ConnectionSettings
    parameters: tuple[str, ...] = field(repr=False)
    """Each `name=value` in the address, as written."""
    rate: Rate
    max_connections: int
    secrets: tuple[str, ...] = field(repr=False)

    @property
    def tenant(self) -> Hashable:
        """Differs if another's data may answer, as when a header or a parameter has changed."""
        return self.connection.address, frozenset(self.connection.headers.items()), self.parameters

    def parameters_but(self, names: Collection[str]) -> list[str]:
        return [each for each in self.parameters if unquote_plus(each.split("=")[0]) not in names]


def rate(config: Config, key: str = "rate_per_sec") -> Rate:
    per_second = max(settings.number(config, key) or 0, 0)
    if 0 < per_second < 1 / 3600:
        raise BadSetting(key, "must allow at least one request an hour")
    burst = settings.integer(config, "rate_burst", least=1) or max(int(per_second), 1)
    return Rate(interval=1 / per_second if per_second else 0, burst=burst)


def server(
    config: Config,
    key: str,
    headers: Mapping[str, str],
    *,
    secrets: tuple[str, ...] = (),
    rate_key: str = "rate_per_sec",
) -> Server:
    """`key` is the one that holds the address."""
    if not (text := config.get(key, "").strip()):
        raise settings.required(key)
    address = parse_address(text, key)
    if not text.isprintable():
        raise BadSetting(key, "is not a valid URL")
    query = "" if address.socket else urlsplit(text).query
    parameters = tuple(filter(None, query.split("&")))
    tls = Tls(
        ca_cert=config.get("ca_cert", ""),
        client_cert=config.get("client_cert", ""),
        client_key=config.get("client_key", ""),
        skip_verify=settings.flag(config, "skip_verify"),
    )
    return Server(
        connection=ConnectionSettings(address=address, tls=tls, headers=headers),
        parameters=parameters,
        rate=rate(config, rate_key),
        max_connections=max_connections(config),
        secrets=(*secrets, *(each.partition("=")[2] for each in parameters)),
    )


def credential(config: Config, key: str, env: Mapping[str, str] | None, variable: str) -> str:
    """A value for a header. `env` is None where it is not known, and may then hold the value."""
    value = config.get(key, "").strip() or (env or {}).get(variable, "").strip()
    if not value and env is not None:
        raise BadSetting(key, f"is required, unless {variable} is set")
    return header_value(key, "Authorization", value)


def check_length(query: str) -> None:
    try:
        size = len(query.encode())
    except UnicodeEncodeError:
        raise BadSetting("query", "is not valid Unicode") from None
    if size > _LONGEST_QUERY:
        raise BadSetting("query", f"is longer than {_LONGEST_QUERY >> 10} KiB")


def max_connections(config: Config, default: int = MAX_CONNECTIONS) -> int:
    return settings.integer(config, "max_connections", least=1) or default


def batches_queries(config: Config) -> bool:
    return settings.flag(config, BATCH_KEY, default=True)


def own_headers(config: Config) -> dict[str, str]:
    """From the keys `basic_auth_*` and `header_*`."""
    headers = {}
    user, password = config.get("basic_auth_user", ""), config.get("basic_auth_password", "")
    if user or password:
        headers["Authorization"] = basic_auth(f"{user}:{password}")
    for key, value in config.items():
        if (name := key.removeprefix("header_")) != key:
            headers[name] = header_value(key, name, value.strip())
    return headers
