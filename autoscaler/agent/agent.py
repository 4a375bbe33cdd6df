"""The agent: one generation after another, above which the state and the writes live on."""

import itertools
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial

import structlog
import trio

from autoscaler import __version__
from autoscaler.agent import gauges
from autoscaler.agent.debug_dump import dump
from autoscaler.agent.generation import start_generation
from autoscaler.agent.host import Host
from autoscaler.agent.loading import Inputs, Loaded, Rejected, load
from autoscaler.agent.peer_client import own_address
from autoscaler.agent.reloads import (
    ReloadRequest,
    Reloads,
    needing_a_restart,
    refused_without_a_restart,
)
from autoscaler.agent.secrets import secrets_in, secrets_in_env
from autoscaler.agent.state import AgentState
from autoscaler.agent.status_provider import StatusProvider
from autoscaler.api.routes import Readiness, Reloaded
from autoscaler.config.agent import AgentConfig, HighAvailability
from autoscaler.config.problems import Place, Problem
from autoscaler.events.decision_log import location
from autoscaler.events.decision_log.hours import LeadCounter
from autoscaler.events.decision_log.keeper import Keeper
from autoscaler.events.decision_log.writer import FileWriter
from autoscaler.events.metrics.exposition import Exposition
from autoscaler.events.redaction import Redactor
from autoscaler.ha.leadership import Leadership
from autoscaler.ha.lock import Locking
from autoscaler.ha.peers import Peer
from autoscaler.horizontal.state import CountState
from autoscaler.nodes.machines import machines_of
from autoscaler.nomad.variables import VariableClient
from autoscaler.runtime import events
from autoscaler.runtime.context import Runtime
from autoscaler.runtime.leases import Leases
from autoscaler.runtime.supervisor import Supervisor
from autoscaler.runtime.writes import Writes
from autoscaler.sdk import Target
from autoscaler.tasks import bugs
from autoscaler.tasks.deadline import Failed, bounded
from autoscaler.text.escaping import printable

log = structlog.get_logger(module="agent")

LOAD_DEADLINE = 60.0
WRITE_GRACE = 3.0
_WEBHOOK_GRACE = 1.0
_DECISION_LOG_GRACE = 0.5
STARVATION_PATIENCE = 10.0
_SHORTEST_GENERATION = 0.1
_RESTART_AFTER = 10.0


def _identity(inputs: Inputs, host: Host) -> str:
    """The same after a restart, and under Nomad, on any node."""
    if job := host.env.get("NOMAD_JOB_ID"):
        where = [host.env.get("NOMAD_NAMESPACE", ""), job, host.env.get("NOMAD_GROUP_NAME", "")]
        return f"job {'/'.join(where)}"
    return f"host {host.hostname} {' '.join(inputs.paths)}".rstrip()


class Agent:
    """Loads configs, and runs each until a reload brings the next."""

    def __init__(self, inputs: Inputs, host: Host) -> None:
        self.config = AgentConfig()
        self.state = AgentState.new(host, _identity(inputs, host), Redactor(), self._learn_secrets)
        self.status = StatusProvider(lambda: self.config, self.state, self._targets)
        self._inputs, self._host, self._reloads = inputs, host, Reloads()
        self._running, self._adopted = trio.CancelScope(), trio.lowlevel.ParkingLot()
        self._supervisor: Supervisor | None = None
        self._loaded: Loaded | None = None

    @property
    def redact(self) -> Redactor:
        return self.state.redact

    @property
    def stopping(self) -> bool:
        return self._running.cancel_called

    def stop(self) -> None:
        """Make `run` return, within WRITE_GRACE."""
        self._host.notify("STOPPING=1")
        self.state.health.stopping = True
        self._running.cancel()

    def request_reload(self) -> None:
        self._reloads.request()

    async def reload(self) -> Reloaded:
        return await self._reloads.request().result()

    async def wait_for_a_config(self) -> None:
        await self._adopted.park()

    def exposition(self) -> Exposition:
        if self._supervisor is not None:
            gauges.set_agent_gauges(self._supervisor, self.state.health)
        return Exposition(self.state.metrics, self.config.telemetry, self._host.hostname)

    async def let_ticks_begin(self, until: float) -> None:
        if self._supervisor is not None:
            await self._supervisor.scheduler.let_ticks_begin(until)

    def readiness(self) -> Readiness:
        return self.state.health.readiness()

    async def debug_dump(self) -> str | None:
        if not self.config.enable_debug:
            return None
        return "".join(
            [f"{printable(self.redact(line))}\n" async for part in self._dump() for line in part]
        )

    async def log_dump(self) -> None:
        with bugs.contained():
            async for part in self._dump():
                self.state.logs.dump(part, self.config)

    async def load(self) -> Loaded | Rejected:
        earlier = self.state.policy_files.files
        read = partial(load, self._inputs, self.state.plugins, self._host, earlier)
        result = await bounded(LOAD_DEADLINE, lambda: self._host.run_blocking(read))
        if isinstance(result, Failed):
            return Rejected([Problem(Place("config"), f"cannot load it: {result.reason}")])
        return result

    def adopt(self, loaded: Loaded) -> None:
        """Switch the logs, metrics and disruption budgets over to a config."""
        moved = self._loaded and self._loaded.nomad.cluster != loaded.nomad.cluster
        warned = self._loaded.warnings if self._loaded else ()
        self.config, self._loaded = loaded.config, loaded
        if moved and self.state.health.leadership:
            self.state.health.leadership.doubt()
        self.state.plugins.groups_state.budgets = loaded.config.disruption_budget
        self._learn_secrets()
        self.state.logs.configure(loaded.config)
        self._adopted.unpark_all()
        for warning in loaded.warnings:
            if warning not in warned:
                log.warning(warning.message, at=str(warning.place))

    async def run(self, loaded: Loaded) -> None:
        """Run until `stop`. If cancelled instead, it abandons even the writes in flight."""
        self.adopt(loaded)
        leases = self._set_up_leases(loaded.config.high_availability)
        self._set_up_decision_log(loaded.config, leases)
        self.status.open(leases)
        try:
            with events.subscribed(self.state.subscribers):
                # Binaries and webhooks outlive the writes, and end before another agent may lead.
                async with trio.open_nursery() as lasting:
                    if keeper := self.state.keeper:
                        lasting.start_soon(bugs.keep_running, keeper.run, name="decision log")
                    await self._run_until_stopped(loaded, leases, lasting)
                    lasting.cancel_scope.cancel()
                if leadership := self.state.health.leadership:
                    await leadership.resign()
        finally:
            await self.state.plugins.pools.close_idle()

    async def _run_until_stopped(
        self, loaded: Loaded, leases: Leases, lasting: trio.Nursery
    ) -> None:
        async with trio.open_nursery() as writes:
            shadow = loaded.config.shadow
            runtime = self.state.runtime(
                leases, Writes(writes, leases, forbidden=shadow), shadow=shadow
            )
            with self._running:
                async with trio.open_nursery() as nursery:
                    if leadership := self.state.health.leadership:
                        lead = partial(leadership.run, self.state.health.is_of_use)
                        nursery.start_soon(bugs.keep_running, lead, name="leadership")
                        if self._host.is_reachable and leases.shards == 1:
                            attend = leadership.roster.attend
                            nursery.start_soon(bugs.keep_running, attend, name="roster")
                    await self._run_generations(loaded, runtime, lasting)
            writes.cancel_scope.deadline = last_call = trio.current_time() + WRITE_GRACE
        if writes.cancel_scope.cancelled_caught:
            self._report_abandoned_writes()
        with trio.move_on_at(min(last_call, trio.current_time() + _WEBHOOK_GRACE)):
            await self.state.webhooks.flush()
        self.state.recorder.of_the_agent("stopped")
        if self.state.keeper:
            with trio.move_on_after(_DECISION_LOG_GRACE):
                await self.state.keeper.close()

    def _targets(self) -> Mapping[str, Target]:
        return self._loaded.plugins.targets if self._loaded else {}

    def _set_up_decision_log(self, config: AgentConfig, leases: Leases) -> None:
        host, state = self._host, self.state
        if host.is_reachable:
            allocation = host.env.get("NOMAD_ALLOC_ID", "")[:8]
            state.recorder.agent = allocation or f"{host.hostname}:{config.http.bind_port}"
        state.recorder.machines_of = partial(machines_of, state.plugins.groups_state)
        state.recorder.of_the_agent(f"started, version {__version__}")
        if host.state_directory and config.decision_log.enabled:
            path = location.file_in(host.state_directory, config, host.env)
            writer, conditions = FileWriter(path, config.decision_log), state.store.conditions
            lead = LeadCounter(lambda: len(leases.active()) / (leases.shards or 1))
            state.keeper = Keeper(state.recorder, writer, host.run_blocking, conditions, lead)
            log.info("keeping a decision log", file=str(path))

    def _set_up_leases(self, settings: HighAvailability) -> Leases:
        host, groups_state = self._host, self.state.plugins.groups_state
        leases = Leases(settings.shards if settings.enabled else None, host.now)
        if not settings.enabled:
            return leases

        def variables() -> VariableClient:
            assert self._loaded is not None
            return VariableClient(self._loaded.nomad, settings.lock_namespace)

        # Those who share a lock are one agent, as far as their drains go.
        groups_state.agent = f"lock {settings.lock_namespace}/{settings.lock_path}"
        leases.on_gained = lambda shard: groups_state.take_over(
            lambda name: leases.shard(name) == shard
        )
        holder = host.env.get("NOMAD_ALLOC_ID") or host.hostname
        address = own_address(self.config.http, host.env, host.hostname)
        agent = Peer(holder, host.hostname, address) if host.is_reachable else Peer(holder)
        locking = Locking(variables, settings, agent, host.chance, host.now)
        self.state.health.leadership = Leadership(locking, leases)
        return leases

    def _learn_secrets(self, *more: str) -> None:
        tokens = [file.token for file in self._loaded.token_files] if self._loaded else []
        others = secrets_in_env(self._host.env)
        self.redact.learn([*secrets_in(self.config), *tokens, *others, *more])

    async def _dump(self) -> AsyncIterator[list[str]]:
        self.exposition()
        root = trio.lowlevel.current_root_task()
        assert root is not None
        lines = dump(root, self.state.store.states.values(), self.state.metrics, self.redact)
        while part := list(itertools.islice(lines, 200)):
            yield part
            await trio.lowlevel.checkpoint()

    async def _run_generations(
        self, loaded: Loaded, runtime: Runtime, lasting: trio.Nursery
    ) -> None:
        first = loaded.config
        request: ReloadRequest | None = None
        while True:
            with bugs.contained() as bug:
                async with trio.open_nursery() as nursery:
                    errors = self._start_generation(nursery, loaded, runtime, lasting)
                    if request:
                        for block in needing_a_restart(first, loaded.config):
                            log.warning(f"the change to the {block} block needs a restart")
                        events.emit(events.ConfigReloaded())
                        self._answer(request, applied=True, errors=errors)
                        request = None
                    loaded, request = await self._next_good_config()
                    nursery.cancel_scope.cancel()
            if bug.error:
                self.state.health.started = False
                if request:
                    problem = Problem(Place("config"), f"cannot start it: {bug.error}")
                    self._answer(request, applied=False, errors=[problem])
                # The same config is tried again, unless a reload brings one that may spare us.
                request = None
                with trio.move_on_after(_RESTART_AFTER) as waiting:
                    await self._reloads.wait()
                if not waiting.cancelled_caught:
                    loaded, request = await self._reload() or (loaded, None)
            await self.state.plugins.pools.close_idle()

    def _start_generation(
        self, nursery: trio.Nursery, loaded: Loaded, runtime: Runtime, lasting: trio.Nursery
    ) -> Sequence[Problem]:
        """Return the errors in the policy files."""
        self.adopt(loaded)
        plugins = self.state.plugins
        plugins.driver_state = loaded.driver_state
        plugins.binaries.switch_to(loaded.keepers, lasting, self.state.metrics, runtime.chance)
        plugins.event_streams.switch_to(loaded.streams, lasting)
        self.state.webhooks.switch_to(loaded.webhooks, lasting)
        self.state.health.refused_reload = ""
        supervisor, errors = start_generation(
            nursery, loaded, runtime, self.state, self._note_files
        )
        self._supervisor, self.state.health.started = supervisor, True
        self.state.metrics.derived = partial(gauges.policy_gauges, supervisor, self.status.board)
        if loaded.webhooks or self.state.keeper:
            watch = partial(self.state.alerts.run, self.status.board, bool(loaded.webhooks))
            nursery.start_soon(bugs.keep_running, watch, name="alerts")
        return errors

    async def _next_good_config(self) -> tuple[Loaded, ReloadRequest]:
        """The running generation goes on undisturbed until there is one."""
        assert self._supervisor is not None
        while True:
            await trio.sleep(_SHORTEST_GENERATION)
            await self._reloads.wait()
            # In a storm of reloads, let the policies that keep being interrupted finish a tick.
            with trio.move_on_after(STARVATION_PATIENCE):
                while self._supervisor.is_starving():  # noqa: ASYNC110 - rare, and bounded above
                    await trio.sleep(_SHORTEST_GENERATION)
            if found := await self._reload():
                await self._supervisor.wind_down()
                return found

    async def _reload(self) -> tuple[Loaded, ReloadRequest] | None:
        """Load the config for those who asked. If it is refused, they have their answer."""
        request = self._reloads.take()
        self._host.notify("RELOADING=1")
        with bugs.contained() as bug:
            result = await self.load()
            if isinstance(result, Rejected):
                errors = result.errors
            elif not (errors := refused_without_a_restart(self.config, result.merged)):
                return result, request
        if bug.error:
            errors = [Problem(Place("config"), f"cannot load it: {bug.error}")]
        self._answer(request, applied=False, errors=errors)
        self.state.metrics.gauge("agent.reload.last_ok", 0)
        self.state.health.refused_reload = f"{errors[0].place}: {errors[0].message}"
        events.emit(events.ConfigRefused(errors=errors))
        return None

    def _note_files(self, errors: Sequence[Problem]) -> None:
        health, known = self.state.health, frozenset(self.state.health.file_errors)
        health.lacks_policies, health.file_errors = self.state.policy_files.lacks_policies(), errors
        self.state.metrics.gauge("agent.reload.last_ok", int(not (errors or health.refused_reload)))
        if new := next((each for each in errors if each not in known), None):
            events.emit(events.PolicyFileBroke(error=new))

    def _answer(self, request: ReloadRequest, *, applied: bool, errors: Sequence[Problem]) -> None:
        self.state.metrics.count(f"agent.reload.{'success' if applied else 'error'}_count")
        self._host.notify("READY=1")
        request.answer(Reloaded(applied, [self.redact(str(error)) for error in errors]))

    def _report_abandoned_writes(self) -> None:
        for state in self.state.store.states.values():
            if state.of(CountState).actions.writing:
                message = "stopped before a scale call returned; it may still land"
                log.warning(message, policy=state.policy.name, policy_id=state.policy.id)
