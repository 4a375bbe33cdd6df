"""Serves the dashboard for the demo, whose agent lives on a mock clock in another thread."""

import contextlib
import random
import socket
import threading
from collections import Counter
from collections.abc import Iterator, Sequence

import attrs
import trio
from attrs import define

from autoscaler.agent.status_provider import StatusProvider
from autoscaler.api import server
from autoscaler.api.routes import build_dashboard
from autoscaler.api.status import views


@define
class Snapshots:
    """A copy of the demo agent's status, which is all that the server's thread touches."""

    _latest: tuple[views.AgentView, Sequence[views.Detail]] | None = None
    api_token: str = ""

    def take(self, status: StatusProvider) -> None:
        details = [status.board.detail(each) for each in status.board.listed()]
        details.sort(key=lambda each: (views.SEVERITIES.index(each.severity), each.name))
        self._latest = status.board.agent(), details

    def redact(self, text: str, policy_id: str | None) -> str:
        return text

    async def page(self, search: views.Search) -> views.Page:
        agent, details = await self._taken()
        counts = Counter(each.severity for each in details)
        found = [
            views.Summary(**{key: getattr(each, key) for key in attrs.fields_dict(views.Summary)})
            for each in details
            if search.matches(
                each.state, each.severity, each.name, each.id, each.source, each.target or ""
            )
        ]
        end = search.offset + search.limit
        return views.Page(
            agent=agent,
            severities=views.Tally(**{name: counts[name] for name in views.SEVERITIES}),
            matched=len(found),
            next_offset=end if end < len(found) else None,
            policies=tuple(found[search.offset : end]),
        )

    async def one(self, policy_id: str) -> views.One | None:
        agent, details = await self._taken()
        return next((views.One(agent=agent, policy=d) for d in details if d.id == policy_id), None)

    async def _taken(self) -> tuple[views.AgentView, Sequence[views.Detail]]:
        while self._latest is None:  # noqa: ASYNC110 - another thread sets it, at the first sweep
            await trio.sleep(0.05)
        return self._latest


@contextlib.contextmanager
def serving(snapshots: Snapshots, listener: socket.socket) -> Iterator[None]:
    done = threading.Event()

    async def serve() -> None:
        async with trio.open_nursery() as nursery:
            app = build_dashboard(snapshots)
            nursery.start_soon(server.serve_forever, app, listener, random.Random())
            await trio.to_thread.run_sync(done.wait)
            nursery.cancel_scope.cancel()

    thread = threading.Thread(target=trio.run, args=[serve], daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
