"""`autoscaler validate`."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import click

from autoscaler.cli import variable_flags
from autoscaler.cli.options import JSON_FLAG, Flag, boolean, with_flags, words
from autoscaler.cli.terminal import print_lines, write_out
from autoscaler.config import files
from autoscaler.config.document import Body
from autoscaler.config.file_kinds import VARIABLES
from autoscaler.config.problems import Place, Problem, Problems, UnreadableFile
from autoscaler.config.validate import ValidationReport, validate
from autoscaler.config.variables import JobspecVariables
from autoscaler.plugins.registry import BUILT_IN


@with_flags(
    Flag("strict", "", "Exit 1 on warnings too.", boolean),
    JSON_FLAG,
    Flag("promql", "", "Warn of PromQL that does not parse.", boolean, "true"),
    *variable_flags.FLAGS,
    words("paths", "PATH..."),
)
def command(paths: Sequence[str], strict: bool | None, **flags: Any) -> int:
    """Check agent configs, policy files, scenarios and the scaling blocks of jobspecs, without
    connecting to anything. Directories are searched to any depth, and - is standard input. Agent
    configs are merged in the order given, and policies are checked against the result. Exits 1 on
    errors, and 0 on warnings alone unless -strict is given.
    """
    if not paths:
        raise click.UsageError("name at least one file or directory, or - for standard input")
    report = _report(paths, flags)
    if strict and not (report.kinds or list(report.problems)):
        report.problems.warn(Place("command line"), "every file was skipped, so nothing is checked")
    passed = not (report.problems.errors or (strict and report.problems.warnings))
    if flags["json"]:
        write_out(f"{json.dumps(_as_json(report, passed))}\n")
    else:
        print_lines(_as_text(report, passed))
    return 0 if passed else 1


def _report(paths: Sequence[str], flags: Mapping[str, Any]) -> ValidationReport:
    if flags["json"]:
        # In text this is a usage error, but a program that asks for a document must get one.
        try:
            JobspecVariables.of({}, map(files.read_document, flags["var_file"]), ())
        except UnreadableFile as error:
            return ValidationReport(problems=Problems.of(error.problem))
    given = variable_flags.read(flags)
    check = partial(_check_scenario, given)
    return validate(paths, BUILT_IN, check, given, parses_queries=flags["promql"])


def _check_scenario(given: JobspecVariables, document: Body, problems: Problems) -> None:
    from autoscaler.sim.scenario.reader import scenario_in

    scenario_in(document, problems, given)


def _in_order(report: ValidationReport) -> list[Problem]:
    order = {path: index for index, path in enumerate(report.kinds)}
    return sorted(report.problems, key=lambda p: (order.get(p.place.source, -1), p.place))


def _as_text(report: ValidationReport, passed: bool) -> Iterator[str]:
    yield from map(str, _in_order(report))
    # It is known only by what it lacks, so a wrong guess should show.
    yield from (f"{path}: skipped: a {k}" for path, k in report.skipped.items() if k == VARIABLES)
    checked = ", ".join(_some(n, kind) for kind, n in Counter(report.kinds.values()).items())
    errors, warnings = report.problems.errors, report.problems.warnings
    found = f"{_some(len(errors), 'error')}, {_some(len(warnings), 'warning')}"
    why = "" if passed or errors else " With -strict, a warning fails."
    yield f"Checked {checked or 'no files'}: {found}.{why}"


def _as_json(report: ValidationReport, passed: bool) -> dict[str, object]:
    """A public format."""
    return {
        "passed": passed,
        "errors": len(report.problems.errors),
        "warnings": len(report.problems.warnings),
        "problems": [
            {
                "file": each.place.source,
                "line": each.place.line or None,
                "severity": "error" if each.is_error else "warning",
                "message": each.message,
            }
            for each in _in_order(report)
        ],
        "checked": [{"file": path, "kind": kind} for path, kind in report.kinds.items()],
        "skipped": [{"file": path, "kind": kind} for path, kind in report.skipped.items()],
    }


def _some(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
