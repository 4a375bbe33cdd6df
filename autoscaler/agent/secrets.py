"""Which values are secrets, judging by the names that they are given under."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import unquote

from autoscaler.config.agent import PLUGIN_KINDS, AgentConfig, Webhook
from autoscaler.config.webhooks import split
from autoscaler.decide.policy import Policy
from autoscaler.net.address import basic_auth
from autoscaler.text.masking import HeaderValue

_SECRET_KEY = re.compile(
    r"token(?!-file)|secret|passw|credential(?!_provider)|cookie|auth(orization)?$|[-_]key$|external_id$",
    re.I,
)
_SECRET_VARIABLE = re.compile(r"(TOKEN|SECRET|PASSWORD|_KEY|^IDENTITY_HEADER)$")
_SECRET_NAME = re.compile(r"key|auth|pass|sig|token|secret|cookie|credential", re.I)
"""Of a header, or of a URL's parameter."""
# `header_<name>`, or a plugin's `--header "<name>: <value>"`.
_HEADER_KEY = re.compile(r"(?:^|[-_])headers?(?:[-_.](.+))?$|^-H$", re.I | re.S)
_HARMLESS_HEADER = re.compile(r"content-.*|accept(-.*)?|cache-control|host|user-agent", re.I)
# Such as "nomad-autoscaler". Masking those would blank out names and paths all over the log.
_ORDINARY_WORDS = re.compile(r"/?[a-z]{1,12}([-_.][a-z]{1,12}){0,2}/?")
# A small number, a short name such as "eu-1" or "Default", a media type, or our own name.
_TRIVIAL = re.compile(
    r"[0-9.]{1,7}|(?=.{1,7}$)[A-Za-z][a-z]*([-_. ]([a-z]+|[0-9]{1,2}))*"
    r"|(application|text)/[a-z.+-]+|(nomad-)?autoscaler(-for-nomad)?"
)
_MOST_IN_A_HEADER = 8
_MOST_IN_A_POLICY = 8


def secrets_in(config: AgentConfig) -> Iterator[str | HeaderValue]:
    """Each secret as written, and as it goes over the wire."""
    nomad = config.nomad
    plugins = [plugin for kind in PLUGIN_KINDS for plugin in config.plugins(kind).values()]
    maps: list[Mapping[str, str]] = [
        {"address": nomad.address, "token": nomad.token, "http_auth": nomad.http_auth},
        {"api_token": config.http.api_token},
        *({"url": hook.url, **hook.headers} for hook in config.webhook.values()),
        *(plugin.config for plugin in plugins),
        *(flag for plugin in plugins for flag in _flags(plugin.args)),
    ]
    for values in maps:
        for secret in _secrets(values):
            yield secret
            # Of a PEM key or the like, an error may quote one line.
            if isinstance(secret, str) and "\n" in secret:
                yield from (line for line in secret.splitlines() if len(line.strip()) >= 16)
    for hook in config.webhook.values():
        yield from _secrets_of_webhook(hook)


def _secrets_of_webhook(hook: Webhook) -> Iterator[str | HeaderValue]:
    # Slack's and others' URLs are their own passwords.
    path = split(hook.url)[1]
    for part in (path, *re.split(r"[/?&=]", path)):
        if len(part) >= 16 and not _ORDINARY_WORDS.fullmatch(part):
            yield part
    for name, value in hook.headers.items():
        yield from _secrets_of_header(name, value)


def _secrets_of_header(name: str, value: str) -> Iterator[str | HeaderValue]:
    """A server may want its password under any name."""
    if not (value := value.strip()):
        return
    named_so = _SECRET_NAME.search(name)
    if _HARMLESS_HEADER.fullmatch(name) or len(value) < 4 or (_is_trivial(value) and not named_so):
        yield HeaderValue(name, value)
        return
    yield value
    # A server may quote only the token of "Bearer <token>", or one cookie of several.
    for word in re.split(r"[\s;,]+", value)[-_MOST_IN_A_HEADER:]:
        for part in (word, word.partition("=")[2].strip('"')):
            if not _is_trivial(part) or (named_so and len(part) >= 4 and value.endswith(part)):
                yield part


def _is_trivial(value: str) -> bool:
    return len(value) < 4 or bool(_TRIVIAL.fullmatch(value))


def _secrets(values: Mapping[str, str]) -> Iterator[str | HeaderValue]:
    logins = []
    for key, value in values.items():
        if match := re.match(r"[\w+]+://([^/]*)@", value):
            logins += [match[1], unquote(match[1])]
        if match := re.match(r"[\w+]+://[^?]*\?(.*)", value):
            for name, _, given in (pair.partition("=") for pair in match[1].split("&")):
                if _SECRET_NAME.search(name) and len(given) >= 4:
                    yield given
        if match := _HEADER_KEY.search(key):
            name, _, text = (match[1], "", value) if match[1] else value.partition(":")
            yield from _secrets_of_header(name.strip(), text)
        elif key.endswith(("http_auth", "http-auth")):
            logins.append(value)
        elif key == "basic_auth_password":
            logins.append(f"{values.get('basic_auth_user', '')}:{value}")
        elif key == "password" and "username" in values:
            logins.append(f"{values['username']}:{value}")
        elif _SECRET_KEY.search(key):
            # The second is for "Bearer <token>".
            yield from (value.strip(), value.strip().rpartition(" ")[2])
    for login in filter(None, logins):
        yield from (login.partition(":")[2], basic_auth(login).removeprefix("Basic "))


def secrets_in_env(env: Mapping[str, str]) -> Iterator[str]:
    """The SDKs and the plugins take credentials from there too."""
    return (text for name, text in env.items() if _SECRET_VARIABLE.search(name) and len(text) >= 8)


def secrets_in_policy(policy: Policy) -> list[str]:
    configs = (policy.target_config, *(check.strategy_config for check in policy.checks))
    every = (each for config in configs for each in _secrets(config))
    found = (each for each in every if isinstance(each, str) and 4 <= len(each) <= 4096)
    return list(dict.fromkeys(found))[:_MOST_IN_A_POLICY]


def _flags(args: Sequence[str]) -> Iterator[dict[str, str]]:
    """Every word under its position, then `--name=value` and `--name value` by name."""
    yield {str(position): word for position, word in enumerate(args)}
    for word, following in itertools.zip_longest(args, args[1:], fillvalue=""):
        name, equals, value = word.partition("=")
        if name.startswith("-") and (equals or not following.startswith("-")):
            # Each on its own, since a flag such as -H may repeat.
            yield {name: value if equals else following}
