"""`autoscaler simulate`."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from autoscaler.cli import variable_flags
from autoscaler.cli.options import (
    JSON_FLAG,
    REPORT_FLAG,
    Flag,
    at_least,
    boolean,
    with_flags,
    words,
)
from autoscaler.cli.terminal import ProgressBar, print_lines, write_error
from autoscaler.config.files import is_json
from autoscaler.config.problems import Problems
from autoscaler.sdk import PluginError
from autoscaler.sim.fuzz import agents, crowd, groups, pools, sizes
from autoscaler.sim.fuzz import services as fuzzing
from autoscaler.sim.output import JsonOutput, TextOutput, describe
from autoscaler.sim.report import HtmlReport
from autoscaler.sim.run import Outcome, Progress, simulate
from autoscaler.sim.scenario.model import Scenario
from autoscaler.sim.scenario.reader import read_scenario
from autoscaler.sim.starter.text import first_scenario
from autoscaler.sim.timeline import TimelineEntry

_WRITERS = {
    "": fuzzing.scenario_text,
    " -pools": pools.scenario_text,
    " -groups": groups.scenario_text,
    " -agents": agents.scenario_text,
    " -crowd": crowd.scenario_text,
    " -sizes": sizes.scenario_text,
}


@with_flags(
    Flag("seed", "N", "Decides noise, chance and the order of tasks.", at_least(0), "1"),
    JSON_FLAG,
    REPORT_FLAG,
    Flag("fuzz", "N", "Run N generated scenarios, from -seed upwards.", at_least(1)),
    Flag("pools", "", "With -fuzz, generate node groups and not services.", boolean),
    Flag("groups", "", "With -fuzz, generate node groups that share one plan.", boolean),
    Flag("agents", "", "With -fuzz, run several agents, with partitions.", boolean),
    Flag("crowd", "", "With -fuzz, generate 50 to 500 policies, with outages.", boolean),
    Flag("sizes", "", "With -fuzz, generate jobs whose tasks are resized.", boolean),
    Flag("init", "FILE", "Write a first scenario for this jobspec or policy file."),
    Flag("config", "PATH", "With -init, an agent config for it. It may be repeated.", None),
    Flag("save", "FILE.hcl", "With -init or -fuzz 1, where to write the scenario."),
    *variable_flags.FLAGS,
    words("files", "[SCENARIO]"),
)
def command(files: Sequence[str], seed: int, fuzz: int | None, **flags: Any) -> int:
    """Run the agent on a mock clock against the world that a scenario file describes. It connects
    to nothing. Exits 1 if an expectation or an invariant fails.
    """
    as_json, report, save = flags["json"], flags["report"], flags["save"]
    kinds = [name for name in ("pools", "groups", "agents", "crowd", "sizes") if flags[name]]
    if flags["init"] is not None:
        if files or fuzz or kinds or as_json or report:
            raise click.UsageError(
                "-init runs nothing, and takes only -save, -config, -var and -var-file"
            )
        return _init(flags["init"], save, flags)
    if flags["config"]:
        raise click.UsageError("-config needs -init; a scenario names its own config")
    if len(files) != (0 if fuzz else 1):
        raise click.UsageError("name one scenario file, or use -fuzz or -init")
    if save and fuzz != 1:
        raise click.UsageError("-save needs -fuzz 1 or -init")
    if len(kinds) > bool(fuzz):
        raise click.UsageError(
            "-pools, -groups, -agents, -crowd and -sizes need -fuzz, and exclude each other"
        )
    write = _WRITERS[kind := "".join(f" -{name}" for name in kinds)]
    if fuzz and fuzz > 1:
        if report:
            raise click.UsageError("-report needs one run: use -fuzz 1 -seed N")
        return _fuzz(range(seed, seed + fuzz), kind, as_json=as_json)
    if save:
        write_file(save, write(seed), mode="x")

    scenario = fuzzing.fuzzed(seed, write) if fuzz else load_scenario(files[0], flags)
    if scenario is None:
        return 1
    with ProgressBar(scenario.duration) as bar:
        output = (JsonOutput if as_json else TextOutput)(bar.write)
        return play(scenario, seed, output, report, lambda time, _: bar.advance(time))


def _init(source: str, save: str | None, flags: Mapping[str, Sequence[str]]) -> int:
    if source in ("", "-"):
        raise click.UsageError("-init needs a file, which the scenario will name")
    name = Path(source).name.removesuffix(".hcl").removesuffix(".json").removesuffix(".nomad")
    path = save or f"{name}.scenario.hcl"
    if is_json(path):
        raise click.UsageError("-init writes HCL, so the name for -save cannot end in .json")
    if os.path.lexists(path):
        raise PluginError(f"{path} exists already; choose another name with -save")
    if not Path(path).parent.is_dir():
        raise PluginError(f"cannot write {path}: there is no directory {Path(path).parent}")
    given, problems = variable_flags.read(flags), Problems()
    text = first_scenario(source, flags["config"], path, given, problems)
    for problem in sorted(problems, key=lambda each: each.place):
        write_error(str(problem))
    if text is None:
        if not flags["config"] and any("config" in each.message for each in problems.errors):
            write_error("If the policy relies on the agent's config, name that with -config.")
        return 1
    write_file(path, text, mode="x")
    # Their values may be secret, so they are not repeated.
    same = ", with the same -var and -var-file" if flags["var"] or flags["var_file"] else ""
    command = f"autoscaler simulate {shlex.quote(f'./{path}' if path[0] == '-' else path)}"
    lines = [f"Wrote {path}. Run it{same}:", f"  {command}"]
    if "\npolicies " in text and Path(path).parent.samefile(Path(source).parent):
        lines.append("Keep it out of the agent's policy directory, where every file is a policy.")
    print_lines(lines)
    return 0


def load_scenario(path: str, flags: Mapping[str, Sequence[str]]) -> Scenario | None:
    """Prints its problems, and returns None if any is an error."""
    scenario = read_scenario(path, problems := Problems(), variable_flags.read(flags))
    for problem in sorted(problems, key=lambda each: each.place):
        write_error(str(problem))
    return scenario


def play(
    scenario: Scenario,
    seed: int,
    output: TextOutput | JsonOutput,
    report_path: str | None,
    progress: Progress,
) -> int:
    check_report_path(report_path)
    report = HtmlReport()

    def emit(entry: TimelineEntry) -> None:
        output.entry(entry)
        if report_path:
            report.entry(entry)

    output.begin(scenario, seed)
    outcome = simulate(scenario, seed, emit, progress)
    output.end(outcome)
    if report_path:
        write_file(report_path, report.render(outcome))
    return 0 if outcome.passed else 1


def write_file(path: str, text: str, mode: str = "w") -> None:
    try:
        with Path(path).open(mode, encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
    except OSError as error:
        raise PluginError(f"cannot write {path}: {error.strerror}") from None


def check_report_path(path: str | None) -> None:
    """So that a bad one is found out now, and not after a long run."""
    if path and not path.lower().endswith((".html", ".htm")):
        # As in `-report scenario.hcl`, which would overwrite it.
        raise PluginError(f"a report's name must end in .html, and {path} does not")
    if path:
        write_file(path, "", mode="a")


def _fuzz(seeds: range, kind: str, *, as_json: bool) -> int:
    failures, write = [], _WRITERS[kind]
    with ProgressBar(len(seeds)) as bar:
        for done, seed in enumerate(seeds, 1):
            outcome = simulate(fuzzing.fuzzed(seed, write), seed, scored=False)
            if not outcome.passed:
                replay = f"autoscaler simulate -fuzz 1{kind} -seed {seed}"
                failures.append({"seed": seed, "cause": _cause(outcome), "replay": replay})
                if not as_json:
                    bar.write(f"seed {seed}: {_cause(outcome)}\n  replay: {replay}\n")
            bar.advance(done)
    summary = {"first_seed": seeds[0], "runs": len(seeds), "failures": failures}
    clean = len(seeds) - len(failures)
    counts = f"Seeds {seeds[0]} to {seeds[-1]}: {clean} clean, {len(failures)} not."
    print_lines([json.dumps(summary | {"passed": not failures}) if as_json else counts])
    return 1 if failures else 0


def _cause(outcome: Outcome) -> str:
    unmet = (
        f"{verdict.name}: {failure}" for verdict in outcome.verdicts for failure in verdict.failures
    )
    return next(iter([*map(describe, outcome.violations), *unmet]))
