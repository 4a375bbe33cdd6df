"""`autoscaler validate`."""

import functools
from collections import Counter
from collections.abc import Sequence

import click

from autoscaler.cli import variable_flags
from autoscaler.cli.options import Command
from autoscaler.cli.terminal import write_out
from autoscaler.config.document import Body
from autoscaler.config.problems import Problems
from autoscaler.config.validate import validate
from autoscaler.config.variables import JobspecVariables
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.text.escaping import printable


def _run(paths: Sequence[str], **flags: Sequence[str]) -> int:
    if not paths:
        raise click.UsageError("name at least one file or directory")
    given = variable_flags.read(flags)
    report = validate(paths, BUILT_IN, functools.partial(_check_scenario, given), given)
    order = {path: index for index, path in enumerate(report.kinds)}
    lines = [
        printable(str(problem))
        for problem in sorted(
            report.problems, key=lambda p: (order.get(p.place.source, -1), p.place)
        )
    ]
    checked = ", ".join(_some(n, kind) for kind, n in Counter(report.kinds.values()).items())
    errors, warnings = report.problems.errors, report.problems.warnings
    found = f"{_some(len(errors), 'error')}, {_some(len(warnings), 'warning')}"
    lines.append(f"Checked {checked or 'no files'}: {found}.")
    write_out("\n".join(lines) + "\n")
    return 1 if errors else 0


def _check_scenario(given: JobspecVariables, document: Body, problems: Problems) -> None:
    from autoscaler.sim.scenario.reader import scenario_in

    scenario_in(document, problems, given)


def _some(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


command = Command(
    "validate",
    callback=_run,
    help=(
        "Check agent configs, policy files, scenarios and the scaling blocks of jobspecs, "
        "without connecting "
        "to anything. Directories are searched to any depth. Agent configs are merged in the "
        "order given, and policies are checked against the result. Exits 1 on errors, and 0 on "
        "warnings alone."
    ),
    params=[*variable_flags.FLAGS, click.Argument(["paths"], nargs=-1, metavar="PATH...")],
)
