"""Checks a scenario's `expect` blocks as the run goes by."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import trio
from attrs import define, field, frozen

from autoscaler.sim.calls import Call, Scaling, Watcher
from autoscaler.sim.nomad.nodes import SimNode
from autoscaler.sim.pool import CloudInstance, LivePool
from autoscaler.sim.scenario.model import Expectation, ExpectedRange
from autoscaler.sim.scenario.timed_blocks import DURATIONS
from autoscaler.sim.score import Score, SizeScore
from autoscaler.sim.wire import Request
from autoscaler.text.duration import format_duration


@frozen
class Verdict:
    """The result of one `expect` block. It passed if it has no failures."""

    name: str
    failures: tuple[str, ...]


@define
class ExpectationCheck:
    """The running measurements for one `expect` block."""

    expectation: Expectation
    sizes: dict[str, SizeScore] = field(factory=lambda: defaultdict(SizeScore))
    """Of its task, by the resource's name."""
    _score: Score = field(factory=Score)
    _ranges: dict[str, tuple[float, float]] = field(factory=dict)
    _was_logged: bool = False
    _counts: Counter[str] = field(factory=Counter)

    def add(self, start: float, end: float, needed: int, levels: Mapping[str, int]) -> None:
        if (overlap := self._overlap(start, end)) > 0:
            self._score.add(overlap, needed, levels["desired"], levels["running"])
            self._widen(levels)

    def add_size(
        self, name: str, start: float, end: float, use: float | None, size: int, advice: int | None
    ) -> None:
        if (overlap := self._overlap(start, end)) > 0:
            self.sizes[name].add(overlap, use, size)
            self._widen({f"{name} reserved": size, f"{name} advice": advice or size})

    def count(self, what: str) -> None:
        self._counts[what] += self.is_on()

    def logged(self, line: str) -> None:
        if (text := self.expectation.logged) and not self._was_logged and self.is_on():
            self._was_logged = any(text in str(value) for value in json.loads(line).values())

    def verdict(self) -> Verdict:
        failures = [
            failure for wanted in self.expectation.wanted for failure in self._judge(wanted)
        ]
        if self.expectation.logged and not self._was_logged:
            failures.append(f'the agent did not log "{self.expectation.logged}"')
        return Verdict(self.expectation.name, tuple(failures))

    def is_on(self) -> bool:
        return self.expectation.start <= trio.current_time() < self.expectation.end

    def _overlap(self, start: float, end: float) -> float:
        return min(end, self.expectation.end) - max(start, self.expectation.start)

    def _widen(self, levels: Mapping[str, int]) -> None:
        for name, count in levels.items():
            least, most = self._ranges.get(name, (math.inf, -math.inf))
            self._ranges[name] = min(least, count), max(most, count)

    def _judge(self, wanted: ExpectedRange) -> Iterator[str]:
        totals = {
            "time_short": round(self._score.short, 3),
            "instance_hours": round(self._score.instance_seconds / 3600, 6),
        }
        for name, score in self.sizes.items():
            figures = score.as_json().items()
            totals |= {f"{name} {key.removesuffix('_seconds')}": value for key, value in figures}
        total = totals.get(wanted.measure, self._counts[wanted.measure])
        for value in dict.fromkeys(self._ranges.get(wanted.measure, [total])):
            if not wanted.least <= value <= wanted.most:
                shown = (
                    format_duration(value) if wanted.measure.endswith(DURATIONS) else f"{value:g}"
                )
                yield f"{wanted.measure} was {shown}, and must be {wanted.text}"


class ExpectationChecks(Watcher):
    """A run's expectation checks. Each hears only of its own service, as there may be hundreds."""

    def __init__(
        self, expectations: Sequence[Expectation], siblings: Callable[[str], Sequence[str]]
    ) -> None:
        self.all, self._siblings = [ExpectationCheck(each) for each in expectations], siblings
        self._of_logs = [check for check in self.all if check.expectation.logged]
        self._by_service: dict[str, list[ExpectationCheck]] = {}
        for check in self.all:
            self._by_service.setdefault(check.expectation.service, []).append(check)

    def of(self, service: str) -> Sequence[ExpectationCheck]:
        return self._by_service.get(service, ())

    def began(self, call: Call) -> None:
        if call.kind in ("status", "describe") and call.service:
            for name in self._siblings(call.service):
                self._count("status_reads", name)

    def scaled(self, scaling: Scaling) -> None:
        self._count("actions", scaling.service)

    def changing(self, pool: LivePool, node: SimNode, action: str, request: Request) -> None:
        if "autoscaler.aim" in (request.json().get("Meta") or {}) and node.held_by != "agent":
            self._count("drains", pool.spec.name)

    def terminating(self, pool: LivePool, instance: CloudInstance | None, asked: float) -> None:
        self._count("terminations", pool.spec.name)

    def killed(self, pool: LivePool) -> None:
        self._count("killed", pool.spec.name)

    def logged(self, line: str) -> None:
        for check in self._of_logs:
            check.logged(line)

    def _count(self, what: str, service: str) -> None:
        for check in self.of(service):
            check.count(what)
