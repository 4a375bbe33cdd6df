"""`autoscaler history`."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
from attrs import evolve

from autoscaler.api.history import from_files, merging, terminal_text
from autoscaler.api.history.views import MOST_ENTRIES, History, Period
from autoscaler.api.status import name_lookup
from autoscaler.cli import past_common
from autoscaler.cli.options import Flag, at_least, boolean, with_flags, words
from autoscaler.cli.terminal import width
from autoscaler.cli.time_flags import moment

_AROUND = 300


@with_flags(
    Flag("at", "TIME", "Show the five minutes on either side of this.", moment(ahead=False)),
    *past_common.params("24h"),
    Flag("limit", "N", f"Show the newest N, at most {MOST_ENTRIES}.", at_least(1), "200"),
    Flag("brief", "", "One line for each entry, without its reasoning.", boolean),
    words("names", "[POLICY]"),
)
def command(names: Sequence[str], at: float | None, limit: int, **flags: Any) -> int:
    """Show what was done and why: actions, holds, drains and faults, oldest first. It asks a
    running agent, which also asks the others that share its lock, or else it reads a file.
    """
    if len(names) > 1:
        raise click.UsageError("name one policy, or none")
    if limit > MOST_ENTRIES:
        raise click.UsageError(f"-limit must be at most {MOST_ENTRIES}; page with -until")
    if at is not None and not (flags["since"] is None is flags["until"]):
        raise click.UsageError("-at excludes -since and -until")
    since, until = past_common.bounds(flags, 86_400)
    if at is not None:
        since, until = max(at - _AROUND, 0), at + _AROUND
    period = Period(since=since, until=until, policy="".join(names), limit=limit)
    lines = partial(terminal_text.history, width=width(), brief=bool(flags["brief"]), at=at)
    return past_common.show(flags, period, History, _from_files, lines)


def _from_files(paths: Sequence[Path], period: Period) -> History:
    gaps: list[str] = []
    contents = past_common.read_each(paths, from_files.policies, gaps)
    known = {policy for policies in contents.values() for policy in policies}
    ids = name_lookup.ids_named(period.policy, known) if period.policy else None
    read = partial(from_files.history, ids=ids, period=period)
    parts = past_common.read_each(list(contents), read, gaps)
    found = merging.history_of(list(parts.values()), period)
    return evolve(found, gaps=(*gaps, *merging.unlogged(found.led, period, time.time())))
