"""Reads the tasks' history from Prometheus, for many jobs in each request."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from attrs import define, field

from autoscaler.config.agent import ApplicationSizing
from autoscaler.decide.sizing.values import STEP, Resource, Sample, TaskKey
from autoscaler.rightsize.inventory import Task
from autoscaler.rightsize.observations import PAGE_CACHE, Observed, Take
from autoscaler.sdk import PluginError, Query
from autoscaler.sources.prometheus.source import Prometheus, Samples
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


@define(kw_only=True)
class History:
    """One reading of a period, whose ends are multiples of `STEP`."""

    source: Prometheus
    settings: ApplicationSizing
    start: float
    end: float
    deadline: float
    """For each request."""
    gaps: Counter[str] = field(factory=Counter)
    """What was lacking, and for how many tasks."""
    _slice: float = math.inf
    """The longest range that is still worth trying."""
    _failed_batches: int = 0

    async def check(self) -> None:
        """A wrong address or password is an error, and not a gap for every task."""
        ask = partial(self.source.by_labels, Query(text="vector(1)", start=self.end, end=self.end))
        if isinstance(found := await bounded(self.deadline, ask), Failed):
            raise PluginError(f"cannot ask Prometheus: {found.reason}")

    async def read(
        self, tasks: Sequence[Task], take: Take, progress: Callable[[float], None]
    ) -> None:
        known_as, done = Counter(task.series for task in tasks), itertools.count(1)

        async def read_batch(batch: Sequence[Task]) -> None:
            observe = await self._batch(batch)
            for task in batch:
                doubt = _SHARED_NAME if known_as[task.series] > 1 else ""
                take(task, {each: observe(task.series, each, doubt) for each in Resource})
                progress(next(done) / len(tasks))

        await for_each(list(_batches(tasks)), _BATCHES_AT_ONCE, read_batch)

    async def _batch(self, tasks: Sequence[Task]) -> Callable[[TaskKey, Resource, str], Observed]:
        jobs = Jobs(tasks[0].key.namespace, sorted({task.series.job for task in tasks}))
        lacks: list[str] = []
        use: dict[Resource, Found] = {}
        reserved: dict[Resource, Found] = {}
        cached: Found = {}
        # One job may have more tasks than a reply should.
        longest = (self.end - self.start) / math.ceil(len(tasks) / _TASKS_AT_ONCE)
        ask = partial(self._range, longest=longest, lacks=lacks)
        try:
            if self._failed_batches >= _MOST_FAILED_BATCHES:
                raise PluginError("it was asked no more, after several failures")
            for each in Resource:
                use[each] = await ask(usage_queries.use(each, self.settings, jobs), STEP)
                # A reservation seldom changes, so a twelfth of the points will do.
                text = usage_queries.reserved(each, self.settings, jobs, _HOUR)
                reserved[each] = await ask(text, _HOUR)
            if usage_queries.chooses_the_metric(self.settings):
                text = usage_queries.has_page_cache(self.settings, jobs, _DAY)
                cached = await self._ask(Query(text=text, start=self.end, end=self.end), lacks)
        except PluginError as error:
            self._failed_batches += 1
            lacks.insert(0, str(error))
        if lacks:
            self.gaps[lacks[0]] += len(tasks)

        def observe(task: TaskKey, resource: Resource, doubt: str) -> Observed:
            used, sizes = (found.get(resource, {}).get(task, ()) for found in (use, reserved))
            return Observed(
                _samples(used, sizes, self.end),
                missing="its history could not be read in full" if lacks else doubt,
                overstated=PAGE_CACHE if resource is Resource.MEMORY and task in cached else "",
            )

        return observe

    async def _range(self, text: str, step: float, *, longest: float, lacks: list[str]) -> Found:
        """A request that fails is halved, down to a day: most limits are on a request's size."""
        found: Found = {}
        start = self.end - (math.ceil((self.end - self.start) / step) - 1) * step
        while start <= self.end:
            end = min(start + min(longest, self._slice) // step * step, self.end)
            try:
                part = await self._ask(Query(text=text, start=start, end=end, step=step), lacks)
            except PluginError:
                if end - start <= _DAY:
                    raise
                self._slice = min(self._slice, (end - start) / 2)
                continue
            for task, series in part.items():
                found.setdefault(task, []).extend(series)
            start = end + step
        return found

    async def _ask(self, query: Query, lacks: list[str]) -> Found:
        answer = await bounded(self.deadline, partial(self.source.by_labels, query))
        if isinstance(answer, Failed):
            raise PluginError(answer.reason)
        series, missing = answer
        lacks += filter(None, [missing])
        return {usage_queries.task_of(labels, self.settings): [each] for labels, each in series}


def _batches(tasks: Sequence[Task]) -> Iterator[list[Task]]:
    """Whole jobs of one namespace. `tasks` are in the order of their keys."""
    batch: list[Task] = []
    for (namespace, _), of_a_job in itertools.groupby(tasks, lambda task: task.key[:2]):
        joined = [*batch, *(job := list(of_a_job))]
        allocations = sum(len(task.running) for task in joined)
        fits = len(joined) <= _TASKS_AT_ONCE and allocations <= _ALLOCATIONS_AT_ONCE
        if batch and not (fits and batch[0].key.namespace == namespace):
            yield batch
            joined = job
        batch = joined
    yield from filter(None, [batch])


def _samples(used: Sequence[Samples], reserved: Sequence[Samples], end: float) -> list[Sample]:
    """Each step gets the reservation of its hour, counted back from `end`."""
    sizes = {(end - t) // _HOUR: size for part in reserved for t, size in zip(*part, strict=True)}
    return [
        Sample(time, value, sizes.get((end - time) // _HOUR))
        for part in used
        for time, value in zip(*part, strict=True)
        if math.isfinite(value)
    ]
