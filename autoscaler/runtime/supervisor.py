"""Keeps one task running for each policy of a generation."""

import contextlib
import math
from collections.abc import Awaitable, Callable, Collection, Hashable, Sequence

import structlog
import trio
from attrs import Factory, define, evolve, field, frozen

from autoscaler.decide.policy import Policy
from autoscaler.runtime.context import Plugins, Runtime
from autoscaler.runtime.controller import Controller, PolicyRun, run_policy
from autoscaler.runtime.events import PolicyStarted, PolicyStopped, emit
from autoscaler.runtime.leases import Lease
from autoscaler.runtime.state import PolicyState
from autoscaler.runtime.tick_scheduler import TickScheduler
from autoscaler.tasks import bugs

log = structlog.get_logger(module="runtime")

_CANCELLED_AT_ONCE = 100
_NO_SCOPE = contextlib.nullcontext()


@frozen
class _Running:
    policy: Policy
    state: PolicyState
    scope: trio.CancelScope


@define
class Supervisor:
    """Starts and stops policies. No method waits, so a stuck one cannot hold up any change."""

    nursery: trio.Nursery
    plugins: Plugins
    runtime: Runtime
    controllers: Sequence[Controller]
    stand_by: Callable[[PolicyRun], Awaitable[None]] | None = None
    """Runs for a node group's policy while this agent lacks its lease. It must write nothing."""
    scheduler: TickScheduler = Factory(
        lambda self: TickScheduler(self.nursery, self.runtime.store.conditions), takes_self=True
    )
    _running: dict[str, _Running] = field(factory=dict)
    _by_target: dict[str, list[str]] = field(factory=dict)
    """The IDs of the policies that write to each."""

    def states(self) -> list[PolicyState]:
        """Those that this agent holds the lease for, even if a reload has yet to restart them."""
        leased, states = self.runtime.leases.active(), self.runtime.store.states
        return [state for state in states.values() if state.shard in leased]

    def feed(self, origin: str) -> "SourceFeed":
        return SourceFeed(self, origin)

    def put(self, policy_id: str, policy: Policy | None) -> None:
        running = self._running.get(policy_id)
        if policy and self.runtime.shadow:
            policy = evolve(policy, dry_run=True)
        if policy is None:
            self._remove(policy_id)
        elif running is None or running.policy != policy:
            self._restart(policy)

    def interrupt(self, policy_id: str) -> None:
        """Rebuild its nursery, as a reload would, with a tick owed at once.

        Unlike `PolicyState.wake`, it does not wait for an evaluation that may hang.
        """
        if running := self._running.get(policy_id):
            running.state.ticks.begin()
            self._restart(running.policy)

    def retain(self, origin: str, policy_ids: Collection[str]) -> None:
        for key, its_origin in list(self.runtime.store.origins.items()):
            if its_origin == origin and key not in policy_ids:
                self._remove(key)

    async def wind_down(self) -> None:
        """Cancel the policies a few at a time, while those that are due soonest tick on.

        The caller then cancels the nursery, which waits for them all.
        """
        running = sorted(self._running.values(), key=lambda each: each.state.ticks.due)
        while len(running) > _CANCELLED_AT_ONCE:
            for _ in range(_CANCELLED_AT_ONCE):
                running.pop().scope.cancel()
            await trio.lowlevel.checkpoint()

    def is_starving(self) -> bool:
        return any(each.state.ticks.starving for each in self._running.values())

    def _restart(self, policy: Policy) -> None:
        self._stop(policy.id)
        with structlog.contextvars.bound_contextvars(policy=policy.name, policy_id=policy.id):
            try:
                self._start(policy)
            except Exception as error:
                self._refuse(policy, bugs.explain(error))

    def _start(self, policy: Policy) -> None:
        known = self.runtime.store.states.get(policy.id)
        # Most come through a reload as the very same object.
        is_new = known is None or (known.policy is not policy and known.policy != policy)
        if is_new:
            self.runtime.on_policy(policy)
        target = self.plugins.targets[policy.target].identify(policy.target_config)
        if is_new:
            emit(PolicyStarted(policy=policy, target=target, is_update=known is not None))
        state = self.runtime.store.open(policy, target)
        state.shard = self.runtime.leases.shard(target)
        self._note_target(policy, state)
        running = self._running[policy.id] = _Running(policy, state, trio.CancelScope())
        # The task inherits the log context, so every line from it names the policy.
        self.nursery.start_soon(self._run, running, name=f"policy {policy.name}")

    def _refuse(self, policy: Policy, cause: str) -> None:
        log.error("policy is not run: its target refuses it", error=cause)
        self._remove(policy.id)
        self.runtime.store.refuse(policy, cause)

    async def _run(self, running: _Running) -> None:
        with running.scope:
            await bugs.keep_running(self._run_while_leased, running.policy, running.state)

    async def _run_while_leased(self, policy: Policy, state: PolicyState) -> None:
        runtime = self.runtime
        run = PolicyRun(policy, state, self.plugins, runtime, self.scheduler)
        while True:
            with state.waiting_for("the lease"):
                lease = await self._lease_for(run)
            await trio.lowlevel.checkpoint_if_cancelled()
            if state.term is not lease:
                state.begin_term(lease, runtime.now(), shared=bool(runtime.leases.shards))
            # Without high availability it never ends, and a scope takes memory.
            with lease.scope() if runtime.leases.shards else _NO_SCOPE:
                await run_policy(run, self.controllers)
            # Its metrics are now another agent's to report.
            state.ticks.settle()
            runtime.meter.forget(policy.id)

    async def _lease_for(self, run: PolicyRun) -> Lease:
        leases, target = self.runtime.leases, run.state.target
        is_a_group = run.policy.target in self.plugins.node_groups
        if not (self.stand_by and is_a_group) or leases.of(target):
            return await leases.wait_for(target)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(bugs.keep_running, self.stand_by, run, name="standby")
            lease = await leases.wait_for(target)
            nursery.cancel_scope.cancel()
        return lease

    def _note_target(self, policy: Policy, state: PolicyState) -> None:
        if policy.dry_run:
            return
        sharing = self._by_target.setdefault(state.target, [])
        if sharing and not state.warned_of_overlap:
            rival = self._running[sharing[0]].state
            message = "another policy has the same target; they act in turn and may fight"
            log.warning(message, other=rival.policy.name, target=state.target)
            state.warned_of_overlap = rival.warned_of_overlap = True
        sharing.append(policy.id)

    def _stop(self, policy_id: str) -> None:
        if running := self._running.pop(policy_id, None):
            running.scope.cancel()
            if policy_id in (sharing := self._by_target.get(running.state.target, [])):
                sharing.remove(policy_id)
                if not sharing:
                    del self._by_target[running.state.target]

    def _remove(self, policy_id: str) -> None:
        self._stop(policy_id)
        if state := self.runtime.store.forget(policy_id):
            emit(PolicyStopped(policy=state.policy, target=state.target))


@frozen
class SourceFeed:
    """One policy source's view of the supervisor."""

    _supervisor: Supervisor
    _origin: str

    def watched_by(self, confirm: Callable[[str], Awaitable[bool]] | None) -> None:
        """For a source that has to be waited for. None says that it is turned off."""
        store = self._supervisor.runtime.store
        if confirm:
            store.confirmers[self._origin] = confirm
            store.readable.setdefault(self._origin, False)
        else:
            self.retain(())
            store.readable.pop(self._origin, None)

    def confirmed_by(self, confirm: Callable[[str], Awaitable[bool]]) -> None:
        """For a source without which the agent is ready all the same."""
        self._supervisor.runtime.store.confirmers[self._origin] = confirm

    def put(self, policy_id: str, policy: Policy | None) -> None:
        self._supervisor.put(policy_id, policy)

    def retain(self, policy_ids: Collection[str]) -> None:
        self._supervisor.retain(self._origin, policy_ids)

    def waited(self, policy_id: str, seconds: float) -> None:
        runtime = self._supervisor.runtime
        state = runtime.store.states.get(policy_id)
        # Or a standby would one day begin all of its policies at once.
        if state and state.term is None and runtime.leases.holds(state.shard):
            state.waited = seconds

    def due(self, policy_id: str) -> float:
        state = self._supervisor.runtime.store.states.get(policy_id)
        return state.ticks.due if state and not state.ticks.owed else -math.inf

    def failed(self, error: BaseException) -> None:
        self._set_readable(False)
        cause = bugs.explain(error) or type(error).__name__
        self._report(self._origin, "cannot read policies; retrying", cause)

    def unreadable(self, cause: str) -> None:
        self._report((self._origin, "one"), "cannot read a policy; retrying", cause)

    def recovered(self) -> None:
        self._set_readable(True)
        self._report(self._origin)

    def _set_readable(self, is_readable: bool) -> None:
        if self._origin in (readable := self._supervisor.runtime.store.readable):
            readable[self._origin] = is_readable

    def _report(self, key: Hashable, message: str = "", cause: str = "") -> None:
        """With no cause, the condition ends."""
        runtime, source = self._supervisor.runtime, self._origin
        if cause:
            runtime.meter.count("policy.source.error_count", policy_source=source)
            runtime.store.conditions.report(key, message, cause, level="error", source=source)
        else:
            runtime.store.conditions.clear(key, source=source)
