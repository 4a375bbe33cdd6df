import json
from collections.abc import Callable

import trio
from attrs import define, field, frozen

from autoscaler.sim.calls import Scaling, Watcher
from autoscaler.sim.scenario.model import Fault
from autoscaler.text.duration import format_duration

_MAX_VIOLATIONS = 20
_NOTABLE = ('"@event": "condition.cleared"', '"@module": "pool"', '"@module": "ha"')
_NOT_SHOWN = ("policy_id", "repeats")


@frozen
class TimelineEntry:
    """One thing that happened in a run."""

    kind: str
    """action, event, fault, log or violation."""
    text: str
    scaling: Scaling | None = None
    invariant: str | None = None
    time: float = field(factory=trio.current_time)


@define
class Timeline(Watcher):
    """What happens in a run, in order. It passes entries on, and keeps only the violations."""

    emit: Callable[[TimelineEntry], None]
    with_logs: bool = True
    violations: list[TimelineEntry] = field(factory=list)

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
