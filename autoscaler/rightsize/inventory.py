"""Reads from Nomad the tasks that there are, their running allocations and their memory kills."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from attrs import Factory, define, field, frozen

from autoscaler.config.problems import suggest
from autoscaler.decide.sizing.values import Kill, TaskKey
from autoscaler.net.http import Reply
from autoscaler.nomad import api, memory_kills, paging
from autoscaler.nomad.client import READS, NomadClient, capability
from autoscaler.nomad.memory_kills import Granted
from autoscaler.nomad.nodes import retried
from autoscaler.nomad.task_sizes import SizedTask
from autoscaler.nomad.visibility import visibility_of
from autoscaler.sdk import PluginError
from autoscaler.tasks.concurrency import for_each
from autoscaler.tasks.deadline import Failed, bounded
from autoscaler.vertical.jobs import JobReadings

T = TypeVar("T")

DEADLINE = 60.0
_AT_ONCE = 4
# A Nomad that has stopped answering would otherwise take a deadline for each job.
_MOST_TIMEOUTS = _AT_ONCE


@frozen(kw_only=True)
class _JobStub:
    id: str
    name: str = ""
    namespace: str = "default"
    parent_id: str = ""
    stop: bool = False
    periodic: bool = False
    parameterized_job: bool = False

    @property
    def has_runs(self) -> bool:
        return self.periodic or self.parameterized_job

    @property
    def in_series(self) -> tuple[str, bool, str]:
        """What tells its series in Prometheus from another job's."""
        return self.namespace, self.has_runs, self.id if self.has_runs else self.name or self.id

    @property
    def names(self) -> tuple[str, str]:
        return self.id, f"{self.namespace}/{self.id}"


@frozen(kw_only=True)
class _Hook:
    sidecar: bool = False


@frozen(kw_only=True)
class _Resources:
    tasks: dict[str, Granted] = Factory(dict)
    task_lifecycles: dict[str, _Hook | None] = Factory(dict)


@frozen(kw_only=True)
class _AllocationStub:
    id: str
    job_id: str
    job_type: str = ""
    task_group: str
    node_id: str = ""
    client_status: str
    allocated_resources: _Resources = Factory(_Resources)


@frozen
class Running:
    """A task's part of a running allocation."""

    allocation: str
    node: str
    granted: Granted
    adds_to_its_size: bool
    """A task that runs before or after the others shares their reservation."""


@frozen(kw_only=True)
class Task:
    """A task, with all that Nomad knows of it."""

    spec: SizedTask
    series: TaskKey
    """As Prometheus knows it: by its job's name, or for the runs of a job by that job's ID."""
    shares_its_series: bool
    """Another job has the same name."""
    has_runs: bool
    """Its job is periodic or parameterized."""
    released: float | None
    running: Sequence[Running]
    kills: Sequence[Kill] | None
    """None if they could not be read."""

    @property
    def key(self) -> TaskKey:
        return self.spec.key

    @property
    def holders(self) -> list[Running]:
        """The allocations that would get smaller with it."""
        return [each for each in self.running if each.adds_to_its_size]


@define
class Inventory:
    """A reading of the cluster. What fails after the list of jobs becomes a gap."""

    client: NomadClient
    tasks: list[Task] = field(factory=list)
    notes: list[str] = field(factory=list)
    gaps: list[str] = field(factory=list)
    _in_series: Counter[tuple[str, bool, str]] = field(factory=Counter)
    _timeouts: int = 0

    async def read(
        self, namespaces: Sequence[str], job: str | None, progress: Callable[[float], None]
    ) -> None:
        """Raise PluginError if no namespace can be listed, or there is no such job."""
        stubs = await self._jobs(namespaces)
        self._in_series.update(each.in_series for each in stubs)
        stubs = _chosen(stubs, job, self.notes + self.gaps)
        if job:
            self.notes.clear()
        by_namespace: dict[str, list[_JobStub]] = {}
        for stub in stubs:
            by_namespace.setdefault(stub.namespace, []).append(stub)
        done = iter(range(1, len(stubs) + 1))
        for namespace, jobs in sorted(by_namespace.items()):
            await self._read_namespace(namespace, jobs, lambda: progress(next(done) / len(stubs)))
        self.tasks.sort(key=lambda task: task.key)

    async def _jobs(self, namespaces: Sequence[str]) -> list[_JobStub]:
        found: list[_JobStub] = []
        for namespace in namespaces:
            # There may be a great many runs, which count as their parent.
            read = partial(self._list, "/v1/jobs", _JobStub, namespace, 'ParentID == ""')
            found += await self._attempt(f'the jobs of namespace "{namespace}"', read) or ()
        if len(self.gaps) == len(namespaces):
            raise PluginError("; ".join(self.gaps))
        if "*" in namespaces:
            seen = await self._attempt("the token's rights", partial(visibility_of, self.client))
            self.notes += [f"jobs may be missing: {seen.doubt}"] if seen and seen.doubt else []
        return [each for each in found if not (each.parent_id or each.stop)]

    async def _read_namespace(
        self, namespace: str, jobs: Sequence[_JobStub], advance: Callable[[], None]
    ) -> None:
        where = f'namespace "{namespace}"'
        running = await self._attempt(where, partial(self._running, namespace))
        if running is None:
            return
        read_kills = partial(retried, partial(memory_kills.read, self.client, namespace))
        kills = await self._attempt(f"the memory kills of {where}", read_kills)
        failures: list[str] = []

        async def read_job(stub: _JobStub) -> None:
            read = partial(retried, partial(JobReadings().read, self.client, (namespace, stub.id)))
            if isinstance(job := await self._bounded(read), Failed):
                failures.append(f'"{stub.id}": {job.reason}')
            elif job and not job.is_stopped:
                self.tasks += (
                    Task(
                        spec=spec,
                        series=key._replace(job=stub.in_series[-1]),
                        shares_its_series=self._in_series[stub.in_series] > 1,
                        has_runs=stub.has_runs,
                        released=job.released.get(key),
                        running=running.get(key, ()),
                        kills=None if kills is None else spec.memory_kills(kills.get(key, ())),
                    )
                    for key, spec in job.tasks.items()
                )
            advance()

        await for_each(jobs, _AT_ONCE, read_job)
        if failures:
            count = f"{len(failures):,} of the {len(jobs):,} jobs"
            self.gaps.append(f"cannot read {count} of {where}, such as {failures[0]}")

    async def _running(self, namespace: str) -> dict[TaskKey, list[Running]]:
        only, fields = 'ClientStatus == "running"', {"resources": "true", "task_states": "false"}
        found: dict[TaskKey, list[Running]] = {}
        for each in await self._list(memory_kills.PATH, _AllocationStub, namespace, only, fields):
            job, has = memory_kills.parent_of(each.job_id, each.job_type), each.allocated_resources
            for name, granted in has.tasks.items() if each.client_status == "running" else ():
                hook = has.task_lifecycles.get(name)
                part = Running(each.id, each.node_id, granted, hook is None or hook.sidecar)
                found.setdefault(TaskKey(namespace, job, each.task_group, name), []).append(part)
        return found

    async def _list(
        self,
        path: str,
        kind: type[T],
        namespace: str,
        only: str,
        fields: Mapping[str, str] | None = None,
    ) -> list[T]:
        needs = capability("list-jobs" if kind is _JobStub else "read-job", namespace)

        def get(page: Mapping[str, str]) -> Awaitable[Reply]:
            params = {"filter": only, **(fields or {}), **page}
            send = partial(self.client.send, "GET", path, namespace, READS, params, needs=needs)
            return retried(send)

        convert = partial(api.structure, kind=kind, what=f"reply to {path}")
        return await paging.read_list(get, convert, path)

    async def _attempt(self, what: str, read: Callable[[], Awaitable[T]]) -> T | None:
        if isinstance(found := await self._bounded(read), Failed):
            self.gaps.append(f"cannot read {what}: {found.reason}")
            return None
        return found

    async def _bounded(self, read: Callable[[], Awaitable[T]]) -> T | Failed:
        if self._timeouts >= _MOST_TIMEOUTS:
            return Failed("Nomad has stopped answering")
        found = await bounded(DEADLINE, read)
        self._timeouts += isinstance(found, Failed) and found.error is None
        return found


def _chosen(stubs: list[_JobStub], job: str | None, doubts: Sequence[str]) -> list[_JobStub]:
    """`job` is an ID, in any namespace, or NAMESPACE/ID."""
    if job is None:
        return stubs
    if not (found := [each for each in stubs if job in each.names]):
        hint = suggest(job, (name for each in stubs for name in each.names))
        raise PluginError("; ".join([f'there is no job "{job}", or it is stopped{hint}', *doubts]))
    return found
