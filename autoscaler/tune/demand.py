"""The load, worked out once for all replays, and the score of a replay against it."""

import bisect
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autoscaler.sim.recorder import SAMPLE_EVERY
from autoscaler.sim.score import Score
from autoscaler.sim.service import LiveService, instances_for
from autoscaler.tune.subject import TunedPolicy


class Counts(NamedTuple):
    """They hold from `time` until the next."""

    time: float
    desired: int
    running: int


class Stretch(NamedTuple):
    time: float
    seconds: float
    needed: int
    desired: int
    running: int


class SampledLoad:
    """The instances needed, sampled as the simulator samples them."""

    def __init__(self, subject: TunedPolicy) -> None:
        scenario, spec = subject.scenario, subject.service
        service = LiveService(spec, scenario.start, subject.seed, 0)
        self.loads: dict[float, float] = {}
        """At the times that metrics have been sampled, for the next replay."""
        self._times: list[float] = []
        self._needed: list[int] = []
        for sample in range(math.ceil(scenario.duration / SAMPLE_EVERY)):
            needed = instances_for(service.load(time := sample * SAMPLE_EVERY), spec.capacity)
            if not self._needed or needed != self._needed[-1]:
                self._times.append(time)
                self._needed.append(needed)
        self._times.append(math.inf)

    def stretches(self, counts: Sequence[Counts], start: float, end: float) -> Iterator[Stretch]:
        """The spans in which nothing changes."""
        times, changes = self._times, [*(each.time for each in counts), math.inf]
        need, have = bisect.bisect_right(times, start), bisect.bisect_right(changes, start)
        while start < end:
            until, (_, desired, running) = min(times[need], changes[have], end), counts[have - 1]
            if until > start:
                yield Stretch(start, until - start, self._needed[need - 1], desired, running)
            need, have, start = (
                need + (times[need] == until),
                have + (changes[have] == until),
                until,
            )

    def score(self, counts: Sequence[Counts], start: float, end: float) -> Score:
        score = Score()
        for _, seconds, needed, desired, running in self.stretches(counts, start, end):
            score.add(seconds, needed, desired, running)
        return score

    def steady(self, count: int, end: float) -> list[Stretch]:
        """As if so many always ran."""
        return list(self.stretches([Counts(0, count, count)], 0, end))
