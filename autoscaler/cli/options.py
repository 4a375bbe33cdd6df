"""Fits click to Go's flags: one dash or two, and `-flag=false`."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from autoscaler.config.problems import suggest
from autoscaler.decide.settings import parse_bool, parse_int


class Flag(click.Option):
    """A flag whose values are always text. A switch takes a value only after `=`."""

    def __init__(self, name: str, *, switch: bool = False, **options: Any) -> None:
        super().__init__([f"--{name}"], multiple=True, **options)
        self.flag, self.switch = name, switch

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        value = "" if self.switch else f"={self.metavar}"
        return None if self.hidden else (f"-{self.flag}{value}", self.help or "")


class Command(click.Command):
    """A command with Go's flags. `invoke` answers `-help` in click's place."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, add_help_option=False, options_metavar="[flags]", **options)


def last_text(values: Sequence[str]) -> str | None:
    return values[-1] if values else None


def last_number(name: str, values: Sequence[str], *, least: int) -> int | None:
    number = parse_int(values[-1]) if values else None
    if values and (number is None or number < least):
        raise click.UsageError(f"-{name} must be a whole number, at least {least}")
    return number


def last_flag(name: str, values: Sequence[str]) -> bool:
    if (value := parse_bool(values[-1] if values else "false")) is None:
        raise click.UsageError(f"-{name} must be true or false")
    return value


def flags_of(command: click.Command) -> dict[str, Flag]:
    return {each.flag: each for each in command.params if isinstance(each, Flag)}


def invoke(command: click.Command, title: str, arguments: Sequence[str], shared: object) -> int:
    if list(arguments) == ["-help"]:
        context = click.Context(command, info_name=title, max_content_width=100)
        print(command.get_help(context), file=sys.stderr)
        return 0
    try:
        with command.make_context(title, _normalise(command, arguments), obj=shared) as context:
            code: int = command.invoke(context)
            return code
    except click.UsageError as error:
        print(f"error: {error.message}\nRun '{title} -help' for the usage.", file=sys.stderr)
        return 1


def _normalise(command: click.Command, arguments: Sequence[str]) -> list[str]:
    """Spell every flag as `--name=value`, and put the other words last."""
    known, flags = flags_of(command), []
    words: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            words += remaining
        elif argument == "-" or not argument.startswith("-"):
            words.append(argument)
            if not command.context_settings.get("allow_interspersed_args", True):
                words += remaining
        else:
            name, equals, written = argument.removeprefix("-").removeprefix("-").partition("=")
            if name not in known:
                hint = suggest(f"-{name}", (f"-{each}" for each in known))
                raise click.UsageError(f"unknown flag -{name}{hint}")
            value = written if equals else "true" if known[name].switch else next(remaining, None)
            if value is None:
                raise click.UsageError(f"-{name} needs a value")
            flags.append(f"--{name}={value}")
    return [*flags, "--", *words]
