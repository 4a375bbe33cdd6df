"""One evaluation: status, then checks, then the decision."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import structlog
from attrs import Factory, evolve, frozen

from autoscaler.decide import history as histories
from autoscaler.decide.decision import Decision, Hold, decide, needs_checks, outside_schedule
from autoscaler.decide.history import History
from autoscaler.decide.policy import Policy
from autoscaler.decide.readings import EMPTY
from autoscaler.decide.votes import Ballot, Failure, as_found
from autoscaler.horizontal.checks import Checks
from autoscaler.runtime.context import Meter, Plugins, Runtime, Timer, count_failure
from autoscaler.runtime.decision_log import EntryKind, LogEntry, room
from autoscaler.runtime.state import CheckKey, PolicyState
from autoscaler.sdk import ConfirmingTarget, NotReady, Status
from autoscaler.sdk._upkeep import Reconciler
from autoscaler.tasks.deadline import Failed, bounded

log = structlog.get_logger(module="runtime")

_NO_DATA_WARNING_AFTER = 60.0
HELD_UNTIL_SOMEONE_ACTS: Mapping[Hold | None, str] = {
    Hold.RELEASE_FAILED: "scaling is held, because a release has failed",
    Hold.BLOCKED: "scaling is held, because the job cannot be read",
}


@frozen
class Evaluator:
    policy: Policy
    state: PolicyState
    plugins: Plugins
    runtime: Runtime
    # Bound once: looking the logger up costs more than a line that is filtered out.
    _log: Any = Factory(lambda: log.bind())

    async def evaluate(self) -> Decision:
        labels = {"policy_id": self.policy.id, "target_name": self.policy.target}
        with Timer(self.runtime.meter, "scale.evaluate_ms", **labels):
            decision = await self._decide(before_write=False, earlier=None)
        before = self.state.status
        self.state.note(decision)
        self.state.decision_log.sample(self.policy, decision, room(len(self.runtime.store.states)))
        if decision.status:
            self.state.earlier_stabilization, self.state.stabilization = (
                self.state.stabilization,
                decision.stabilization,
            )
            self._report_restriction(decision, before)
            if decision.restores is None and self.state.history.before_release is not None:
                # Or a later release, perhaps weeks later, would bring that count back.
                self.state.history = evolve(self.state.history, before_release=None)
        failed = any(isinstance(as_found(ballot), Failure) for ballot in decision.ballots)
        if not failed and decision.hold is not Hold.NO_STATUS:
            self.state.last_success = decision.time
        status = decision.status
        counts = {"desired": status.desired, "running": status.running} if status else {}
        self._log.debug(
            "evaluated", outcome=decision.hold or "scale", reason=decision.reason, **counts
        )
        return decision

    async def confirm(self, earlier: Decision | None) -> Decision:
        """Decide again on a fresh status. The earlier votes stand if the counts have not moved."""
        return await self._decide(before_write=True, earlier=earlier)

    async def _decide(self, *, before_write: bool, earlier: Decision | None) -> Decision:
        if not self.policy.is_active(self.runtime.now()):
            return outside_schedule(self.runtime.now())
        known, writing = self.state.history, self.state.writing
        policy = _hurried(self.policy) if self.state.ticks.starving else self.policy
        status = await self._status(policy, before_write)
        if isinstance(status, Failed):
            hold = Hold.UNSETTLED if self._may_yet_settle(status) else Hold.NO_STATUS
            return Decision(time=self.runtime.now(), hold=hold, reason=status.reason)
        # A status that overlapped a write, or that a later one overtook, may be out of date.
        current = self.state.history is known and not (writing or self.state.writing)
        if current and known.desired not in (None, status.desired):
            await self._note_change(known, status)
            current = self.state.history is known and not self.state.writing
        history = self._observe(status) if current else self.state.history

        ballots: Sequence[Ballot] = ()
        if earlier and earlier.ballots and _counts(earlier.status) == _counts(status):
            ballots = earlier.ballots
        elif needs_checks(self.policy, status):
            ballots = await self._checks(policy).run(status, history, self.runtime.now())
            self._report(ballots)
        now = self.runtime.now()
        pause = self.runtime.store.pauses.of(self.policy, now)
        # A tick that is decided again must not count twice.
        again = earlier is not None and self.state.stabilization is earlier.stabilization
        stabilization = self.state.earlier_stabilization if again else self.state.stabilization
        return decide(self.policy, status, ballots, history, now, pause, stabilization)

    def _checks(self, policy: Policy) -> Checks:
        return Checks(policy, self.plugins, self.runtime.meter, self.state)

    async def _note_change(self, known: History, status: Status) -> None:
        """The count is not what we last saw or set."""
        reconciled = isinstance(self.plugins.targets[self.policy.target], Reconciler)
        if self.runtime.shadow:
            wanted, reason = await self._in_its_place(known)
            if wanted is not None:
                verdict = "agreed" if wanted == status.desired else "differed"
                compare(self.state, verdict, self.runtime.meter)
            move: dict[str, Any] = {"from": known.desired, "to": status.desired, "wanted": wanted}
            log.info("shadow: someone else scaled", **move, reason=reason)
        elif known.unconfirmed or reconciled:
            return  # Our own write, or a step of our own scale-in.
        else:
            wanted, reason = None, "the count was changed by someone else"
        self.state.decision_log.note(
            LogEntry(
                time=self.runtime.now(),
                kind=EntryKind.OBSERVED,
                before=known.desired,
                count=status.desired,
                wanted=wanted,
                reason=reason,
            )
        )

    async def _in_its_place(self, known: History) -> tuple[int | None, str]:
        """What a shadow would have done from the old count, had its tick come first."""
        last, now = self.state.decision_log.last_action(), self.runtime.now()
        earlier = self.state.last_with_status
        if earlier is None or earlier.status is None:
            return None, "there is no earlier evaluation to compare it with"
        stands = last and (earlier.wanted == last.count or earlier.hold is Hold.COOLDOWN)
        if last and last.kind is EntryKind.WOULD_SCALE and stands:
            return last.count, last.reason
        ballots: Sequence[Ballot] = ()
        if needs_checks(self.policy, earlier.status):
            ballots = await self._checks(self.policy).run(earlier.status, known, now)
        pause = self.runtime.store.pauses.of(self.policy, now)
        decision = decide(
            self.policy, earlier.status, ballots, known, now, pause, self.state.stabilization
        )
        count = decision.action.count if decision.action else earlier.status.desired
        return None if decision.hold is Hold.FAILED_CHECK else count, decision.reason

    async def _status(self, policy: Policy, before_write: bool) -> Status | Failed:
        conditions = self.state.conditions
        target = self.plugins.targets[policy.target]

        async def call() -> Status | None:
            await self.plugins.ready(target)
            if before_write and isinstance(target, ConfirmingTarget):
                return await target.confirm(policy.target_config)
            return await target.status(policy.target_config)

        labels = {"plugin_name": policy.target, "policy_id": policy.id}
        with (
            Timer(self.runtime.meter, "plugin.target.status.invoke_ms", **labels),
            self.state.waits.on("the target's status"),
        ):
            status = await bounded(policy.deadline("status"), call)
        key = ("status", before_write)
        if isinstance(status, Failed) and isinstance(status.error, NotReady):
            if self.state.unready_since is None:
                self.state.unready_since = self.runtime.now()
            if self._may_yet_settle(status):
                conditions.clear(key)
            else:
                conditions.report(key, "the target stays not ready", status.reason)
        elif status is None:
            status = Failed(f"{self.state.target} does not exist")
            conditions.report(key, "target not found", status.reason, remind=False)
        elif isinstance(status, Failed):
            count_failure(self.runtime.meter, policy.id, "status", status)
            conditions.report(key, "cannot read the target's status", status.reason)
        else:
            self.state.unready_since = None
            conditions.clear(key)
        return status

    def _may_yet_settle(self, failed: Failed) -> bool:
        """A target that is not ready is no fault for as long as a scale call could take."""
        since, policy = self.state.unready_since, self.policy
        patience = max(policy.settle_timeout, policy.deadline("scale"))
        waiting = isinstance(failed.error, NotReady) and since is not None
        return waiting and self.runtime.now() - (since or 0) < patience

    def _observe(self, status: Status) -> History:
        known = self.state.history
        if write := known.unconfirmed:
            landed = status.desired != write.before
            log.info("read back an unanswered write", landed=landed, desired=status.desired)
        # A tended target's count also moves by its own steps, which it explains itself.
        if histories.changed_behind_our_back(known, status) and not isinstance(
            self.plugins.targets[self.policy.target], Reconciler
        ):
            cause = f"from {known.desired} to {status.desired} with no scaling event"
            if status.set_by_release:
                cause += ", as by a deploy; `nomad job run -preserve-counts` keeps it"
            self.state.conditions.report("drift", "the count was changed", cause)
        self.state.history = histories.observe(known, status, self.runtime.now())
        return self.state.history

    def _report_restriction(self, decision: Decision, before: Status | None) -> None:
        restriction = decision.status and decision.status.restriction
        if restriction and (message := HELD_UNTIL_SOMEONE_ACTS.get(decision.hold)):
            self.state.conditions.report("held", message, restriction.reason)
            return
        self.state.conditions.clear("held")
        if decision.hold is Hold.NOT_SCALABLE and not (before and before.restriction):
            log.info("the job is left alone", reason=decision.reason)

    def _report(self, ballots: Sequence[Ballot]) -> None:
        for ballot in ballots:
            check = ballot.check
            key = CheckKey.of(check)
            if isinstance(ballot, Failure):
                self.state.conditions.report(
                    key, "check failed", ballot.reason, check=check.name, query=check.query
                )
            elif ballot.missing and not ballot.warming:
                self.state.conditions.report(
                    key,
                    "check has partial data",
                    ballot.missing,
                    check=check.name,
                    query=check.query,
                )
            elif ballot.no_data and not ballot.missing:
                why = "its query matches nothing" if ballot.reason == EMPTY else ballot.reason
                self.state.conditions.report(
                    key,
                    "check has no data",
                    f"{why}, so it holds back scaling in",
                    after=_NO_DATA_WARNING_AFTER,
                    remind=False,
                    check=check.name,
                    query=check.query,
                )
            else:
                self.state.conditions.clear(key, check=check.name)


def compare(state: PolicyState, outcome: str, meter: Meter) -> None:
    state.compared = (state.compared or Counter()) + Counter([outcome])
    meter.count(f"shadow.{outcome}_count", policy_id=state.policy.id)


def _hurried(policy: Policy) -> Policy:
    """Deadlines that fit in the time for which a reload waits for a starving policy."""
    limits = {"status": 2.0, "query": 5.0, "strategy": 1.0}
    shorter = {step: min(policy.deadline(step), limit) for step, limit in limits.items()}
    return evolve(policy, timeouts=evolve(policy.timeouts, **shorter))


def _counts(status: Status | None) -> tuple[int, int] | None:
    return (status.desired, status.running) if status else None
