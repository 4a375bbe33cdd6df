import json
from collections.abc import Callable

import trio
from attrs import define, field, frozen

from autoscaler.sim.calls import Scaling, Watcher
from autoscaler.sim.resizes import Resizing
from autoscaler.sim.scenario.model import Fault
from autoscaler.sim.task_use import LiveUse
from autoscaler.text.duration import format_duration

_MAX_VIOLATIONS = 20
_NOTABLE = ('"@event": "condition.cleared"', '"@module": "pool"', '"@module": "ha"')
_NOT_SHOWN = ("policy_id", "repeats")
# So that a crash loop, or advice that wavers, does not fill the timeline.
_KILLS_TOLD_EVERY = 600.0
_ADVICE_MOVES_BY = 0.1


@frozen
class SizeChange:
    """What an entry says of one resource of one task."""

    name: str
    unit: str
    before: int
    after: int | None = None


@frozen
class TimelineEntry:
    """One thing that happened in a run."""

    kind: str
    """action, advice, kill, event, fault, log or violation."""
    text: str
    scaling: Scaling | None = None
    invariant: str | None = None
    size: SizeChange | None = None
    time: float = field(factory=trio.current_time)


@define
class Timeline(Watcher):
    """What happens in a run, in order. It passes entries on, and keeps only the violations."""

    emit: Callable[[TimelineEntry], None]
    with_logs: bool = True
    violations: list[TimelineEntry] = field(factory=list)
    _advice: dict[str, int] = field(factory=dict)
    _killed: dict[tuple[str, int], float] = field(factory=dict)

    def event(self, text: str) -> None:
        self.emit(TimelineEntry("event", text))

    def fault(self, fault: Fault, *, ends: bool) -> None:
        text = f"{describe_fault(fault)} {'ends' if ends else 'begins'}"
        self.emit(TimelineEntry("fault", text))

    def violation(self, invariant: str, text: str) -> None:
        # For each invariant, since one that fails for a whole crowd would hide the others.
        known = [each.text for each in self.violations if each.invariant == invariant]
        if text not in known and len(known) < _MAX_VIOLATIONS:
            self.violations.append(entry := TimelineEntry("violation", text, invariant=invariant))
            self.emit(entry)

    def scaled(self, scaling: Scaling) -> None:
        self.emit(TimelineEntry("action", scaling.reason, scaling))

    def resizing(self, resizing: Resizing) -> None:
        size = SizeChange(resizing.name, resizing.key[1].unit, resizing.before, resizing.after)
        self._advice.pop(resizing.name, None)
        self.emit(TimelineEntry("action", resizing.reason, size=size))

    def advised(self, use: LiveUse, size: int, why_not: str) -> None:
        told = self._advice.get(use.name, 0)
        if why_not and abs(size - told) > _ADVICE_MOVES_BY * told:
            self._advice[use.name] = size
            change = SizeChange(use.name, use.resource.unit, use.reserved, size)
            self.emit(TimelineEntry("advice", why_not, size=change))

    def out_of_memory(self, use: LiveUse, limit: int) -> None:
        key, now = (use.name, limit), trio.current_time()
        if now - self._killed.get(key, -_KILLS_TOLD_EVERY) >= _KILLS_TOLD_EVERY:
            self._killed[key] = now
            size = SizeChange(use.name, use.resource.unit, limit)
            self.emit(TimelineEntry("kill", "a task is killed for want of memory", size=size))

    def logged(self, line: str) -> None:
        if not self.with_logs:
            return
        if '"@level": "info"' in line and not any(each in line for each in _NOTABLE):
            return
        fields = json.loads(line)
        details = (f"{k}={v}" for k, v in fields.items() if k[0] != "@" and k not in _NOT_SHOWN)
        text = f"{fields['@message']}: {', '.join(details)}"
        self.emit(TimelineEntry("log", text))


def describe_fault(fault: Fault) -> str:
    what = {
        "error": f"error {fault.status}",
        "latency": f"latency of {format_duration(fault.delay)}",
    }
    share = "" if fault.rate == 1 else f"{fault.rate:.0%} of "
    whose = "".join(f" of {name}" for name in (fault.plugin, fault.service) if name)
    whose += " and its copies" if fault.copies else ""
    whose += f" by agent {fault.agent}" if fault.agent else ""
    return f"{what.get(fault.kind, fault.kind)} on {share}{fault.on} calls{whose}"
