"""The metrics that follow from events. Durations are measured where the call is made."""

from autoscaler.events.wording import outcome_of
from autoscaler.runtime import events
from autoscaler.runtime.context import Meter


def count_outcome(meter: Meter, event: events.AgentEvent) -> None:
    match event:
        case events.Decided():
            pass  # First, since there is one on every tick.
        case events.Scaled(policy=policy) | events.ScaleFailed(policy=policy) if policy.resource:
            # Apart from the scale calls, whose rate people watch.
            if not event.action.dry_run:
                is_done = isinstance(event, events.Scaled)
                outcome = outcome_of(event.action) if is_done else "failed"
                meter.count("size.resize_count", policy_id=policy.id, outcome=outcome)
        case events.Scaled(shadow=True):
            meter.count("shadow.would_scale_count", policy_id=event.policy.id)
        case events.Scaled(policy=policy) | events.ScaleFailed(policy=policy):
            outcome = "success" if isinstance(event, events.Scaled) else "error"
            labels = {"policy_id": policy.id, "target_name": policy.target}
            meter.count(f"scale.invoke.{outcome}_count", **labels, plugin_name=policy.target)
        case events.ScaleBlocked():
            meter.gauge("policy.blocked_seconds", event.seconds, policy_id=event.policy.id)
        case events.ScaleUnblocked():
            meter.gauge("policy.blocked_seconds", 0, policy_id=event.policy.id)
        case events.ScaledByOthers(wanted=int(wanted)):
            verdict = "agreed" if wanted == event.count else "differed"
            meter.count(f"shadow.{verdict}_count", policy_id=event.policy.id)
        case events.ShadowUnfollowed():
            meter.count("shadow.missed_count", policy_id=event.policy.id)
        case events.PolicyStopped():
            meter.forget(event.policy.id)
