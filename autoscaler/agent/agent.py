"""The agent: one generation after another, above which the ledger and the writes live on."""

import functools
import itertools
from collections.abc import AsyncIterator, Sequence

import structlog
import trio

from autoscaler.agent import gauges
from autoscaler.agent.debug_dump import dump
from autoscaler.agent.generation import Catalogs, start_generation
from autoscaler.agent.health import Health
from autoscaler.agent.host import Host
from autoscaler.agent.loading import Inputs, Loaded, Rejected, load
from autoscaler.agent.plugin_builder import Shared
from autoscaler.agent.reloads import (
    ReloadRequest,
    Reloads,
    needing_a_restart,
    refused_without_a_restart,
)
from autoscaler.agent.secrets import secrets_in, secrets_in_env, secrets_in_policy
from autoscaler.agent.status_provider import StatusProvider
from autoscaler.api.routes import Readiness, Reloaded
from autoscaler.config.agent import AgentConfig, HighAvailability
from autoscaler.config.problems import Place, Problem
from autoscaler.decide.policy import Policy
from autoscaler.events.log.setup import Logs
from autoscaler.events.metrics.exposition import Exposition
from autoscaler.events.metrics.store import Metrics
from autoscaler.events.redaction import Redactor
from autoscaler.events.webhooks.delivery import Webhooks
from autoscaler.ha.leadership import Leadership
from autoscaler.ha.lock import Locking
from autoscaler.net.connection_pools import Pools
from autoscaler.nodes.state import NodeGroupsState
from autoscaler.nomad.variables import VariableClient
from autoscaler.runtime.context import Runtime
from autoscaler.runtime.leases import Leases
from autoscaler.runtime.notices import Notice
from autoscaler.runtime.state import PolicyStore
from autoscaler.runtime.supervisor import Supervisor
from autoscaler.runtime.writes import Writes
from autoscaler.tasks import bugs
from autoscaler.tasks.deadline import Failed, bounded
from autoscaler.text.escaping import printable

log = structlog.get_logger(module="agent")

LOAD_DEADLINE = 60.0
WRITE_GRACE = 3.0
_WEBHOOK_GRACE = 1.0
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
    def __init__(self, inputs: Inputs, host: Host) -> None:
        self.config = AgentConfig()
        self.store = PolicyStore()
        self.metrics = Metrics(host.now)
        self.redact = Redactor()
        self._inputs, self._host = inputs, host
        self._logs = Logs(
            write=host.write_log, now=host.now, redact=self.redact, colour=host.colour
        )
        self._pools = Pools(host.connect)
        self._shared = Shared(
            self._pools, NodeGroupsState(_identity(inputs, host)), self._learn_secrets
        )
        self._health = Health(self.store)
        self._catalogs = Catalogs(self._shared.groups_state)
        self.status = StatusProvider(
            lambda: self.config, self._health, self._catalogs, self.redact, host.now
        )
        self._webhooks = Webhooks(host.hostname, self.redact, self.metrics, host.chance)
        self._reloads = Reloads()
        self._running = trio.CancelScope()
        self._warned: Sequence[Problem] = ()
        self._file_errors: frozenset[Problem] = frozenset()
        self._supervisor: Supervisor | None = None
        self._loaded: Loaded | None = None

    @property
    def stopping(self) -> bool:
        return self._running.cancel_called

    def stop(self) -> None:
        """Make `run` return, within WRITE_GRACE."""
        self._host.notify("STOPPING=1")
        self._health.stopping = True
        self._running.cancel()

    def request_reload(self) -> None:
        self._reloads.request()

    async def reload(self) -> Reloaded:
        return await self._reloads.request().result()

    def exposition(self) -> Exposition:
        if self._supervisor is not None:
            gauges.set_agent_gauges(self._supervisor, self._health)
        return Exposition(self.metrics, self.config.telemetry, self._host.hostname)

    def readiness(self) -> Readiness:
        return self._health.readiness()

    async def debug_dump(self) -> str | None:
        if not self.config.enable_debug:
            return None
        return "".join(
            [f"{printable(self.redact(line))}\n" async for part in self._dump() for line in part]
        )

    async def log_dump(self) -> None:
        with bugs.contained():
            async for part in self._dump():
                self._logs.dump(part, self.config)

    async def load(self) -> Loaded | Rejected:
        read = functools.partial(load, self._inputs, self._shared, self._host)
        result = await bounded(LOAD_DEADLINE, lambda: self._host.run_blocking(read))
        if isinstance(result, Failed):
            return Rejected([Problem(Place("config"), f"cannot load it: {result.reason}")])
        return result

    def adopt(self, loaded: Loaded) -> None:
        """Switch the logs and metrics over to a config."""
        moved = self._loaded and self._loaded.nomad.cluster != loaded.nomad.cluster
        self.config, self._loaded = loaded.config, loaded
        if moved and self._health.leadership:
            self._health.leadership.doubt()
        self._learn_secrets()
        self._logs.configure(loaded.config)
        for warning in loaded.warnings:
            if warning not in self._warned:
                log.warning(warning.message, at=str(warning.place))
        self._warned = loaded.warnings

    async def run(self, loaded: Loaded) -> None:
        """Run until `stop`. If cancelled instead, it abandons even the writes in flight."""
        self.adopt(loaded)
        leases = self._set_up_leases(loaded.config.high_availability)
        self.status.open(leases)
        try:
            # Binaries and webhooks outlive the writes, and end before another agent may lead.
            async with trio.open_nursery() as lasting:
                await self._run_until_stopped(loaded, leases, lasting)
                lasting.cancel_scope.cancel()
            if leadership := self._health.leadership:
                await leadership.resign()
        finally:
            await self._pools.close_idle()

    async def _run_until_stopped(
        self, loaded: Loaded, leases: Leases, lasting: trio.Nursery
    ) -> None:
        async with trio.open_nursery() as writes:
            runtime = Runtime(
                store=self.store,
                leases=leases,
                writes=Writes(writes, leases, forbidden=loaded.config.shadow),
                meter=self.metrics,
                now=self._host.now,
                chance=self._host.chance,
                on_policy=self._learn_secrets_of,
                announce=self._webhooks.announce,
                redact=self.redact.within,
                shadow=loaded.config.shadow,
            )
            with self._running:
                async with trio.open_nursery() as nursery:
                    if leadership := self._health.leadership:
                        lead = functools.partial(leadership.run, self._health.is_of_use)
                        nursery.start_soon(bugs.keep_running, lead, name="leadership")
                    await self._run_generations(loaded, runtime, lasting)
            writes.cancel_scope.deadline = last_call = trio.current_time() + WRITE_GRACE
        if writes.cancel_scope.cancelled_caught:
            self._report_abandoned_writes()
        with trio.move_on_at(min(last_call, trio.current_time() + _WEBHOOK_GRACE)):
            await self._webhooks.flush()

    def _set_up_leases(self, settings: HighAvailability) -> Leases:
        host, groups_state = self._host, self._shared.groups_state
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
        locking = Locking(variables, settings, holder, host.chance, host.now)
        self._health.leadership = Leadership(locking, leases)
        return leases

    def _learn_secrets(self, *more: str) -> None:
        tokens = [file.token for file in self._loaded.token_files] if self._loaded else []
        others = secrets_in_env(self._host.env)
        self.redact.learn([*secrets_in(self.config), *tokens, *others, *more])

    def _learn_secrets_of(self, policy: Policy) -> None:
        self.redact.learn_of_policy(policy.id, secrets_in_policy(policy), self.store.states)

    async def _dump(self) -> AsyncIterator[list[str]]:
        self.exposition()
        root = trio.lowlevel.current_root_task()
        assert root is not None
        lines = dump(root, self.store.states.values(), self.metrics, self.redact)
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
                        log.info("reloaded")
                        self._answer(request, applied=True, errors=errors)
                        request = None
                    loaded, request = await self._next_good_config()
                    nursery.cancel_scope.cancel()
            if bug.error:
                self._health.started = False
                if request:
                    problem = Problem(Place("config"), f"cannot start it: {bug.error}")
                    self._answer(request, applied=False, errors=[problem])
                # The same config is tried again, unless a reload brings one that may spare us.
                request = None
                with trio.move_on_after(_RESTART_AFTER) as waiting:
                    await self._reloads.wait()
                if not waiting.cancelled_caught:
                    loaded, request = await self._reload() or (loaded, None)
            await self._pools.close_idle()

    def _start_generation(
        self, nursery: trio.Nursery, loaded: Loaded, runtime: Runtime, lasting: trio.Nursery
    ) -> Sequence[Problem]:
        """Return the errors in the policy files."""
        self.adopt(loaded)
        self._shared.binaries.switch_to(loaded.keepers, lasting, self.metrics, runtime.chance)
        self._shared.driver_state = loaded.driver_state
        self._shared.event_streams.switch_to(loaded.streams, lasting)
        self._webhooks.switch_to(loaded.webhooks, lasting)
        self.status.refused_reload = ""
        supervisor, errors = start_generation(
            nursery, loaded, runtime, self._catalogs, self._host, self._note_files
        )
        self._supervisor, self._health.started = supervisor, True
        self.metrics.derived = functools.partial(gauges.policy_gauges, supervisor)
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
        for problem in errors:
            message = "reload failed; the previous config is still in use"
            log.error(message, error=problem.message, at=str(problem.place))
        self.metrics.gauge("agent.reload.last_ok", 0)
        self.status.refused_reload = cause = f"{errors[0].place}: {errors[0].message}"
        self._tell_of_failure("reload failed", cause)
        return None

    def _note_files(self, errors: Sequence[Problem]) -> None:
        self._health.lacks_policies = self._catalogs.files.lacks_policies()
        self.metrics.gauge("agent.reload.last_ok", int(not (errors or self.status.refused_reload)))
        if new := [each for each in errors if each not in self._file_errors]:
            self._tell_of_failure("a policy file has errors", f"{new[0].place}: {new[0].message}")
        self._file_errors = frozenset(errors)

    def _tell_of_failure(self, message: str, cause: str) -> None:
        now = self._host.now()
        self._webhooks.announce(Notice(event="failure", time=now, message=message, reason=cause))

    def _answer(self, request: ReloadRequest, *, applied: bool, errors: Sequence[Problem]) -> None:
        self.metrics.count(f"agent.reload.{'success' if applied else 'error'}_count")
        self._host.notify("READY=1")
        request.answer(Reloaded(applied, [self.redact(str(error)) for error in errors]))

    def _report_abandoned_writes(self) -> None:
        for state in self.store.states.values():
            if state.writing:
                message = "stopped before a scale call returned; it may still land"
                log.warning(message, policy=state.policy.name, policy_id=state.policy.id)
