"""`autoscaler validate`."""

import sys
from collections import Counter
from collections.abc import Sequence

import click

from autoscaler.config.validate import validate
from autoscaler.telemetry.text import printable


def _run(paths: Sequence[str]) -> int:
    if not paths:
        raise click.UsageError("name at least one file or directory")
    report = validate(paths)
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
    # A file's name need not be valid in the terminal's encoding.
    encoding = sys.stdout.encoding
    print("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding))
    return 1 if errors else 0


def _some(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


command = click.Command(
    "validate",
    callback=_run,
    help=(
        "Check agent configs, policy files and the scaling blocks of jobspecs, without connecting "
        "to anything. Directories are searched to any depth. Agent configs are merged in the "
        "order given, and policies are checked against the result. Exits 1 on errors, and 0 on "
        "warnings alone."
    ),
    add_help_option=False,
    options_metavar=None,
    params=[click.Argument(["paths"], nargs=-1, metavar="PATH...")],
)
