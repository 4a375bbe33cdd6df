"""What is kept of sizes across reloads. After a restart, the source and Nomad tell it again."""

import math
from collections.abc import Hashable, Mapping, Sequence

import trio
from attrs import define, field

from autoscaler.decide.sizing.usage import Usage
from autoscaler.decide.sizing.values import Advice, Kill, TaskKey, TaskSize
from autoscaler.nomad import memory_kills
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.task_sizes import SizedTask
from autoscaler.sdk import PluginError
from autoscaler.vertical.jobs import JobReadings
from autoscaler.vertical.resize import Resize

_KILLS_FRESH_FOR = 20.0


@define
class _Kills:
    turn: trio.Lock = field(factory=trio.Lock)
    read_at: float = -math.inf
    found: Mapping[TaskKey, Sequence[Kill]] = field(factory=dict)
    trouble: str = ""
    """Why the last read failed. A Nomad in trouble must not be asked again by every policy."""


@define
class ClusterSizes:
    """What the sizing policies of one cluster share. Times are on trio's clock."""

    jobs: JobReadings = field(factory=JobReadings)
    slots_taken: tuple[float, str] = (-math.inf, "")
    """Until when no policy need ask for a slot, and why."""
    growth_waits_until: float = -math.inf
    """A task that is to grow has found no slot, and gets the next before any that shrinks."""
    _kills: dict[str, _Kills] = field(factory=dict)

    async def kills(self, client: NomadClient, task: TaskKey) -> Sequence[Kill]:
        """One read serves a whole namespace, under the deadline of whoever needs it first."""
        known = self._kills.setdefault(task.namespace, _Kills())
        async with known.turn:
            if (now := trio.current_time()) - known.read_at >= _KILLS_FRESH_FOR:
                try:
                    known.found, known.trouble = await memory_kills.read(client, task.namespace), ""
                except PluginError as error:
                    known.trouble = str(error)
                known.read_at = now
        if known.trouble:
            raise PluginError(known.trouble)
        return known.found.get(task, ())


@define
class Learned:
    """A task's use, and how far its source has been read."""

    basis: Hashable
    """The source and the query."""
    usage: Usage
    read_until: float = -math.inf
    latest: float = math.nan
    empty_reads: int = 0
    """In a row."""
    has_page_cache: bool = False
    trouble: str = ""
    """Why the last read failed."""


@define
class SizeState:
    """All that the controller for sizes keeps of one policy."""

    spec: SizedTask | None = None
    task: TaskSize | None = None
    """These are as the latest status found it."""
    learned: Learned | None = None
    advice: Advice | None = None
    resize: Resize | None = None
    has_read_the_record: bool = False
    is_rolling: bool = False
    """The deployment of `resize` has not been seen to end."""
    ceiling: tuple[int, float] = (0, -math.inf)
    """The most that Nomad could place, and until when that is believed, on trio's clock."""

    def begin_term(self) -> None:
        self.resize, self.has_read_the_record = None, False
