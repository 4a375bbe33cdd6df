"""From the count that the checks ask for to the one that the policy's behavior allows.

Apart from going to zero and back, the result lies between that count and the current one.
"""

import math
from collections.abc import Sequence

from attrs import evolve, frozen

from autoscaler.decide.behavior import Behavior, Change, Panic, RateLimit, ScalingRules, ToZero
from autoscaler.decide.policy import OnError, Policy
from autoscaler.decide.stabilization import Recommendation, StabilizationWindow, extreme
from autoscaler.decide.votes import Ballot, Failure, Vote, is_blind, is_partial
from autoscaler.sdk import Direction, Status
from autoscaler.text.duration import span


@frozen
class Adjustment:
    """One rule's change to the count."""

    rule: str
    """The `Hold` to report if this leaves the count where it was."""
    count: int
    why: str


@frozen(kw_only=True)
class Shaping:
    """A count on its way through a policy's behavior, with the adjustments so far."""

    status: Status
    now: float
    count: int
    stabilization: StabilizationWindow
    adjustments: tuple[Adjustment, ...] = ()

    def to(self, count: int, rule: str, why: str) -> "Shaping":
        if count == self.count:
            return self
        return evolve(
            self, count=count, adjustments=(*self.adjustments, Adjustment(rule, count, why))
        )

    def at_most_to(self, count: float, rule: str, why: str) -> "Shaping":
        """Shorten the move, and never lengthen or reverse it."""
        low, high = sorted((self.status.desired, self.count))
        return self.to(int(max(low, min(count, high))), rule, why)


def shape(
    policy: Policy,
    unshaped: Shaping,
    ballots: Sequence[Ballot],
    changes: Sequence[Change],
    asked: int,
) -> Shaping:
    """`asked` is the count before max was applied to it."""
    shaping, behavior, zero = unshaped, policy.behavior, policy.to_zero
    active = zero is not None and _is_active(zero, ballots)
    urgent = active and unshaped.status.desired == 0
    if behavior and behavior.panic:
        shaping, panicking = _averaged(shaping, behavior.panic, asked)
        urgent |= panicking
    # Kept without a behavior too, since an edit may add one.
    blind = any(map(is_blind, ballots)) and shaping.count <= shaping.status.desired
    window = shaping.stabilization.with_recommendation(shaping.count, shaping.now, blind=blind)
    shaping = evolve(shaping, stabilization=window)
    if behavior:
        shaping = _limited(_stabilized(shaping, behavior, urgent=urgent), behavior, changes)
    return _with_zero(shaping, policy, zero, ballots, active=active) if zero else shaping


def _averaged(shaping: Shaping, panic: Panic, asked: int) -> tuple[Shaping, bool]:
    """Counts are averaged, not metrics: a utilization means less once there are more instances."""
    now, stabilization, status = shaping.now, shaping.stabilization, shaping.status
    earlier = (each for each in stabilization.recent if now - each.time < panic.stable_window)
    recent = (*earlier, Recommendation(now, asked))
    stable, short = (_mean(recent, each, now) for each in (panic.stable_window, panic.window))
    # Or capacity that cannot arrive would be asked for without end.
    breached = short >= max(panic.threshold * max(status.running, 1), status.desired)
    stabilization = evolve(
        stabilization, recent=recent, panicked=now if breached else stabilization.panicked
    )
    shaping = evolve(shaping, stabilization=stabilization)
    left = panic.stable_window - (now - stabilization.panicked)
    if left > 0 and shaping.count < status.desired:
        return shaping.at_most_to(status.desired, "panic", f"it panics for {span(left)} more"), True
    if left > 0:
        why = f"it panics, and {max(stable, short)} is the higher of its two averages"
        return shaping.at_most_to(max(stable, short), "panic", why), True
    if shaping.count < status.desired and (
        unfilled := _unfilled(stabilization, panic.stable_window, now)
    ):
        return shaping.at_most_to(status.desired, "stabilizing", unfilled), False
    why = f"the average of the last {span(panic.stable_window)} is {stable}"
    return shaping.at_most_to(stable, "stabilizing", why), False


def _mean(recent: Sequence[Recommendation], window: float, now: float) -> int:
    """To the nearest, since each count was rounded up already."""
    counts = [each.wanted for each in recent if now - each.time < window]
    return math.floor(sum(counts) / len(counts) + 0.5)


def _stabilized(shaping: Shaping, behavior: Behavior, *, urgent: bool) -> Shaping:
    now, grows = shaping.now, shaping.count > shaping.status.desired
    way = behavior.up if grows else behavior.down
    if way.disabled:
        return shaping.at_most_to(shaping.status.desired, "one-way", f"{_name(way)} is disabled")
    if grows and urgent:
        return shaping
    found = extreme(
        shaping.stabilization.lows if grows else shaping.stabilization.highs, way.window, now
    )
    if math.isinf(found.wanted):
        why = _filling(way.window, found, now)
    else:
        why = f"{found.wanted:.0f} was wanted {span(now - found.time)} ago, within the "
        why += f"{span(way.window)} window of {_name(way)}"
    return shaping.at_most_to(found.wanted, "stabilizing", why)


def _limited(shaping: Shaping, behavior: Behavior, changes: Sequence[Change]) -> Shaping:
    if shaping.count == (current := shaping.status.desired):
        return shaping
    way = behavior.up if shaping.count > current else behavior.down
    furthest, limit = way.furthest(current, changes, shaping.now)
    return shaping.at_most_to(furthest, "rate-limited", f"{_name(way)} allows {_told(limit)}")


def _with_zero(
    shaping: Shaping, policy: Policy, zero: ToZero, ballots: Sequence[Ballot], *, active: bool
) -> Shaping:
    now, behavior = shaping.now, policy.behavior
    if active or not _is_known(ballots):
        shaping = evolve(shaping, stabilization=evolve(shaping.stabilization, active=now))
    if shaping.status.desired == 0:
        if not active:
            return shaping.to(0, "idle", "no check is above its activation threshold")
        failed = any(isinstance(b, Failure) and b.check.on_error is OnError.FAIL for b in ballots)
        if shaping.count or failed or policy.max == 0 or (behavior and behavior.up.disabled):
            return shaping
        return shaping.to(1, "idle", "a check is above its activation threshold")
    idle = now - shaping.stabilization.active
    held = behavior and (
        behavior.down.disabled or _unfilled(shaping.stabilization, behavior.down.window, now)
    )
    if idle >= zero.idle_period and idle > 0 and not held:
        # Told even if the checks want zero too, since it is why this happens now.
        adjustment = Adjustment("idle", 0, f"it has been idle for {span(idle)}")
        return evolve(shaping, count=0, adjustments=(*shaping.adjustments, adjustment))
    why = (
        f"it goes to zero only after {span(zero.idle_period)} of idleness, and has had {span(idle)}"
    )
    return shaping.to(max(shaping.count, 1), "idle", why)


def _is_active(zero: ToZero, ballots: Sequence[Ballot]) -> bool:
    def shows_work(vote: Vote) -> bool:
        if vote.metric is None:
            return vote.count > 0 and not is_blind(vote)
        own = vote.check.activation_threshold
        return vote.metric > (zero.activation_threshold if own is None else own)

    return any(isinstance(each, Vote) and shows_work(each) for each in ballots)


def _is_known(ballots: Sequence[Ballot]) -> bool:
    """Missing data is not idleness."""
    if any(map(is_partial, ballots)):
        return False
    blind = list(filter(is_blind, ballots))
    return len(blind) < len(ballots) and all(b.check.on_error is OnError.IGNORE for b in blind)


def _unfilled(stabilization: StabilizationWindow, window: float, now: float) -> str:
    first = stabilization.highs[0]
    is_filling = math.isinf(first.wanted) and now - first.time < window
    return _filling(window, first, now) if is_filling else ""


def _filling(window: float, start: Recommendation, now: float) -> str:
    return f"its {span(window)} window has had only {span(now - start.time)} of evaluations"


def _name(way: ScalingRules) -> str:
    return "scale_up" if way.direction is Direction.UP else "scale_down"


def _told(limit: RateLimit) -> str:
    amount = limit.count if limit.percent is None else f"{limit.percent:g}%"
    return f"{amount} in {span(limit.period)}"
