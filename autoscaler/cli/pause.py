"""`autoscaler pause`."""

import math
from collections.abc import Sequence
from typing import Any

import click

from autoscaler.cli import pause_common
from autoscaler.cli.options import Flag, with_flags
from autoscaler.config.problems import suggest
from autoscaler.decide.pause import WAYS, Pause
from autoscaler.text.duration import parse_duration


def _length(text: str) -> int:
    if (seconds := math.ceil(parse_duration(text))) <= 0:
        raise ValueError("must be longer than zero; leave it out to pause until resume")
    return seconds


@with_flags(
    Flag("for", "DURATION", "Such as 2h. [default: until resume]", _length),
    Flag("only", "scale-in|scale-out", "Let it go on scaling the other way."),
    pause_common.REASON_FLAG,
    *pause_common.PARAMS,
)
def command(names: Sequence[str], only: str | None, reason: str | None, **flags: Any) -> int:
    """Stop a policy from scaling. The pause is a Nomad variable, written with your own
    NOMAD_TOKEN, so it outlasts reloads, restarts and failovers. It replaces any pause or pin. The
    name of a job or a group also covers the policies that size its tasks.
    """
    if only is not None and only not in WAYS:
        raise click.UsageError(f"-only must be {' or '.join(WAYS)}{suggest(only, WAYS)}")
    by = pause_common.operator()

    def make(now: float) -> Pause:
        since = math.floor(now)
        until = flags["for"] and since + flags["for"]
        return Pause(since=since, until=until, only=only, by=by, reason=reason or "")

    return pause_common.change(names, flags, make)
