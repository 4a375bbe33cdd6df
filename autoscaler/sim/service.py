import bisect
import math

from autoscaler.sim.scenario.model import MetricSpec, Service

_SAMPLES_KEPT = 1000


def instances_for(load: float, capacity: float) -> int:
    return math.ceil(round(load / capacity, 9))


class LiveService:
    """A service in a run: its load, its instances, and the metrics that follow from both."""

    def __init__(self, spec: Service, start: float, seed: int, horizon: float) -> None:
        """`horizon` is how far back a query can look."""
        self.spec, self.desired, self.running = spec, 0, 0
        self.levels: dict[str, int] = {}
        """Further counts that a scenario may expect something of."""
        self._start, self._seed, self._horizon = start, f"{seed}/{spec.name}", horizon
        self._times, self._running = [-math.inf], [0]
        self._samples: dict[tuple[int, float], float | None] = {}

    def load(self, time: float) -> float:
        return self.spec.load.at(time, self._start, self._seed)

    def load_with_history(self, time: float) -> float:
        return self.spec.load.with_history(time, self._start, self._seed)

    def set_counts(self, time: float, desired: int, running: int) -> None:
        self.desired = desired
        if running == self.running:
            return
        self.running = running
        if time == 0:
            self._running = [running]  # It has been like this for ever.
            return
        self._times.append(time)
        self._running.append(running)
        if old := bisect.bisect_right(self._times, time - self._horizon) - 1:
            del self._times[1 : old + 1], self._running[:old]

    def running_throughout(self, start: float) -> int:
        """How many instances have run ever since, if the newest are the first to be stopped."""
        return min(self._running[bisect.bisect_right(self._times, start) - 1 :])

    def sample(self, metric: MetricSpec, time: float) -> float | None:
        """What the metric shows at `time`: its last sample that has arrived. None for no data."""
        taken = metric.taken(time)
        # Successive queries overlap, and so ask for the same samples.
        if (key := (id(metric), taken)) not in self._samples:
            if len(self._samples) > _SAMPLES_KEPT:
                self._samples.clear()
            self._samples[key] = self._measure(metric, taken)
        return self._samples[key]

    def _measure(self, metric: MetricSpec, taken: float) -> float | None:
        running = self._running[bisect.bisect_left(self._times, taken) - 1]
        value: float
        match metric.measures:
            case "constant":
                value = 1
            case "running":
                value = running
            case "load":
                value = self.load(taken)
            case "needed":
                value = instances_for(self.load(taken), self.spec.capacity)
            case _ if running == 0:
                return None
            case "load_per_instance":
                value = self.load(taken) / running
            case _:
                value = 100 * self.load(taken) / (running * self.spec.capacity)
        return min(value * metric.scale, metric.max)
