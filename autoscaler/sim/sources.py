"""Answers for the metrics: a simulated Prometheus, and allocations' stats."""

import functools
import math
from collections.abc import Iterable

from autoscaler.sim.service import LiveService
from autoscaler.sim.wire import Request, Response, reply

_MAX_POINTS = 11_000
_TOO_MANY = '{"status":"error","errorType":"bad_data","error":"exceeded maximum resolution"}'


class Prometheus:
    """It does not evaluate PromQL. The scenario says what each query measures."""

    def __init__(self, services: Iterable[LiveService], start: float) -> None:
        self._start = start
        self.answers = {
            query: (service, metric)
            for service in services
            for metric in service.spec.metrics
            for query in metric.queries
        }

    def answer(self, request: Request, *, spoil: str = "") -> tuple[Response, bool]:
        """Also return whether the answer has usable data. `spoil` is "nan" or "empty"."""
        form = request.form
        instant = request.path.endswith("/query")
        first, last = (float(form["time" if instant else key]) for key in ("start", "end"))
        step = float(form.get("step", 1))
        if (last - first) / step > _MAX_POINTS:
            return reply(400, _TOO_MANY), False
        if spoil == "empty" or form["query"] not in self.answers:
            points = ""
        elif step == 1:
            points = self._points(form["query"], first, last, spoil)
        else:
            points = self._history(form["query"], first, last, step, spoil)
        series = f'"value":{points}' if instant else f'"values":[{points}]'
        result = f'{{"metric":{{}},{series}}}' if points else ""
        data = f'{{"resultType":"{"vector" if instant else "matrix"}","result":[{result}]}}'
        # History says nothing of the present, and so excuses no scale-in.
        has_data = bool(points) and not spoil and step == 1
        return reply(200, f'{{"status":"success","data":{data}}}'), has_data

    def _history(self, query: str, first: float, last: float, step: float, spoil: str) -> str:
        """It begins with the run: a week of the first moment's load would teach false calm."""
        service, metric = self.answers[query]
        skipped = max(math.ceil((self._start - first) / step), 0)
        steps = range(skipped, math.floor((last - first + 0.001) / step) + 1)
        return ",".join(
            f'[{time:.3f},"{"NaN" if spoil else value}"]'
            for time in (first + index * step for index in steps)
            if (value := service.sample(metric, time - self._start)) is not None
        )

    def _points(self, query: str, first: float, last: float, spoil: str) -> str:
        """A point a second, made in runs, since a sample repeats until the next is taken."""
        service, metric = self.answers[query]
        whole, fraction = f"{first:.3f}".split(".")
        second, end, runs = int(whole), int(whole) + round(last - first) + 1, []
        while second < end:
            time = second + int(fraction) / 1000 - self._start
            repeats = math.ceil(metric.interval - (time - metric.delay) % metric.interval)
            until = min(second + max(repeats, 1), end)
            if (value := service.sample(metric, time)) is not None:
                runs.append(_run(second, until, fraction, "NaN" if spoil else value))
            second = until
        return ",".join(runs)


@functools.lru_cache(maxsize=256, typed=True)
def _run(first: int, until: int, fraction: str, value: float | str) -> str:
    tail = f'.{fraction},"{value}"]'
    return "[" + f"{tail},[".join(map(str, range(first, until))) + tail
