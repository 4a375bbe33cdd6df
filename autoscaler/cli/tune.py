"""`autoscaler tune`."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import click

from autoscaler.cli import options, variable_flags
from autoscaler.cli.simulate import check_report_path, load_scenario, write_file
from autoscaler.cli.terminal import ProgressBar, width, write_error, write_out
from autoscaler.tune import output
from autoscaler.tune.report import render
from autoscaler.tune.subject import Untunable, subject_of
from autoscaler.tune.tuning import default_trials, tune


def _split(text: str) -> Callable[[float], float]:
    """From a scenario's duration to the seconds that are searched on."""
    if text.endswith("%"):
        part = options.share(text)
        return lambda duration: float(round(part * duration))
    seconds = options.span(text, "a share such as 50%, or a duration such as 7d")
    return lambda duration: seconds


@options.with_flags(
    options.Flag("shortage", "N%", "The share of time that may be short.", options.share, "1%"),
    options.Flag("max-actions", "N", "The most actions a day, on average.", options.at_least(1)),
    options.Flag("policy", "NAME", "Which policy, if the scenario has several."),
    options.Flag("split", "N%|DURATION", "The part that is searched on.", _split, "50%"),
    options.Flag(
        "trials",
        "N",
        "The most versions to try. [default: 30 to 300, by length]",
        options.at_least(1),
    ),
    options.Flag("seed", "N", "Decides noise, and the phase of ticks.", options.at_least(0), "1"),
    options.JSON_FLAG,
    options.REPORT_FLAG,
    *variable_flags.FLAGS,
    options.words("files", "SCENARIO"),
)
def command(files: Sequence[str], shortage: float, report: str | None, **flags: Any) -> int:
    """Search for the cheapest settings of a policy that keep within a shortage on the first part
    of a scenario's load, score them on the rest, and print them as HCL. It connects to nothing.
    Exits 1 if nothing keeps within the shortage, and -max-actions, on the first part.
    """
    if len(files) != 1:
        raise click.UsageError("name one scenario file")
    if (scenario := load_scenario(files[0], flags)) is None:
        return 1
    split = flags["split"](scenario.duration)
    try:
        subject = subject_of(scenario, flags["policy"], flags["seed"])
        check_report_path(report)
        trials = flags["trials"] or default_trials(subject, split)
        with ProgressBar(trials) as bar:
            found = tune(
                subject,
                budget=shortage,
                split=split,
                trials=trials,
                most_actions=flags["max_actions"],
                progress=bar.advance,
            )
    except Untunable as error:
        write_error(f"{files[0]}: error: {error}")
        return 1
    if flags["json"]:
        write_out(f"{json.dumps(output.as_json(found))}\n")
    else:
        write_out(output.as_text(found, width() or 80))
    if report:
        write_file(report, render(found))
    return 0 if found.met else 1
