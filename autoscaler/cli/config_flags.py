"""The flags that stand for keys of the agent's config, and the reading of that config."""

import os
from collections.abc import Mapping, Sequence

from autoscaler.cli.options import Flag
from autoscaler.config import layers
from autoscaler.config.agent import AgentConfig, KeyType
from autoscaler.config.document import Body, Item, Value
from autoscaler.config.layers import Key, Layer, Setting
from autoscaler.config.problems import Place, Problems
from autoscaler.sdk import PluginError
from autoscaler.text.duration import format_duration

_SOURCES = ("file", "nomad")
# nomad-autoscaler's help spells two flags this way, though it does not accept them.
_ALIASES = {
    "telemetry-dogstatsd-tag": "telemetry-dogstatsd-tags",
    "high-availability-lock-namepsace": "high-availability-lock-namespace",
}
_KEYS = {
    "-".join(key.path).replace("dynamic_application_sizing", "das").replace("_", "-"): key
    for key in layers.schema_keys()
}
_DISABLE = "policy-source-disable-"

CONFIG_FLAG = Flag(
    "config", "PATH (repeats)", "The agent's .hcl or .json file, or a directory of them.", None
)


def key_flags(*prefixes: str) -> list[Flag]:
    forms = {kind: kind.value for kind in KeyType} | {KeyType.FLAG: ""}
    flags = [Flag(name, forms[key.kind], _describe(key), None) for name, key in _KEYS.items()]
    flags += (Flag(f"{_DISABLE}{each}", "", f"Take no {each} policies.", None) for each in _SOURCES)
    flags += (Flag(alias, "TEXT", "", None) for alias in _ALIASES)
    return [each for each in flags if each.flag.startswith(prefixes)]


def flag_layer(given: Mapping[str, Sequence[str]]) -> Layer:
    layer = read_flags(given, problems := Problems())
    _raise_any(problems)
    return layer


def read_config(paths: Sequence[str], flags: Layer) -> AgentConfig:
    problems = Problems()
    layer = layers.merge(layers.from_env(os.environ, problems), layers.from_paths(paths, problems))
    _raise_any(problems)
    return layers.build(layers.merge(layer, flags)).config


def _raise_any(problems: Problems) -> None:
    if problems.errors:
        raise PluginError("; ".join(f"{each.place}: {each.message}" for each in problems.errors))


def read_flags(given: Mapping[str, Sequence[str]], problems: Problems) -> Layer:
    layer: Layer = {}
    for spelt, values in given.items():
        name = spelt.replace("_", "-")
        # A command's own flags come with them.
        if not values or not (name in _KEYS or name in _ALIASES or name.startswith(_DISABLE)):
            continue
        if key := _KEYS.get(_ALIASES.get(name, name)):
            value = _as_written(key, values, Place("command line"))
            layer |= layers.read_outside(key, f"-{name}", value, "command line", problems)
            continue
        path = ("policy", "source", name.removeprefix(_DISABLE), "enabled")
        switch = Key(path, KeyType.FLAG, help="", env="", always=False, default=False)
        if layers.read_outside(switch, f"-{name}", values[-1], "command line", problems):
            layer[path] = Setting(False, Place("command line"))
    return layer


def _as_written(key: Key, values: Sequence[str], place: Place) -> Value:
    """What a config file would hold."""
    if key.kind is KeyType.LIST:
        return tuple(values)
    if key.kind is KeyType.COUNTS:
        pairs = (entry.partition(":") for entry in values[-1].split(",") if entry)
        return Body(tuple(Item(name.strip(), n.strip(), place) for name, _, n in pairs), place)
    return values[-1]


def _describe(key: Key) -> str:
    notes = [f"${key.env}"] if key.env else []
    if key.default and key.kind is not KeyType.COUNTS:
        shown = format_duration(key.default) if isinstance(key.default, float) else key.default
        notes.append(f"default: {shown}")
    return f"{key.help} [{'; '.join(notes)}]" if notes else key.help
