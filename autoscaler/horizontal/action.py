"""One action: wait for the target, decide again, write, and record what came of it."""

import contextlib
import functools
from typing import Any

import structlog
import trio
from attrs import evolve, frozen

from autoscaler.decide.decision import Decision
from autoscaler.decide.history import Write, wrote
from autoscaler.decide.policy import Policy
from autoscaler.horizontal.evaluation import Evaluator, compare
from autoscaler.runtime import write_guard
from autoscaler.runtime.context import Runtime, Timer, count_failure
from autoscaler.runtime.decision_log import EntryKind, LogEntry
from autoscaler.runtime.notices import Notice
from autoscaler.runtime.state import PolicyState
from autoscaler.runtime.writes import WriteTurn
from autoscaler.sdk import Action, Refused, Skipped, Target
from autoscaler.sdk._errors import OverwroteRelease
from autoscaler.sdk._upkeep import Preflight
from autoscaler.tasks import bugs, pause_check
from autoscaler.tasks.deadline import Failed, bounded
from autoscaler.text.duration import format_duration

log = structlog.get_logger(module="runtime")

_PATIENCE = 120.0
_VOTES_STAY_FRESH = 1.0
BLOCKED_WARNING_AFTER = 300.0


@frozen
class Actor:
    policy: Policy
    state: PolicyState
    target: Target
    evaluator: Evaluator
    runtime: Runtime

    async def act(self, decision: Decision) -> None:
        kind, asked = self.policy.type, trio.current_time()
        if not self.runtime.writes.has_slots(kind):
            self._blocked(f"policy_eval.workers has {kind} = 0")
            return
        if self.runtime.shadow and decision.action:
            await self._pretend(decision.action)
            return
        async with contextlib.AsyncExitStack() as stack:
            with self.state.waits.on("its turn at the target"):
                waiting = self.runtime.writes.turn(
                    self.state.target, kind, _PATIENCE, self.policy.id, self.state.pace
                )
                turn = await stack.enter_async_context(waiting)
            if turn is None:
                self._blocked("other writes hold the target, or all of policy_eval.workers")
                return
            fresh = trio.current_time() - asked <= _VOTES_STAY_FRESH
            decision = await self.evaluator.confirm(decision if fresh else None)
            if decision.action is None:
                log.debug("action withdrawn", reason=decision.reason)
                return
            with self.state.waits.on("Nomad's word on its version and its pause"):
                found = await write_guard.obstacle(
                    self.policy, decision.action.direction, self.runtime
                )
            if found:
                self._blocked(found.reason if isinstance(found, Failed) else str(found))
                return
            await turn.write(functools.partial(self._write, turn, decision.action))

    def rest(self, decision: Decision) -> None:
        """Note a decision that wants no write. One made blind does not end a blockage."""
        if not decision.is_blind:
            self._unblocked()
            self.state.scale_error = ""

    async def _pretend(self, action: Action) -> None:
        target, policy, obstacle = self.target, self.policy, None
        if isinstance(target, Preflight):
            look = functools.partial(target.obstacle, policy.target_config)
            obstacle = await bounded(policy.deadline("status"), look)
        # A token that may scale a job may not see its deployments.
        if obstacle and isinstance(obstacle, str):
            self._blocked(obstacle)
        else:
            self._unblocked()
            self._record(action, None)
            compare(self.state, "would_scale", self.runtime.meter)

    async def _write(self, turn: WriteTurn, action: Action) -> None:
        """Runs in the agent's nursery, so it may end after its generation has."""
        self.state.ticks.settle()
        self.state.writing = True
        with bugs.contained() as bug:
            await self._scale(turn, action)
        # Not in a `finally`: a write that a stop abandons may yet land.
        self.state.writing = False
        self.state.scale_error = bug.error or self.state.scale_error

    async def _scale(self, turn: WriteTurn, action: Action) -> None:
        policy, meter = self.policy, self.runtime.meter
        labels = {"policy_id": policy.id, "target_name": policy.target}
        # A source's error page may be quoted here, and a job's author can read the scaling event.
        # The keys and the policy's ID stay whole, since they are read back.
        redact, whole = self.runtime.redact, {"nomad_policy_id": policy.id}
        meta = {key: redact(value, policy.id) for key, value in action.meta.items()} | whole
        now, obstacle = trio.current_time(), self.state.obstacle
        waited = {obstacle[0]: now - obstacle[1]} if obstacle else {}
        sent = evolve(action, reason=redact(action.reason, policy.id), meta=meta, waited=waited)
        with (
            Timer(meter, "scale.invoke_ms", **labels),
            Timer(meter, "plugin.target.scale.invoke_ms", **labels, plugin_name=policy.target),
            self.state.waits.on(f"the scale call to {action.count}"),
            pause_check.provided_by(functools.partial(self._pause_against, action)),
        ):
            result = await turn.bounded(
                policy.deadline("scale"), lambda: self.target.scale(sent, policy.target_config)
            )
        count_failure(meter, policy.id, "scale", result)
        if isinstance(result, Skipped):
            self._blocked(result.reason, expected=result.expected)
            if result.obstacle not in waited:
                self.state.obstacle = (result.obstacle, now) if result.obstacle else None
        else:
            outcome = "error" if isinstance(result, Failed) else "success"
            meter.count(f"scale.invoke.{outcome}_count", **labels, plugin_name=policy.target)
            self._unblocked()
            self._record(action, result if isinstance(result, Failed) else None)
        if policy.id not in self.runtime.store.states or not self.runtime.leases.of(
            self.state.target
        ):
            meter.forget(policy.id)

    def _pause_against(self, action: Action) -> str:
        pause = self.runtime.store.pauses.of(self.policy, self.runtime.now())
        return str(pause) if pause and pause.holds(action.direction) else ""

    def _record(self, action: Action, failed: Failed | None) -> None:
        state, before = self.state, action.basis.desired
        move: dict[str, Any] = {"from": before, "to": action.count}
        state.scale_error = failed.reason if failed else ""
        if failed and isinstance(failed.error, Refused):
            news = state.conditions.report(
                "scale", "cannot scale", failed.reason, level="error", **move
            )
            self._tell(action, EntryKind.FAILED, "cannot scale", failed.reason, news=news)
            return
        write = Write(
            time=self.runtime.now(),
            direction=action.direction,
            count=action.count,
            before=before,
            dry_run=action.dry_run,
            counts_for=self.policy.behavior.longest_period if self.policy.behavior else 0,
        )
        overwrote = failed is not None and isinstance(failed.error, OverwroteRelease)
        state.history = wrote(state.history, write, confirmed=failed is None or overwrote)
        if failed and overwrote:
            # Each is news, since it is no standing fault that could end.
            message = "a scale call overwrote a release"
            log.error(message, **move, error=failed.reason)
            self._tell(action, EntryKind.FAILED, message, failed.reason, news=True)
            return
        if failed:
            message = "a scale call has an unknown outcome; the target will be read back"
            news = state.conditions.report("scale", message, failed.reason, level="error", **move)
            self._tell(action, EntryKind.FAILED, message, failed.reason, news=news)
            return
        state.conditions.clear("scale")
        pretence = "shadow" if self.runtime.shadow else "dry run"
        message = f"{f'{pretence}: would scale' if action.dry_run else 'scaled'} {action.direction}"
        log.info(message, **move, reason=action.reason)
        kind = EntryKind.WOULD_SCALE if action.dry_run else EntryKind.SCALED
        self._tell(action, kind, message, action.reason, news=True)

    def _tell(
        self, action: Action, kind: EntryKind, message: str, reason: str, *, news: bool
    ) -> None:
        now, before, count = self.runtime.now(), action.basis.desired, action.count
        self.state.decision_log.note(
            LogEntry(time=now, kind=kind, reason=reason, before=before, count=count)
        )
        if news:
            self.runtime.announce(
                Notice(
                    event="failure" if kind is EntryKind.FAILED else "action",
                    time=now,
                    message=message,
                    reason=reason,
                    policy=self.policy,
                    before=before,
                    count=count,
                )
            )

    def _blocked(self, why: str, *, expected: bool = False) -> None:
        state, now = self.state, trio.current_time()
        state.blocked_by, state.blocked_as_expected = why, expected
        state.decision_log.hold(self.runtime.now(), "blocked", why)
        if state.blocked_since is None:
            state.blocked_since = now
            log.info("scaling has to wait", reason=why)
        lasted = now - state.blocked_since
        self.runtime.meter.gauge("policy.blocked_seconds", lasted, policy_id=self.policy.id)
        if lasted >= BLOCKED_WARNING_AFTER and not expected:
            since = format_duration(round(lasted))
            state.conditions.report("blocked", "scaling is blocked", why, lasted=since)

    def _unblocked(self) -> None:
        if self.state.blocked_since is not None:
            self.state.blocked_since = self.state.obstacle = None
            self.state.blocked_by = ""
            self.state.conditions.clear("blocked")
            self.runtime.meter.gauge("policy.blocked_seconds", 0, policy_id=self.policy.id)
