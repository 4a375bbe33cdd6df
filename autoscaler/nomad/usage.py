"""What each allocation says of its group's load, and what they come to together. Pure."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

from attrs import evolve, frozen

from autoscaler.config.nomad_query import GroupQuery
from autoscaler.config.problems import suggest
from autoscaler.nomad.allocations import AllocatedResources, Allocation, Stats, TaskStats
from autoscaler.sdk import PluginError, Point, Series
from autoscaler.text.duration import span

# A task has no sample at first, and Nomad reports no CPU use for a busy one's first seconds.
_FIRST_SAMPLE_WITHIN = 15.0
# Between its crashes a task runs, and looks idle.
_RECOVERED_AFTER = 60.0
# Nomad does not take it back when the allocation recovers. A shrink has it judged again.
_VERDICT_LASTS = 300.0
_NO_STATS = "no stats; its client needs telemetry { publish_allocation_metrics = true }"
_COMBINE: Mapping[str, Callable[[Sequence[float]], float]] = {
    "avg": statistics.fmean,
    "max": max,
    "min": min,
    "sum": sum,
}


@frozen(kw_only=True)
class Usage:
    """One allocation's value, and what it leaves out."""

    value: float | None = None
    missing: str = ""
    """Why data is missing, which is a fault."""
    warming: str = ""
    """Why it is still starting, which is not a fault."""

    @property
    def is_set_aside(self) -> bool:
        """It is capacity that is arriving. One that lacks data counts as busy as the rest."""
        return self.value is None and bool(self.warming)


@frozen(kw_only=True)
class UsageQuery:
    """A group query, with the warm-up and the time for which it is asked."""

    asked: GroupQuery
    warmup: float
    now: float
    """By the agent's clock, which judges an age only where no sample gives the client's."""

    def members(self, listed: Iterable[Allocation]) -> tuple[list[Allocation], dict[str, Usage]]:
        """Those that run and are meant to, and by ID those that should and do not."""
        wanted = [
            each
            for each in listed
            if each.task_group == self.asked.group
            and each.desired_status == "run"
            and (each.deployment_status.healthy or not each.deployment_status.canary)
        ]
        running = [each for each in wanted if each.client_status == "running"]
        oldest = min((each.job_version for each in running), default=0)
        absent = {each.id: why for each in wanted if (why := self._absence(each, oldest))}
        return running, absent

    def _absence(self, allocation: Allocation, oldest_version: int) -> Usage | None:
        status = allocation.client_status
        if status in ("running", "complete") or allocation.next_allocation:
            return None
        if status == "pending":
            if down := _first_down(allocation, allocation.task_states):
                return Usage(missing=down)
            # One that never starts takes no load from the rest, and may be withdrawn.
            is_young = abs(self.now - allocation.create_time / 1e9) < self._warmup
            return Usage(warming="it has yet to start") if is_young else None
        # Nomad leaves a failed one marked "run" when a later version has no place for it.
        if status == "failed" and allocation.job_version < oldest_version:
            return None
        return Usage(missing=f"its status is {status[:20]}")

    def needs_resources(self, allocation: Allocation) -> bool:
        """They also say which tasks are main ones, as a lone task must be."""
        return self.asked.metric.endswith("-allocated") or len(allocation.task_states) > 1

    def not_serving(self, allocation: Allocation, given: AllocatedResources) -> Usage | None:
        """Why a running allocation's stats would say nothing of the load."""
        states, task = allocation.task_states, self.asked.task
        if task and task not in states:
            return Usage(missing=f"it has no task {task[:60]!r}{suggest(task, states)}")
        verdict = allocation.deployment_status
        if verdict.healthy is False and self.now - verdict.timestamp.timestamp() < _VERDICT_LASTS:
            return Usage(missing="its deployment found it unhealthy")
        vital = self._vital(allocation, given)
        if any(states[name].state == "pending" for name in vital):
            # A prestart task that keeps failing holds the main ones back.
            down = _first_down(allocation, [*vital, *states])
            return Usage(missing=down) if down else Usage(warming="it has yet to start")
        if down := _first_down(allocation, vital):
            return Usage(missing=down)
        if task and not states[task].is_running:
            return Usage(missing=f"task {task[:60]!r} has finished")
        if not any(states[name].is_running for name in vital if given.is_main(name)):
            return Usage(missing="none of its main tasks runs")
        return None

    def usage(self, allocation: Allocation, given: AllocatedResources, stats: Stats | str) -> Usage:
        """The usage of an allocation that serves. `stats` may be the reason for having none.

        A sidecar that is down or new counts as idle, and the rest of the allocation still counts:
        one that kept crashing would otherwise keep an overloaded service from growing.
        """
        states = allocation.task_states
        vital = [name for name in self._vital(allocation, given) if states[name].is_running]
        asked_about = [self.asked.task] if self.asked.task else list(states)
        counted = [name for name in asked_about if states[name].is_running or states[name].is_down]
        tasks = {
            name: self._of_task(allocation, name, stats) for name in dict.fromkeys(vital + counted)
        }
        gaps = Usage(
            missing=next((each.missing for each in tasks.values() if each.missing), ""),
            warming=next((each.warming for each in tasks.values() if each.warming), ""),
        )
        if any(tasks[name].value is None for name in vital):
            return gaps
        used = sum(tasks[name].value or 0 for name in counted)
        if not self.asked.metric.endswith("-allocated"):
            return evolve(gaps, value=used)
        sizes = [given.tasks[name] for name in counted if name in given.tasks]
        if self.asked.is_about_cpu:
            what, reserved = "cpu", sum(each.cpu.shares for each in sizes)
        else:
            what, reserved = "memory", sum(each.memory.memory_mb for each in sizes)
            used //= 2**20
        if not reserved:
            return evolve(gaps, missing=f"it reserves no {what}")
        return evolve(gaps, value=used * (100 / reserved))

    def _vital(self, allocation: Allocation, given: AllocatedResources) -> list[str]:
        """The tasks that a value depends on. A proxy idles when its service has died."""
        task = self.asked.task
        if task and given.is_main(task):
            return [task]
        return [name for name in allocation.task_states if name == task or given.is_main(name)]

    def _of_task(self, allocation: Allocation, name: str, stats: Stats | str) -> Usage:
        if down := _first_down(allocation, [name]):
            return Usage(missing=down)
        state = allocation.task_states[name]
        started = state.started_at.timestamp()
        sample = TaskStats() if isinstance(stats, str) else stats.tasks.get(name, TaskStats())
        # A sample from before the start is of the run that crashed.
        is_sampled = sample.timestamp > 0 and sample.timestamp / 1e9 >= started
        age = abs((sample.timestamp / 1e9 if is_sampled else self.now) - started)
        usage = self._at_age(name, age, state.restarts, sample if is_sampled else None, stats)
        if state.restarts > 1 and age < _RECOVERED_AFTER:
            # A crash loop must not pass for a start, which raises no warning.
            why = f"has restarted {state.restarts} times, last {span(age)} ago"
            return evolve(usage, missing=f"task {name[:60]!r} {why}")
        return usage

    def _at_age(
        self, name: str, age: float, restarts: int, sample: TaskStats | None, stats: Stats | str
    ) -> Usage:
        if age < self._warmup:
            left = f"{span(self._warmup - age)} of its {span(self._warmup)} warmup left"
            return Usage(warming=f"task {name[:60]!r} has {left}")
        value = self._value(sample) if sample else 0
        if not value and age < _FIRST_SAMPLE_WITHIN:
            return Usage(warming=f"task {name[:60]!r} has only just started")
        if not sample:
            return Usage(missing=stats if isinstance(stats, str) else _NO_STATS)
        # Nothing that runs uses no memory.
        if not (value or self.asked.is_about_cpu):
            return Usage(missing="its driver reports no memory use")
        if restarts and age < _RECOVERED_AFTER:
            return Usage(value=value, warming=f"task {name[:60]!r} restarted {span(age)} ago")
        return Usage(value=value)

    def _value(self, sample: TaskStats) -> float:
        cpu, memory = sample.resource_usage.cpu_stats, sample.resource_usage.memory_stats
        if self.asked.is_about_cpu:
            return cpu.percent if self.asked.metric == "cpu" else cpu.total_ticks
        return memory.usage or memory.rss

    @property
    def _warmup(self) -> float:
        return self.warmup if self.asked.is_about_cpu else 0.0

    def combined(self, running: Mapping[str, Usage], absent: Mapping[str, Usage]) -> list[Series]:
        """Each is by allocation ID."""
        everyone = {**running, **absent}
        missing = _counted("lack data", {key: each.missing for key, each in everyone.items()})
        warming = _counted("are warming up", {key: each.warming for key, each in everyone.items()})
        values = [each.value for each in running.values() if each.value is not None]
        if not values and missing and running:
            raise PluginError(missing)
        if not values:
            return (
                [Series(points=(), missing=warming, warming=True)]
                if warming and not missing
                else []
            )
        series = Series(
            points=(Point(self.now, _COMBINE[self.asked.operation](values)),),
            missing=missing or warming,
            warming=bool(warming and not missing),
            warm_share=1 - sum(each.is_set_aside for each in running.values()) / len(running),
        )
        return [series]


def _first_down(allocation: Allocation, names: Iterable[str]) -> str:
    down = (name for name in names if allocation.task_states[name].is_down)
    return next((f"task {name[:60]!r} is down" for name in down), "")


def _counted(what: str, reasons: Mapping[str, str]) -> str:
    if not (given := [(key, why) for key, why in reasons.items() if why]):
        return ""
    key, why = given[0]
    return f"{len(given)} of {len(reasons)} allocations {what} (allocation {key[:8]}: {why})"
