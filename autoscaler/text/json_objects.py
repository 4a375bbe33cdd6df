import json
from typing import Any


def json_object(text: str | bytes) -> dict[str, Any] | None:
    """None for anything else, JSON or not."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None
