"""All that is learned of one check: it takes loads at any times, and steps evenly through them."""

import math

from autoscaler.decide.adaptive.forecast import Forecaster
from autoscaler.decide.adaptive.outliers import OutlierFilter, Sample
from autoscaler.decide.adaptive.plan import CapacityPlan
from autoscaler.decide.adaptive.startup import Startup

LONGEST_STARTUP = 3600.0
_SHORTEST_STEP = 60.0
_LONGEST_GAP_FILLED = 10
_MOST_INSTANCES = 1e6


class _Learner:
    """The forecaster and the plan that follows it: all that a wild sample could spoil."""

    def __init__(self, budget: float, step: float) -> None:
        self.forecaster, self.plan = Forecaster(step), CapacityPlan(budget, step)
        self.expected = 0.0
        """The load that was last forecast, in instances."""
        self._next_step = 0

    def learn(self, sample: Sample, lead: int) -> None:
        forecaster, (step, load) = self.forecaster, sample
        if step != self._next_step:
            forecaster.skip()
        forecast = forecaster.advance(step, load, lead + 1)
        self.expected, self._next_step = forecast.level**2, step + 1
        if forecaster.has_enough:
            self.plan.advance(load, forecast, forecaster.usual_error, lead)
        else:
            self.plan.follow(load)


class Model:
    """What one `adaptive` check knows of its load, and the count that it wants."""

    def __init__(self, capacity: float, budget: float, startup: Startup, interval: float) -> None:
        """`budget` is the share of the time that may be short."""
        self.step = max(interval, _SHORTEST_STEP)
        self.startup = startup
        self.steps = 0
        """How many steps it has learned from."""
        self.time = -math.inf
        """The time of the last load that it learned from."""
        self._capacity, self._load = capacity, 0.0
        self._learner = _Learner(budget, self.step)
        self._outliers: OutlierFilter[_Learner] = OutlierFilter(budget)

    @property
    def forecast(self) -> float:
        """The load that it expects `ahead` seconds after `time`."""
        return self._learner.expected * self._capacity

    @property
    def count(self) -> int | None:
        """What it wants, or None until it has seen enough."""
        return self._learner.plan.count if self._learner.forecaster.has_enough else None

    @property
    def lead(self) -> int:
        return int(min(self.startup.seconds, LONGEST_STARTUP) // self.step)

    @property
    def ahead(self) -> float:
        """The first step that an instance ordered now serves in full."""
        return (self.lead + 1) * self.step

    def in_instances(self, load: float) -> float:
        return max(0.0, min(load / self._capacity, _MOST_INSTANCES))

    def observe(self, time: float, load: float) -> None:
        """Only the first load of each step counts, so asking again changes nothing."""
        if not (math.isfinite(time) and math.isfinite(load)):
            return
        step = int(time // self.step)
        passed = step - int(self.time // self.step) if self.steps else 1
        if passed in (-1, 0):
            return
        if 0 < passed <= _LONGEST_GAP_FILLED:
            for missed in range(step - passed + 1, step):
                self._advance(missed)
        self.time, self._load = time, self.in_instances(load)
        self._advance(step)

    def _advance(self, step: int) -> None:
        self.steps += 1
        samples = [Sample(step, self._load)]
        if rewind := self._outliers.observe(samples[0], self._learner):
            self._learner, samples = rewind
        for sample in samples:
            self._learner.learn(sample, self.lead)
