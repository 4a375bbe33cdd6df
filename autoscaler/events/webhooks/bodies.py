"""What a webhook is sent."""

from datetime import UTC, datetime

from attrs import frozen

from autoscaler.decide.policy import Policy
from autoscaler.events.redaction import Redact
from autoscaler.events.wording import message_of, reason_of, unit_of
from autoscaler.runtime import events
from autoscaler.text.amounts import amount
from autoscaler.text.escaping import printable

_LONGEST_REASON = 2000


@frozen
class Notice:
    """An event that is worth telling someone who is not reading the log."""

    event: str
    """action, failure, stall or recovery, as a webhook's `events` lists them."""
    time: float
    message: str
    reason: str = ""
    policy: Policy | events.Subject | None = None
    before: int | None = None
    count: int | None = None
    alert: str | None = None


def notice_of(event: events.AgentEvent, now: float) -> Notice | None:
    match event:
        case events.Scaled(action=action):
            move = action.basis.desired, action.count
            told = message_of(event), reason_of(event.decision)
            return Notice("action", now, *told, event.policy, *move)
        case events.ScaleFailed(action=action, is_repeat=False):
            move = action.basis.desired, action.count
            return Notice("failure", now, event.message, event.cause, event.policy, *move)
        case events.DrainFailed(is_repeat=False):
            return Notice("failure", now, event.message, event.cause, event.policy)
        case events.AlertFired():
            return Notice(
                "stall", now, event.message, event.cause, event.subject, alert=event.alert
            )
        case events.AlertResolved(is_last=True):
            return Notice("recovery", now, "recovered", policy=event.subject, alert=event.alert)
        case events.ConfigRefused(errors=[error, *_]):
            return Notice("failure", now, "reload failed", f"{error.place}: {error.message}")
        case events.PolicyFileBroke(error=error):
            cause = f"{error.place}: {error.message}"
            return Notice("failure", now, "a policy file has errors", cause)
    return None


def body(notice: Notice, form: str, agent: str, dropped: int, redact: Redact) -> dict[str, object]:
    policy = notice.policy
    reason = redact(notice.reason, policy.id if policy else None)[:_LONGEST_REASON]
    name = policy.name if policy else agent
    unit = unit_of(policy) if isinstance(policy, Policy) else None
    if form == "slack":
        before, count = amount(notice.before, unit), amount(notice.count, unit)
        move = "" if notice.count is None else f" from {before} to {count}"
        lost = f" [{dropped} earlier messages were dropped]" if dropped else ""
        text = printable(f"{name}: {notice.message}{move}{f': {reason}' if reason else ''}{lost}")
        # Or a job's name could be a link, or call the whole channel.
        for sign, escape in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("@", "@\u200b")):
            text = text.replace(sign, escape)
        return {"text": text, "mrkdwn": False, "unfurl_links": False}
    return {
        "event": notice.event,
        **({"alert": notice.alert} if notice.alert else {}),
        "time": f"{datetime.fromtimestamp(notice.time, UTC):%Y-%m-%dT%H:%M:%SZ}",
        "agent": agent,
        "message": notice.message,
        "reason": reason,
        "policy": policy
        and {"id": policy.id, "name": name, "source": policy.origin, "dry_run": policy.dry_run},
        "from": notice.before,
        "to": notice.count,
        **({"unit": unit} if unit else {}),
        "dropped": dropped,
    }
