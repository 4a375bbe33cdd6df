"""The PromQL for what tasks use and reserve, in MHz or MB, for a range query at step `STEP`.

Each step has the task's busiest allocation. A sum or a mean over allocations would count twice
while a stopped one's series lingers beside its successor's. Only range functions are used, since
a bare selector repeats its last sample for five minutes.
"""

import json
import re
from collections.abc import Collection, Mapping

from attrs import frozen

from autoscaler.config.agent import ApplicationSizing
from autoscaler.decide.sizing.values import STEP, Resource, TaskKey

_PREFIX = "nomad_client_allocs_"
_JOB = "sized_job"
_DEFAULTS = ApplicationSizing()
_MB = 2**20


@frozen
class Jobs:
    """Some jobs of one namespace. Their query gives a series for each task."""

    namespace: str
    names: Collection[str]


def use(resource: Resource, settings: ApplicationSizing, task: TaskKey | Jobs) -> str:
    """The mean for CPU, and the peak for memory.

    Nomad labels a series with its job's name, which is the job's ID unless the job sets both.
    """
    scope = _Scope(settings, task)
    if resource is Resource.CPU:
        return scope.busiest(scope.over("avg", settings.cpu_metric))
    if not chooses_the_metric(settings):
        return f"{scope.busiest(scope.over('max', settings.memory_metric))} / {_MB}"
    # `memory_usage` has the page cache, which grows to fill any limit. It is the last resort, for
    # a driver that gives no RSS. Mapped files count, since shared memory is among them.
    rss, usage, mapped = (
        scope.over("max", f"{_PREFIX}memory_{each}") for each in ("rss", "usage", "mapped_file")
    )
    own = f'label_replace({scope.busiest(f"({rss}) > 0 or {usage}")}, "part", "own", "", "")'
    return f"sum{scope.by}({own} or {scope.busiest(mapped)}) / {_MB}"


def has_page_cache(settings: ApplicationSizing, task: TaskKey | Jobs, within: float) -> str:
    """An instant query, with a series for each task whose memory's `use` has the page cache in it.

    Such use is an upper bound: it shows that a task can shrink, but not that it must grow. Before
    1.10.1, Nomad gives neither RSS nor the cache under cgroups v2, so nothing can be taken off.
    """
    scope = _Scope(settings, task, within)
    rss, usage = (scope.over("max", f"{_PREFIX}memory_{each}") for each in ("rss", "usage"))
    return scope.busiest(f"({usage}) unless ({rss}) > 0")


def chooses_the_metric(settings: ApplicationSizing) -> bool:
    """False if the user has named one for memory, which is then taken as it is."""
    return settings.memory_metric == _DEFAULTS.memory_metric


def reserved(
    resource: Resource, settings: ApplicationSizing, task: TaskKey | Jobs, step: float = STEP
) -> str:
    """The largest reservation in each step."""
    scope = _Scope(settings, task, step)
    if resource is Resource.CPU:
        return scope.busiest(scope.over("max", f"{_PREFIX}cpu_allocated"))
    return f"{scope.busiest(scope.over('max', f'{_PREFIX}memory_allocated'))} / {_MB}"


def task_of(labels: Mapping[str, str], settings: ApplicationSizing) -> TaskKey:
    """Whose a series is, in the answer to a query for `Jobs`."""
    return TaskKey(*(labels.get(each, "") for each in _task_labels(settings)))


@frozen
class _Scope:
    """The series of the tasks that are asked for."""

    settings: ApplicationSizing
    of: TaskKey | Jobs
    step: float = STEP

    @property
    def by(self) -> str:
        return f" by ({', '.join(_task_labels(self.settings))}) " if self._is_many else ""

    @property
    def _is_many(self) -> bool:
        return isinstance(self.of, Jobs)

    def busiest(self, allocations: str) -> str:
        return f"max{self.by}({allocations})"

    def over(self, statistic: str, metric: str) -> str:
        """A series for each allocation, whichever label has its job."""
        parts = []
        for label, absent in self._job_labels():
            matchers = ",".join([*self._matchers(label), *(f'{each}=""' for each in absent)])
            part = f"{statistic}_over_time({metric}{{{matchers}}}[{self.step:.0f}s])"
            named = f'label_replace({part}, "{_JOB}", "$1", "{label}", "(?s)(.*)")'
            parts.append(named if self._is_many else part)
        return " or ".join(parts)

    def _job_labels(self) -> list[tuple[str, tuple[str, ...]]]:
        """Each label that may name the job, with those that must be absent for it to do so."""
        own = self.settings.job_label
        found = [(own, ("parent_id",)), ("parent_id", ())]
        if own == _DEFAULTS.job_label:
            # With honor_labels, Prometheus leaves Nomad's `job` as it is.
            found.append(("job", ("parent_id", own)))
        return found

    def _matchers(self, job_label: str) -> list[str]:
        settings, of = self.settings, self.of
        found = [f"{settings.namespace_label}={_quoted(of.namespace)}"]
        if isinstance(of, Jobs):
            names = "|".join(re.sub(r"[][\\.+*?()|{}^$]", r"\\\g<0>", each) for each in of.names)
            return [*found, f"{job_label}=~{_quoted(names)}"]
        labels = job_label, settings.group_label, settings.task_label
        return found + [f"{a}={_quoted(b)}" for a, b in zip(labels, of[1:], strict=True)]


def _task_labels(settings: ApplicationSizing) -> tuple[str, str, str, str]:
    return settings.namespace_label, _JOB, settings.group_label, settings.task_label


def _quoted(text: str) -> str:
    """PromQL has all of JSON's escapes, but for surrogate pairs."""
    return json.dumps(text, ensure_ascii=False)
