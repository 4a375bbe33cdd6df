"""`autoscaler validate`."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from autoscaler.cli import variable_flags
from autoscaler.cli.options import with_flags, words
from autoscaler.cli.terminal import print_lines
from autoscaler.config.document import Body
from autoscaler.config.problems import Problems
from autoscaler.config.validate import validate
from autoscaler.config.variables import JobspecVariables
from autoscaler.plugins.registry import BUILT_IN


@with_flags(*variable_flags.FLAGS, words("paths", "PATH..."))
def command(paths: Sequence[str], **flags: Any) -> int:
    """Check agent configs, policy files, scenarios and the scaling blocks of jobspecs, without
    connecting to anything. Directories are searched to any depth. Agent configs are merged in the
    order given, and policies are checked against the result. Exits 1 on errors, and 0 on warnings
    alone.
    """
    if not paths:
        raise click.UsageError("name at least one file or directory")
    given = variable_flags.read(flags)
    report = validate(paths, BUILT_IN, partial(_check_scenario, given), given)
    order = {path: index for index, path in enumerate(report.kinds)}
    problems = sorted(report.problems, key=lambda p: (order.get(p.place.source, -1), p.place))
    checked = ", ".join(_some(n, kind) for kind, n in Counter(report.kinds.values()).items())
    errors, warnings = report.problems.errors, report.problems.warnings
    found = f"{_some(len(errors), 'error')}, {_some(len(warnings), 'warning')}"
    print_lines([*map(str, problems), f"Checked {checked or 'no files'}: {found}."])
    return 1 if errors else 0


def _check_scenario(given: JobspecVariables, document: Body, problems: Problems) -> None:
    from autoscaler.sim.scenario.reader import scenario_in

    scenario_in(document, problems, given)


def _some(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
