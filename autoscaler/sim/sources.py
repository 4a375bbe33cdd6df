"""The simulated metric sources: Prometheus, and allocations' stats for nomad-apm."""

import functools
import math
from collections.abc import Iterable, Mapping
from functools import partial

from autoscaler.sim.calls import Call
from autoscaler.sim.nomad.job_views import cpu_of, task_state
from autoscaler.sim.nomad.jobs import Json, SimAllocation, task_name
from autoscaler.sim.nomad.server import NO_STATS
from autoscaler.sim.scenario.model import Fault, MetricSpec
from autoscaler.sim.service import LiveService
from autoscaler.sim.usage_source import UsageSource
from autoscaler.sim.wire import Request, Response, reply
from autoscaler.sources.prometheus.promql import sample_times

_MAX_POINTS = 11_000
_LOOKBACK = 300.0
_TOO_MANY = '{"status":"error","errorType":"bad_data","error":"exceeded maximum resolution"}'
_STORE_IS_DOWN = ',"warnings":["a simulated store is down"]'


class SimPrometheus:
    """A simulated Prometheus. It evaluates no PromQL: the scenario says what a query measures."""

    def __init__(self, services: Iterable[LiveService], usage: UsageSource, start: float) -> None:
        self._start, self.usage = start, usage
        self.answers = {
            query: (service, metric)
            for service in services
            for metric in service.spec.metrics
            for query in metric.queries
        }
        self._sample_times = {sample_times(query): each for query, each in self.answers.items()}

    def service_of(self, query: str) -> LiveService | None:
        if use := self.usage.about(query):
            return use.service
        answer = self.answers.get(query) or self._sample_times.get(query)
        return answer[0] if answer else None

    def answer(self, request: Request, call: Call, spoil: Fault | None) -> Response:
        """It notes in `call` what the answer has that could excuse a scale-in."""
        form, kind = request.form, spoil.kind if spoil else ""
        instant = request.path.endswith("/query")
        first, last = (float(form["time" if instant else key]) for key in ("start", "end"))
        step = float(form.get("step", 1))
        if (last - first) / step > _MAX_POINTS:
            return reply(400, _TOO_MANY)
        points = self._points(form["query"], first, last, step, spoil)
        series = f'"value":{points}' if instant else f'"values":[{points}]'
        result = f'{{"metric":{{}},{series}}}' if points else ""
        data = f'{{"resultType":"{"vector" if instant else "matrix"}","result":[{result}]}}'
        body = f'{{"status":"success","data":{data}{_STORE_IS_DOWN * (kind == "partial")}}}'
        if points and kind in ("", "stale"):
            call.has_data = is_of_a_tick(form)
            if form["query"] in self.usage.of_use:
                ends = points.split("],[", 1)[0], points.rsplit("],[", 1)[-1]
                call.samples = _time_of(ends[0]), _time_of(ends[1])
        return reply(200, body)

    def _points(
        self, query: str, first: float, last: float, step: float, spoil: Fault | None
    ) -> str:
        if (answer := self.answers.get(query) or self._sample_times.get(query)) is None:
            of_a_task = self.usage.points(query, first, last, spoil)
            return ",".join(f'[{time:.3f},"{each}"]' for time, each in of_a_task)
        service, metric = answer
        value = partial(self._value, service, metric, spoil, query not in self.answers)
        if step != 1:
            # It begins with the run: a week of the first moment's load would teach false calm.
            skipped = max(math.ceil((self._start - first) / step), 0)
            steps = range(skipped, math.floor((last - first + 0.001) / step) + 1)
            times = (first + index * step for index in steps)
            found = ((time, value(time - self._start)) for time in times)
            return ",".join(f'[{time:.3f},"{each}"]' for time, each in found if each is not None)
        # A point a second, made in runs, since a sample repeats until the next is taken.
        whole, fraction = f"{first:.3f}".split(".")
        second, end, runs = int(whole), int(whole) + round(last - first) + 1, []
        while second < end:
            time = second + int(fraction) / 1000 - self._start
            repeats = math.ceil(metric.interval - (time - metric.delay) % metric.interval)
            until = min(second + max(repeats, 1), end)
            if (each := value(time)) is not None:
                runs.append(_run(second, until, fraction, each))
            second = until
        return ",".join(runs)

    def _value(
        self,
        service: LiveService,
        metric: MetricSpec,
        spoil: Fault | None,
        dates: bool,
        time: float,
    ) -> float | str | None:
        """With `dates`, when the sample was taken."""
        kind = spoil.kind if spoil else ""
        if spoil and kind == "stale":
            if time > spoil.at + _LOOKBACK:
                return None
            time = min(time, spoil.at)
        if (value := service.sample(metric, time)) is None:
            return None
        if dates:
            return self._start + metric.taken(time)
        if kind == "empty":
            return None
        return "NaN" if kind == "nan" else value / 2 if kind == "partial" else value


def _time_of(point: str) -> float:
    return float(point.lstrip("[").partition(",")[0])


def is_of_a_tick(form: Mapping[str, str]) -> bool:
    """Whether it has all the points that fit, unlike the history that a strategy learns from."""
    step = float(form.get("step", 1))
    return step == 1 or float(form["end"]) - float(form["start"]) > (step - 1) * _MAX_POINTS - step


@functools.lru_cache(maxsize=256, typed=True)
def _run(first: int, until: int, fraction: str, value: float | str) -> str:
    tail = f'.{fraction},"{value}"]'
    return "[" + f"{tail},[".join(map(str, range(first, until))) + tail


def allocation_stats(
    service: LiveService, allocation: SimAllocation, time: float, now: float
) -> Json:
    values: dict[str, float] = {}
    for metric in service.spec.metrics:
        for operation, name in metric.stats:
            if (value := service.sample(metric, time)) is None:
                return NO_STATS
            values[name] = value / (max(service.running, 1) if operation == "sum" else 1)
    running = [t for t in allocation.spec["Tasks"] if task_state(allocation, t) == "running"]
    if allocation.started is None or not running:
        return NO_STATS
    if (warmup := service.spec.warmup) and now - allocation.started < warmup.lasts:
        values |= {name: warmup.cpu for name in values if name.startswith("cpu")}
    timestamp = round(now * 1e9)
    usages = {task_name(task): _usage(values, [task], 1 / len(running)) for task in running}
    return {
        "ResourceUsage": _usage(values, running, 1),
        "Tasks": {
            name: {"ResourceUsage": usage, "Timestamp": timestamp} for name, usage in usages.items()
        },
        "Timestamp": timestamp,
    }


def _usage(values: dict[str, float], tasks: list[Json], share: float) -> Json:
    """`share` is these tasks' part of what is not measured against their own size."""
    cpu: Json = {}
    memory: Json = {}
    for name, value in values.items():
        if name == "cpu":
            cpu["Percent"] = value * share
        elif name == "cpu-allocated":
            cpu["TotalTicks"] = value / 100 * sum(map(cpu_of, tasks))
        else:
            percent = 2**20 / 100 * sum(task["Resources"]["MemoryMB"] for task in tasks)
            # No process uses no memory, and the agent takes 0 for missing data.
            memory["Usage"] = max(round(value * (share if name == "memory" else percent)), 1)
    return {"CpuStats": cpu, "MemoryStats": memory}
