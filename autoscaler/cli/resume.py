"""`autoscaler resume`."""

from collections.abc import Sequence
from typing import Any

from autoscaler.cli import pause_common
from autoscaler.cli.options import with_flags


@with_flags(*pause_common.PARAMS)
def command(names: Sequence[str], **flags: Any) -> int:
    """End a policy's pause or pin, with your own NOMAD_TOKEN, even if the policy is gone."""
    return pause_common.change(names, flags, lambda now: None)
