"""`autoscaler report`."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
from attrs import evolve

from autoscaler.api.history import from_files, merging, terminal_text
from autoscaler.api.history.views import Period, Report
from autoscaler.cli import past_common
from autoscaler.cli.options import Flag, at_least, with_flags, words

_EVERY_POLICY = 1_000_000


@with_flags(
    *past_common.params("7d"),
    Flag("limit", "N", "Show only the worst N policies.", at_least(1)),
    words("others", ""),
)
def command(others: Sequence[str], limit: int | None, **flags: Any) -> int:
    """Show, worst first, each policy's instance-hours beside those of a count fixed at its peak,
    its time short at max, blocked or failing, and how often it reversed itself. Then show what
    tasks reserved, and what each node group cost. For a shadow, also say whether it differs from
    the real autoscaler.
    """
    if others:
        raise click.UsageError("it covers all policies; `history POLICY` shows one")
    since, until = past_common.bounds(flags, 7 * 86_400)
    period = Period(since=since, until=until, limit=min(limit or _EVERY_POLICY, _EVERY_POLICY))
    period = merging.whole_hours(period)
    return past_common.show(flags, period, Report, _from_files, terminal_text.report)


def _from_files(paths: Sequence[Path], period: Period) -> Report:
    gaps: list[str] = []
    found = past_common.read_each(paths, partial(from_files.totals, period=period), gaps)
    totals = (each for of_a_file, _ in found.values() for each in of_a_file)
    led = tuple(each for _, of_a_file in found.values() for each in of_a_file)
    gaps += merging.unlogged(led, period, time.time())
    return evolve(merging.report_of(totals, period, gaps, shadow=False), led=led)
