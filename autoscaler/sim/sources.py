"""The simulated metric sources: Prometheus, and allocations' stats for nomad-apm."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from autoscaler.sim.calls import Call
from autoscaler.sim.nomad.job_views import cpu_of, task_state
from autoscaler.sim.nomad.jobs import Json, SimAllocation, task_name
from autoscaler.sim.nomad.server import NO_STATS
from autoscaler.sim.scenario.model import Fault, MetricSpec
from autoscaler.sim.service import LiveService
from autoscaler.sim.unions import Unions
from autoscaler.sim.usage_source import UsageSource
from autoscaler.sim.wire import Request, Response, reply
from autoscaler.sources.prometheus.promql import sample_times

_MAX_POINTS = 11_000
_LOOKBACK = 300.0
# That of a tick which needs only the newest point. History has a step of a minute or more.
SPARSE_STEP = 10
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
        self._unions = Unions(self.answers)
        self.has_had_a_batch = False

    def calls_in(self, request: Request) -> dict[Call, str]:
        """One for each of its queries, with the labels that its series must get."""
        members = self._unions.members(text := request.form["query"])
        is_a_batch = members[0].query != text
        self.has_had_a_batch |= is_a_batch
        calls = {}
        for place, (query, labels) in enumerate(members):
            call = Call("query", request.time, self._service_of(query), request, query)
            call.place, calls[call] = place if is_a_batch else None, labels
        return calls

    async def answer(
        self, request: Request, calls: Mapping[Call, str], spoilers: Sequence[Fault]
    ) -> Response:
        """It notes in each call what its answer has that could excuse a scale-in."""
        form, instant = request.form, request.path.endswith("/query")
        first, last = (float(form["time" if instant else key]) for key in ("start", "end"))
        step = float(form.get("step", 1))
        if (last - first) / step > _MAX_POINTS:
            return reply(400, _TOO_MANY)
        spoils = [next((f for f in spoilers if f.covers(call.service)), None) for call in calls]
        is_partial, result = any(each and each.kind == "partial" for each in spoils), {}
        for (call, labels), spoil in zip(calls.items(), spoils, strict=True):
            call.is_partial = is_partial
            if not (points := self._points(call.query, first, last, step, spoil)):
                continue
            series = f'"value":{points}' if instant else f'"values":[{points}]'
            result[labels] = f'{{"metric":{labels},{series}}}'
            if not is_partial and (spoil is None or spoil.kind == "stale"):
                call.has_data = is_of_a_tick(form)
                if call.query in self.usage.of_use:
                    ends = points.split("],[", 1)[0], points.rsplit("],[", 1)[-1]
                    call.samples = _time_of(ends[0]), _time_of(ends[1])
        kind = "vector" if instant else "matrix"
        data = f'{{"resultType":"{kind}","result":[{",".join(result.values())}]}}'
        return reply(200, f'{{"status":"success","data":{data}{_STORE_IS_DOWN * is_partial}}}')

    def _service_of(self, query: str) -> str | None:
        if use := self.usage.about(query):
            return use.service.spec.name
        answer = self.answers.get(query) or self._sample_times.get(query)
        return answer[0].spec.name if answer else None

    def _points(
        self, query: str, first: float, last: float, step: float, spoil: Fault | None
    ) -> str:
        if (answer := self.answers.get(query) or self._sample_times.get(query)) is None:
            of_a_task = self.usage.points(query, first, last, spoil)
            return ",".join(f'[{time:.3f},"{each}"]' for time, each in of_a_task)
        service, metric = answer
        value = partial(self._value, service, metric, spoil, query not in self.answers)
        if step not in (1, SPARSE_STEP):
            # It begins with the run: a week of the first moment's load would teach false calm.
            skipped = max(math.ceil((self._start - first) / step), 0)
            steps = range(skipped, math.floor((last - first + 0.001) / step) + 1)
            times = (first + index * step for index in steps)
            found = ((time, value(time - self._start)) for time in times)
            return ",".join(f'[{time:.3f},"{each}"]' for time, each in found if each is not None)
        # A tick's points are made in runs, since a sample repeats until the next is taken.
        (whole, fraction), step = f"{first:.3f}".split("."), int(step)
        second, end, runs = int(whole), int(whole) + round(last - first) + 1, []
        while second < end:
            time = second + int(fraction) / 1000 - self._start
            repeats = math.ceil(metric.interval - (time - metric.delay) % metric.interval)
            until = min(second + math.ceil(max(repeats, 1) / step) * step, end)
            if (each := value(time)) is not None:
                runs.append(_run(range(second, until, step), fraction, each))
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
    """Whether it is sparse or has all the points that fit, unlike a strategy's history."""
    if (step := float(form.get("step", 1))) in (1, SPARSE_STEP):
        return True
    return float(form["end"]) - float(form["start"]) > (step - 1) * _MAX_POINTS - step


@functools.lru_cache(maxsize=256, typed=True)
def _run(seconds: range, fraction: str, value: float | str) -> str:
    tail = f'.{fraction},"{value}"]'
    return "[" + f"{tail},[".join(map(str, seconds)) + tail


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
