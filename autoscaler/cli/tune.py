"""`autoscaler tune`."""

import json
from collections.abc import Sequence

import click

from autoscaler.cli import api_client, quantity_flags, variable_flags
from autoscaler.cli.options import Command, Flag, last_flag, last_number, last_text
from autoscaler.cli.simulate import can_write, load_scenario, write_file
from autoscaler.cli.terminal import ProgressBar, write_error, write_out
from autoscaler.tune import output
from autoscaler.tune.report import render
from autoscaler.tune.subject import Untunable, subject_of
from autoscaler.tune.tuning import default_trials, tune


def _run(files: Sequence[str], **flags: Sequence[str]) -> int:
    if len(files) != 1:
        raise click.UsageError("name one scenario file")
    budget = quantity_flags.share("shortage", ["1%", *flags["shortage"]][-1])
    split, share = ["50%", *flags["split"]][-1], None
    if split.endswith("%"):
        share, seconds = quantity_flags.share("split", split), 0.0
    else:
        seconds = quantity_flags.span(
            "split", split, "a share such as 50%, or a duration such as 7d"
        )
    seed = last_number("seed", ["1", *flags["seed"]], least=0) or 0
    trials = last_number("trials", flags["trials"], least=1)
    as_json = last_flag("json", flags["json"])
    name, report = (last_text(flags[key]) for key in ("policy", "report"))

    if (scenario := load_scenario(files[0], flags)) is None:
        return 1
    seconds = seconds if share is None else float(round(share * scenario.duration))
    try:
        subject = subject_of(scenario, name, seed)
        # Found out now, and not after a long search.
        if report and not can_write(report):
            return 1
        trials = trials or default_trials(subject, seconds)
        with ProgressBar(trials) as bar:
            tuning = tune(
                subject, budget=budget, split=seconds, trials=trials, progress=bar.advance
            )
    except Untunable as error:
        write_error(f"{files[0]}: error: {error}")
        return 1
    if as_json:
        write_out(f"{json.dumps(output.as_json(tuning))}\n")
    else:
        write_out(output.as_text(tuning, api_client.width() or 80))
    if report and not write_file(report, render(tuning)):
        return 1
    return 0 if tuning.met else 1


command = Command(
    "tune",
    callback=_run,
    help=(
        "Search for the cheapest settings of a policy that keep within a shortage on the first "
        "part of a scenario's load, score them on the rest, and print them as HCL. It connects to "
        "nothing. Exits 1 if nothing keeps within the shortage on the first part."
    ),
    params=[
        Flag("shortage", metavar="N%", help="The share of time that may be short. [default: 1%]"),
        Flag("policy", metavar="NAME", help="Which policy, if the scenario has several."),
        Flag("split", metavar="N%|DURATION", help="The part that is searched on. [default: 50%]"),
        Flag(
            "trials", metavar="N", help="The most versions to try. [default: 30 to 300, by length]"
        ),
        Flag("seed", metavar="N", help="Decides noise, and the phase of ticks. [default: 1]"),
        Flag("json", switch=True, help="Print JSON."),
        Flag("report", metavar="FILE.html", help="Also write a web page with charts."),
        *variable_flags.FLAGS,
        click.Argument(["files"], nargs=-1, metavar="SCENARIO"),
    ],
)
