"""The HTTP routes. Health, readiness and metrics are open to all, so they quote no error."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Protocol

import trio
from attrs import asdict, frozen
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from autoscaler.api import access
from autoscaler.api.in_parts import InParts
from autoscaler.api.status_routes import Handler, StatusService, guarded, refuse, status_handlers
from autoscaler.events.metrics.exposition import PROMETHEUS_CONTENT_TYPE, Exposition

# Longer than a reload can take.
HANDLER_DEADLINE = 150.0


@frozen
class Reloaded:
    """The answer to a request for a reload."""

    applied: bool
    errors: Sequence[str]
    """Why it was not applied; or, if it was, what is wrong in the policy files."""


@frozen(kw_only=True)
class Readiness:
    """The body of `/v1/ready`."""

    role: str
    """single, leader or standby."""
    shards: Sequence[int]
    problems: Sequence[str]
    """Why it is not ready. They quote no error, since the route is open to all."""
    warnings: Sequence[str]


class AgentService(Protocol):
    """The agent, as the routes see it."""

    @property
    def stopping(self) -> bool: ...

    @property
    def status(self) -> StatusService: ...

    def exposition(self) -> Exposition: ...

    async def let_ticks_begin(self, until: float) -> None: ...

    def readiness(self) -> Readiness: ...

    async def debug_dump(self) -> str | None:
        """None unless debugging is enabled."""

    async def reload(self) -> Reloaded: ...


def build_app(service: AgentService) -> Starlette:
    async def health(_: Request) -> Response:
        return _unavailable() if service.stopping else Response()

    async def ready(_: Request) -> Response:
        state = service.readiness()
        body = {"ready": not state.problems, **asdict(state)}
        return JSONResponse(body, 503 if state.problems else 200)

    async def tasks(_: Request) -> Response:
        if (text := await service.debug_dump()) is None:
            raise HTTPException(404)
        return _text(text, 200)

    async def metrics(request: Request) -> Response:
        exposition = service.exposition()
        in_parts = partial(InParts, service.let_ticks_begin, HANDLER_DEADLINE)
        if request.query_params.get("format") != "prometheus":
            return in_parts(exposition.as_json(), "application/json")
        if not exposition.settings.prometheus_metrics:
            return PlainTextResponse("Prometheus is not enabled", 415)
        return in_parts(exposition.as_prometheus(), PROMETHEUS_CONTENT_TYPE)

    async def reload(request: Request) -> Response:
        token = service.status.api_token
        stranger = None if access.is_local(request) else access.refusal(request, token)
        if stranger and token:
            return refuse(*stranger)
        if service.stopping:
            return _unavailable()
        result = await service.reload()
        lines = "".join(f"{error}\n" for error in result.errors)
        if stranger and lines:
            lines = "There are errors; see the agent's log.\n"
        if result.applied:
            return _text(lines, 200)
        return _text(f"Reload failed; the previous config is still in use.\n{lines}", 500)

    return _app(
        status_handlers(service.status),
        [
            _route("/v1/health", health, "GET"),
            _route("/v1/ready", ready, "GET"),
            _route("/debug/tasks", guarded(service.status, tasks), "GET"),
            _route("/v1/metrics", metrics, "GET"),
            _route("/v1/agent/reload", reload, "PUT", "POST"),
            _route("/v1/agent/{anything:path}/reload", reload, "PUT", "POST"),
        ],
    )


def build_dashboard(status: StatusService) -> Starlette:
    return _app(status_handlers(status), [])


def _app(of_status: Mapping[str, Handler], others: Sequence[Route]) -> Starlette:
    routes = [*others, *(_route(path, handler, "GET") for path, handler in of_status.items())]
    app = Starlette(routes=routes, exception_handlers={404: _not_found, 405: _invalid_method})
    app.router.redirect_slashes = False
    return app


def _route(path: str, handler: Handler, *methods: str) -> Route:
    async def endpoint(request: Request) -> Response:
        # Starlette lets HEAD through wherever GET is allowed.
        if request.method not in methods:
            raise HTTPException(405)
        with trio.move_on_after(HANDLER_DEADLINE):
            return await handler(request)
        return PlainTextResponse("Timed out", 504)

    return Route(path, endpoint, methods=methods)


def _text(text: str, status: int) -> Response:
    return PlainTextResponse(text.encode(errors="backslashreplace"), status)


def _unavailable() -> Response:
    return PlainTextResponse("Service unavailable", 503)


# These two are async because starlette would run a plain function in a thread.
async def _not_found(request: Request, _: Exception) -> Response:
    empty = request.scope["path"].startswith("/v1/agent/")
    return PlainTextResponse("" if empty else "404 page not found\n", 404)


async def _invalid_method(_: Request, __: Exception) -> Response:
    return PlainTextResponse("Invalid method", 405)
