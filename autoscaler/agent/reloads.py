"""Requests for a reload, and what none can change."""

import trio
from attrs import define, evolve, field

from autoscaler.api.routes import Reloaded
from autoscaler.config.agent import AgentConfig
from autoscaler.config.layers import MergedConfig
from autoscaler.config.problems import Problem


@define
class ReloadRequest:
    """One reload's answer, for all who asked for it."""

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
    """Those that arrive while one is under way share the next."""

    _next: ReloadRequest = field(factory=ReloadRequest)
    _wanted: trio.Event = field(factory=trio.Event)

    def request(self) -> ReloadRequest:
        """The reload that answers this reads the files after this call."""
        self._wanted.set()
        return self._next

    async def wait(self) -> None:
        await self._wanted.wait()

    def take(self) -> ReloadRequest:
        taken, self._next, self._wanted = self._next, ReloadRequest(), trio.Event()
        return taken


def needing_a_restart(first: AgentConfig, new: AgentConfig) -> list[str]:
    changed = {
        "http": evolve(new.http, api_token="") != evolve(first.http, api_token=""),
        "high_availability": new.high_availability != first.high_availability,
        "decision_log": new.decision_log != first.decision_log,
    }
    return [block for block, differs in changed.items() if differs]


def refused_without_a_restart(running: AgentConfig, new: MergedConfig) -> list[Problem]:
    """A warning could be missed, and then two agents would scale, or none."""
    if new.config.shadow != running.shadow:
        path: tuple[str, ...] = ("shadow",)
    elif new.config.high_availability.enabled != running.high_availability.enabled:
        path = ("high_availability", "enabled")
    else:
        return []
    return [Problem(new.place(*path), f"{path[0]} cannot be turned on or off without a restart")]
