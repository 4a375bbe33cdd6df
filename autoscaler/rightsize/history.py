"""Reads the tasks' history from Prometheus, for many jobs in each request."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

import trio
from attrs import define, evolve, field

from autoscaler.config.agent import ApplicationSizing
from autoscaler.decide.sizing.values import STEP, Resource, Sample, TaskKey
from autoscaler.rightsize.inventory import Task
from autoscaler.rightsize.observations import Observed, Take
from autoscaler.sdk import PluginError, Query
from autoscaler.sources.prometheus.api import QueryApi, Samples
from autoscaler.tasks.concurrency import for_each
from autoscaler.tasks.deadline import Failed, bounded
from autoscaler.vertical import usage_queries
from autoscaler.vertical.usage_queries import Jobs

# A week of these is a reply of 6 MB, which takes 40 MB to decode.
_TASKS_AT_ONCE = 100
# Prometheus holds a point for each step of each allocation: a week of these is a million for each
# metric, and its limit is 50 million.
_ALLOCATIONS_AT_ONCE = 500
# Prometheus works on one while the other is advised on.
_BATCHES_AT_ONCE = 2
_MOST_FAILED_BATCHES = 3
_HOUR, _DAY = 3600.0, 86_400.0
_SHARED_NAME = "another job has the same name, so their series cannot be told apart"

Found = dict[TaskKey, list[Samples]]
"""Each task's series, in parts that follow each other."""
Sizes = float | dict[float, float]
"""A reservation that has not changed, or else its value at each time."""


@define
class _Batch:
    """The tasks that are asked for together, and what has been read of them."""

    tasks: Sequence[Task]
    use: dict[Resource, Found] = field(factory=dict)
    reserved: dict[Resource, dict[TaskKey, Sizes]] = field(factory=dict)
    with_page_cache: Collection[TaskKey] = ()
    lacks: str = ""

    def jobs(self, label: str) -> Jobs:
        names = sorted({task.series.job for task in self.tasks})
        return Jobs(self.tasks[0].key.namespace, names, label)

    def observed(self, task: Task, resource: Resource) -> Observed:
        sizes = self.reserved.get(resource, {}).get(task.series, {})
        has_cache = resource is Resource.MEMORY and task.series in self.with_page_cache
        doubt = _SHARED_NAME if task.shares_its_series else ""
        return Observed(
            _samples(self.use.get(resource, {}).get(task.series, ()), sizes),
            missing="its history could not be read in full" if self.lacks else doubt,
            has_page_cache=has_cache,
        )


@define(kw_only=True)
class History:
    """One reading of a period, whose ends are multiples of `STEP`."""

    source: QueryApi
    settings: ApplicationSizing
    start: float
    end: float
    deadline: float
    """For each request."""
    gaps: Counter[str] = field(factory=Counter)
    """What was lacking, and for how many tasks."""
    _slice: float = math.inf
    """The longest range that is still worth trying."""
    _label: str = ""
    """The one that last proved to have jobs' names."""
    _failed_batches: int = 0

    async def check(self) -> None:
        """A wrong address or password is an error, and not a gap for every task."""
        ask = partial(self.source.by_labels, Query(text="vector(1)", start=self.end, end=self.end))
        if isinstance(found := await bounded(self.deadline, ask), Failed):
            raise PluginError(f"cannot ask Prometheus: {found.reason}")

    async def read(
        self, tasks: Sequence[Task], take: Take, progress: Callable[[float], None]
    ) -> None:
        done = itertools.count(1)

        async def read_batch(of_a_batch: Sequence[Task]) -> None:
            batch = _Batch(of_a_batch)
            try:
                await self._fill(batch)
            except PluginError as error:
                self._failed_batches += 1
                batch.lacks = str(error)
            if batch.lacks:
                self.gaps[batch.lacks] += len(batch.tasks)
            for task in batch.tasks:
                take(task, {each: batch.observed(task, each) for each in Resource})
                progress(next(done) / len(tasks))
                # So that the other batch can send its next request.
                await trio.lowlevel.checkpoint()

        await for_each(list(_batches(tasks)), _BATCHES_AT_ONCE, read_batch)

    async def _fill(self, batch: _Batch) -> None:
        if self._failed_batches >= _MOST_FAILED_BATCHES:
            raise PluginError("Prometheus was asked no more, after several failures")
        settings, has_runs = self.settings, batch.tasks[0].has_runs
        labels = sorted(usage_queries.job_labels(settings), key=lambda each: each != self._label)
        for jobs in map(batch.jobs, [usage_queries.PARENT] if has_runs else labels):
            for each in Resource:
                text = usage_queries.use(each, settings, jobs)
                batch.use[each] = await self._range(batch, jobs, text, STEP)
            if any(batch.use.values()):
                break
        else:
            return
        self._label = self._label if has_runs else jobs.label
        for each in Resource:
            batch.reserved[each] = await self._reserved(batch, jobs, each)
        if usage_queries.chooses_the_metric(settings):
            text = usage_queries.has_page_cache(settings, jobs, _DAY)
            query = Query(text=text, start=self.end, end=self.end)
            batch.with_page_cache = await self._ask(batch, jobs, query)

    async def _reserved(
        self, batch: _Batch, jobs: Jobs, resource: Resource
    ) -> dict[TaskKey, Sizes]:
        """A reservation seldom changes, so it is read at every step only if hourly looks differ."""
        text = partial(usage_queries.reserved, resource, self.settings)
        found: dict[TaskKey, Sizes] = {}
        for task, parts in (await self._range(batch, jobs, text(jobs), _HOUR)).items():
            if len(sizes := {size for _, values in parts for size in values}) == 1:
                found[task] = sizes.pop()
        if names := sorted({task.job for task in batch.use[resource].keys() - found.keys()}):
            others = evolve(jobs, names=names)
            for task, parts in (await self._range(batch, others, text(others), STEP)).items():
                found[task] = dict(pair for part in parts for pair in zip(*part, strict=True))
        return found

    async def _range(self, batch: _Batch, jobs: Jobs, text: str, step: float) -> Found:
        """A request that fails is halved, down to a day: most limits are on a request's size."""
        found: Found = {}
        # One job may have more tasks than a reply should.
        longest = (self.end - self.start) / math.ceil(len(batch.tasks) / _TASKS_AT_ONCE)
        start = self.end - (math.ceil((self.end - self.start) / step) - 1) * step
        while start <= self.end:
            end = min(start + min(longest, self._slice) // step * step, self.end)
            query = Query(text=text, start=start, end=end, step=step)
            try:
                part = await self._ask(batch, jobs, query)
            except PluginError:
                if end - start <= _DAY:
                    raise
                self._slice = min(self._slice, (end - start) / 2)
                continue
            for task, series in part.items():
                found.setdefault(task, []).extend(series)
            start = end + step
        return found

    async def _ask(self, batch: _Batch, jobs: Jobs, query: Query) -> Found:
        answer = await bounded(self.deadline, partial(self.source.by_labels, query))
        if isinstance(answer, Failed):
            raise PluginError(answer.reason + "; -timeout allows longer" * (answer.error is None))
        series, missing = answer
        batch.lacks = batch.lacks or missing
        return {usage_queries.task_of(of, self.settings, jobs): [each] for of, each in series}


def _batches(tasks: Sequence[Task]) -> Iterator[list[Task]]:
    """Whole jobs, of one namespace and with their names in one label."""

    def kind(task: Task) -> tuple[str, bool]:
        return task.key.namespace, task.has_runs

    batch: list[Task] = []
    in_order = sorted(tasks, key=lambda task: (kind(task), task.key))
    for _, of_a_job in itertools.groupby(in_order, lambda task: task.key[:2]):
        joined = [*batch, *(job := list(of_a_job))]
        allocations = sum(len(task.running) for task in joined)
        fits = len(joined) <= _TASKS_AT_ONCE and allocations <= _ALLOCATIONS_AT_ONCE
        if batch and not (fits and kind(batch[0]) == kind(job[0])):
            yield batch
            joined = job
        batch = joined
    yield from filter(None, [batch])


def _samples(used: Sequence[Samples], sizes: Sizes) -> list[Sample]:
    found: list[Sample] = []
    for times, values in used:
        reserved = map(sizes.get, times) if isinstance(sizes, dict) else itertools.repeat(sizes)
        # Twice as fast as calling Sample, which counts for millions.
        rows = zip(times, values, reserved, strict=False)
        found += map(tuple.__new__, itertools.repeat(Sample), rows)
    return found
