"""What the recommender is told of a task, and what it answers. Sizes are in MHz or MB."""

import enum
from typing import NamedTuple

from attrs import frozen

STEP = 300.0
"""The seconds that one sample covers. Samples end on multiples of it, in Unix time."""


class Resource(enum.StrEnum):
    """What is sized, by its name in Nomad's API."""

    CPU = "CPU"
    MEMORY = "MemoryMB"

    @property
    def unit(self) -> str:
        return "MHz" if self is Resource.CPU else "MB"

    @property
    def label(self) -> str:
        """That of its `scaling` block."""
        return "cpu" if self is Resource.CPU else "mem"


class TaskKey(NamedTuple):
    """A task of a job. The runs of a periodic or parameterized job count as that job."""

    namespace: str
    job: str
    group: str
    task: str


class Sample(NamedTuple):
    """The use of a task's busiest allocation in the step that ends at `time`."""

    time: float
    use: float
    """The mean for CPU, and the peak for memory."""
    reserved: float | None = None
    """What the task reserved then, if that is known."""


class Kill(NamedTuple):
    """A task was killed for want of memory."""

    time: float
    limit: int
    """What it was allowed then."""
    is_reported: bool = True
    """False for a SIGKILL that Nomad did not send and gives no cause for."""


@frozen(kw_only=True)
class TaskSize:
    """A task as its job has it now, for one resource."""

    reserved: int
    limit: int | None = None
    """What it cannot exceed: `memory_max` or else `memory`; for CPU, `cores` or a hard limit."""
    runs_to_an_end: bool = False
    """It is batch work, or a lifecycle task that is no sidecar, so gaps in its use are no fault."""
    is_sidecar: bool = False
    released: float | None = None
    """When a release last changed the task in more than its size, if that is known."""
    has_page_cache: bool = False
    """Its samples of memory count the page cache, which fills any limit: only a kill grows it."""


@frozen(kw_only=True)
class SizingRule:
    """A sizing strategy with its keys."""

    strategy: str = "app-sizing"
    """Ours, or `app-sizing-percentile`, `app-sizing-max` or `app-sizing-avg`."""
    percentile: float = 99.0
    evaluate_after: float = 86_400.0
    """It shrinks nothing on less history than this."""


class Confidence(enum.StrEnum):
    """How much history the advice rests on."""

    NONE = "none"
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


@frozen(kw_only=True)
class Advice:
    """What a task should reserve."""

    size: int
    """What it reserves now, unless a change is both safe and worth a restart."""
    reason: str
    confidence: Confidence
    typical: float | None = None
    peak: float | None = None
    """These two are its use, and None without any sample."""
    at_risk: bool = False
    """It has been killed for want of memory at this size, or comes close to its limit."""
    missing: str = ""
    """What the data lacks, if that keeps it from shrinking."""
