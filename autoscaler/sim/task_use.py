"""What a task uses in a run, what is measured of that, and when it is killed."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import trio

from autoscaler.decide.sizing.values import STEP, Resource, TaskKey
from autoscaler.sim.nomad.job_views import cpu_of, task_state
from autoscaler.sim.nomad.jobs import Json, SimAllocation, task_named
from autoscaler.sim.nomad.state import State
from autoscaler.sim.scenario.jobs import USES, group_in
from autoscaler.sim.scenario.model import Scenario, SizeKey, TaskSpec, resource_name
from autoscaler.sim.service import LiveService

MEASURED_EVERY = 60.0
_KILLED_AFTER = 1.0


class Reading(NamedTuple):
    """Of the task's busiest allocation, in MHz or MB."""

    use: float
    reserved: int


def reserved_by(task: Json, resource: Resource) -> int:
    return cpu_of(task) if resource is Resource.CPU else int(task["Resources"]["MemoryMB"])


def limit_of(task: Json, resource: Resource) -> float:
    asked = task["Resources"]
    if resource is Resource.CPU:
        is_hard = asked.get("Cores") or task.get("Config", {}).get("cpu_hard_limit")
        return cpu_of(task) if is_hard else math.inf
    limit = asked.get("MemoryMaxMB") or asked["MemoryMB"]
    return math.inf if limit < 0 else float(limit)


class LiveUse:
    """One task's use of one resource."""

    def __init__(
        self,
        service: LiveService,
        task: TaskSpec,
        resource: Resource,
        scenario: Scenario,
        state: State,
        seed: int,
    ) -> None:
        self.service, self.spec, self.resource = service, task.uses[resource], resource
        self.task = TaskKey(*service.spec.key, task.name)
        self.key: SizeKey = self.task, resource
        self.name = f"{service.spec.name}/{task.name} {resource_name(resource)}"
        self.on_measured: Callable[[float | None], None] = lambda wanted: None
        """Given what the busiest allocation would use if it had no limit. None if none runs."""
        self.on_killed: Callable[[SimAllocation], None] = lambda allocation: None
        self._history, self._start, self._state = task.history, scenario.start, state
        self._seed = f"{seed}/{self.name}"
        group = group_in(scenario.setup.jobs, service.spec.key) or {}
        self._at_first = task_named(group, task.name) or {}
        settings = (each.config.dynamic_application_sizing for each in scenario.setups)
        self._steps_kept = int(max(each.metrics_preload_threshold for each in settings) / STEP) + 9
        self._steps: dict[int, list[Reading]] = {}
        """The run's own readings, by the number of the step that they fall in."""
        self._past: dict[int, Reading | None] = {}

    @property
    def reserved(self) -> int:
        """As the job has it now. 0 if a release has taken the task away."""
        task = task_named(self._state.group(self.task[:3]).spec, self.task.task)
        return reserved_by(task, self.resource) if task else 0

    def limit(self, allocation: SimAllocation) -> float:
        return limit_of(self._task_in(allocation), self.resource)

    def measure_forever(self) -> None:
        self._measure()
        wait = MEASURED_EVERY - round(self._state.now() % MEASURED_EVERY, 3) % MEASURED_EVERY
        self._state.timers.after(wait, self.measure_forever)

    def started(self, allocation: SimAllocation) -> None:
        """A start-up peak kills, however short it is, and whether or not it is measured."""

        def check() -> None:
            if self._is_running(allocation):
                self._kill_if_over(allocation, self._wanted(allocation, self._level_now()))

        if self.resource is Resource.MEMORY:
            self._state.timers.after(min(self.spec.startup_lasts / 2 or 1, _KILLED_AFTER), check)

    def step(self, end: float) -> Reading | None:
        """The mean of CPU or the peak of memory, over the step that ends at that Unix time."""
        number = math.ceil(end / STEP)
        if number * STEP >= self._start:
            return self._summed([*self._before_the_run(number), *self._steps.get(number, ())])
        if number not in self._past:
            self._past[number] = self._summed(list(self._before_the_run(number)))
        return self._past[number]

    def _summed(self, readings: list[Reading]) -> Reading | None:
        if not readings:
            return None
        uses, sizes = zip(*readings, strict=True)
        use = sum(uses) / len(uses) if self.resource is Resource.CPU else max(uses)
        return Reading(round(use, 3), max(sizes))

    def _before_the_run(self, step: int) -> Iterator[Reading]:
        task, service = self._at_first, self.service
        size, limit = reserved_by(task, self.resource), limit_of(task, self.resource)
        for back in range(int(STEP / MEASURED_EVERY)):
            time = step * STEP - back * MEASURED_EVERY - self._start
            if -self._history <= time < 0 and service.spec.count:
                yield Reading(min(self._level(time, service.spec.count), limit), size)

    def _measure(self) -> None:
        group, level = self._state.group(self.task[:3]), self._level_now()
        running = filter(self._is_running, (*group.allocations, *group.canaries))
        wanted = {each: self._wanted(each, level) for each in running}
        self.on_measured(max(wanted.values(), default=None))
        if not wanted:
            return
        use = max(min(value, self.limit(each)) for each, value in wanted.items())
        size = max(reserved_by(self._task_in(each), self.resource) for each in wanted)
        step = math.ceil(round(self._state.now()) / STEP)
        self._steps.setdefault(step, []).append(Reading(use, size))
        if len(self._steps) > self._steps_kept:
            del self._steps[next(iter(self._steps))]
        for allocation, value in wanted.items():
            self._kill_if_over(allocation, value)

    def _kill_if_over(self, allocation: SimAllocation, wanted: float) -> None:
        is_over = self.resource is Resource.MEMORY and wanted > self.limit(allocation)
        # An earlier kill may have failed the deployment, and so stopped this one.
        if is_over and self._is_running(allocation):
            self.on_killed(allocation)
            self._state.clients.kill(self._state.jobs[self.task[:2]], allocation, self.task.task)

    def _level_now(self) -> float:
        # Those that should run, or one kill would put its load on the rest and kill them all.
        return self._level(trio.current_time(), max(self.service.running, self.service.desired))

    def _level(self, time: float, instances: int) -> float:
        level = self.spec.shape.with_history(time, self._start, self._seed)
        if self.spec.per_load:
            level += self.spec.per_load * self.service.load_with_history(time) / max(instances, 1)
        return level

    def _wanted(self, allocation: SimAllocation, level: float) -> float:
        assert allocation.started is not None
        starts = self._state.now() - allocation.started < self.spec.startup_lasts
        factor: float = self._task_in(allocation).get(USES, {}).get(self.resource, 1)
        return factor * (level + starts * self.spec.startup_adds)

    def _is_running(self, allocation: SimAllocation) -> bool:
        task = self._task_in(allocation)
        is_up = allocation.live and allocation.serving
        return bool(task) and is_up and task_state(allocation, task) == "running"

    def _task_in(self, allocation: SimAllocation) -> Json:
        return task_named(allocation.spec, self.task.task) or {}
