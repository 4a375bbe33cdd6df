"""A policy's recent past, for people to read. No decision depends on it."""

import enum
import math
from array import array
from collections.abc import Iterator

from attrs import define, field, frozen

from autoscaler.decide.decision import Decision, Hold
from autoscaler.decide.policy import Policy
from autoscaler.decide.votes import Vote

CHARTED_CHECKS = 4
_SAMPLES_IN_ALL = 600_000
_FEWEST, _MOST = 60, 2160
_COUNTS = 3
_NOT_NEWS = (None, Hold.STEADY, Hold.CONVERGING)


class EntryKind(enum.StrEnum):
    SCALED = "scaled"
    WOULD_SCALE = "would-scale"
    FAILED = "failed"
    OBSERVED = "observed"
    """Someone else changed the count."""
    HELD = "held"


@frozen(kw_only=True)
class LogEntry:
    time: float
    kind: EntryKind
    reason: str
    before: int | None = None
    count: int | None = None
    state: str | None = None
    wanted: int | None = None
    """For a shadow that observes a change: the count that it would have set, if it can tell."""


def room(policies: int) -> int:
    """How many evaluations each policy keeps, so that all together stay within a fixed size."""
    return min(max(_SAMPLES_IN_ALL // max(policies, 1), _FEWEST), _MOST)


@define
class DecisionLog:
    """Samples are packed, since ten thousand policies hold over half a million."""

    checks: tuple[str, ...] = ()
    _times: "array[float]" = field(factory=lambda: array("d"))
    _values: "array[float]" = field(factory=lambda: array("f"))
    """For each time: desired, running, wanted, and a metric for each of `checks`. NaN is a gap."""
    _actions: list[LogEntry] = field(factory=list)
    # Apart, so that a hold that flaps pushes out no action.
    _holds: list[LogEntry] = field(factory=list)
    _state: str | None = None
    _room: int = _FEWEST

    def sample(self, policy: Policy, decision: Decision, size: int) -> None:
        charted = [check for check in policy.checks if check.query is not None][:CHARTED_CHECKS]
        if (names := tuple(check.name for check in charted)) != self.checks:
            self._rearrange(names)
        status, self._room = decision.status, size
        metrics = {id(b.check): b.metric for b in decision.ballots if isinstance(b, Vote)}
        counts = (status.desired, status.running, decision.wanted) if status else (None,) * _COUNTS
        row = (*counts, *(metrics.get(id(check)) for check in charted))
        self._times.append(decision.time)
        self._values.extend([math.nan if each is None else each for each in row])
        if (excess := len(self._times) - size) > size // 10:
            del self._times[:excess], self._values[: excess * len(row)]
        if decision.action is None:
            self.hold(decision.time, decision.hold, decision.reason)

    def hold(self, time: float, state: str | None, reason: str) -> None:
        if state != self._state and state not in _NOT_NEWS:
            self._holds.append(LogEntry(time=time, kind=EntryKind.HELD, state=state, reason=reason))
            del self._holds[: -max(self._room // 24, 5)]
        self._state = state

    def note(self, entry: LogEntry) -> None:
        last = self._actions[-1] if self._actions else None
        # A refusal comes again on every tick.
        if not (
            last and entry.kind is last.kind is EntryKind.FAILED and entry.reason == last.reason
        ):
            self._actions.append(entry)
            del self._actions[: -max(self._room // 12, 10)]
        self._state = None

    def last_action(self) -> LogEntry | None:
        return self._actions[-1] if self._actions else None

    def entries(self) -> list[LogEntry]:
        """Newest first."""
        return sorted((*self._actions, *self._holds), key=lambda each: each.time)[::-1]

    def times(self) -> list[float]:
        return self._times.tolist()

    def columns(self) -> Iterator[list[float | None]]:
        width = _COUNTS + len(self.checks)
        for column in range(width):
            yield [each if math.isfinite(each) else None for each in self._values[column::width]]

    def _rearrange(self, names: tuple[str, ...]) -> None:
        """An edit keeps the counts, and the metrics of the checks that stay."""
        width = _COUNTS + len(self.checks)
        old = [self._values[column::width] for column in range(width)]
        metrics, gaps = dict(zip(self.checks, old[_COUNTS:], strict=True)), [math.nan] * len(old[0])
        columns = (*old[:_COUNTS], *(metrics.get(name, gaps) for name in names))
        self._values = array("f", (each for row in zip(*columns, strict=True) for each in row))
        self.checks = names
