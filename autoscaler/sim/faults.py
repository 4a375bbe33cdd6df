"""Which faults strike a call, and plugins that faults can take over."""

import random
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import structlog
from attrs import define, evolve, frozen

from autoscaler.decide.adaptive.model import Model
from autoscaler.runtime.context import Plugins
from autoscaler.sdk import Action, Config, Query, StrategyInput
from autoscaler.sdk._plugins import RepeatsSamples
from autoscaler.sim.calls import Call
from autoscaler.sim.scenario.model import Fault

log = structlog.get_logger(module="runtime")

_JOBS = ("list", "events", "policy", "status", "job", "allocations", "stats", "scale", "deployment")
_OF_SIZES = ("search", "register", "kills", "record")
_NOMAD = (*_JOBS, *_OF_SIZES, "index", "nodes", "drain", "lock", "pauses")
_CLOUD = ("describe", "resize", "terminate")
_KINDS = {
    "all": (*_NOMAD, *_CLOUD, "query"),
    "nomad": _NOMAD,
    "policies": ("list", "policy", "search"),
    "status": ("status", "job", "describe"),
    "scale": ("scale", "register", "deployment", "resize"),
    "metrics": ("query", "stats"),
    "nodes": ("nodes",),
    "drain": ("drain",),
    "lock": ("lock",),
    "cloud": _CLOUD,
    "terminate": ("terminate",),
}


# Of the faults that strike one call, the one that it meets first on its way there and back decides
# how it ends. So their order in the scenario does not matter.
_ON_THE_WAY = ("refuse", "hang", "cut", "error", "lost-reply", "stall")
_SPOILERS = ("empty", "nan", "partial", "stale")


@frozen
class Effect:
    """What all the faults that strike a request do to it together."""

    delay: float
    ending: str
    """The kind of fault that ends it, or nothing if it is answered."""
    status: int
    spoilers: Sequence[Fault]
    """The first that covers a call spoils its answer."""

    @classmethod
    def of(cls, faults: Sequence[Fault]) -> "Effect":
        kinds = {fault.kind for fault in faults}
        spoilers = (fault for fault in faults if fault.kind in _SPOILERS)
        return cls(
            delay=sum(fault.delay for fault in faults),
            ending=next((kind for kind in _ON_THE_WAY if kind in kinds), ""),
            status=max((fault.status for fault in faults if fault.kind == "error"), default=0),
            spoilers=sorted(spoilers, key=lambda f: (_SPOILERS.index(f.kind), f.at)),
        )

    @property
    def reaches_the_server(self) -> bool:
        return self.ending in ("", "lost-reply", "stall")


class Faults:
    """A scenario's faults, and which of them strike a call."""

    def __init__(self, scheduled: Sequence[Fault], seed: int) -> None:
        self._scheduled, self._chance = scheduled, random.Random(f"{seed}/faults")
        # Every agent searches, and that should not change which of its other calls are struck.
        self._chance_of_a_search = random.Random(f"{seed}/faults/search")
        self._by_call = {
            kind: [f for f in scheduled if not f.in_plugin and kind in _KINDS[f.on]]
            for kind in _KINDS["all"]
        }

    def on_request(self, calls: Sequence[Call]) -> Effect | None:
        """A fault that covers one query of a batch strikes the whole request."""
        striking = [fault for fault in self._by_call[calls[0].kind] if self._strikes(fault, calls)]
        return Effect.of(striking) if striking else None

    def on_plugin(self, call: Call, plugin: str) -> set[str]:
        """The kinds of fault that strike."""
        chosen = (f for f in self._scheduled if f.in_plugin and f.plugin in (None, plugin))
        return {f.kind for f in chosen if f.on in ("all", call.kind) and self._strikes(f, [call])}

    def quiet_since(self, now: float, *, but_for_metrics: bool = False) -> float:
        """When the last fault that has begun ends."""
        counted = (f for f in self._scheduled if not (but_for_metrics and f.on == "metrics"))
        return max((f.until for f in counted if f.at <= now), default=-float("inf"))

    def _strikes(self, fault: Fault, calls: Sequence[Call]) -> bool:
        call = calls[0]
        if not fault.at <= call.started < fault.until:
            return False
        if not any(fault.covers(each.service) for each in calls):
            return False
        if fault.agent and not (call.request and call.request.sender == fault.agent):
            return False
        chance = self._chance_of_a_search if call.kind == "search" else self._chance
        return fault.rate == 1 or chance.random() < fault.rate


Intercept = Callable[[str, str, Config | None, bool], Awaitable[None]]
"""`World.intercept`, which may hang or raise."""


def intercepted(plugins: Plugins, intercept: Intercept) -> Plugins:
    def wrap(by_name: Any) -> Any:
        return {
            name: (_Repeating if isinstance(plugin, RepeatsSamples) else _Intercepted)(
                name, plugin, intercept
            )
            for name, plugin in by_name.items()
        }

    strategies = wrap(plugins.strategies)
    return evolve(
        plugins,
        sources=wrap(plugins.sources),
        strategies=strategies,
        learning={name: strategies[name] for name in plugins.learning},
        targets=wrap(plugins.targets),
    )


@define
class _Intercepted:
    """A built-in plugin that can break, and that is configured before its first call."""

    _name: str
    _plugin: Any
    _intercept: Intercept
    _is_configured: bool = False
    _has_complained: bool = False

    def identify(self, config: Config) -> Any:
        return self._plugin.identify(config)

    async def status(self, config: Config) -> Any:
        await self._begin("status", config)
        return await self._plugin.status(config)

    async def confirm(self, config: Config) -> Any:
        await self._begin("status", config)
        return await getattr(self._plugin, "confirm", self._plugin.status)(config)

    async def scale(self, action: Action, config: Config) -> Any:
        await self._begin("scale", config)
        return await self._plugin.scale(action, config)

    async def query(self, query: Query) -> Any:
        await self._begin("query", query.target)
        return await self._plugin.query(query)

    async def run(self, given: StrategyInput) -> Any:
        await self._begin("strategy", None)
        return await self._plugin.run(given)

    async def run_with(self, given: StrategyInput, model: Model) -> Any:
        await self._begin("strategy", None)
        return await self._plugin.run_with(given, model)

    async def _begin(self, step: str, config: Config | None) -> None:
        try:
            if not self._is_configured:
                await self._intercept(step, self._name, config, True)
                self._is_configured = True
        finally:
            if not (self._is_configured or self._has_complained):
                self._has_complained = True
                log.warning("cannot configure a plugin", plugin=self._name)
        await self._intercept(step, self._name, config, False)


class _Repeating(_Intercepted):
    async def repeats_until(self, query: Query, since: float) -> Any:
        await self._begin("query", query.target)
        return await self._plugin.repeats_until(query, since)
