from typing import Any

from attrs import NOTHING, field


def about(text: str, default: object = NOTHING) -> Any:
    """A field of a value that a route serves, with its description for OpenAPI."""
    return field(default=default, metadata={"about": text})
