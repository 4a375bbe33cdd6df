"""One action: wait for the target, decide again, write, and record what came of it."""

import contextlib
from functools import partial
from typing import Literal

import structlog
import trio
from attrs import evolve, frozen

from autoscaler.decide.decision import Decision
from autoscaler.decide.history import Write
from autoscaler.horizontal.evaluation import Evaluator
from autoscaler.horizontal.state import Blockage, CountState
from autoscaler.runtime.context import Timer, count_failure
from autoscaler.runtime.controller import PolicyRun
from autoscaler.runtime.events import ScaleBlocked, Scaled, ScaleFailed, ScaleUnblocked, emit
from autoscaler.runtime.writes import WriteTurn
from autoscaler.sdk import Action, Refused, Skipped
from autoscaler.sdk._errors import OverwroteRelease
from autoscaler.tasks import bugs
from autoscaler.tasks.deadline import Failed, bounded
from autoscaler.text.duration import format_duration

log = structlog.get_logger(module="runtime")

_PATIENCE = 120.0
_VOTES_STAY_FRESH = 1.0
BLOCKED_WARNING_AFTER = 300.0
_FAILURES = {
    "refused": "cannot scale",
    "unknown": "a scale call has an unknown outcome; the target will be read back",
    "overwrote": "a scale call overwrote a release",
}


@frozen
class Actor:
    """Carries out a policy's decisions."""

    run: PolicyRun
    own: CountState
    evaluator: Evaluator

    async def act(self, decision: Decision) -> None:
        with bugs.contained() as bug:
            await self._act(decision)
        self.own.actions.error = bug.error or self.own.actions.error

    def rest(self, decision: Decision) -> None:
        """Note a decision that wants no write. One made blind does not end a blockage."""
        if not decision.is_blind:
            self._unblocked()
            self.own.actions.error = ""

    async def is_blocked_in_advance(self, decision: Decision) -> bool:
        """Whether a write would have to wait, as far as that shows without trying one."""
        policy, obstacle = self.run.policy, None
        if not self.run.runtime.writes.has_slots(policy.type):
            obstacle = f"policy_eval.workers has {policy.type} = 0"
        elif self.run.runtime.shadow and (look := self.run.plugins.preflights.get(policy.target)):
            found = await bounded(policy.deadline("status"), lambda: look(policy.target_config))
            # A token that may scale a job may not see its deployments.
            obstacle = None if isinstance(found, Failed) else found
        if obstacle:
            self._blocked(decision, obstacle)
        return bool(obstacle)

    async def _act(self, decision: Decision) -> None:
        policy, state, runtime = self.run.policy, self.run.state, self.run.runtime
        asked = trio.current_time()
        if await self.is_blocked_in_advance(decision):
            return
        if runtime.shadow and decision.action:
            self._succeeded(decision, decision.action)
            return
        async with contextlib.AsyncExitStack() as stack:
            with state.waiting_for("its turn at the target"):
                waiting = runtime.writes.turn(
                    state.target, policy.type, _PATIENCE, policy.id, state.pace
                )
                turn = await stack.enter_async_context(waiting)
            if turn is None:
                self._blocked(
                    decision, "other writes hold the target, or all of policy_eval.workers"
                )
                return
            fresh = trio.current_time() - asked <= _VOTES_STAY_FRESH
            decision = await self.evaluator.confirm(decision if fresh else None)
            if decision.action is None:
                log.debug("action withdrawn", reason=decision.reason)
                return
            with state.waiting_for("Nomad's word on its version and its pause"):
                found = await self.run.guard(decision.policy).obstacle(decision.action.direction)
            if found:
                self._blocked(decision, found.reason if isinstance(found, Failed) else str(found))
                return
            await turn.write(partial(self._write, turn, decision, decision.action))

    async def _write(self, turn: WriteTurn, decision: Decision, action: Action) -> None:
        """Runs in the agent's nursery, so it may end after its generation has."""
        self.run.state.ticks.settle()
        self.own.actions.writing = True
        with bugs.contained() as bug:
            await self._scale(turn, decision, action)
        # Not in a `finally`: a write that a stop abandons may yet land.
        self.own.actions.writing = False
        self.own.actions.error = bug.error or self.own.actions.error

    async def _scale(self, turn: WriteTurn, decision: Decision, action: Action) -> None:
        policy, state, runtime = self.run.policy, self.run.state, self.run.runtime
        labels = {"policy_id": policy.id, "target_name": policy.target}
        target, now = self.run.plugins.targets[policy.target], trio.current_time()
        sent = self._as_sent(decision, action)
        with (
            Timer(runtime.meter, "scale.invoke_ms", **labels),
            Timer(
                runtime.meter, "plugin.target.scale.invoke_ms", **labels, plugin_name=policy.target
            ),
            state.waiting_for(f"the scale call to {action.count}"),
        ):
            result = await turn.bounded(
                policy.deadline("scale"), lambda: target.scale(sent, policy.target_config)
            )
        count_failure(runtime.meter, policy.id, "scale", result)
        if isinstance(result, Skipped):
            blockage = self._blocked(decision, result.reason, expected=result.expected)
            if result.obstacle not in sent.waited:
                blockage.obstacle = (result.obstacle, now) if result.obstacle else None
        elif isinstance(result, Failed):
            self._failed(decision, action, result)
        else:
            self._succeeded(decision, action)
        if policy.id not in runtime.store.states or not runtime.leases.of(state.target):
            runtime.meter.forget(policy.id)

    def _as_sent(self, decision: Decision, action: Action) -> Action:
        # A source's error page may be quoted here, and a job's author can read the scaling event.
        # The keys and the policy's ID stay whole, since they are read back.
        redact, policy_id = self.run.runtime.redact, self.run.policy.id
        meta = {key: redact(value, policy_id) for key, value in action.meta.items()}
        blockage = self.own.actions.blockage
        obstacle = blockage.obstacle if blockage else None
        return evolve(
            action,
            reason=redact(action.reason, policy_id),
            meta=meta | {"nomad_policy_id": policy_id},
            waited={obstacle[0]: trio.current_time() - obstacle[1]} if obstacle else {},
            policy_id=policy_id,
            paused=partial(self.run.guard(decision.policy).paused, action.direction),
        )

    def _succeeded(self, decision: Decision, action: Action) -> None:
        policy, state, runtime = self.run.policy, self.run.state, self.run.runtime
        self._unblocked()
        self.own.actions.error = ""
        self.own.wrote(Write.of(action, policy, runtime.now()), confirmed=True)
        state.conditions.clear("scale")
        scaled = partial(Scaled, policy=policy, target=state.target, decision=decision)
        emit(scaled(action=action, shadow=runtime.shadow))

    def _failed(self, decision: Decision, action: Action, failed: Failed) -> None:
        policy, state = self.run.policy, self.run.state
        self._unblocked()
        self.own.actions.error = failed.reason
        outcome: Literal["refused", "unknown", "overwrote"] = "refused"
        if not isinstance(failed.error, Refused):
            outcome = "overwrote" if isinstance(failed.error, OverwroteRelease) else "unknown"
            write = Write.of(action, policy, self.run.runtime.now())
            self.own.wrote(write, confirmed=outcome == "overwrote")
        event = ScaleFailed(
            policy=policy,
            target=state.target,
            decision=decision,
            action=action,
            outcome=outcome,
            message=_FAILURES[outcome],
            cause=failed.reason,
            level="error",
            details={"from": action.basis.desired, "to": action.count},
        )
        if outcome == "overwrote":
            emit(event)  # Each is news, since it is no standing fault that could end.
        else:
            state.conditions.report_event("scale", event)

    def _blocked(self, decision: Decision, why: str, *, expected: bool = False) -> Blockage:
        policy, state, earlier = self.run.policy, self.run.state, self.own.actions.blockage
        blockage = self.own.actions.blockage = earlier or Blockage(trio.current_time())
        blockage.reason, blockage.expected = why, expected
        lasted, again = trio.current_time() - blockage.since, earlier is not None
        blocked = partial(ScaleBlocked, policy=policy, target=state.target, decision=decision)
        emit(blocked(reason=why, seconds=lasted, is_repeat=again))
        if lasted >= BLOCKED_WARNING_AFTER and not expected:
            since = format_duration(round(lasted))
            state.conditions.report("blocked", "scaling is blocked", why, lasted=since)
        return blockage

    def _unblocked(self) -> None:
        if self.own.actions.blockage:
            self.own.actions.blockage = None
            self.run.state.conditions.clear("blocked")
            emit(ScaleUnblocked(policy=self.run.policy, target=self.run.state.target))
