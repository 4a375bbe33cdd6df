"""`autoscaler pin`."""

import math
from collections.abc import Sequence
from typing import Any

import click

from autoscaler.cli import pause_common
from autoscaler.cli.options import Flag, at_least, span, with_flags
from autoscaler.cli.time_flags import moment
from autoscaler.decide.pause import Pin

_LONGEST = 366 * 86_400


@with_flags(
    Flag("count", "N", "Hold the count at N.", at_least(0)),
    Flag("min", "N", "Keep at least N, and let the checks ask for more.", at_least(0)),
    Flag("max", "N", "Keep at most N, and let the checks ask for fewer.", at_least(0)),
    Flag("for", "DURATION", "Such as 2h or 3d. It is required.", span),
    Flag("at", "TIME", "Begin then, such as 08:30 in this machine's zone.", moment(ahead=True)),
    pause_common.REASON_FLAG,
    *pause_common.PARAMS,
)
def command(names: Sequence[str], count: int | None, at: float | None, **flags: Any) -> int:
    """Set a policy's count, or narrow its limits, for a while. The agent acts at once, whatever the
    cooldown, and again after a deploy. It is stored as a pause is, and `resume` ends it.
    """
    low, high = (flags["min"], flags["max"]) if count is None else (count, count)
    if count is not None and not (flags["min"] is None is flags["max"]):
        raise click.UsageError("-count excludes -min and -max")
    if low is None and high is None:
        raise click.UsageError("give -count, -min or -max")
    if low is not None and high is not None and low > high:
        raise click.UsageError(f"-min ({low}) is greater than -max ({high})")
    if flags["for"] is None or flags["for"] > _LONGEST:
        raise click.UsageError("give -for, of at most 366d, so that the pin ends by itself")

    def make(now: float) -> Pin:
        since = math.floor(now if at is None else at)
        if (until := since + math.ceil(flags["for"])) <= now:
            raise click.UsageError("by -at and -for, the pin would be over already")
        by, reason = pause_common.operator(), flags["reason"] or ""
        return Pin(since=since, until=until, min=low, max=high, by=by, reason=reason)

    return pause_common.change(names, flags, make)
