"""`autoscaler agent`. Each key of the config has a flag."""

import sys
from collections.abc import Mapping, Sequence

import click

from autoscaler.agent.signals import Signals
from autoscaler.cli.options import Flag
from autoscaler.config import layers
from autoscaler.config.agent import Kind
from autoscaler.config.document import Body, Item, Value
from autoscaler.config.duration import format_duration
from autoscaler.config.layers import Key, Layer, Setting
from autoscaler.config.problems import Place, Problems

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


@click.pass_obj
def _run(
    signals: Signals, /, config: Sequence[str], ignored: Sequence[str], **given: Sequence[str]
) -> int:
    problems = Problems()
    flags = read_flags({name.replace("_", "-"): values for name, values in given.items()}, problems)
    if ignored:
        # The words themselves could be a token.
        message = f"the last {len(ignored)} words are ignored, from the first that is not a flag"
        problems.warn(Place("command line"), f"{message}; a switch takes its value as -flag=false")
    for problem in problems:
        print(problem, file=sys.stderr)
    if problems.errors:
        return 1
    # Imported here so that -help and mistakes are answered at once.
    from autoscaler.agent.loading import Inputs
    from autoscaler.agent.process import run_process

    return run_process(Inputs(paths=config, flags=flags), signals)


def read_flags(given: Mapping[str, Sequence[str]], problems: Problems) -> Layer:
    layer: Layer = {}
    for name, values in given.items():
        if not values:
            continue
        if key := _KEYS.get(_ALIASES.get(name, name)):
            value = _as_written(key, values, Place("command line"))
            layer |= layers.read_outside(key, f"-{name}", value, "command line", problems)
            continue
        path = ("policy", "source", name.removeprefix("policy-source-disable-"), "enabled")
        switch = Key(path, Kind.FLAG, help="", env="", always=False, default=False)
        if layers.read_outside(switch, f"-{name}", values[-1], "command line", problems):
            layer[path] = Setting(False, Place("command line"))
    return layer


def _as_written(key: Key, values: Sequence[str], place: Place) -> Value:
    """What a config file would hold."""
    if key.kind is Kind.LIST:
        return tuple(values)
    if key.kind is Kind.COUNTS:
        pairs = (entry.partition(":") for entry in values[-1].split(",") if entry)
        return Body(tuple(Item(name.strip(), n.strip(), place) for name, _, n in pairs), place)
    return values[-1]


def _describe(key: Key) -> str:
    notes = [f"${key.env}"] if key.env else []
    if key.default and key.kind is not Kind.COUNTS:
        shown = format_duration(key.default) if isinstance(key.default, float) else key.default
        notes.append(f"default: {shown}")
    return f"{key.help} [{'; '.join(notes)}]" if notes else key.help


command = click.Command(
    "agent",
    callback=_run,
    help=(
        "Run the autoscaler until SIGINT or SIGTERM. SIGHUP reloads it. Flags take one dash or "
        "two, and override the config files, which override the environment."
    ),
    add_help_option=False,
    options_metavar="[flags]",
    context_settings={"allow_interspersed_args": False},
    params=[
        Flag(
            "config",
            metavar="PATH (repeats)",
            help="An .hcl or .json file, or a directory of them.",
        ),
        *(
            Flag(name, switch=key.kind is Kind.FLAG, metavar=key.kind.value, help=_describe(key))
            for name, key in _KEYS.items()
        ),
        *(
            Flag(f"policy-source-disable-{source}", switch=True, help=f"Take no {source} policies.")
            for source in _SOURCES
        ),
        *(Flag(alias, hidden=True) for alias in _ALIASES),
        click.Argument(["ignored"], nargs=-1, metavar=""),
    ],
)
