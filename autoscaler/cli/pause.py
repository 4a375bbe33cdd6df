"""`autoscaler pause`."""

import contextlib
import getpass
import math
from collections.abc import Sequence

import click

from autoscaler.cli import pause_common
from autoscaler.cli.options import Command, Flag, last_text
from autoscaler.config.problems import suggest
from autoscaler.decide.pause import WAYS, Pause
from autoscaler.text.duration import parse_duration


def _run(names: Sequence[str], **flags: Sequence[str]) -> int:
    length, only, reason = (last_text(flags[name]) for name in ("for", "only", "reason"))
    if only is not None and only not in WAYS:
        raise click.UsageError(f"-only must be {' or '.join(WAYS)}{suggest(only, WAYS)}")
    try:
        seconds = None if length is None else math.ceil(parse_duration(length))
    except ValueError as error:
        raise click.UsageError(f"-for {error}") from None
    if seconds is not None and seconds <= 0:
        raise click.UsageError("-for must be longer than zero; leave it out to pause until resume")
    by = ""
    with contextlib.suppress(KeyError, OSError):
        by = getpass.getuser()

    def make(now: float) -> Pause:
        since = math.floor(now)
        until = None if seconds is None else since + seconds
        return Pause(since=since, until=until, only=only, by=by, reason=reason or "")

    return pause_common.change(names, flags, make)


command = Command(
    "pause",
    callback=_run,
    help=(
        "Stop a policy from scaling. The pause is a Nomad variable, written with your own "
        "NOMAD_TOKEN, so it outlasts reloads, restarts and failovers. It replaces an earlier one."
    ),
    params=[
        Flag("for", metavar="DURATION", help="Such as 2h. [default: until resume]"),
        Flag("only", metavar="scale-in|scale-out", help="Let it go on scaling the other way."),
        Flag("reason", metavar="TEXT", help="Shown to whoever wonders why it does not scale."),
        *pause_common.PARAMS,
    ],
)
