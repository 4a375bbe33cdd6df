"""Checks a scenario's `expect` blocks as the run goes by."""

import json
import math
from collections.abc import Collection, Iterator

import trio
from attrs import define, field, frozen

from autoscaler.config.duration import format_duration
from autoscaler.sim.calls import Call, Scaling, Watcher
from autoscaler.sim.scenario.model import Expectation, Wanted
from autoscaler.sim.score import Score


@frozen
class Verdict:
    name: str
    failures: tuple[str, ...]


@define
class Watch(Watcher):
    expectation: Expectation
    siblings: Collection[str]
    _score: Score = field(factory=Score)
    _ranges: dict[str, tuple[float, float]] = field(factory=dict)
    _status_reads: int = 0
    _was_logged: bool = False

    def add(self, start: float, end: float, needed: int, desired: int, running: int) -> None:
        overlap = min(end, self.expectation.end) - max(start, self.expectation.start)
        if overlap > 0:
            self._score.add(overlap, needed, desired, running)
            for name, count in (("desired", desired), ("running", running)):
                least, most = self._ranges.get(name, (math.inf, -math.inf))
                self._ranges[name] = min(least, count), max(most, count)

    def began(self, call: Call) -> None:
        self._status_reads += (
            call.kind == "status" and call.service in self.siblings and self._is_on()
        )

    def scaled(self, scaling: Scaling) -> None:
        self._score.actions += scaling.service == self.expectation.service and self._is_on()

    def logged(self, line: str) -> None:
        if (text := self.expectation.logged) and not self._was_logged and self._is_on():
            self._was_logged = any(text in str(value) for value in json.loads(line).values())

    def verdict(self) -> Verdict:
        failures = [
            failure for wanted in self.expectation.wanted for failure in self._judge(wanted)
        ]
        if self.expectation.logged and not self._was_logged:
            failures.append(f'the agent did not log "{self.expectation.logged}"')
        return Verdict(self.expectation.name, tuple(failures))

    def _is_on(self) -> bool:
        return self.expectation.start <= trio.current_time() < self.expectation.end

    def _judge(self, wanted: Wanted) -> Iterator[str]:
        totals = {
            "actions": self._score.actions,
            "status_reads": self._status_reads,
            "time_short": round(self._score.short, 3),
            "instance_hours": round(self._score.instance_seconds / 3600, 6),
        }
        seen = self._ranges.get(wanted.measure) or (totals[wanted.measure],)
        for value in dict.fromkeys(seen):
            if not wanted.least <= value <= wanted.most:
                shown = format_duration(value) if wanted.measure == "time_short" else f"{value:g}"
                yield f"{wanted.measure} was {shown}, and must be {wanted.text}"
