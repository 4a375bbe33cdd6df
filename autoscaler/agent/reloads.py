"""Requests for a reload. Those that arrive while one is under way share the next."""

import trio
from attrs import define, field

from autoscaler.web.routes import Reloaded


@define
class Request:
    _done: trio.Event = field(factory=trio.Event)
    _result: Reloaded | None = None

    def answer(self, result: Reloaded) -> None:
        self._result = result
        self._done.set()

    async def result(self) -> Reloaded:
        await self._done.wait()
        assert self._result is not None
        return self._result


@define
class Reloads:
    _next: Request = field(factory=Request)
    _wanted: trio.Event = field(factory=trio.Event)

    def request(self) -> Request:
        """The reload that answers this reads the files after this call."""
        self._wanted.set()
        return self._next

    async def wait(self) -> None:
        await self._wanted.wait()

    def take(self) -> Request:
        taken, self._next, self._wanted = self._next, Request(), trio.Event()
        return taken
