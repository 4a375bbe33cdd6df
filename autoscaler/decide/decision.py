"""The decision: one pure function to a value that carries its reasons."""

import enum
from collections.abc import Sequence

from attrs import evolve, field, frozen

from autoscaler.decide import votes
from autoscaler.decide.action_meta import meta_of
from autoscaler.decide.fallback import with_fallbacks
from autoscaler.decide.freshness import last_change
from autoscaler.decide.history import History, cooldown_end, count_before_release
from autoscaler.decide.pause import Pause
from autoscaler.decide.policy import OnError, Policy
from autoscaler.decide.shaping import Adjustment, Shaping, shape
from autoscaler.decide.stabilization import StabilizationWindow, resumed
from autoscaler.decide.votes import Ballot, Failure, Vote
from autoscaler.sdk import Action, Direction, Status
from autoscaler.sdk._values import Restriction
from autoscaler.text.duration import span

# Each call makes a version of the job, and one whose deployment fails at once must not loop.
_REPEAT_AFTER = 30.0


class Hold(enum.StrEnum):
    """Why nothing is written."""

    STEADY = "steady"
    SCHEDULE = "schedule"
    NO_STATUS = "no-status"
    STOPPED = "stopped"
    UNSETTLED = "unsettled"
    COOLDOWN = "cooldown"
    FAILED_CHECK = "failed-check"
    PARTIAL = "partial-data"
    STALE = "stale-reading"
    VETO = "veto"
    BOUNDS = "bounds"
    CONVERGING = "converging"
    WARMING_UP = "warming-up"
    PAUSED = "paused"
    STABILIZING = "stabilizing"
    RATE_LIMITED = "rate-limited"
    ONE_WAY = "one-way"
    PANIC = "panic"
    IDLE = "idle"
    RELEASE_FAILED = "release-failed"
    NOT_SCALABLE = "not-scalable"
    BLOCKED = "blocked"
    ADVISED = "advised"


HELD_BY_A_PIN = (Hold.STEADY, Hold.CONVERGING, Hold.BOUNDS, Hold.SCHEDULE)
"""Under a pin these show as `pinned`. The others say more."""


@frozen(kw_only=True, weakref_slot=False)
class Decision:
    """The result of one evaluation, with its reasons: either an `action` or a `hold`."""

    time: float
    reason: str
    policy: Policy = field(eq=False, repr=False)
    """As it was in force, so with the limits that a pin or a schedule gave it."""
    pause: Pause | None = None
    status: Status | None = None
    ballots: tuple[Ballot, ...] = ()
    action: Action | None = None
    hold: Hold | None = None
    wanted: int | None = None
    """What the votes and the limits ask for, before anything holds it back."""
    choice: str = ""
    """The reason for `wanted`."""
    obstacle: str = ""
    """What holds back a change that is wanted."""
    adjustments: tuple[Adjustment, ...] = ()
    """How the policy's behavior changed that count."""
    stabilization: StabilizationWindow | None = None
    """For the next evaluation, if the policy keeps one."""
    restores: int | None = None
    """The count that a release has replaced, if the change goes back toward it."""

    @property
    def is_blind(self) -> bool:
        """It holds for lack of data, and so does not show that no change is wanted."""
        return self.hold in (Hold.NO_STATUS, Hold.FAILED_CHECK, Hold.PARTIAL)

    @property
    def is_short(self) -> bool:
        """The count is at max, and a check asks for more. A pin's lower max is no shortage."""
        status, policy = self.status, self.policy
        if status is None or status.desired < policy.max or policy.is_max_pinned:
            return False
        asked = (b.uncapped for b in self.ballots if isinstance(b, Vote) and b.uncapped)
        return any(each.count > status.desired for each in asked)

    @property
    def shaped(self) -> int | None:
        return self.adjustments[-1].count if self.adjustments else self.wanted


@frozen
class _Held:
    hold: Hold
    why: str
    instead_of: int | None = None
    """The count that it holds back."""

    @property
    def reason(self) -> str:
        if self.instead_of is None:
            return self.why
        return f"{self.instead_of} is wanted, but {self.why}"


@frozen
class _Wanted:
    count: int
    reason: str
    vote: Vote | None = None
    restores: int | None = None


def outside_schedule(policy: Policy, now: float) -> Decision:
    reason = "the policy is outside its schedule"
    return Decision(time=now, policy=policy, hold=Hold.SCHEDULE, reason=reason)


def needs_checks(policy: Policy, status: Status) -> bool:
    """Whether votes could matter. A count out of bounds must not wait for a slow metric."""
    never = status.restriction is not None and status.restriction.state == "not-scalable"
    is_decided = status.stopped or never or status.undo
    # Each resize restarts the task, so one below min goes straight to what it needs.
    is_in_bounds = bool(policy.resource) or policy.min <= status.desired <= policy.max_for(status)
    return not is_decided and is_in_bounds


def decide(
    policy: Policy,
    status: Status,
    ballots: Sequence[Ballot],
    history: History,
    now: float,
    pause: Pause | None = None,
    stabilization: StabilizationWindow | None = None,
) -> Decision:
    """`policy` is the one in force at `now`."""
    if not policy.is_active(now):
        return outside_schedule(policy, now)
    stabilization = (
        resumed(stabilization, policy, status, history, now) if policy.stabilizes else None
    )
    if stabilization:
        ballots, stabilization = with_fallbacks(policy, status, ballots, stabilization)
    chosen = result = _choose(policy, status, ballots)
    wanted = chosen.count if isinstance(chosen, _Wanted) else status.desired
    adjustments: tuple[Adjustment, ...] = ()
    if stabilization and needs_checks(policy, status):
        unshaped = Shaping(status=status, now=now, count=wanted, stabilization=stabilization)
        shaped = shape(policy, unshaped, ballots, history.changes, _uncapped(chosen, wanted))
        result = _as_shaped(chosen, wanted, shaped)
        adjustments = shaped.adjustments
        stabilization = shaped.stabilization
    elif stabilization:
        # No check was asked, so this is no evidence for a change.
        stabilization = evolve(stabilization.with_recommendation(wanted, now), active=now)
    result = _restored(policy, status, history, result, now)
    restores = result.restores if isinstance(result, _Wanted) else None
    if isinstance(result, _Held) and _is_to_be_repeated(policy, status, history, now):
        why = f"the target gave up with {status.running} running"
        result = _Wanted(status.desired, f"asking for {status.desired} again because {why}")
    if restriction := _restriction(status, result):
        count = result.count if isinstance(result, _Wanted) else None
        result = _Held(Hold(restriction.state), restriction.reason, count)
    if isinstance(result, _Wanted) and pause and pause.holds(_direction(status, result)):
        result = _Held(Hold.PAUSED, str(pause), result.count)
    if isinstance(result, _Wanted):
        result = _when_it_is_time(policy, status, result, ballots, history, now)
    return Decision(
        time=now,
        policy=policy,
        pause=pause,
        status=status,
        ballots=tuple(ballots),
        reason=result.reason,
        wanted=wanted,
        choice=chosen.reason,
        obstacle=result.why if isinstance(result, _Held) and result.instead_of is not None else "",
        adjustments=adjustments,
        stabilization=stabilization,
        restores=restores,
        hold=result.hold if isinstance(result, _Held) else None,
        action=_action(policy, status, result) if isinstance(result, _Wanted) else None,
    )


def _restriction(status: Status, result: _Wanted | _Held) -> Restriction | None:
    restriction = None if status.stopped else status.restriction
    if restriction is None or Hold(restriction.state) is not Hold.ADVISED:
        return restriction
    holds = isinstance(result, _Wanted) and restriction.only in (None, _direction(status, result))
    return restriction if holds else None


def _restored(
    policy: Policy, status: Status, history: History, result: _Wanted | _Held, now: float
) -> _Wanted | _Held:
    """Undo what a release did to the count. Nobody chose the jobspec's for today's load."""
    if (before := count_before_release(policy, history, status, now)) is None:
        return result
    count = result.count if isinstance(result, _Wanted) else status.desired
    earlier = max(policy.min, min(before, policy.max))
    # The checks cannot be waited for: the new allocations' metrics are missing or cold. That does
    # not go for checks that measure nothing, and the release may well have changed those.
    measured = any(check.query is not None and check.is_active(now) for check in policy.checks)
    grows = not (policy.behavior and policy.behavior.up.disabled)
    if max(count, status.desired) < earlier and measured and grows:
        why = f"scaling up because a release reset the count from {before} to {status.desired}"
        return _Wanted(earlier, why, restores=before)
    if isinstance(result, _Held):
        return result
    if status.desired < min(count, before):
        return evolve(result, restores=before)
    if status.desired > max(count, earlier) and cooldown_end(policy, history, status) > now:
        # What a release added goes only if the checks say so, and the rest waits as it would have.
        return evolve(result, count=max(count, earlier), restores=before)
    return result


def _is_to_be_repeated(policy: Policy, status: Status, history: History, now: float) -> bool:
    if not status.abandoned or status.stopped or policy.dry_run:
        return False
    is_due = now - last_change(history, status) >= _REPEAT_AFTER
    return is_due and status.running < status.desired and policy.min <= status.desired <= policy.max


def _direction(status: Status, wanted: _Wanted) -> Direction:
    """A count that is asked for again adds the instances that it lacks."""
    return Direction.DOWN if wanted.count < status.desired else Direction.UP


def _uncapped(chosen: _Wanted | _Held, wanted: int) -> int:
    vote = chosen.vote if isinstance(chosen, _Wanted) else None
    return max(vote.uncapped.count, wanted) if vote and vote.uncapped else wanted


def _as_shaped(chosen: _Wanted | _Held, wanted: int, shaped: Shaping) -> _Wanted | _Held:
    if not shaped.adjustments:
        return chosen
    last, desired = shaped.adjustments[-1], shaped.status.desired
    if shaped.count == desired:
        return _Held(Hold(last.rule), last.why, wanted)
    way = Direction.between(desired, shaped.count)
    if isinstance(chosen, _Wanted) and min(desired, wanted) < shaped.count < max(desired, wanted):
        reason = f"{chosen.reason}; {wanted} is wanted, but {last.why}"
        return evolve(chosen, count=shaped.count, reason=reason)
    return _Wanted(shaped.count, f"scaling {way} because {last.why}")


def _choose(policy: Policy, status: Status, ballots: Sequence[Ballot]) -> _Wanted | _Held:
    count = status.desired
    if status.stopped:
        return _Held(Hold.STOPPED, "the target is stopped")
    if undo := status.undo:
        return _Wanted(undo.size, undo.reason, restores=undo.size)
    if limit := _pinned_limit(policy, status):
        way = Direction.between(count, limit.count)
        return evolve(limit, reason=f"scaling {way} because {limit.reason}")
    if count < policy.min and all(b.count <= policy.min for b in ballots if isinstance(b, Vote)):
        what = "size" if policy.resource else "count"
        why = f"current {what} {count} is lower than policy min value of {policy.min}"
        if policy.raised_by and policy.raised_by.min == policy.min:
            why = f'the schedule "{policy.raised_by.schedule.start}" raises min to {policy.min}'
        return _Wanted(policy.min, f"scaling up because {why}")
    if count > policy.max_for(status):
        why = f"current count {count} is greater than policy max value of {policy.max}"
        return _Wanted(policy.max, f"scaling down because {why}")
    chosen = _count_ballots(status, ballots)
    grows = isinstance(chosen, _Wanted) and chosen.count > count
    # With nothing left to measure, no check may ever ask for more.
    if not grows and status.unusable >= count and (more := min(policy.min, policy.max - count)) > 0:
        why = f"all {count} are lost, and policy min value is {policy.min}"
        return _Wanted(count + more, f"scaling up because {why}")
    return chosen


def _pinned_limit(policy: Policy, status: Status) -> _Wanted | None:
    """The limit that a pin has set and the count is past, if any."""
    if (pin := policy.pin) is None:
        return None
    if status.desired < policy.min and pin.min is not None and pin.min >= policy.min:
        return _Wanted(policy.min, str(pin))
    if status.desired > policy.max_for(status) and pin.max is not None:
        return _Wanted(policy.max, str(pin))
    return None


def _count_ballots(status: Status, ballots: Sequence[Ballot]) -> _Wanted | _Held:
    failures = [ballot for ballot in ballots if isinstance(ballot, Failure)]
    for failure in failures:
        if failure.check.on_error is OnError.FAIL:
            return _Held(Hold.FAILED_CHECK, _failed(failure))

    finalists = votes.finalists([ballot for ballot in ballots if isinstance(ballot, Vote)])
    winner = votes.best(finalists)
    if winner is None:
        if failures:
            return _Held(Hold.FAILED_CHECK, _failed(failures[0]))
        return _Held(Hold.SCHEDULE, "every check is outside its schedule")
    if winner.count == status.desired:
        return _no_change(status, winner, finalists)
    if winner.direction is Direction.DOWN:
        for failure in failures:
            if failure.check.on_error is not OnError.IGNORE:
                return _Held(Hold.FAILED_CHECK, f"{_wants(winner)}, but {_failed(failure)}")
    return _Wanted(winner.count, winner.reason, winner)


def _no_change(status: Status, winner: Vote, finalists: Sequence[Vote]) -> _Held:
    name = f'check "{winner.check.name}"'
    if winner.uncapped:
        limit = "max" if winner.direction is Direction.UP else "min"
        why = f"{name} wants {winner.uncapped.count}, but {limit} is {winner.count}"
        return _Held(Hold.BOUNDS, why)
    if winner.direction is not Direction.NONE and status.running != status.desired:
        counts = f"{status.desired} are already desired while {status.running} run"
        return _Held(Hold.CONVERGING, f"{name} votes {winner.direction}, but {counts}")
    if partial := [vote for vote in finalists if vote.missing and vote.direction is Direction.NONE]:
        held = min(partial, key=lambda vote: vote.warming)
        why = f'check "{held.check.name}" allows no shrink: {held.reason}'
        return _Held(Hold.WARMING_UP if held.warming else Hold.PARTIAL, why)
    if vetoed := votes.best([vote for vote in finalists if vote.count < status.desired]):
        why = f"{_wants(vetoed)}, but {name} votes {winner.direction}"
        if winner.direction is Direction.NONE and not winner.no_data:
            why += " and shares no group with it"
        return _Held(Hold.VETO, f"{why} ({winner.reason})")
    return _Held(Hold.STEADY, f"{name} wants no change ({winner.reason})")


def _when_it_is_time(
    policy: Policy,
    status: Status,
    wanted: _Wanted,
    ballots: Sequence[Ballot],
    history: History,
    now: float,
) -> _Wanted | _Held:
    result = _wait_to_settle(policy, status, wanted, history, now)
    if isinstance(result, _Wanted):
        result = _wait_for_cooldown(policy, status, result, history, now)
    if isinstance(result, _Wanted):
        result = _wait_for_a_reading(status, result, ballots)
    # A dry run changes nothing, and so would never have had enough.
    if isinstance(result, _Wanted) or policy.dry_run:
        return result
    count = _without_waiting(status, wanted.count, ballots)
    return result if count == status.desired else evolve(wanted, count=count)


def _without_waiting(status: Status, wanted: int, ballots: Sequence[Ballot]) -> int:
    """The waits keep one cause from being acted on twice, which cannot happen in these cases."""
    if wanted < status.desired:
        aim = status.desired if status.shrinking_to is None else status.shrinking_to
        return min(max(wanted, aim), status.desired)
    needs = (each.metric or 0 for each in ballots if isinstance(each, Vote) and each.urgent)
    return max(min(wanted, int(max(needs, default=0))), status.desired)


def _wait_to_settle(
    policy: Policy, status: Status, wanted: _Wanted, history: History, now: float
) -> _Wanted | _Held:
    # With a behavior, capacity that is only leaving holds back no growth.
    arrived = status.running + status.unusable >= status.desired
    if status.settled or (policy.behavior and arrived and wanted.count > status.desired):
        return wanted
    # A raised min is an absolute count, so it need not wait for a launch. It does wait for a drain,
    # which it undoes, since putting a node back is quicker than buying one.
    is_raised = (policy.pin or policy.raised_by) and status.desired < wanted.count == policy.min
    if is_raised and not arrived:
        return wanted
    since = now if history.unsettled_since is None else history.unsettled_since
    if now - since >= policy.settle_timeout:
        # Capacity that never arrived may be withdrawn; capacity that did may not.
        count = max(wanted.count, min(status.running, status.desired))
        if count != status.desired and count <= policy.max:
            return evolve(wanted, count=count)
    detail = f": {status.waiting_for}" if status.waiting_for else ""
    return _Held(Hold.UNSETTLED, f"the target has not settled{detail}", wanted.count)


def skips_the_cooldown(policy: Policy, status: Status) -> bool:
    waking = policy.to_zero and status.desired == 0
    return bool(status.desired < policy.min or waking or _pinned_limit(policy, status))


def _wait_for_cooldown(
    policy: Policy, status: Status, wanted: _Wanted, history: History, now: float
) -> _Wanted | _Held:
    # A dry run never gets the count up to min, so only the first one skips the cooldown.
    rehearsed = policy.dry_run and history.write and history.write.count == wanted.count
    if (skips_the_cooldown(policy, status) or wanted.restores is not None) and not rehearsed:
        return wanted
    left = cooldown_end(policy, history, status) - now
    if left <= 0:
        return wanted
    return _Held(Hold.COOLDOWN, f"the cooldown has {span(left)} left", wanted.count)


def _wait_for_a_reading(
    status: Status, wanted: _Wanted, ballots: Sequence[Ballot]
) -> _Wanted | _Held:
    grows = wanted.count > status.desired
    if grows and wanted.restores is not None and wanted.count <= wanted.restores:
        return wanted
    cast = (each for each in ballots if isinstance(each, Vote))
    asking = [vote for vote in cast if vote.count > status.desired or not grows]
    if (stale := votes.best([vote for vote in asking if vote.stale])) is None:
        return wanted
    # A slow check must not keep a quick one from growing the target.
    if grows and (fresh := votes.best([vote for vote in asking if not vote.stale])):
        if fresh.count >= wanted.count:
            return wanted
        return evolve(wanted, count=fresh.count, reason=fresh.reason, vote=fresh)
    why = f'check "{stale.check.name}" waits for data from after the count last changed'
    return _Held(Hold.STALE, why, wanted.count)


def _action(policy: Policy, status: Status, wanted: _Wanted) -> Action:
    return Action(
        count=wanted.count,
        direction=_direction(status, wanted),
        reason=wanted.reason,
        basis=status,
        dry_run=policy.dry_run,
        meta=meta_of(policy, wanted.count, wanted.vote, restores=wanted.restores is not None),
        max=policy.max,
    )


def _wants(vote: Vote) -> str:
    return f'check "{vote.check.name}" wants {vote.count}'


def _failed(failure: Failure) -> str:
    query = f" (query: {failure.check.query})" if failure.check.query else ""
    return f'check "{failure.check.name}" failed: {failure.reason}{query}'
