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
PARENT = "parent_id"
"""The label with the ID of the periodic or parameterized job that an allocation is a run of."""
_DEFAULTS = ApplicationSizing()
_MB = 2**20


@frozen
class Jobs:
    """Some jobs of one namespace. Their query gives a series for each task."""

    namespace: str
    names: Collection[str]
    label: str
    """The one that has those names. To try them all would double the cost of a week's query."""


def job_labels(settings: ApplicationSizing) -> list[str]:
    """Those that may have a job's name. With honor_labels, Prometheus keeps Nomad's `job`."""
    return [settings.job_label, *["job"] * (settings.job_label == _DEFAULTS.job_label)]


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


def reserved(resource: Resource, settings: ApplicationSizing, task: TaskKey | Jobs) -> str:
    """The largest reservation in each step."""
    scope = _Scope(settings, task)
    if resource is Resource.CPU:
        return scope.busiest(scope.over("max", f"{_PREFIX}cpu_allocated"))
    return f"{scope.busiest(scope.over('max', f'{_PREFIX}memory_allocated'))} / {_MB}"


def task_of(labels: Mapping[str, str], settings: ApplicationSizing, jobs: Jobs) -> TaskKey:
    """Whose a series of the answer is."""
    return TaskKey(*(labels.get(each, "") for each in _task_labels(settings, jobs.label)))


@frozen
class _Scope:
    """The series of the tasks that are asked for."""

    settings: ApplicationSizing
    of: TaskKey | Jobs
    window: float = STEP

    @property
    def by(self) -> str:
        if isinstance(self.of, Jobs):
            return f" by ({', '.join(_task_labels(self.settings, self.of.label))}) "
        return ""

    def busiest(self, allocations: str) -> str:
        return f"max{self.by}({allocations})"

    def over(self, statistic: str, metric: str) -> str:
        """A series for each allocation."""
        every = [*job_labels(self.settings), PARENT]
        return " or ".join(
            f"{statistic}_over_time({metric}{{{self._matchers(label)}}}[{self.window:.0f}s])"
            for label in ([self.of.label] if isinstance(self.of, Jobs) else every)
        )

    def _matchers(self, job_label: str) -> str:
        settings, of = self.settings, self.of
        if isinstance(of, Jobs):
            names = "|".join(re.sub(r"[][\\.+*?()|{}^$]", r"\\\g<0>", each) for each in of.names)
            found = [f"{settings.namespace_label}={_quoted(of.namespace)}"]
            found.append(f"{job_label}=~{_quoted(names)}")
        else:
            pairs = zip(_task_labels(settings, job_label), of, strict=True)
            found = [f"{label}={_quoted(value)}" for label, value in pairs]
        # A label names the job only where there is no better one: `job` may be the scrape's.
        ranked = [PARENT, *job_labels(settings)]
        return ",".join([*found, *(f'{each}=""' for each in ranked[: ranked.index(job_label)])])


def _task_labels(settings: ApplicationSizing, job_label: str) -> tuple[str, str, str, str]:
    return settings.namespace_label, job_label, settings.group_label, settings.task_label


def _quoted(text: str) -> str:
    """PromQL has all of JSON's escapes, but for surrogate pairs."""
    return json.dumps(text, ensure_ascii=False)
