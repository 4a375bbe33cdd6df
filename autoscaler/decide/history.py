"""What a decision needs to know of the past, and the cooldown that follows from it."""

import math

from attrs import evolve, frozen

from autoscaler.decide.behavior import Change
from autoscaler.decide.policy import Policy
from autoscaler.sdk import Action, Direction, Status


@frozen(kw_only=True)
class Write:
    """A write of ours that changed capacity or may have, or a dry run."""

    time: float
    direction: Direction
    count: int
    before: int
    dry_run: bool = False
    counts_for: float = 0.0
    """For how long a rate limit has to know of it."""

    @classmethod
    def of(cls, action: Action, policy: Policy, time: float) -> "Write":
        return cls(
            time=time,
            direction=action.direction,
            count=action.count,
            before=action.basis.desired,
            dry_run=action.dry_run,
            counts_for=policy.behavior.longest_period if policy.behavior else 0,
        )


@frozen(kw_only=True, weakref_slot=False)
class History:
    """What a policy's decisions need to know of its past writes and statuses."""

    write: Write | None = None
    unconfirmed: Write | None = None
    """A write that got no answer. The next status settles it."""
    event_time: float | None = None
    """The target's last event, on the target's clock."""
    event_seen: float = math.inf
    """When we first saw that event, which caps the harm of a clock that runs ahead."""
    desired: int | None = None
    unsettled_since: float | None = None
    changes: tuple[Change, ...] = ()
    observed: float = -math.inf
    outside_change: float = -math.inf
    """When someone else was last seen to have set the count."""
    before_release: int | None = None
    """The count that a release has replaced, for as long as there is something to restore."""


def observe(history: History, status: Status, now: float) -> History:
    """Take in a status that was read while no write of ours was in flight."""
    write, changes = history.write, history.changes
    if history.unconfirmed and status.desired != history.unconfirmed.before:
        write = history.unconfirmed
        changes = _with(changes, write)
    if write and history.desired == write.count and changes and changes[-1].time == write.time:
        # A node group may move by less than asked, and a rate limit must count what happened.
        low, high = sorted((0, write.count - write.before))
        moved = max(low, min(status.desired - write.before, high))
        changes = (*changes[:-1], Change(write.time, moved))
    if write and write.time > now:
        # Our clock was set back.
        write = evolve(write, time=now)
        changes = tuple(Change(min(each.time, now), each.by) for each in changes)
    event_time = status.last_event.time if status.last_event else None
    unsettled_since = now if history.unsettled_since is None else history.unsettled_since
    return History(
        write=write,
        event_time=event_time,
        event_seen=min(history.event_seen, now) if event_time == history.event_time else now,
        desired=status.desired,
        unsettled_since=None if status.settled else unsettled_since,
        changes=changes,
        observed=now,
        outside_change=now if _changed_outside(history, status) else history.outside_change,
        before_release=_before_release(history, status),
    )


def _changed_outside(history: History, status: Status) -> bool:
    if history.desired is None or history.desired == status.desired or history.unconfirmed:
        return False
    write, event = history.write, status.last_event
    if status.set_by_release or (event and event.count is not None) or not write or write.dry_run:
        return True
    # With no event to tell, a step toward our count is ours: a node group gets there in several.
    start = write.before if write.time >= history.observed else history.desired
    return not min(start, write.count) <= status.desired <= max(start, write.count)


def _before_release(history: History, status: Status) -> int | None:
    ours = history.unconfirmed and history.unconfirmed.count == status.desired
    if status.stopped or ours or not status.set_by_release:
        return None
    before = history.desired if history.before_release is None else history.before_release
    return None if before == status.desired else before


def wrote(history: History, write: Write, *, confirmed: bool) -> History:
    # A dry run leaves no count to read back.
    if not confirmed and not write.dry_run:
        return evolve(history, unconfirmed=write)
    history = evolve(history, before_release=None)
    if write.dry_run:
        return evolve(history, write=write)
    return evolve(history, write=write, desired=write.count, changes=_with(history.changes, write))


def _with(changes: tuple[Change, ...], write: Write) -> tuple[Change, ...]:
    every = (*changes, Change(write.time, write.count - write.before))
    return tuple(each for each in every if write.time - each.time < write.counts_for)


def changed_behind_our_back(history: History, status: Status) -> bool:
    """Whether the count moved with no scaling to explain it, as when a deploy resets it."""
    if history.desired in (None, status.desired) or history.unconfirmed:
        return False
    event = status.last_event
    return not (
        event and event.time != history.event_time and event.count in (None, status.desired)
    )


def count_before_release(
    policy: Policy, history: History, status: Status, now: float
) -> int | None:
    """The count that a release has replaced, if it has and nobody has scaled since."""
    if status.stopped or not status.set_by_release:
        return None
    if history.before_release is not None:
        return history.before_release
    # An agent that started after the release has only Nomad's word, and an old one may be wrong.
    event = status.last_event
    if event and now < event.time + policy.cooldown_after(event.direction):
        return event.count
    return None


def cooldown_end(policy: Policy, history: History, status: Status) -> float:
    """The one deadline, from our last write and the target's last event."""
    end = -math.inf
    write = history.unconfirmed or history.write
    # A rehearsal does not hold back the policy once it is made real.
    if write and (policy.dry_run or not write.dry_run):
        end = write.time + policy.cooldown_after(write.direction)
    if event := status.last_event:
        time = event.time
        if time == history.event_time:
            time = min(time, history.event_seen)
        direction = event.direction
        if direction is Direction.NONE and write and time <= end:
            # An event that soon after our write is taken for its echo.
            direction = write.direction
        end = max(end, time + policy.cooldown_after(direction))
    return end
