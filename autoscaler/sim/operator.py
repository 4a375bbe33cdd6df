import itertools
import math

import trio

from autoscaler.agent.agent import Agent
from autoscaler.decide.pause import Pause
from autoscaler.nomad.pauses import as_items
from autoscaler.runtime.pauses import pause_key
from autoscaler.sim.disk import SimDisk
from autoscaler.sim.knowledge import Knowledge
from autoscaler.sim.nomad.jobs import Json, SimJob
from autoscaler.sim.nomad.server import NODES, VARIABLES
from autoscaler.sim.nomad.state import State
from autoscaler.sim.process import AgentProcess
from autoscaler.sim.scenario import model
from autoscaler.sim.timeline import Timeline
from autoscaler.sim.world import PAUSES, World, source_at
from autoscaler.tasks.concurrency import for_each
from autoscaler.text.duration import format_duration

RELOAD_WITHIN = 11.0
_JOB_RIGHTS = {"*": "scale fail-deployment"}
_SIZING_RIGHTS = {"*": "scale fail-deployment list-jobs plan-job register-job"}


class Operator:
    """The simulated person who runs the agents and carries out the scenario's events."""

    def __init__(self, knowledge: Knowledge, timeline: Timeline) -> None:
        world, report = knowledge.world, timeline.violation
        self._world, self._knowledge = world, knowledge
        self._tell, self._report = timeline.event, report
        self._tokens = (f"simulated-token-{number}" for number in itertools.count())
        self._disk = SimDisk(world.scenario.setup, self._new_token(accepted=True))
        numbers = range(1, world.scenario.agents + 1)
        self._processes = [AgentProcess(n, self._disk, knowledge, report) for n in numbers]
        self._restarting = [trio.StrictFIFOLock() for _ in numbers]
        # One edit or restart at a time, so that it is clear which files the agent read.
        self._hands = trio.StrictFIFOLock()
        knowledge.offer(world.scenario.setup)
        world.state.on_revert = knowledge.reverted

    async def run(self, events: trio.Nursery, nursery: trio.Nursery) -> None:
        """The agent runs in `nursery`, so that it outlasts the events."""
        for process in self._processes:
            await process.start(nursery)
        for event in self._world.scenario.events:
            await trio.sleep_until(event.at)
            await events.start(self._do, event, nursery)

    async def finish(self) -> None:
        for process in self._processes:
            await process.stop(crash=False)
        if any(any(wire.open.values()) for wire in self._world.wires):
            self._report("resources", "the agent left connections open when it stopped")

    async def _do(
        self, event: model.Event, nursery: trio.Nursery, task_status: trio.TaskStatus[None]
    ) -> None:
        state = self._world.state
        match event:
            case model.Deploy():
                self._tell(f"deploy of {', '.join(dict.fromkeys(job['ID'] for job in event.jobs))}")
                self._knowledge.offer(event.setup)
                for job in event.jobs:
                    self._submit(job, event)
            case model.PauseOrder():
                self._pause(event)
            case model.JobEvent():
                self._tell(_apply_to_job(event, self._world))
            case model.IndexReset():
                self._tell("Nomad's indexes start again")
                self._knowledge.offer(self._knowledge.current)
                state.reset_indexes()
                self._world.nomad.variables.renumber()
            case model.CloudChange() | model.NodeChange() if self._world.cluster:
                self._tell(self._world.cluster.apply(event))
            case model.Reload() if not event.broken:
                self._knowledge.offer(event.setup)
        task_status.started()
        if isinstance(event, model.Reload):
            await self._reload(event)
        elif isinstance(event, model.Restart):
            await self._restart(event, nursery)

    def _submit(self, spec: Json, event: model.Deploy) -> None:
        job = self._world.state.register(
            spec,
            lasts=event.lasts,
            preserve_counts=event.preserve_counts,
            preserve_resources=event.preserve_resources,
            source=source_at(event.at),
        )
        self._knowledge.submitted(job)

    def _pause(self, event: model.PauseOrder) -> None:
        world, ends = self._world, event.until < math.inf
        span = f" for {format_duration(event.until - event.at)}" if ends else ""
        self._tell(f"someone pauses {event.service}{span}")
        order = Pause(since=world.now(), until=world.scenario.start + event.until if ends else None)
        group = world.services[event.service].spec.key
        for policy in world.scenario.every_policy:
            if model.target_of(policy) == group:
                path = f"{PAUSES}/{pause_key(policy.origin, policy.name)}"
                world.nomad.variables.put(("default", path), as_items(order, policy.name))
        self._knowledge.pauses[event.service] = event

    async def _restart(self, event: model.Restart, nursery: trio.Nursery) -> None:
        process, alone = self._processes[event.agent - 1], len(self._processes) == 1
        who = "the agent" if alone else f"agent {event.agent}"
        async with self._restarting[event.agent - 1]:
            async with self._hands:
                self._tell(f"{who} crashes" if event.crash else f"{who} is stopped")
                await process.stop(crash=event.crash)
                if alone:
                    await trio.sleep(event.down)
                    await self._start_again(who, event, nursery)
                    return
            # The others can be reloaded and restarted meanwhile.
            await trio.sleep(event.down)
            async with self._hands:
                await self._start_again(who, event, nursery)

    async def _start_again(self, who: str, event: model.Restart, nursery: trio.Nursery) -> None:
        self._tell(f"{who} starts again{f' with {event.shards} shards' if event.shards else ''}")
        await self._processes[event.agent - 1].start(nursery, event.shards)

    async def _reload(self, event: model.Reload) -> None:
        async with self._hands:
            storm = f", {event.times} times, every {format_duration(event.every)}"
            broken = f" with broken {event.broken}" if event.broken else ""
            self._tell(f"SIGHUP{broken}{storm if event.times > 1 else ''}")
            await self._edit_and_reload(event)
        for _ in range(event.times - 1):
            await trio.sleep(event.every)
            self._knowledge.reloaded = trio.current_time()
            for agent in filter(None, (process.agent for process in self._processes)):
                agent.request_reload()

    async def _edit_and_reload(self, event: model.Reload) -> None:
        disk, good = self._disk, event.broken != "config"
        self._knowledge.reloaded = trio.current_time()
        setup, token = disk.setup, disk.token
        disk.setup, disk.token, disk.broken = event.setup, self._new_token(good), event.broken
        agents, applied = [process.agent for process in self._processes if process.agent], []

        async def reload(agent: Agent) -> None:
            applied.append((await agent.reload()).applied)

        with trio.move_on_after(RELOAD_WITHIN):
            await for_each(agents, len(agents), reload)
        if applied != [good] * len(agents):
            outcome = (
                "did not end in time" if len(applied) < len(agents) else "had the wrong outcome"
            )
            self._report("reload", f"a reload {outcome}")
        elif good:
            self._knowledge.tokens[token] = trio.current_time()
            self._knowledge.replaced(files_before=event.at - 1e-9)
        if event.broken:
            # Whoever broke the files puts them back.
            disk.setup, disk.token, disk.broken = setup, disk.token if good else token, None

    def _new_token(self, accepted: bool) -> str:
        token = next(self._tokens)
        rights = _SIZING_RIGHTS if self._world.scenario.has_sizing else _JOB_RIGHTS
        rights = {"*": "write", NODES: "write"} if self._world.pools else rights
        self._world.nomad.tokens[token] = rights | {VARIABLES: "read write list destroy"}
        if accepted:
            self._knowledge.tokens[token] = math.inf
        return token


def _apply_to_job(event: model.JobEvent, world: World) -> str:
    """Do what the event says. Return what happened, for the timeline."""
    name, state = event.service, world.state
    key = world.services[name].spec.key
    job, group = state.jobs[key[:2]], state.group(key)
    match event:
        case model.ScaleByHand():
            state.scale(job, group, event.count)
            return f"someone scales {name} to {event.count}"
        case model.TaskCrash():
            struck = [each for each in group.allocations if each.live and each.serving]
            for allocation in struck[: event.count]:
                state.clients.crash(job, allocation)
            return f"{min(event.count, len(struck))} of the tasks of {name} crash"
        case model.RoomChange():
            world.workload.room[key] = event.room
            state.advance(job)
            state.reconciler.reconcile(job, group)
            return f"there is room for {event.room:g} of {name}".replace("for inf", "for all")
    assert isinstance(event, model.DeploymentCommand)
    refusal = _command(event.do, job, state)
    return f"someone asks to {event.do} {name}" + f", in vain: {refusal}" * bool(refusal)


def _command(do: str, job: SimJob, state: State) -> str:
    if do == "revert":
        if (stable := next((each for each in job.versions[1:] if each.stable), None)) is None:
            return "Nomad has no earlier stable version"
        state.revert(job, stable)
    elif not job.deploying:
        return "no deployment is active"
    elif do == "promote":
        return state.deployments.promote(job)
    elif do == "fail":
        state.deployments.fail(job)
    else:
        state.deployments.pause(job, paused=do == "pause")
    return ""
