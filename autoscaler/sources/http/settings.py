"""The settings and queries of the `http` source."""

import re
import unicodedata
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, unquote_plus, urlsplit

import jmespath
from attrs import frozen

from autoscaler.decide import settings
from autoscaler.decide.settings import BadSetting
from autoscaler.drivers.descriptors import SourceDriver
from autoscaler.sdk import Config
from autoscaler.sources.common_keys import (
    LOAD_KEYS,
    LOGIN_KEYS,
    TLS_KEYS,
    Server,
    check_length,
    own_headers,
    server,
)

_LONGEST_QUERY = 2048
# jmespath keeps hundreds of trees after their policies have gone, at 200 bytes a character.
_LONGEST_CACHED = 200
# The result of `join` can be the product of its arguments' sizes, which no meter sees coming.
_FUNCTIONS = frozenset(jmespath.functions.Functions.FUNCTION_TABLE) - {"join"}


@frozen(kw_only=True)
class Settings:
    """The settings of an `http` source."""

    server: Server
    own_path: str
    """The slash that the address ends in, if any. Some servers insist on it."""
    allow_paths: bool
    allow_params: frozenset[str]


@frozen(kw_only=True)
class Selection:
    """A parsed query: what to fetch, and what to pick from the reply."""

    path: str
    """Quoted, and empty or below the address."""
    params: tuple[tuple[str, str], ...]
    expression: Any
    """JMESPath's syntax tree."""


def parse(config: Config) -> Settings:
    found = server(config, "address", {"Accept": "application/json", **own_headers(config)})
    allowed = frozenset(config.get("allow_params", "").replace(",", " ").split())
    if fixed := allowed & {unquote_plus(each.partition("=")[0]) for each in found.parameters}:
        raise BadSetting("allow_params", f'has "{min(fixed)}", which the address sets')
    return Settings(
        server=found,
        own_path="/" if urlsplit(config["address"].strip()).path.endswith("/") else "",
        allow_paths=settings.flag(config, "allow_paths"),
        allow_params=allowed,
    )


def parse_query(text: str) -> Selection:
    """Read `[/path][?name=value] expression`. No expression starts with / or ?."""
    check_length(text)
    if len(text) > _LONGEST_QUERY:
        raise BadSetting("query", f"is longer than {_LONGEST_QUERY} characters")
    text = text.strip()
    place = match[0] if (match := re.match(r"[/?]\S*", text)) else ""
    if not (expression := text.removeprefix(place).strip()):
        raise BadSetting("query", "needs a JMESPath expression; @ is the whole reply")
    path, _, params = place.partition("?")
    return Selection(
        path=_below(path),
        params=tuple(parse_qsl(params, keep_blank_values=True)),
        expression=_compile(expression),
    )


def _below(path: str) -> str:
    """Refuse whatever a server or a proxy might take for a step up, however it decodes."""
    plain = unicodedata.normalize("NFKC", unquote(path))
    if re.search(r"\.\.|[\\%;\ufffd]", plain) or not plain.isprintable() or "//" in path:
        cause = "must stay below the address, so its path cannot have .. // \\ ; or a literal %"
        raise BadSetting("query", cause)
    return "/".join(quote(unquote(each), safe=":@,=") for each in path.split("/"))


def _compile(expression: str) -> Any:
    try:
        tree = jmespath.compile(expression).parsed
        _check_functions(tree)
    except RecursionError:
        raise BadSetting("query", "is nested too deeply") from None
    except ValueError as error:
        cause = str(error).partition("\n")[0].removesuffix(":").removesuffix(", for expression")
        raise BadSetting("query", f"is not JMESPath: {cause[:200]}") from None
    finally:
        if len(expression) > _LONGEST_CACHED:
            jmespath.parser.Parser.purge()
    return tree


def _check_functions(node: Any) -> None:
    if not isinstance(node, dict):
        return  # A slice's bound.
    if node["type"] == "function_expression" and node["value"] not in _FUNCTIONS:
        raise BadSetting("query", f"calls {str(node['value'])[:40]}(), which is not available")
    for child in node["children"]:
        _check_functions(child)


DRIVER = SourceDriver(
    name="http",
    module="autoscaler.sources.http.source",
    keys=(*LOGIN_KEYS, "allow_paths", "allow_params", *LOAD_KEYS, *TLS_KEYS),
    check_config=parse,
    check_text=parse_query,
    # JMESPath is many times slower to parse than the rest of a policy.
    query_characters=12 * 2**10,
    has_history=False,
)
