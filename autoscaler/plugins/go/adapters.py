"""A plugin's process as a source, a strategy or a target."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import trio
from attrs import frozen

from autoscaler import sdk
from autoscaler.config.node_groups import NODE_FILTER_KEYS
from autoscaler.config.target import COMMON_KEYS
from autoscaler.plugins.go import messages
from autoscaler.plugins.go.channel import Aborted
from autoscaler.plugins.go.keeper import Keeper
from autoscaler.plugins.go.process import Process
from autoscaler.sources.values import check_size

_NUMBERS = {sdk.Direction.NONE: 1, sdk.Direction.DOWN: 2, sdk.Direction.UP: 3}
_DIRECTIONS = {number: direction for direction, number in _NUMBERS.items()}
_DRY_RUN_COUNT = -1
_HOW_AND_NOT_WHAT = (*COMMON_KEYS, "node_")
_LAST_EVENT = "nomad_autoscaler.last_event"


@frozen
class BinarySource:
    """A plugin binary as a metric source."""

    keeper: Keeper

    async def query(self, query: sdk.Query) -> Sequence[sdk.Series]:
        span = {"start": messages.time(query.start), "end": messages.time(query.end)}
        reply = await (await self.keeper.process()).call("Query", query=query.text, range=span)
        check_size([reply.metrics])
        points = (
            sdk.Point(_time(m.time.seconds + m.time.nanos / 1e9), m.value) for m in reply.metrics
        )
        return [sdk.Series(points=tuple(points))]


@frozen
class BinaryStrategy:
    """A plugin binary as a strategy."""

    keeper: Keeper

    async def run(self, given: sdk.StrategyInput) -> sdk.Proposal:
        """The protocol has one count, and does not say whether an answer is a need or a step.

        From 2 running of 10, "one fewer" is 1. So a scale-in must also hold for the desired count.
        """
        first = await self._ask(given, min(given.running, given.desired))
        if first.direction is not sdk.Direction.DOWN or given.running >= given.desired:
            return first
        second = await self._ask(given, given.desired)
        if second.direction is not sdk.Direction.DOWN:
            why = f"{first.reason}, but not from the {given.desired} that are desired"
            return sdk.Proposal(direction=sdk.Direction.NONE, count=given.desired, reason=why)
        return max(first, second, key=lambda each: each.count)

    async def _ask(self, given: sdk.StrategyInput, count: int) -> sdk.Proposal:
        reply = await (await self.keeper.process()).call(
            "Run",
            action={"direction": _NUMBERS[sdk.Direction.NONE], "meta": {"value": b"{}"}},
            check={
                "name": given.check,
                "source": given.source,
                "query": given.query,
                "window": messages.time(given.window),
                "strategy": {"name": given.strategy, "config": messages.entries(given.config)},
            },
            metrics=[
                {"time": messages.time(_time(time)), "value": value} for time, value in given.points
            ],
            count=count,
        )
        action = reply.action
        direction = (
            _DIRECTIONS.get(action.direction) if reply.HasField("action") else sdk.Direction.NONE
        )
        if direction is None:
            raise sdk.PluginError("the plugin answered with no direction")
        return sdk.Proposal(
            direction=direction,
            count=action.count,
            reason=action.reason or f'strategy "{given.strategy}" votes {direction}',
            meta=_meta(action.meta.value),
        )


@frozen
class BinaryTarget:
    """A plugin binary as a target."""

    keeper: Keeper
    given_up: dict[str, Process]
    """By target, the process that may still be at a scale call. It outlives reloads."""

    def identify(self, config: sdk.Config) -> str:
        """No plugin says which of its keys name the target, and the others may hold secrets."""
        driver = self.keeper.spec.driver
        if nodes := ",".join(f"{key}={config[key]}" for key in NODE_FILTER_KEYS if config.get(key)):
            return f"{driver}/{nodes}"
        keys = sorted(item for item in config.items() if not item[0].startswith(_HOW_AND_NOT_WHAT))
        return f"{driver}/{hashlib.sha256(json.dumps(keys).encode()).hexdigest()[:16]}"

    async def status(self, config: sdk.Config) -> sdk.Status:
        reply = await (await self.keeper.process()).call("Status", config=messages.entries(config))
        # Plugins leave the count at 0 when they are not ready.
        if not reply.ready:
            raise sdk.NotReady("the plugin says that the target is not ready")
        if reply.count < 0:
            raise sdk.PluginError(f"the plugin says that the count is {reply.count}")
        nanos = next((entry.value for entry in reply.meta if entry.key == _LAST_EVENT), "")
        known = nanos.isascii() and nanos.isdigit() and len(nanos) < 20
        event = sdk.Event(time=int(nanos) / 1e9) if known else None
        return sdk.Status(desired=reply.count, running=reply.count, last_event=event)

    async def scale(self, action: sdk.Action, config: sdk.Config) -> sdk.Skipped | None:
        name, process = self.identify(config), await self._in_good_time()
        for over in [key for key, each in self.given_up.items() if each.ended]:
            del self.given_up[over]
        if name in self.given_up:
            raise sdk.Refused("the plugin is still at a scale call that was given up")
        sent = {
            "count": _DRY_RUN_COUNT if action.dry_run else action.count,
            "direction": _NUMBERS[sdk.Direction.NONE if action.dry_run else action.direction],
            "reason": action.reason,
            "meta": {"value": json.dumps(dict(action.meta), default=str).encode()},
        }
        try:
            await process.scale(action=sent, config=messages.entries(config))
        except Aborted as why:
            return sdk.Skipped(reason=str(why) or "the plugin did nothing")
        except trio.Cancelled:
            self.given_up[name] = process
            raise
        return None

    async def _in_good_time(self) -> Process:
        """A call with little time left would be given up, which restarts the plugin once more."""
        with trio.move_on_at((trio.current_time() + trio.current_effective_deadline()) / 2):
            return await self.keeper.process()
        raise sdk.Refused("the plugin is still starting, so nothing was sent")


def _time(seconds: float) -> float:
    return sdk._checks.time(seconds, "a point's time")


def _meta(text: bytes) -> dict[str, Any]:
    try:
        found = json.loads(text or b"null")
    except (ValueError, RecursionError):
        raise sdk.PluginError("the plugin answered with meta that is not JSON") from None
    return found if isinstance(found, dict) else {}
