"""The read-only routes that show policies, and the dashboard."""

import functools
import json
from collections.abc import Awaitable, Callable, Collection
from typing import Protocol

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from autoscaler.api import access, openapi, pages
from autoscaler.api.status.encoding import as_json
from autoscaler.api.status.views import SEVERITIES, STATES, One, Page, Search
from autoscaler.config.problems import suggest

Handler = Callable[[Request], Awaitable[Response]]

_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_ASK_FOR_A_TOKEN = {"WWW-Authenticate": "Bearer"}


class StatusService(Protocol):
    """The agent, or the demo, as the status routes see it."""

    @property
    def api_token(self) -> str: ...

    def redact(self, text: str, policy_id: str | None, /) -> str: ...

    async def page(self, search: Search, /) -> Page: ...

    async def one(self, policy_id: str, /) -> One | None: ...


class _BadRequest(Exception):
    pass


def status_handlers(service: StatusService) -> dict[str, Handler]:
    """By path."""

    async def policies(request: Request) -> Response:
        try:
            search = _search(request.query_params)
        except _BadRequest as error:
            return _json({"error": str(error)}, 400)
        return _json(as_json(await service.page(search), service.redact))

    async def policy(request: Request) -> Response:
        if (found := await service.one(request.path_params["id"])) is None:
            return _json({"error": "there is no policy with this ID"}, 404)
        return _json(as_json(found, service.redact))

    async def description(_: Request) -> Response:
        return _json(openapi.description())

    async def dashboard(request: Request) -> Response:
        refused = access.refusal(request, service.api_token)
        if refused and refused[0] != 401:
            return refuse(*refused)
        # A browser cannot send the token for a page. This one holds no data, and asks for it.
        page, headers = _dashboard()
        if refused:
            return HTMLResponse(page, 401, headers | _ASK_FOR_A_TOKEN)
        return HTMLResponse(page, 200, headers)

    return {
        "/v1/policies": guarded(service, policies),
        "/v1/policies/{id:path}": guarded(service, policy),
        "/v1/openapi.json": guarded(service, description),
        "/ui": dashboard,
        "/ui/": dashboard,
    }


def guarded(service: StatusService, handler: Handler) -> Handler:
    """The handler, for those who may see the status."""

    async def guard(request: Request) -> Response:
        if refused := access.refusal(request, service.api_token):
            return refuse(*refused)
        return await handler(request)

    return guard


def refuse(status: int, reason: str) -> Response:
    return _json({"error": reason}, status)


def _search(params: QueryParams) -> Search:
    for name in params:
        if name not in openapi.PARAMETERS:
            raise _BadRequest(f"unknown parameter {name[:40]!r}{suggest(name, openapi.PARAMETERS)}")

    def choices(name: str, known: Collection[str]) -> tuple[str, ...]:
        given = tuple(each for text in params.getlist(name) for each in text.split(",") if each)
        if wrong := [each for each in given if each not in known]:
            raise _BadRequest(f"{name} takes {', '.join(known)}, and not {wrong[0][:40]!r}")
        return given

    def number(name: str, default: int, least: int, most: int) -> int:
        text = params.get(name) or str(default)
        if not (
            text.isascii() and text.isdigit() and len(text) < 12 and least <= int(text) <= most
        ):
            raise _BadRequest(f"{name} must be a whole number from {least} to {most}")
        return int(text)

    return Search(
        text=params.get("q", "").strip(),
        states=choices("state", STATES),
        severities=choices("severity", SEVERITIES),
        sources=choices("source", ("nomad", "file")),
        by_name="name" in choices("sort", ("trouble", "name")),
        offset=number("offset", 0, 0, 10**9),
        limit=number("limit", Search().limit, 1, openapi.LONGEST_PAGE),
    )


def _json(content: object, status: int = 200) -> Response:
    headers = _HEADERS | (_ASK_FOR_A_TOKEN if status == 401 else {})
    return Response(json.dumps(content, separators=(",", ":")), status, headers, "application/json")


@functools.cache
def _dashboard() -> tuple[str, dict[str, str]]:
    style = pages.asset("page.css", "dashboard.css")
    script = pages.asset("chart.js", "dashboard.js", "list.js", "policy.js") + "start();\n"
    page = pages.asset("dashboard.html") + f"<style>{style}</style>\n<script>{script}</script>\n"
    allowed = "connect-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'"
    policy = f"{pages.security_policy(style, script)}; {allowed}"
    return page, _HEADERS | {"Content-Security-Policy": policy}
