"""How well each reservation followed its task's use."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import trio
from attrs import Factory, define

from autoscaler.decide.sizing.values import Resource
from autoscaler.sim.calls import Watcher
from autoscaler.sim.expectations import ExpectationCheck, ExpectationChecks
from autoscaler.sim.recorder import CHART_POINTS
from autoscaler.sim.resizes import Resizing
from autoscaler.sim.scenario.model import resource_name
from autoscaler.sim.score import SizeScore
from autoscaler.sim.task_use import LiveUse


class SizedMoment(NamedTuple):
    """One point on a size's chart."""

    time: float
    use: float | None
    reserved: int
    advice: int | None


@define
class SizeRecord:
    """One resource of one task, over a run."""

    service: str
    resource: Resource
    score: SizeScore
    chart: list[SizedMoment]
    """For each slice of the run, the moment at which the least was unused."""
    first: int = 0
    """What it reserved at the start."""
    last: SizedMoment = Factory(lambda: SizedMoment(0.0, None, 0, None))

    def as_json(self) -> dict[str, object]:
        sizes = {"reserved_at_start": self.first, "reserved": self.last.reserved}
        return {
            "unit": self.resource.unit,
            **sizes,
            "advice": self.last.advice,
            **self.score.as_json(),
        }


class SizeRecorder(Watcher):
    """Keeps each size's score and chart, in memory that does not grow with the run."""

    def __init__(self, uses: Iterable[LiveUse], duration: float, checks: ExpectationChecks) -> None:
        self._duration, self._slice = duration, duration / CHART_POINTS
        self.records: dict[str, SizeRecord] = {}
        self._checks: dict[str, Sequence[ExpectationCheck]] = {}
        for use in uses:
            service = use.service.spec.name
            self.records[use.name] = SizeRecord(service, use.resource, SizeScore(), [])
            own = checks.of(service)
            self._checks[use.name] = [c for c in own if c.expectation.task == use.task.task]

    def job_changed(self, use: LiveUse) -> None:
        record = self._advance(use.name)
        record.last = record.last._replace(reserved=use.reserved)
        record.first = record.first or use.reserved

    def measured(self, use: LiveUse, wanted: float | None) -> None:
        record = self._advance(use.name)
        record.last = record.last._replace(use=wanted)

    def advised(self, use: LiveUse, size: int, why_not: str) -> None:
        if size != self.records[use.name].last.advice:
            record = self._advance(use.name)
            record.last = record.last._replace(advice=size)

    def out_of_memory(self, use: LiveUse, limit: int) -> None:
        for score in self._scores(use.name):
            score.kills += 1

    def resizing(self, resizing: Resizing) -> None:
        for score in self._scores(resizing.name) if resizing.name in self.records else ():
            score.resizes += 1
            score.undone += resizing.is_undo

    def finish(self) -> None:
        for name in self.records:
            self._advance(name)

    def _scores(self, name: str) -> list[SizeScore]:
        """Those that count what happens now."""
        label = resource_name(self.records[name].resource)
        current = (check.sizes[label] for check in self._checks[name] if check.is_on())
        return [self.records[name].score, *current]

    def _advance(self, name: str) -> SizeRecord:
        record, now = self.records[name], min(trio.current_time(), self._duration)
        moment, chart = record.last, record.chart
        if now <= moment.time:
            return record
        record.score.add(now - moment.time, moment.use, moment.reserved)
        for check in self._checks[name]:
            check.add_size(resource_name(record.resource), moment.time, now, *moment[1:])
        if not chart or moment.time // self._slice != chart[-1].time // self._slice:
            chart.append(moment)
        elif _unused(moment) < _unused(chart[-1]):
            chart[-1] = moment
        record.last = moment._replace(time=now)
        return record


def _unused(moment: SizedMoment) -> float:
    return moment.reserved - (moment.use or 0)
