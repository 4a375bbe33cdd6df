"""What was seen of a task's use, whether in Prometheus or in Nomad's live stats."""

from collections.abc import Callable, Mapping, Sequence

from attrs import frozen

from autoscaler.decide.sizing.values import Resource, Sample
from autoscaler.rightsize.inventory import Task


@frozen
class Observed:
    """One resource of one task."""

    samples: Sequence[Sample]
    missing: str = ""
    """Why there may be more to it, so that nothing may shrink."""
    has_page_cache: bool = False
    is_fleeting: bool = False
    """It may be a passing burst, which is no reason to grow."""


Take = Callable[[Task, Mapping[Resource, Observed]], None]
"""Is given each task in turn, so that all their samples are never held at once."""
