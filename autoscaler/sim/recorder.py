import math
from collections.abc import Sequence
from typing import NamedTuple

from autoscaler.sim.expectations import ExpectationCheck
from autoscaler.sim.score import Score
from autoscaler.sim.service import LiveService, instances_for

SAMPLE_EVERY = 5.0
CHART_POINTS = 1500


class RecordedMoment(NamedTuple):
    """One point on a service's chart."""

    time: float
    load: float
    needed: int
    desired: int
    running: int


class Recorder:
    """One service's score and chart, kept in memory that does not grow with the run."""

    def __init__(
        self,
        service: LiveService,
        duration: float,
        checks: Sequence[ExpectationCheck],
        *,
        scored: bool,
    ) -> None:
        """Unless it is `scored`, it passes over the time that no check is about."""
        self.score = Score()
        self.chart: list[RecordedMoment] = []
        """For each slice of the run, the moment at which capacity was tightest."""
        self._service, self._checks, self._duration = service, checks, duration
        self._slice, self._slices, self._time = duration / CHART_POINTS, -1, 0.0
        if not scored:
            self._time = min((check.expectation.start for check in checks), default=duration)

    def advance(self, to: float) -> None:
        """Account for the time up to `to`, over which the counts have not changed."""
        service, to = self._service, min(to, self._duration)
        desired, running = service.desired, service.running
        levels = {"desired": desired, "running": running, **service.levels}
        while (start := self._time) < to:
            sample = math.floor(start / SAMPLE_EVERY) * SAMPLE_EVERY
            self._time = end = min(sample + SAMPLE_EVERY, to)
            load = service.load(sample)
            needed = instances_for(load, service.spec.capacity)
            self.score.add(end - start, needed, desired, running)
            for check in self._checks:
                check.add(start, end, needed, levels)
            if (index := int(start / self._slice)) != self._slices:
                self._slices = index
                self.chart.append(RecordedMoment(start, load, needed, desired, running))
            elif needed - running > self.chart[-1].needed - self.chart[-1].running:
                self.chart[-1] = RecordedMoment(start, load, needed, desired, running)
