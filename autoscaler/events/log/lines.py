"""The log line for each event."""

from typing import Any

import structlog

from autoscaler.decide.action_meta import EVIDENCE
from autoscaler.decide.pause import Pin
from autoscaler.events import wording
from autoscaler.runtime import events
from autoscaler.runtime.events import AgentEvent, DrainStage
from autoscaler.text.moments import utc_minute

log = structlog.get_logger(module="runtime")

_WITH_NUMBERS = (
    *(events.Decided, events.Scaled, events.ScaleFailed, events.ScaleReadBack),
    *(events.ScaledByOthers, events.PolicyStarted),
)
_DRAINS = {
    DrainStage.BEGAN: ("info", "draining a node"),
    DrainStage.FORCED: ("info", "forced a drain at its deadline"),
    DrainStage.DEADLINE_LIFTED: ("info", "took the deadline off a drain"),
    DrainStage.GAVE_UP_WAITING: (
        "warning",
        "no longer waiting for allocations that outlast the drain",
    ),
    DrainStage.PUT_BACK: ("warning", "put a node back"),
    DrainStage.TERMINATED: ("info", "terminated a node's instance"),
    DrainStage.PURGED: ("info", "purged a node"),
}


def write_line(event: AgentEvent) -> None:
    """The task's log context adds the policy's name and ID."""

    def write(level: str, message: str, /, **fields: object) -> None:
        if isinstance(event, _WITH_NUMBERS) and (unit := wording.unit_of(event.policy)):
            fields["unit"] = unit
        getattr(log, level)(message, event_name=event.name, **fields)

    match event:
        case events.Decided(decision=decision):
            status = decision.status
            counts = {"desired": status.desired, "running": status.running} if status else {}
            if status and event.policy.resource:
                counts = {"reserved": status.desired}
            outcome, reason = decision.hold or "scale", wording.reason_of(decision)
            write("debug", "evaluated", outcome=outcome, reason=reason, **counts)
        case events.ConditionRaised():
            level, repeats = "debug" if event.is_repeat else event.level, event.repeats or None
            write(level, event.message, error=event.cause, **event.details, repeats=repeats)
        case events.ConditionCleared():
            write("info", "recovered", was=event.message, **event.details)
        case events.Scaled(action=action):
            move = _move(action.basis.desired, action.count)
            evidence = {name: action.meta.get(key) for name, key in EVIDENCE.items()}
            reason = wording.reason_of(event.decision)
            write("info", wording.message_of(event), **move, reason=reason, **evidence)
        case events.ScaleBlocked(is_repeat=False):
            write("info", "scaling has to wait", reason=event.reason)
        case events.ScaleReadBack():
            write("info", "read back an unanswered write", landed=event.landed, desired=event.count)
        case events.ScaledByOthers(shadow=True):
            move = _move(event.before, event.count) | {"wanted": event.wanted}
            write("info", "shadow: someone else scaled", **move, reason=event.reason)
        case events.DrainAdvanced(stage=DrainStage.WRITTEN_OFF):
            message = f"terminated an instance that {event.reason}"
            write("warning", message, module="pool", instance=event.instance)
        case events.DrainAdvanced():
            subject = {"node": event.node, "instance": event.instance, "reason": event.reason}
            level, message = _DRAINS[event.stage]
            write(level, message, module="pool", **subject, **event.details)
        case events.PolicyStarted(policy=policy):
            message = "policy updated" if event.is_update else "policy started"
            limits = {"min": policy.min, "max": wording.max_of(policy)}
            write("info", message, source=policy.origin, **limits)
        case events.PolicyStopped(policy=policy):
            write("info", "policy stopped", policy=policy.name, policy_id=policy.id)
        case events.OrderChanged(order=order):
            begins = utc_minute(order.since) if isinstance(order, Pin) else None
            write(
                "info",
                str(order or "resumed"),
                module="pause",
                variable=event.variable,
                begins=begins,
            )
        case events.ShadowUnfollowed():
            write("info", "shadow: nobody else scaled", reason=event.reason)
        case events.LeaseChanged():
            write(event.level, event.message, module="ha", **event.details)
        case events.ConfigReloaded():
            write("info", "reloaded", module="agent")
        case events.ConfigRefused():
            for each in event.errors:
                message = "reload failed; the previous config is still in use"
                write("error", message, module="agent", error=each.message, at=str(each.place))


def describe_drain(event: events.DrainAdvanced) -> str:
    """That line as one text, for the decision log."""
    if event.stage is DrainStage.WRITTEN_OFF:
        return f"terminated the instance {event.instance}, which {event.reason}"
    subject = " on ".join(filter(None, (event.node, event.instance)))
    return ": ".join(filter(None, (_DRAINS[event.stage][1], subject, event.reason)))


def _move(before: int | None, count: int) -> dict[str, Any]:
    return {"from": before, "to": count}
