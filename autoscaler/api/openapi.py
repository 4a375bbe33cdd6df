"""The OpenAPI description of the status routes, drawn from the classes that they serve."""

import functools
import typing
from typing import Any

import attrs

from autoscaler import __version__
from autoscaler.api.status.views import SEVERITIES, STATES, One, Page, Search

LONGEST_PAGE = 1000
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


def _some_of(*names: str) -> dict[str, Any]:
    return {"type": "array", "items": {"type": "string", "enum": list(names)}}


PARAMETERS = {
    "q": ("Part of a name or a target, or the start of an ID.", {"type": "string"}),
    "state": ("It repeats, or takes commas.", _some_of(*STATES)),
    "severity": ("It repeats, or takes commas.", _some_of(*SEVERITIES)),
    "source": ("It repeats, or takes commas.", _some_of("nomad", "file")),
    "sort": (
        "Worst first, or by name. Only the second keeps its order from page to page.",
        {"type": "string", "enum": ["trouble", "name"], "default": "trouble"},
    ),
    "offset": ("A page's next_offset.", {"type": "integer", "minimum": 0, "default": 0}),
    "limit": (
        "The most policies on the page.",
        {"type": "integer", "minimum": 1, "maximum": LONGEST_PAGE, "default": Search().limit},
    ),
}


@attrs.frozen
class Error:
    error: str


@functools.cache
def description() -> dict[str, Any]:
    schemas: dict[str, Any] = {}

    def get(name: str, kind: type, parameters: list[Any], failure: tuple[str, str]) -> Any:
        replies = {
            "200": (name, kind),
            "401": ("The agent has an api_token, and this is not it.", Error),
            "403": ("The agent has no api_token, and this is not a loopback request.", Error),
            failure[0]: (failure[1], Error),
        }
        responses = {
            code: {
                "description": text,
                "content": {"application/json": {"schema": _schema(each, schemas)}},
            }
            for code, (text, each) in replies.items()
        }
        return {"get": {"summary": name, "parameters": parameters, "responses": responses}}

    filters = [
        {"name": name, "in": "query", "description": text, "schema": schema}
        for name, (text, schema) in PARAMETERS.items()
    ]
    by_id = [{"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}]
    states = "".join(f"\n- `{state}`: {meaning}" for state, meaning in STATES.items())
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Autoscaler for Nomad: status",
            "version": __version__,
            "description": "Times are Unix seconds. Later releases may add fields and states. "
            f"The states are:\n{states}",
        },
        "paths": {
            "/v1/policies": get("A page of policies.", Page, filters, ("400", "A bad parameter.")),
            "/v1/policies/{id}": get(
                "One policy in depth.", One, by_id, ("404", "No such policy.")
            ),
        },
        "security": [{}, {"token": []}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _schema(kind: Any, schemas: dict[str, Any]) -> dict[str, Any]:
    if kind in _TYPES:
        return {"type": _TYPES[kind]}
    if typing.get_origin(kind) is tuple:
        return {"type": "array", "items": _schema(typing.get_args(kind)[0], schemas)}
    if not attrs.has(kind):
        return {"anyOf": [_schema(each, schemas) for each in typing.get_args(kind)]}
    properties = {
        each.name: _schema(each.type, schemas)
        | ({"description": each.metadata["about"]} if each.metadata else {})
        for each in attrs.fields(kind)
    }
    name = kind.__name__.removesuffix("View")
    schemas[name] = {"type": "object", "properties": properties, "required": list(properties)}
    schemas[name] |= {"description": kind.__doc__} if kind.__doc__ else {}
    return {"$ref": f"#/components/schemas/{name}"}
