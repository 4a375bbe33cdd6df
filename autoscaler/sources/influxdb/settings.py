"""The settings and queries of the `influxdb` source."""

import re

from attrs import evolve, field, frozen

from autoscaler.decide import settings
from autoscaler.decide.settings import BadSetting
from autoscaler.drivers.descriptors import SourceDriver
from autoscaler.net.address import basic_auth
from autoscaler.sdk import Config
from autoscaler.sources.common_keys import LOAD_KEYS, TLS_KEYS, Server, check_length, server

_KEYS = ("database", "db", "version", "username", "password", "shared_secret")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_LEADING = re.compile(r"(?:\s|--[^\r\n]*|/\*.*?\*/)*", re.S)
_PIECE = re.compile(
    r"""(?P<comment>--[^\r\n]*)
      | (?P<quoted>'(?:[^'\\\r\n]|\\.)*'|"(?:[^"\\\r\n]|\\.)*")
      | (?P<slash>/(?=\*|[^/]*/)(?s:.*))
      | ['"](?s:.*)""",
    re.X,
)
_SELECT = re.compile(r"\s*(select\b|\Z)", re.I)
# A digit does not hide it: InfluxDB reads `1.0INTO` as two words.
_INTO = re.compile(r"(?<![a-z_])into(?!\w)", re.I | re.A)
_SLASH_RULE = " (from the first of several slashes on, even quotes and comments count)"


@frozen(kw_only=True)
class Settings:
    """The settings of an `influxdb` source."""

    server: Server
    database: str
    username: str
    shared_secret: str = field(repr=False)


def parse(config: Config) -> Settings:
    database, alias, version, username, password, secret = (
        config.get(key, "").strip() for key in _KEYS
    )
    if password and secret:
        raise BadSetting("shared_secret", "and password cannot both be set")
    if username and not (password or secret):
        raise BadSetting("username", "needs password or shared_secret")
    if (password or secret) and not username:
        raise BadSetting("password" if password else "shared_secret", "needs username")
    headers = {"Authorization": basic_auth(f"{username}:{password}")} if password else {}
    login = headers.get("Authorization", "").removeprefix("Basic ")
    found = server(config, "address", headers, secrets=(password, login))
    if not (database or alias):
        raise settings.required("database")
    if version not in ("", "1"):
        raise BadSetting("version", "must be 1")
    if secret:
        # A login in the address would be sent beside the token.
        address = evolve(found.connection.address, userinfo="")
        found = evolve(found, connection=evolve(found.connection, address=address))
    return Settings(
        server=found, database=database or alias, username=username, shared_secret=secret
    )


def check_query(text: str) -> None:
    """Let only reads through: InfluxDB 1.x runs DROP and SELECT INTO even from a GET.

    Only a full parser can tell whether a slash divides or opens a regular expression, in which a
    quote opens nothing. So from the first slash on, quotes and comments excuse nothing, unless no
    other follows: a regular expression that is never closed makes InfluxDB refuse the whole query.
    """
    if _CONTROL.search(text):
        # A NUL ends a comment.
        raise BadSetting("query", "has a control character")
    text = _LEADING.sub("", text, count=1)
    bare = _PIECE.sub(_blank, text)
    hint = _SLASH_RULE if any(piece["slash"] for piece in _PIECE.finditer(text)) else ""
    if not all(map(_SELECT.match, bare.split(";"))):
        raise BadSetting(
            "query", f"may only read, so it must have SELECT first and after each ;{hint}"
        )
    if _INTO.search(bare):
        raise BadSetting("query", f"may only read, so it cannot have the word INTO{hint}")


def _blank(piece: re.Match[str]) -> str:
    return " " if piece["comment"] else ' "" ' if piece["quoted"] else piece[0]


def _check_text(text: str) -> None:
    check_length(text)
    check_query(text)


DRIVER = SourceDriver(
    name="influxdb",
    module="autoscaler.sources.influxdb.source",
    keys=("address", *_KEYS, *LOAD_KEYS, *TLS_KEYS),
    check_config=parse,
    check_text=_check_text,
    needs_window=True,
    query_sets_range=True,
)
