"""What a webhook is sent."""

from datetime import UTC, datetime

from autoscaler.events.redaction import Redact
from autoscaler.runtime.notices import Notice
from autoscaler.text.escaping import printable

_LONGEST_REASON = 2000


def body(notice: Notice, form: str, agent: str, dropped: int, redact: Redact) -> dict[str, object]:
    policy = notice.policy
    reason = redact(notice.reason, policy.id if policy else None)[:_LONGEST_REASON]
    name = policy.name if policy else agent
    if form == "slack":
        move = "" if notice.count is None else f" from {notice.before} to {notice.count}"
        lost = f" [{dropped} earlier messages were dropped]" if dropped else ""
        text = printable(f"{name}: {notice.message}{move}{f': {reason}' if reason else ''}{lost}")
        # Or a job's name could be a link, or call the whole channel.
        for sign, escape in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("@", "@\u200b")):
            text = text.replace(sign, escape)
        return {"text": text, "mrkdwn": False, "unfurl_links": False}
    return {
        "event": notice.event,
        "time": f"{datetime.fromtimestamp(notice.time, UTC):%Y-%m-%dT%H:%M:%SZ}",
        "agent": agent,
        "message": notice.message,
        "reason": reason,
        "policy": policy
        and {"id": policy.id, "name": name, "source": policy.origin, "dry_run": policy.dry_run},
        "from": notice.before,
        "to": notice.count,
        "dropped": dropped,
    }
