"""One evaluation: status, then checks, then the decision."""

from collections.abc import Mapping, Sequence
from functools import partial

import structlog
import trio
from attrs import Factory, evolve, frozen

from autoscaler.decide.decision import Decision, Hold, decide, needs_checks, outside_schedule
from autoscaler.decide.history import History, changed_behind_our_back
from autoscaler.decide.policy import Policy
from autoscaler.decide.readings import EMPTY
from autoscaler.decide.votes import Ballot, Failure, as_found
from autoscaler.horizontal.checks import Checks
from autoscaler.horizontal.shadow import in_its_place, note_whether_followed
from autoscaler.horizontal.state import CheckKey, CountState
from autoscaler.runtime.conditions import Conditions
from autoscaler.runtime.controller import PolicyRun
from autoscaler.runtime.events import Decided, ScaledByOthers, ScaleReadBack, emit
from autoscaler.sdk import ConfirmingTarget, NotReady, Status
from autoscaler.tasks.deadline import Failed

log = structlog.get_logger(module="runtime")

_NO_DATA_WARNING_AFTER = 60.0
HELD_UNTIL_SOMEONE_ACTS: Mapping[Hold | None, str] = {
    Hold.RELEASE_FAILED: "scaling is held, because a release has failed",
    Hold.BLOCKED: "scaling is held, because the job cannot be read",
}


@frozen
class Evaluator:
    """Reads what a policy's decision needs, and makes it."""

    run: PolicyRun
    own: CountState
    _checks: Checks = Factory(lambda self: Checks(self.run), takes_self=True)

    async def evaluate(self) -> Decision:
        policy, state = self.run.policy, self.run.state
        began = trio.current_time()
        decision = await self._decide(before_write=False, earlier=None)
        labels = {"policy_id": policy.id, "target_name": policy.target}
        self.run.runtime.meter.time("scale.evaluate_ms", trio.current_time() - began, labels)
        before = self.own.evaluations.status
        self.own.evaluations.note(decision)
        if decision.status:
            self._report_restriction(decision, before)
            if decision.restores is None:
                self.own.nothing_to_restore()
        failed = any(isinstance(as_found(ballot), Failure) for ballot in decision.ballots)
        is_clean = not failed and decision.hold is not Hold.NO_STATUS
        state.evaluated(decision.time, decision.shaped, is_clean=is_clean)
        emit(Decided(policy=policy, target=state.target, decision=decision))
        if self._is_compared:
            note_whether_followed(self.run, self.own, decision)
        return decision

    async def confirm(self, earlier: Decision | None) -> Decision:
        """Decide again on a fresh status. The earlier votes stand if the counts have not moved."""
        return await self._decide(before_write=True, earlier=earlier)

    async def _decide(self, *, before_write: bool, earlier: Decision | None) -> Decision:
        run, own, policy, now = self.run, self.own, self.run.in_force(), self.run.runtime.now
        if not policy.is_active(now()):
            return outside_schedule(policy, now())
        known, writing = own.history, own.actions.writing
        timed = _hurried(policy) if run.state.ticks.starving else policy
        status = await self._status(timed, before_write)
        if isinstance(status, Failed):
            hold = Hold.UNSETTLED if self._may_yet_settle(status) else Hold.NO_STATUS
            return Decision(time=now(), policy=policy, hold=hold, reason=status.reason)
        # A status that overlapped a write, or that a later one overtook, may be out of date.
        current = own.history is known and not (writing or own.actions.writing)
        if current and known.desired not in (None, status.desired):
            await self._note_change(known, status)
            current = own.history is known and not own.actions.writing
        if current:
            self._observe(status)
        history = own.history

        ballots: Sequence[Ballot] = ()
        if (
            earlier
            and earlier.ballots
            and _basis(earlier.policy, earlier.status) == _basis(policy, status)
        ):
            ballots = earlier.ballots
        elif needs_checks(policy, status):
            ballots = await self._checks.vote(timed, status, history, now())
            for ballot in ballots:
                _report(ballot, run.state.conditions)
        past = own.evaluations
        # A tick that is decided again must not count twice.
        again = earlier is not None and past.stabilization is earlier.stabilization
        window = past.earlier_stabilization if again else past.stabilization
        return decide(policy, status, ballots, history, now(), run.pause(), window)

    @property
    def _is_compared(self) -> bool:
        """A shadow holds counts against those of another autoscaler, which sets no sizes."""
        return self.run.runtime.shadow and not self.run.policy.resource

    @property
    def _is_a_node_group(self) -> bool:
        return self.run.policy.target in self.run.plugins.node_groups

    async def _note_change(self, known: History, status: Status) -> None:
        """The count is not what we last saw or set."""
        if shadow := self._is_compared:
            wanted, reason = await in_its_place(self.run, self.own, known, status)
        elif known.unconfirmed or self._is_a_node_group:
            return  # Our own write, or a step of our own scale-in.
        else:
            what = "size" if self.run.policy.resource else "count"
            wanted, reason = None, f"the {what} was changed by someone else"
        self.own.scaled_by_others()
        event = partial(ScaledByOthers, policy=self.run.policy, target=self.run.state.target)
        before, count = known.desired, status.desired
        emit(event(before=before, count=count, reason=reason, shadow=shadow, wanted=wanted))

    async def _status(self, policy: Policy, before_write: bool) -> Status | Failed:
        state, runtime = self.run.state, self.run.runtime
        target = self.run.plugins.targets[policy.target]
        read = (
            target.confirm
            if before_write and isinstance(target, ConfirmingTarget)
            else target.status
        )
        call, seconds = partial(read, policy.target_config), policy.deadline("status")
        status = await self.run.step("status", policy.target, "the target's status", seconds, call)
        key, past = ("status", before_write), self.own.evaluations
        if isinstance(status, Failed) and isinstance(status.error, NotReady):
            if past.unready_since is None:
                past.unready_since = runtime.now()
            if self._may_yet_settle(status):
                state.conditions.clear(key)
            else:
                state.conditions.report(key, "the target stays not ready", status.reason)
        elif status is None:
            status = Failed(f"{state.target} does not exist")
            state.conditions.report(key, "target not found", status.reason, remind=False)
        elif isinstance(status, Failed):
            state.conditions.report(key, "cannot read the target's status", status.reason)
        else:
            past.unready_since = None
            state.conditions.clear(key)
        return status

    def _may_yet_settle(self, failed: Failed) -> bool:
        """A target that is not ready is no fault for as long as a scale call could take."""
        since, policy = self.own.evaluations.unready_since, self.run.policy
        patience = max(policy.settle_timeout, policy.deadline("scale"))
        waiting = isinstance(failed.error, NotReady) and since is not None
        return waiting and self.run.runtime.now() - (since or 0) < patience

    def _observe(self, status: Status) -> None:
        known, policy, state = self.own.history, self.run.policy, self.run.state
        if write := known.unconfirmed:
            landed, count = status.desired != write.before, status.desired
            emit(ScaleReadBack(policy=policy, target=state.target, landed=landed, count=count))
        # A node group's count also moves by the steps of a scale-in, which are logged as such.
        # A task's size is reset by every plain `nomad job run`, and has no events to go by.
        if changed_behind_our_back(known, status) and not (
            self._is_a_node_group or policy.resource
        ):
            cause = f"from {known.desired} to {status.desired} with no scaling event"
            if status.set_by_release:
                cause += ", as by a deploy; `nomad job run -preserve-counts` keeps it"
            state.conditions.report("drift", "the count was changed", cause)
        self.own.observe(status, self.run.runtime.now())

    def _report_restriction(self, decision: Decision, before: Status | None) -> None:
        restriction = decision.status and decision.status.restriction
        if restriction and (message := HELD_UNTIL_SOMEONE_ACTS.get(decision.hold)):
            self.run.state.conditions.report("held", message, restriction.reason)
            return
        self.run.state.conditions.clear("held")
        if decision.hold is Hold.NOT_SCALABLE and not (before and before.restriction):
            log.info("the job is left alone", reason=decision.reason)


def _report(ballot: Ballot, conditions: Conditions) -> None:
    check, after = ballot.check, 0.0
    if isinstance(ballot, Failure):
        what, cause = "failed", ballot.reason
    elif ballot.missing and not ballot.warming:
        what, cause = "has partial data", ballot.missing
    elif ballot.no_data and not ballot.missing:
        why = "its query matches nothing" if ballot.reason == EMPTY else ballot.reason
        what, cause = "has no data", f"{why}, so it holds back scaling in"
        after = _NO_DATA_WARNING_AFTER
    else:
        conditions.clear(CheckKey.of(check), check=check.name)
        return
    conditions.report(
        CheckKey.of(check),
        f"check {what}",
        cause,
        after=after,
        remind=not after,
        title=f'check "{check.name}" {what}',
        check=check.name,
        query=check.query,
    )


def _hurried(policy: Policy) -> Policy:
    """Deadlines that fit in the time for which a reload waits for a starving policy."""
    limits = {"status": 2.0, "query": 5.0, "strategy": 1.0}
    shorter = {step: min(policy.deadline(step), limit) for step, limit in limits.items()}
    return evolve(policy, timeouts=evolve(policy.timeouts, **shorter))


def _basis(policy: Policy, status: Status | None) -> tuple[object, ...] | None:
    """What votes depend on, besides the metrics. A size also depends on the job's version."""
    if status is None:
        return None
    revision = status.revision if policy.resource else None
    return status.desired, status.running, policy.min, policy.max, revision
