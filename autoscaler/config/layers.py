"""Reads the agent's config from the environment, files and flags, and merges the layers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
from attrs import frozen

from autoscaler.config import budgets, files, webhooks
from autoscaler.config.agent import ANY, PLUGIN_KINDS, AgentConfig, Grant, KeyType, Nomad, Policies
from autoscaler.config.document import Body, Item, Value
from autoscaler.config.files import Files
from autoscaler.config.problems import Place, Problems, UnreadableFile, suggest
from autoscaler.config.reader import Dialect, Reader
from autoscaler.config.timeouts import read_timeouts
from autoscaler.decide.policy import Timeouts
from autoscaler.decide.sizing import strategies as sizing
from autoscaler.decide.strategies import RULES

KeyPath: TypeAlias = tuple[str, ...]

_DEFAULT_PLUGINS = {
    "apm": ("nomad-apm",),
    "strategy": (*RULES, *sizing.KEYS),
    "target": ("nomad-target", "app-sizing-nomad"),
}
"""Loaded without a block, each under its own name."""


@frozen
class Setting:
    """One key's value, and where it was set."""

    value: object = attrs.field(repr=False)
    place: Place


Layer: TypeAlias = dict[KeyPath, Setting]
"""Flat, so that merging is a union. A key that must not override is left out."""


@frozen
class Key:
    """A key of the agent's config that also has a flag."""

    path: KeyPath
    kind: KeyType
    help: str
    env: str
    always: bool
    default: object


@frozen
class MergedConfig:
    """The agent's config from all its layers, and where each key was set."""

    config: AgentConfig
    places: Mapping[KeyPath, Place]

    def place(self, *path: str) -> Place:
        """Where the key was set, or failing that, something else in its block."""
        for length in range(len(path), 0, -1):
            for known, place in self.places.items():
                if known[:length] == path[:length]:
                    return place
        return Place("defaults")


def schema_keys(schema: Any = AgentConfig, prefix: KeyPath = ()) -> Iterator[Key]:
    """Every key that has a flag."""
    for field in attrs.fields(schema):
        if field.metadata:
            yield Key((*prefix, field.name), default=field.default, **field.metadata)
        elif not prefix and attrs.has(field.type):
            yield from schema_keys(field.type, (field.name,))


def read_key(key: Key, reader: Reader, name: str) -> Layer:
    """Read one key, which goes by `name` in this reader."""
    place = reader.body.place_of(name)
    value: object = None
    match key.kind:
        case KeyType.TEXT:
            value = reader.text(name)
        case KeyType.FLAG:
            value = reader.flag(name)
        case KeyType.INTEGER:
            value = reader.integer(name, least=1)
        case KeyType.PORT:
            value = reader.integer(name, most=65535)
        case KeyType.DURATION:
            value = reader.duration(name)
        case KeyType.LIST:
            value = [text for text in reader.texts(name, or_one=True) or () if text]
        case KeyType.COUNTS if counts := reader.mapping(name):
            found = {entry: counts.integer(entry) for entry in counts.names()}
            return {(*key.path, k): Setting(n, place) for k, n in found.items() if n is not None}
    overrides = value is not None and (value or key.always)
    return {key.path: Setting(value, place)} if overrides else {}


def read_outside(key: Key, name: str, value: Value, origin: str, problems: Problems) -> Layer:
    """Read a flag or an environment variable by the same rules as a file."""
    place = Place(origin)
    return read_key(
        key, Reader(Body((Item(name, value, place),), place), problems, Dialect.JSON), name
    )


def from_env(env: Mapping[str, str], problems: Problems) -> Layer:
    layer: Layer = {}
    for key in schema_keys(Nomad, ("nomad",)):
        if env.get(key.env):
            layer |= read_outside(key, key.env, env[key.env], "environment", problems)
    return layer


def from_paths(paths: Sequence[str], problems: Problems, disk: Files = files) -> Layer:
    layer: Layer = {}
    for path in paths:
        for name in _config_files(path, problems, disk):
            try:
                layer = merge(layer, from_document(disk.read_document(name), problems))
            except UnreadableFile as error:
                problems.add(error.problem)
    return layer


def from_document(document: Body, problems: Problems) -> Layer:
    dialect = Dialect.JSON if files.is_json(document.place.source) else Dialect.HCL
    top = Reader(document, problems, dialect)
    layer = _read_block(top, AgentConfig, ())
    for kind in PLUGIN_KINDS:
        for block in top.blocks(kind, labelled=True):
            layer = merge(layer, _read_plugin(block, (kind, block.label)))
    for block in top.blocks("webhook", labelled=True):
        if webhook := webhooks.read(block):
            layer["webhook", block.label] = Setting(attrs.asdict(webhook), block.body.place)
    for number, block in enumerate(top.blocks("disruption_budget")):
        if budget := budgets.read(block):
            # They have no names, so those of all files add up.
            place = block.body.place
            layer["disruption_budget", f"{place} {number}"] = Setting(budget, place)
    return layer


def merge(earlier: Layer, later: Layer) -> Layer:
    # A plugin's config is replaced whole. It is kept by key only for the sake of its places.
    replaced = {path[:3] for path in later if path[0] in PLUGIN_KINDS}
    return {path: kept for path, kept in earlier.items() if path[:3] not in replaced} | later


def build(layer: Layer) -> MergedConfig:
    # Imported here because checking a policy file has no use for it.
    import cattrs

    tree: dict[str, Any] = {
        kind: {name: {"driver": name} for name in names} for kind, names in _DEFAULT_PLUGINS.items()
    }
    for path, setting in layer.items():
        branch = tree
        for part in path[:-1]:
            branch = branch.setdefault(part, {})
        branch[path[-1]] = setting.value
    every_budget = tuple(tree.pop("disruption_budget", {}).values())
    config = attrs.evolve(cattrs.structure(tree, AgentConfig), disruption_budget=every_budget)
    return MergedConfig(config, {path: setting.place for path, setting in layer.items()})


def _config_files(path: str, problems: Problems, disk: Files) -> list[str]:
    try:
        if disk.is_directory(path):
            return disk.list_directory(path)
    except UnreadableFile as error:
        problems.add(error.problem)
        return []
    if not path.endswith(files.SUFFIXES):
        problems.error(Place(path), "a config file's name must end in .hcl or .json")
        return []
    return [path]


def _read_block(reader: Reader, schema: Any, prefix: KeyPath) -> Layer:
    reader.allow(attrs.fields_dict(schema))
    layer: Layer = {}
    for key in schema_keys(schema, prefix):
        if key.path[:-1] == prefix:
            layer |= read_key(key, reader, key.path[-1])
    if schema is AgentConfig:
        for field in attrs.fields(schema):
            if field.type and attrs.has(field.type) and (block := reader.block(field.name)):
                layer |= _read_block(block, field.type, (field.name,))
    elif schema is Policies:
        layer |= _read_policy_blocks(reader)
    elif prefix == ("high_availability",) and not reader.has("enabled"):
        # No error, because a flag or another file may set it.
        reader.warn("enabled", "enabled is not set here, and defaults to false")
    return layer


def _read_policy_blocks(reader: Reader) -> Layer:
    layer: Layer = {}
    for step, seconds in attrs.asdict(read_timeouts(reader, Timeouts())).items():
        if seconds:
            layer["policy", "timeouts", step] = Setting(seconds, reader.body.place_of("timeouts"))
    known = {"file": ["enabled"], "nomad": ["enabled", "own_job_only"]}
    for source in reader.blocks("source", labelled=True):
        if source.label not in known:
            source.error("", f'the sources are "file" and "nomad"{suggest(source.label, known)}')
            continue
        if source.label == "nomad":
            source.allow([*known["nomad"], "namespace"])
            for block in source.blocks("namespace", labelled=True):
                layer |= _read_grant(block, ("policy", "source", "nomad", "namespace", block.label))
        else:
            source.allow(known[source.label])
        for name in known[source.label]:
            if (value := source.flag(name)) is not None:
                place = source.body.place_of(name)
                layer["policy", "source", source.label, name] = Setting(value, place)
    return layer


def _read_grant(block: Reader, path: KeyPath) -> Layer:
    """Here an empty list or false does override, so that a later file can take a right away."""
    keys = attrs.fields_dict(Grant)
    block.allow(keys)
    _check_names(block, "", [block.label])
    layer: Layer = {}
    for name, key in keys.items():
        value = block.flag(name) if key.type is bool else block.texts(name, or_one=True)
        if isinstance(value, list):
            _check_names(block, name, value)
        if value is not None:
            layer[*path, name] = Setting(value, block.body.place_of(name))
    return layer


def _check_names(block: Reader, key: str, names: Sequence[str]) -> None:
    for name in names:
        if not name or (ANY in name and name != ANY):
            block.error(key, f'{name[:40]!r} is neither a whole name nor "{ANY}"')


def _read_plugin(block: Reader, path: KeyPath) -> Layer:
    block.allow(("driver", "args", "config"))
    driver, args, config = block.text("driver"), block.texts("args"), block.mapping("config")
    entries = config.all_text() if config else {}
    if driver == "" or not block.has("driver"):
        block.error("driver", "driver is required")
    if not driver:
        return {}
    layer: Layer = {(*path, "driver"): Setting(driver, block.body.place_of("driver"))}
    if args:
        layer[*path, "args"] = Setting(args, block.body.place_of("args"))
    if config:
        for name, text in entries.items():
            layer[*path, "config", name] = Setting(text, config.body.place_of(name))
    return layer
