"""Each policy's latest evaluations and actions, in memory, for `status` and the charts."""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterator

from attrs import define, evolve, field, frozen

from autoscaler.decide.decision import Decision, Hold
from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.votes import Vote
from autoscaler.events.decision_log.entries import EntryKind
from autoscaler.events.wording import outcome_of, reason_of, unit_of
from autoscaler.runtime import events

CHARTED_CHECKS = 4
_SAMPLES_IN_ALL = 600_000
_FEWEST, _MOST = 30, 2160
_COUNTS = 3
_OF_A_POLICY = (events.PolicyEvent, events.ScaleFailed)
_NOT_NEWS = (None, Hold.STEADY, Hold.CONVERGING)


@frozen(kw_only=True)
class RecentEntry:
    """An action, a hold or someone else's change, as `status` lists it."""

    time: float
    kind: EntryKind
    reason: str
    before: int | None = None
    count: int | None = None
    state: str | None = None
    wanted: int | None = None
    """For a shadow that observes a change: the count that it would have set, if it can tell."""
    unit: str | None = None


@define
class RecentPast:
    """One policy's. Samples are packed, since ten thousand policies hold over half a million."""

    target: str = ""
    compared: Counter[str] | None = None
    """For a shadow: how often it "would_scale", and "agreed" or "differed" with a real change."""
    checks: tuple[str, ...] = ()
    _times: "array[float]" = field(factory=lambda: array("d"))
    _values: "array[float]" = field(factory=lambda: array("f"))
    """For each time: desired, running, wanted, and a metric for each of `checks`. NaN is a gap."""
    _actions: tuple[RecentEntry, ...] = ()
    # Apart, so that a hold that flaps pushes out no action.
    _holds: tuple[RecentEntry, ...] = ()
    _state: str | None = None
    _room: int = _FEWEST
    _charted: tuple[Check, ...] = ()
    _charted_of: tuple[Check, ...] | None = None

    def sample(self, policy: Policy, decision: Decision, size: int) -> None:
        if policy.checks is not self._charted_of:
            self._chart(policy.checks)
        status, self._room = decision.status, size
        metrics = {id(b.check): b.metric for b in decision.ballots if isinstance(b, Vote)}
        running = status.running if status and not policy.resource else None
        counts = (status.desired, running, decision.wanted) if status else (None,) * _COUNTS
        row = (*counts, *map(metrics.get, map(id, self._charted)))
        self._times.append(decision.time)
        self._values.extend([math.nan if each is None else each for each in row])
        if (excess := len(self._times) - size) > size // 10:
            del self._times[:excess], self._values[: excess * len(row)]
        if decision.action is None:
            self.hold(decision.time, decision.hold, reason_of(decision))

    def hold(self, time: float, state: str | None, reason: str) -> None:
        if state != self._state and state not in _NOT_NEWS:
            entry = RecentEntry(time=time, kind=EntryKind.HELD, state=state, reason=reason)
            self._holds = (*self._holds, entry)[-max(self._room // 24, 5) :]
        self._state = state

    def note(self, entry: RecentEntry) -> None:
        last = self._actions[-1] if self._actions else None
        # A refusal comes again on every tick.
        if not (
            last and entry.kind is last.kind is EntryKind.FAILED and entry.reason == last.reason
        ):
            self._actions = (*self._actions, entry)[-max(self._room // 12, 10) :]
        self._state = None

    def compare(self, outcome: str) -> None:
        self.compared = (self.compared or Counter()) + Counter([outcome])

    def entries(self) -> list[RecentEntry]:
        """Newest first."""
        return sorted((*self._actions, *self._holds), key=lambda each: each.time)[::-1]

    def times(self) -> list[float]:
        return self._times.tolist()

    def columns(self) -> Iterator[list[float | None]]:
        width = _COUNTS + len(self.checks)
        for column in range(width):
            yield [each if math.isfinite(each) else None for each in self._values[column::width]]

    def _chart(self, checks: tuple[Check, ...]) -> None:
        self._charted_of = checks
        self._charted = tuple(each for each in checks if each.query is not None)[:CHARTED_CHECKS]
        if (names := tuple(check.name for check in self._charted)) != self.checks:
            self._rearrange(names)

    def _rearrange(self, names: tuple[str, ...]) -> None:
        """An edit keeps the counts, and the metrics of the checks that stay."""
        width = _COUNTS + len(self.checks)
        old = [self._values[column::width] for column in range(width)]
        metrics, gaps = dict(zip(self.checks, old[_COUNTS:], strict=True)), [math.nan] * len(old[0])
        columns = (*old[:_COUNTS], *(metrics.get(name, gaps) for name in names))
        self._values = array("f", (each for row in zip(*columns, strict=True) for each in row))
        self.checks = names


@define
class RecentPasts:
    """The subscriber that keeps each policy's recent past."""

    now: Callable[[], float]
    _logs: dict[str, RecentPast] = field(factory=dict)

    def of(self, policy_id: str, target: str) -> RecentPast:
        """An empty one if the policy has not been evaluated on this target."""
        log = self._logs.get(policy_id)
        return log if log and log.target == target else RecentPast(target)

    def notice(self, event: events.AgentEvent) -> None:
        if not isinstance(event, _OF_A_POLICY):
            return
        log = self.of(event.policy.id, event.target)
        match event:
            case events.Decided():
                self._logs[event.policy.id] = log
                # So that all the logs together stay within a fixed size.
                size = min(max(_SAMPLES_IN_ALL // len(self._logs), _FEWEST), _MOST)
                log.sample(event.policy, event.decision, size)
            case events.Scaled(action=action):
                kind = EntryKind.WOULD_SCALE if action.dry_run else EntryKind.SCALED
                move = action.basis.desired, action.count
                entry = self._entry(event.policy, kind, reason_of(event.decision), *move)
                is_a_resize = entry.unit and not action.dry_run
                log.note(evolve(entry, state=outcome_of(action)) if is_a_resize else entry)
                if event.shadow:
                    log.compare("would_scale")
            case events.ScaleFailed(action=action):
                move = action.basis.desired, action.count
                log.note(self._entry(event.policy, EntryKind.FAILED, event.cause, *move))
            case events.ScaleBlocked():
                log.hold(self.now(), "blocked", event.reason)
            case events.ScaledByOthers(wanted=wanted):
                counts = event.before, event.count
                entry = self._entry(event.policy, EntryKind.OBSERVED, event.reason, *counts)
                log.note(evolve(entry, wanted=wanted))
                if wanted is not None:
                    log.compare("agreed" if wanted == event.count else "differed")
            case events.PolicyStopped():
                self._logs.pop(event.policy.id, None)

    def _entry(
        self, policy: Policy, kind: EntryKind, reason: str, before: int | None, count: int
    ) -> RecentEntry:
        now, unit = self.now(), unit_of(policy)
        return RecentEntry(
            time=now, kind=kind, reason=reason, before=before, count=count, unit=unit
        )
