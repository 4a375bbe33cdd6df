"""`autoscaler simulate`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from autoscaler.cli import variable_flags
from autoscaler.cli.options import Command, Flag, last_flag, last_number, last_text
from autoscaler.cli.terminal import ProgressBar, write_error, write_out
from autoscaler.config.problems import Problems
from autoscaler.sim.fuzz import agents, crowd, pools
from autoscaler.sim.fuzz import services as fuzzing
from autoscaler.sim.output import JsonOutput, TextOutput, describe
from autoscaler.sim.report import HtmlReport
from autoscaler.sim.run import Outcome, Progress, simulate
from autoscaler.sim.scenario.model import Scenario
from autoscaler.sim.scenario.reader import read_scenario
from autoscaler.sim.timeline import TimelineEntry

_WRITERS = {
    "": fuzzing.scenario_text,
    " -pools": pools.scenario_text,
    " -agents": agents.scenario_text,
    " -crowd": crowd.scenario_text,
}


def _run(files: Sequence[str], **flags: Sequence[str]) -> int:
    seed = last_number("seed", flags["seed"], least=0)
    batch = last_number("fuzz", flags["fuzz"], least=1)
    seed = 1 if seed is None else seed
    as_json = last_flag("json", flags["json"])
    report, save = (last_text(flags[name]) for name in ("report", "save"))
    if len(files) != (0 if batch else 1):
        raise click.UsageError("name one scenario file, or use -fuzz")
    if save and batch != 1:
        raise click.UsageError("-save needs -fuzz 1")
    kinds = [name for name in ("pools", "agents", "crowd") if last_flag(name, flags[name])]
    if len(kinds) > bool(batch):
        raise click.UsageError("-pools, -agents and -crowd need -fuzz, and exclude each other")
    write = _WRITERS[kind := "".join(f" -{name}" for name in kinds)]
    if batch and batch > 1:
        if report:
            raise click.UsageError("-report needs one run: use -fuzz 1 -seed N")
        return _fuzz(range(seed, seed + batch), kind, as_json=as_json)
    if save and not write_file(save, write(seed), mode="x"):
        return 1

    scenario = fuzzing.fuzzed(seed, write) if batch else load_scenario(files[0], flags)
    if scenario is None:
        return 1
    with ProgressBar(scenario.duration) as bar:
        output = (JsonOutput if as_json else TextOutput)(bar.write)
        return play(scenario, seed, output, report, lambda time, _: bar.advance(time))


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
    # Found out now, and not after a long run.
    if report_path and not can_write(report_path):
        return 1
    report = HtmlReport()

    def emit(entry: TimelineEntry) -> None:
        output.entry(entry)
        if report_path:
            report.entry(entry)

    output.begin(scenario, seed)
    outcome = simulate(scenario, seed, emit, progress)
    output.end(outcome)
    if report_path and not write_file(report_path, report.render(outcome)):
        return 1
    return 0 if outcome.passed else 1


def write_file(path: str, text: str, mode: str = "w") -> bool:
    try:
        with Path(path).open(mode, encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
    except OSError as error:
        write_error(f"error: cannot write {path}: {error.strerror}")
        return False
    return True


def can_write(path: str) -> bool:
    if not path.lower().endswith((".html", ".htm")):
        # As in `-report scenario.hcl`, which would overwrite it.
        write_error(f"error: a report's name must end in .html, and {path} does not")
        return False
    return write_file(path, "", mode="a")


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
    summary = {
        "first_seed": seeds[0],
        "runs": len(seeds),
        "failures": failures,
        "passed": not failures,
    }
    counts = (
        f"Seeds {seeds[0]} to {seeds[-1]}: {len(seeds) - len(failures)} clean, {len(failures)} not."
    )
    write_out(f"{json.dumps(summary) if as_json else counts}\n")
    return 1 if failures else 0


def _cause(outcome: Outcome) -> str:
    unmet = (
        f"{verdict.name}: {failure}" for verdict in outcome.verdicts for failure in verdict.failures
    )
    return next(iter([*map(describe, outcome.violations), *unmet]))


command = Command(
    "simulate",
    callback=_run,
    help=(
        "Run the agent on a mock clock against the world that a scenario file describes. It "
        "connects to nothing. Exits 1 if an expectation or an invariant fails."
    ),
    params=[
        Flag(
            "seed", metavar="N", help="Decides noise, chance and the order of tasks. [default: 1]"
        ),
        Flag("json", switch=True, help="Print JSON."),
        Flag("report", metavar="FILE.html", help="Also write a web page with charts."),
        Flag("fuzz", metavar="N", help="Run N generated scenarios, from -seed upwards."),
        Flag("pools", switch=True, help="With -fuzz, generate node pools and not services."),
        Flag("agents", switch=True, help="With -fuzz, run several agents, with partitions."),
        Flag("crowd", switch=True, help="With -fuzz, generate 50 to 500 policies, with outages."),
        Flag("save", metavar="FILE.hcl", help="With -fuzz 1, write the generated scenario."),
        *variable_flags.FLAGS,
        click.Argument(["files"], nargs=-1, metavar="[SCENARIO]"),
    ],
)
