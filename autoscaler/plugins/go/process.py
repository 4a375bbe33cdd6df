"""One life of a plugin's process: start it, use it, and end it."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import trio
from attrs import define, field

from autoscaler.plugins.go import messages
from autoscaler.plugins.go.launch import Launched, Spec, launched
from autoscaler.sdk import PluginError, Refused
from autoscaler.tasks import bugs, fence

SET_UP_WITHIN = 30.0
TIMEOUTS_IN_A_ROW = 3
SOUND_AFTER = 10.0
"""Timeouts end no younger process, so one slow policy cannot keep a shared plugin down."""


@define(eq=False)
class Process:
    """One run of a plugin binary, from its start to its exit."""

    spec: Spec
    cause: str = ""
    """Why it takes no more calls."""
    spent: trio.Event = field(factory=trio.Event)
    """Set with `cause`. It runs on only until the calls in progress have returned."""
    settled: trio.Event = field(factory=trio.Event)
    """It has been configured, or it is spent."""
    ready_at: float | None = None
    ended: bool = False
    _launched: Launched | None = None
    _life: trio.CancelScope = field(factory=trio.CancelScope)
    _calls: int = 0
    _scales: int = 0
    _timeouts: int = 0
    _last_timeout: float = -math.inf

    async def run(self) -> None:
        try:
            with self._life:
                async with launched(self.spec) as self._launched:
                    await self._check_identity()
                    await self.configure()
                    self.ready_at = trio.current_time()
                    self.settled.set()
                    await trio.sleep_forever()
        except* OSError as errors:
            self.retire(bugs.describe(errors))
        except* Exception as errors:
            self.retire(bugs.explain(errors))
        finally:
            self.ended = True
            self.retire("it was stopped")

    def has_lasted(self) -> bool:
        return self.ready_at is not None and trio.current_time() - self.ready_at >= SOUND_AFTER

    def retire(self, cause: str) -> None:
        self.cause = self.cause or cause
        self.spent.set()
        self.settled.set()
        if not self._calls:
            self._life.cancel()

    async def configure(self) -> None:
        await self._set_up("SetConfig", config=messages.entries(self.spec.config))

    async def call(self, method: str, **fields: object) -> Any:
        began, deadline = trio.current_time(), trio.current_effective_deadline()
        try:
            with self._in_use() as usable:
                reply = await usable.channel.call(method, **fields)
        except PluginError:
            self._timeouts = 0
            raise
        except trio.Cancelled:
            # Not a reload's cancel, and not one of several calls that hung together.
            if trio.current_time() >= deadline and began >= self._last_timeout:
                self._timeouts, self._last_timeout = self._timeouts + 1, trio.current_time()
                if self._timeouts >= TIMEOUTS_IN_A_ROW and self.has_lasted():
                    self.retire(f"{self._timeouts} calls in a row timed out")
            raise
        self._timeouts = 0
        return reply

    async def scale(self, **fields: object) -> None:
        """The Go SDK tells no plugin of a cancel, so only the end of its process stops a Scale."""
        await trio.lowlevel.checkpoint_if_cancelled()
        fence.check()
        with self._in_use() as usable:
            self._scales += 1
            try:
                await usable.channel.call("Scale", **fields)
            except trio.Cancelled:
                self.retire("a scale call was given up")
                # Without the lease it has to stop now, even if that cuts another call short.
                if self._scales == 1 or not fence.holds():
                    usable.child.kill()
                raise
            finally:
                self._scales -= 1

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[Launched]:
        usable = self._usable()
        self._calls += 1
        try:
            yield usable
        finally:
            self._calls -= 1
            if self.cause:
                self.retire(self.cause)

    def _usable(self) -> Launched:
        if self.cause or not self._launched or self._launched.child.has_ended():
            raise Refused(f"the plugin is being restarted: {self.cause or 'it has ended'}")
        return self._launched

    async def _check_identity(self) -> None:
        info, spec = await self._set_up("PluginInfo"), self.spec
        kind = messages.KINDS.get(info.kind, "unknown")
        if (kind, info.name) != (spec.kind, spec.driver):
            wanted = f'{spec.kind} "{spec.driver}"'
            raise PluginError(f'it says that it is the {kind} "{info.name[:99]}", not {wanted}')

    async def _set_up(self, method: str, **fields: object) -> Any:
        with trio.move_on_after(SET_UP_WITHIN):
            try:
                return await self._usable().channel.call(method, **fields)
            except PluginError as error:
                raise PluginError(f"{method} failed: {error}") from None
        self.retire(f"{method} did not return in {SET_UP_WITHIN:g}s")
        raise PluginError(self.cause)
