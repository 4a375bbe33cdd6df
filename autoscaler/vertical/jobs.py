"""The jobs whose tasks are sized, as they were last read. A tick seldom asks Nomad for its own."""

from collections.abc import Mapping, Sequence

import trio
from attrs import define, field, frozen

from autoscaler.decide.sizing.values import TaskKey
from autoscaler.nomad import api, task_sizes
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.jobspec_api import JobKey
from autoscaler.nomad.task_sizes import Json, SizedTask

# The search for policies vouches for its jobs more often than this.
_TRUSTED_FOR = 90.0
_KEPT_FOR = 3600.0


@frozen(kw_only=True)
class SizedJob:
    """What sizing needs of one version of a job."""

    head: api.JobHead
    """Without its groups."""
    name: str
    region: str
    is_stopped: bool
    is_multiregion: bool
    tasks: Mapping[TaskKey, SizedTask]
    released: Mapping[TaskKey, float]


@define
class JobReadings:
    """One cluster's."""

    _jobs: dict[JobKey, SizedJob] = field(factory=dict)
    _vouched: dict[JobKey, float] = field(factory=dict)
    _next_sweep: float = 0.0

    async def recent(self, client: NomadClient, key: JobKey) -> SizedJob | None:
        if key in self._vouched and trio.current_time() - self._vouched[key] < _TRUSTED_FOR:
            return self._jobs[key]
        return await self.read(client, key)

    async def at_index(self, client: NomadClient, key: JobKey, index: int) -> SizedJob | None:
        """For a job that a list has just shown with this JobModifyIndex."""
        if (known := self._jobs.get(key)) is None or known.head.job_modify_index != index:
            return await self.read(client, key)
        self._vouched[key] = trio.current_time()
        return known

    async def read(self, client: NomadClient, key: JobKey) -> SizedJob | None:
        self._sweep(began := trio.current_time())
        if not (versions := await client.versions(*key)):
            self.doubt(key)
            self._jobs.pop(key, None)
            return None
        job = _of(versions, self._jobs.get(key))
        # A slow read must not replace one that began after it.
        if began >= self._vouched.get(key, began):
            self._jobs[key], self._vouched[key] = job, began
        return job

    def doubt(self, key: JobKey) -> None:
        self._vouched.pop(key, None)

    def _sweep(self, now: float) -> None:
        if now >= self._next_sweep:
            self._vouched = {k: time for k, time in self._vouched.items() if now - time < _KEPT_FOR}
            self._jobs = {key: job for key, job in self._jobs.items() if key in self._vouched}
            self._next_sweep = now + _KEPT_FOR


def _of(versions: Sequence[Json], earlier: SizedJob | None) -> SizedJob:
    job, released = versions[0], {}
    tasks = {each.key: each for each in task_sizes.tasks_of(job)}
    shown = task_sizes.releases(versions)
    for key in tasks:
        # Nomad keeps six versions, and each scale call makes one.
        if time := shown.get(key[2:]) or (earlier and earlier.released.get(key)):
            released[key] = time
    return SizedJob(
        head=api.structure({**job, "TaskGroups": None}, api.JobHead, "job"),
        name=str(job.get("Name") or job.get("ID")),
        region=str(job.get("Region") or ""),
        is_stopped=bool(job.get("Stop")),
        is_multiregion=bool(job.get("Multiregion")),
        tasks=tasks,
        released=released,
    )
