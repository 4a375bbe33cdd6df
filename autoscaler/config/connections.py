"""The settings by which the agent reaches Nomad and the telemetry sinks."""

import re
from collections.abc import Mapping
from typing import Any

import attrs
from attrs import evolve

from autoscaler.config.agent import Nomad
from autoscaler.decide import settings
from autoscaler.decide.settings import BadSetting, parse_bool
from autoscaler.net.address import Address, ConnectionSettings, basic_auth, is_header
from autoscaler.net.tls import Tls
from autoscaler.sdk import Config
from autoscaler.text.duration import format_duration

SINKS = ("statsd_address", "statsite_address", "dogstatsd_address")


def plugin_key(name: str) -> str:
    """What a key of the `nomad` block is called in a plugin's config."""
    return "nomad_" + name.replace("_", "-")


NOMAD_KEYS = (
    "nomad_config_inherit",
    *(plugin_key(key.name) for key in attrs.fields(Nomad) if key.type in (str, bool)),
)


def nomad_for_plugin(agent: Nomad, config: Config, env: Mapping[str, str]) -> Nomad:
    """The plugin's own `nomad_*` keys, over the agent's settings unless it opts out of them."""
    if not parse_bool(config.get("nomad_config_inherit", "true")):
        agent = Nomad(address=env.get("NOMAD_ADDR") or Nomad().address)
    own: dict[str, Any] = {
        key.name: config[plugin_key(key.name)]
        for key in attrs.fields(Nomad)
        if key.type is str and config.get(plugin_key(key.name))
    }
    if "token" in own:
        own.setdefault("token_file", "")
    if config.get(plugin_key("skip_verify")):
        own["skip_verify"] = settings.flag(config, plugin_key("skip_verify"))
    return evolve(agent, **own)


def with_nomad_keys(config: Config, agent: Nomad) -> Config:
    """A plugin binary's config: the agent's settings fill in the `nomad_*` keys that it lacks."""
    if not parse_bool(config.get("nomad_config_inherit", "true")):
        return config
    texts = (key.name for key in attrs.fields(Nomad) if key.type is str)
    values = {name: getattr(agent, name) for name in texts if name != "token_file"}
    values["token"] = agent.token.strip()
    if agent.namespace:
        values["namespace"] = agent.namespaces[0] if len(agent.namespaces) == 1 else "*"
    values["skip_verify"] = "true" if agent.skip_verify else ""
    values["block_query_wait_time"] = format_duration(agent.block_query_wait_time)
    inherited = {plugin_key(name): value for name, value in values.items() if value}
    return {**config, **{key: value for key, value in inherited.items() if not config.get(key)}}


def nomad_connection(nomad: Nomad) -> ConnectionSettings:
    """Raise BadSetting, naming the key as the `nomad` block does."""
    address = parse_address(nomad.address)
    headers = {}
    # A token that a template rendered tends to end in a newline.
    if not nomad.token_file and (token := nomad.token.strip()):
        headers["X-Nomad-Token"] = header_value("token", "X-Nomad-Token", token)
    if nomad.http_auth and not address.userinfo:
        headers["Authorization"] = basic_auth(nomad.http_auth)
    return ConnectionSettings(
        address=address, tls=nomad.tls, server_name=nomad.tls_server_name, headers=headers
    )


def sink_address(key: str, text: str) -> tuple[str, int] | str:
    """A host and port, or the path of a socket."""
    if key == "dogstatsd_address" and (path := text.partition("unix://")[2]):
        return path
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]{0,253})):([0-9]{1,5})", text.strip())
    if match is None or not 0 < int(match[3]) < 65536:
        raise BadSetting(key, 'must be a host and a port, such as "127.0.0.1:8125"')
    return match[1] or match[2] or "127.0.0.1", int(match[3])


def own_certificates(config: Config) -> Tls:
    """The files that a built-in plugin's config names."""
    keys = ("ca_cert", "ca_path", "client_cert", "client_key")
    names: dict[str, Any] = {key: config.get(plugin_key(key), "") for key in keys}
    names |= {key: config[key] for key in keys if key != "ca_path" and config.get(key)}
    return Tls(**names)


def parse_address(text: str, key: str = "address") -> Address:
    try:
        return Address.parse(text)
    except ValueError as error:
        raise BadSetting(key, str(error)) from None


def header_value(key: str, name: str, value: str) -> str:
    if not is_header(name, value):
        raise BadSetting(key, "has characters that an HTTP header cannot hold")
    return value
