"""Views as JSON. This is the one way out, so it is where secrets are masked."""

from functools import partial
from typing import Any

import attrs

from autoscaler.events.redaction import Redact
from autoscaler.tasks.time_slices import mapped

# Ours alone, and programs compare them.
_FIXED = ("id", "source", "state", "severity", "vote", "stage", "kind", "only", "role", "version")
_OF_SIZES = ("resource", "unit", "confidence")
# `pause` writes to the variable that these name, so a mask would send it astray.
# Commands find a policy by its name, which a tenant's header may well repeat.
_UNMASKED = {*_FIXED, *_OF_SIZES, "fate", "name", "pause_namespace", "pause_path", "pause_key"}


def as_json(view: object, redact: Redact, policy_id: str | None = None) -> Any:
    if isinstance(view, str):
        return redact(view, policy_id)
    if isinstance(view, tuple):
        return [as_json(each, redact, policy_id) for each in view]
    if not attrs.has(type(view)):
        return view
    policy_id = getattr(view, "id", policy_id)
    values = attrs.asdict(view, recurse=False)  # type: ignore[arg-type]
    return {k: v if k in _UNMASKED else as_json(v, redact, policy_id) for k, v in values.items()}


async def reply_as_json(reply: Any, redact: Redact) -> dict[str, Any]:
    """The same, while policies run between the parts of its lists."""
    encode, encoded = partial(as_json, redact=redact), {}
    for key, value in attrs.asdict(reply, recurse=False).items():
        encoded[key] = await mapped(value, encode) if isinstance(value, tuple) else encode(value)
    return encoded
