"""Fits click to Go's flags: one dash or two, and `-flag=false`."""

import re
import sys
from collections.abc import Callable, Sequence

import click

from autoscaler.cli.terminal import write_error
from autoscaler.config.problems import suggest
from autoscaler.decide.settings import parse_bool, parse_int
from autoscaler.sdk import PluginError
from autoscaler.text.duration import parse_duration

_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"


class Flag(click.Option):
    """A flag. Its value is what `read` makes of the last text, or with no `read`, all the texts.

    One with no `metavar` is a switch, which takes a value only after `=`. `read` raises ValueError.
    """

    def __init__(
        self,
        name: str,
        metavar: str,
        help: str,
        read: Callable[[str], object] | None = str,
        default: str | None = None,
    ) -> None:
        def value(_: object, __: object, texts: Sequence[str]) -> object:
            text = [default, *texts][-1]
            try:
                return texts if read is None else None if text is None else read(text)
            except ValueError as error:
                raise click.UsageError(f"-{name} {error}") from None

        shown = f"{help} [default: {default}]" if default else help
        super().__init__([f"--{name}"], multiple=True, callback=value, help=shown, hidden=not help)
        self.flag, self.form = name, metavar and f"={metavar}"

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        return None if self.hidden else (f"-{self.flag}{self.form}", self.help or "")


def with_flags(*params: click.Parameter) -> Callable[[Callable[..., int]], click.Command]:
    """Make a command of a function that returns its exit code. The docstring is its help."""
    return lambda run: click.Command(
        run.__module__.rpartition(".")[2],
        callback=run,
        params=list(params),
        help=run.__doc__,
        add_help_option=False,
        options_metavar="[flags]",
    )


def words(name: str, metavar: str) -> click.Argument:
    """The words that are no flags. With no `metavar`, as in Go, the first one ends the flags."""
    return click.Argument([name], nargs=-1, metavar=metavar)


def boolean(text: str) -> bool:
    if (value := parse_bool(text)) is None:
        raise ValueError("must be true or false")
    return value


def at_least(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if (number := parse_int(text)) is None or number < least:
            raise ValueError(f"must be a whole number, at least {least}")
        return number

    return read


def span(text: str, forms: str = "a duration such as 90m, 36h or 14d") -> float:
    """Seconds. Unlike a config's durations, it may begin with days."""
    days = re.match(rf"({_NUMBER})d(?![+-])", text)
    rest = (text[days.end() :] or "0") if days else text
    try:
        seconds = parse_duration(rest) + (float(days[1]) * 86_400 if days else 0)
    except ValueError:
        seconds = 0
    if seconds <= 0:
        raise ValueError(f"must be {forms}, not {text[:40]!r}")
    return seconds


def share(text: str) -> float:
    """The sign is required, since a bare 0.5 could mean a half or half a percent."""
    if not re.fullmatch(rf"{_NUMBER}%", text) or float(text[:-1]) >= 100:
        raise ValueError(f"must be a percentage below 100, such as 1% or 0.5%, not {text[:40]!r}")
    return round(float(text[:-1]) / 100, 12)


JSON_FLAG = Flag("json", "", "Print JSON.", boolean)
REPORT_FLAG = Flag("report", "FILE.html", "Also write a web page with charts.")


def flags_of(command: click.Command) -> dict[str, Flag]:
    return {each.flag: each for each in command.params if isinstance(each, Flag)}


def invoke(command: click.Command, title: str, arguments: Sequence[str], shared: object) -> int:
    """A PluginError is an error for the operator to read."""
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
    except PluginError as error:
        write_error(f"error: {error}")
    return 1


def _normalise(command: click.Command, arguments: Sequence[str]) -> list[str]:
    """Spell every flag as `--name=value`, and put the other words last."""
    known, flags = flags_of(command), []
    others: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            others += remaining
        elif argument == "-" or not argument.startswith("-"):
            others.append(argument)
            if command.params[-1].metavar == "":
                others += remaining
        else:
            name, equals, written = argument.removeprefix("-").removeprefix("-").partition("=")
            if name not in known:
                hint = suggest(f"-{name}", (f"-{each}" for each in known))
                raise click.UsageError(f"unknown flag -{name}{hint}")
            value = written if equals else next(remaining, None) if known[name].form else "true"
            if value is None:
                raise click.UsageError(f"-{name} needs a value")
            flags.append(f"--{name}={value}")
    return [*flags, "--", *others]
