import random
from functools import partial

import structlog
import trio

from autoscaler.agent.agent import Agent
from autoscaler.agent.host import Host
from autoscaler.agent.loading import Inputs, Rejected
from autoscaler.config.layers import Layer, Setting
from autoscaler.config.problems import Place
from autoscaler.sim.checkers.base import Report
from autoscaler.sim.cloud import SimulatedCloud
from autoscaler.sim.disk import CONFIG, SimDisk
from autoscaler.sim.faults import intercepted
from autoscaler.sim.knowledge import Knowledge
from autoscaler.tasks import threads
from autoscaler.tasks.bugs import describe

STOP_WITHIN = 5.0


class AgentProcess:
    """One of the simulated agents, which can be started, stopped and killed."""

    def __init__(self, number: int, disk: SimDisk, knowledge: Knowledge, report: Report) -> None:
        self.number, self._disk, self._knowledge, self._report = number, disk, knowledge, report
        self._world = knowledge.world
        self.agent: Agent | None = None
        self._chance = random.Random(f"{knowledge.world.seed}/agent{number if number > 1 else ''}")
        self._alive, self._ended = trio.CancelScope(), trio.Event()
        self._ended.set()

    async def start(self, nursery: trio.Nursery, shards: int | None = None) -> None:
        world, wire = self._world, self._world.wires[self.number - 1]
        breaks_plugins = any(fault.in_plugin for fault in world.scenario.faults)
        adapt = partial(intercepted, intercept=world.intercept)
        host = Host(
            write_log=world.watchers.logged,
            subscribers=world.subscribers,
            now=world.now,
            chance=self._chance,
            connect=wire.connect,
            run_blocking=threads.inline,
            disk=self._disk,
            adapt_plugins=adapt if breaks_plugins else lambda plugins: plugins,
            clouds=lambda driver: SimulatedCloud(wire, world.groups),
            env={},
            hostname=f"simulated-{self.number}",
        )
        configured = world.scenario.setup.config.high_availability.shards
        shards = shards or self._knowledge.shards.get(self.number, configured)
        self._knowledge.shards[self.number] = shards
        flags: Layer = {("high_availability", "shards"): Setting(shards, Place("command line"))}
        world.watchers.restarted(self.number)
        self.agent = Agent(Inputs(paths=[CONFIG], flags=flags), host)
        world.status = self.agent.status
        self._alive, self._ended = trio.CancelScope(), trio.Event()
        # The run may end just now, and `stop` would wait for ever for an agent that never began.
        with trio.CancelScope(shield=True):
            await nursery.start(self._keep, self.agent)

    async def stop(self, *, crash: bool) -> None:
        self._knowledge.went_down(self.number)
        if self.agent and not crash:
            self.agent.stop()
            with trio.move_on_after(STOP_WITHIN):
                await self._ended.wait()
            if not self._ended.is_set():
                self._report("reload", "the agent did not stop in time")
        # Cancelling runs the agent's clean-up, but that only closes sockets, as the kernel would.
        self._alive.cancel()
        await self._ended.wait()

    async def _keep(self, agent: Agent, task_status: trio.TaskStatus[None]) -> None:
        if len(self._world.wires) > 1:
            structlog.contextvars.bind_contextvars(agent=self.number)
        loaded = await agent.load()
        self._knowledge.came_up(self.number)
        task_status.started()
        try:
            if isinstance(loaded, Rejected):
                self._report("isolation", f"the agent cannot start: {loaded.errors[0]}")
            else:
                with self._alive:
                    await agent.run(loaded)
        except* Exception as group:
            self._report("isolation", f"the agent died: {describe(group)}")
        self.agent = None
        self._knowledge.went_down(self.number)
        self._ended.set()
