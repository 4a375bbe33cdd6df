"""`autoscaler resume`."""

from collections.abc import Sequence

import click

from autoscaler.cli import pause_common


def _run(names: Sequence[str], **flags: Sequence[str]) -> int:
    return pause_common.change(names, flags, lambda now: None)


command = click.Command(
    "resume",
    callback=_run,
    help="End a policy's pause, with your own NOMAD_TOKEN, even if the policy has been removed.",
    add_help_option=False,
    options_metavar="[flags]",
    params=list(pause_common.PARAMS),
)
