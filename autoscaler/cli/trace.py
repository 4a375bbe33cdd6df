"""`autoscaler trace`."""

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from autoscaler.cli import api_client, config_flags
from autoscaler.cli.oneshot.resampling import StepMeans, stamp
from autoscaler.cli.options import Flag, span, with_flags, words
from autoscaler.cli.terminal import ProgressBar, print_lines, write_error
from autoscaler.events.redaction import Redactor
from autoscaler.net.connection_pools import Pools
from autoscaler.sdk import PluginError
from autoscaler.tasks.bugs import innermost
from autoscaler.text.duration import format_duration

# So many of the longest rows fit in the 16 MiB that a scenario's trace may have.
MOST_ROWS = 380_000


@with_flags(
    config_flags.CONFIG_FLAG,
    Flag("source", "NAME", "The apm block to ask, if there are several."),
    Flag("for", "DURATION", "How far back from now.", span, "14d"),
    Flag("step", "DURATION", "The time between rows.", span, "1m"),
    Flag("out", "FILE.csv", "Where to save it. It must not exist."),
    Flag("timeout", "DURATION", "For each request.", span, "1m"),
    *config_flags.key_flags("plugin-dir", "log-level"),
    words("queries", "QUERY"),
)
def command(queries: Sequence[str], config: Sequence[str], step: float, **flags: Any) -> int:
    """Save the history of a query as a CSV file that a scenario can replay, for simulate and tune.
    It reads from a source in the agent's config, and needs no running agent.
    """
    if len(queries) != 1:
        raise click.UsageError("give one query, in quotes")
    if not (out := flags["out"]):
        raise click.UsageError("-out is required")
    if step % 1:
        raise click.UsageError("-step must be whole seconds")
    if (length := flags["for"]) > time.time():
        raise click.UsageError("-for reaches back before 1970")
    if not 2 <= (steps := int(length // step)) <= MOST_ROWS:
        raise click.UsageError(f"-for must hold 2 to {MOST_ROWS:,} of -step, not {steps:,}")

    async def main(_: Pools) -> int:
        # Imported here so that -help and mistakes are answered at once.
        from autoscaler.agent.host import Host
        from autoscaler.agent.loading import Inputs
        from autoscaler.cli.oneshot.history_export import HistoryRequest, trace

        _check_it_is_free(out)
        inputs, redact = Inputs(paths=config, flags=config_flags.flag_layer(flags)), Redactor()
        request = HistoryRequest(flags["source"], queries[0], length, int(step), flags["timeout"])
        try:
            with ProgressBar(1) as bar:
                host = Host(write_log=write_error)
                samples = await trace(request, inputs, host, redact, bar.advance)
        except* PluginError as errors:
            raise PluginError(redact(str(innermost(errors)))) from None
        _save(out, samples.csv())
        if samples.partial:
            more = f", as are {len(samples.partial) - 1} later slices" * (len(samples.partial) > 1)
            write_error(redact(f"warning: the data is incomplete{more}: {samples.partial[0]}"))
        print_lines(_summary(samples, out))
        return 0

    return api_client.run(main)


def _check_it_is_free(path: str) -> None:
    """Found out now, and not after a long fetch."""
    if os.path.lexists(path):
        raise PluginError(
            f"{path} exists, and is never replaced; remove it, or choose another -out"
        )
    if not (os.access(folder := Path(path).parent, os.W_OK) and folder.is_dir()):
        raise PluginError(f"cannot write {path}: {folder} is no directory that can be written to")


def _save(path: str, lines: Iterable[str]) -> None:
    try:
        file = Path(path).open("x", encoding="ascii")  # noqa: SIM115
        try:
            with file:
                file.writelines(lines)
        except BaseException:
            # Half a trace would load as a shorter one.
            Path(path).unlink()
            raise
    except OSError as error:
        raise PluginError(f"cannot write {path}: {error.strerror}") from None


def _summary(samples: StepMeans, path: str) -> list[str]:
    every, gaps = format_duration(samples.step), samples.gaps()
    when = f"from {stamp(samples.start)} to {stamp(samples.end)}"
    saved = f"Saved {samples.rows:,} rows to {path}, one for each {every} {when}."
    if not gaps:
        return [saved, "There are no gaps."]
    longest = max(gaps, key=len)
    lasts = format_duration(len(longest) * samples.step)
    return [
        saved,
        f"No data for {sum(map(len, gaps)):,} of {len(samples.steps):,} steps, in {len(gaps):,} "
        f"gap{'s' * (len(gaps) > 1)}. The longest is {lasts} from {stamp(longest.start)}.",
        "A gap has no rows, and a scenario holds the last value across it.",
    ]
