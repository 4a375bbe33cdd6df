"""Reads a list of Nomad's whole, although its page tokens cannot be trusted.

A token names the first item of the next page, as in "<create index>.<ID>". Before 1.10.2 Nomad
looks for it by comparing text, in a list that is sorted by number. So "100.x" leads back to "99.y"
for ever, and if "99.y" has gone meanwhile, its token skips "100.x" and all that follow. In every
version, a page that does begin with the item named is right.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from autoscaler.net.http import Reply
from autoscaler.sdk import PluginError
from autoscaler.tasks import time_slices

T = TypeVar("T")
Get = Callable[[Mapping[str, str]], Awaitable[Reply]]
"""Asks for the list, with these further parameters."""

PAGE = 5000


async def read_list(get: Get, convert: Callable[[Any], T], path: str) -> list[T]:
    """Each item that exists throughout the call, once. Never a part of the list."""
    if (found := await _in_pages(get, convert, path)) is not None:
        return found
    # One reply is one snapshot. It is the second choice only because it may be too large.
    items, token = _page(await get({}), path)
    if token:
        raise PluginError(f"Nomad sent only a part of {path} when asked for all of it")
    return await time_slices.mapped(items, convert)


async def _in_pages(get: Get, convert: Callable[[Any], T], path: str) -> list[T] | None:
    """None if the pages do not join up."""
    found: list[T] = []
    followed: set[str] = set()
    params = {"per_page": str(PAGE)}
    while True:
        items, token = _page(await get(params), path)
        if followed and not (items and params["next_token"] in _tokens_for(items[0])):
            return None
        # A full page with no token may have come through a proxy that drops the header.
        if token in followed or (not token and len(items) == PAGE):
            return None
        found += await time_slices.mapped(items, convert)
        if not token:
            return found
        followed.add(token)
        params = params | {"next_token": token}


def _page(reply: Reply, path: str) -> tuple[list[Any], str]:
    if not isinstance(items := reply.json(), list):
        raise PluginError(f"Nomad's reply to {path} is not a list")
    return items, reply.headers.get("x-nomad-nexttoken", "")


def _tokens_for(item: object) -> tuple[object, ...]:
    """As a node, as an allocation or an evaluation, and as a job."""
    if not isinstance(item, dict):
        return ()
    name = item.get("ID")
    return name, f"{item.get('CreateIndex')}.{name}", f"{item.get('Namespace')}.{name}"
