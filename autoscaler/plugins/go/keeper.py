"""Keeps a plugin block's process running, across reloads."""

import random

import structlog
import trio
from attrs import define, field

from autoscaler.plugins.go.launch import Spec
from autoscaler.plugins.go.process import Process
from autoscaler.runtime.conditions import Conditions
from autoscaler.runtime.context import Meter
from autoscaler.sdk import PluginError, Refused
from autoscaler.tasks import bugs
from autoscaler.tasks.backoff import Backoff

log = structlog.get_logger(module="plugin")


@define(eq=False)
class Keeper:
    """The supervisor of one plugin block's process. It starts nothing until `run`."""

    spec: Spec
    _process: Process | None = None
    _cannot_start: str = ""
    _wanted: trio.CancelScope = field(factory=trio.CancelScope)
    _started: trio.Event = field(factory=trio.Event)
    _reloaded: trio.Event = field(factory=trio.Event)
    _conditions: Conditions = field(factory=Conditions)

    async def process(self) -> Process:
        """Waits through a start or restart, unless the last attempt at one failed."""
        while self._process is None or self._process.cause:
            if self._wanted.cancel_called:
                raise Refused("the plugin was replaced by a reload")
            if self._cannot_start:
                raise Refused(f'plugin "{self.spec.name}" cannot start: {self._cannot_start}')
            await self._started.wait()
        return self._process

    def reconfigure(self) -> None:
        """Repeat SetConfig, at which a plugin reads again the files that its config names."""
        self._reloaded.set()

    def retire(self) -> None:
        """Make `run` return once the calls in progress have."""
        self._wanted.cancel()
        self._started.set()

    async def run(self, meter: Meter, chance: random.Random) -> None:
        # A spent process may be finishing a scale call while the next one serves.
        async with trio.open_nursery() as processes:
            with self._wanted:
                await bugs.keep_running(self._restart_forever, processes, meter, Backoff(chance))

    async def _restart_forever(self, nursery: trio.Nursery, meter: Meter, backoff: Backoff) -> None:
        spec = self.spec
        while True:
            process = Process(spec)
            nursery.start_soon(process.run, name="process")
            try:
                await self._use(process)
            finally:
                process.retire("it was replaced by a reload")
            message = "restarting a plugin" if process.ready_at else "cannot start a plugin"
            self._conditions.report("down", message, process.cause, level="error", plugin=spec.name)
            meter.count("plugin.restart_count", plugin_name=spec.name, plugin_type=spec.kind)
            if process.has_lasted():
                backoff.reset()
            await backoff.wait()

    async def _use(self, process: Process) -> None:
        self._reloaded = trio.Event()
        await process.settled.wait()
        self._process = process
        self._cannot_start = process.cause if process.ready_at is None else ""
        self._started.set()
        self._started = trio.Event()
        if process.cause:
            return
        self._conditions.clear("down", plugin=self.spec.name)
        log.debug("plugin started", plugin=self.spec.name, path=self.spec.binary.path)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._configure_at_reloads, process, name="configure")
            await process.spent.wait()
            nursery.cancel_scope.cancel()

    async def _configure_at_reloads(self, process: Process) -> None:
        while True:
            await self._reloaded.wait()
            self._reloaded = trio.Event()
            try:
                await process.configure()
            except PluginError as error:
                if not process.cause:
                    message = "a plugin refused its config at a reload, and runs on"
                    log.warning(message, plugin=self.spec.name, error=str(error))
