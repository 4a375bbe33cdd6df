"""`autoscaler resume`."""

from collections.abc import Sequence

from autoscaler.cli import pause_common
from autoscaler.cli.options import Command


def _run(names: Sequence[str], **flags: Sequence[str]) -> int:
    return pause_common.change(names, flags, lambda now: None)


command = Command(
    "resume",
    callback=_run,
    help="End a policy's pause, with your own NOMAD_TOKEN, even if the policy has been removed.",
    params=list(pause_common.PARAMS),
)
