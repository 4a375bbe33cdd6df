"""Turns events into the decision log's entries and hourly totals. It never touches the disk."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import structlog
import trio
from attrs import define, evolve, field

from autoscaler.decide.decision import HELD_BY_A_PIN, Decision, Hold
from autoscaler.decide.policy import Policy
from autoscaler.decide.reasoning import Step
from autoscaler.events.decision_log.entries import Entry, EntryKind, Totals
from autoscaler.events.decision_log.hours import HourCounter
from autoscaler.events.log.lines import describe_drain
from autoscaler.events.redaction import Redact
from autoscaler.events.wording import outcome_of, reason_of, steps_of, unit_of, wanted_but
from autoscaler.nodes.machines import Machines
from autoscaler.runtime import events
from autoscaler.sdk import Action
from autoscaler.text.truncation import cut

BACKLOG = 10_000
# Or a noisy metric would fill the log. The state that stands after this long is recorded then.
_HOLD_EVERY = 60.0
# Advice drifts with each sample, and is recorded again once it has moved by this share.
_ADVICE_MOVES_BY = 0.1
_LONGEST_TEXT = 1000
_AT_REST = (Hold.STEADY, Hold.CONVERGING)


@define(weakref_slot=False)
class _Track:
    """What the log last said of a policy."""

    hours: HourCounter
    recorded: tuple[object, ...] = ()
    """The state, the pause and the pin."""
    recorded_at: float = -math.inf
    advised: int | None = None
    target: str = ""
    """The node group whose machines its hours count."""
    unanswered: events.ScaleFailed | None = None
    """A write that the next status may show to have landed."""


@define
class Recorder:
    """The subscriber that feeds the decision log. Secrets are masked before anything is kept."""

    agent: str
    now: Callable[[], float]
    redact: Redact
    machines_of: Callable[[Policy, str], Machines | None] = lambda policy, target: None
    entries: deque[Entry] = field(factory=lambda: deque(maxlen=BACKLOG))
    """Those that have yet to be written. With no file, they are all the history that there is."""
    filled: trio.Event = field(factory=trio.Event)
    _tracks: dict[str, _Track] = field(factory=dict)
    _payers: dict[str, HourCounter] = field(factory=dict)
    """By node group, the one policy's hours that its cost counts in, though several scale it."""
    _of_the_stopped: deque[Totals] = field(factory=lambda: deque(maxlen=BACKLOG))

    def notice(self, event: events.AgentEvent) -> None:
        match event:
            case events.Decided(decision=decision):
                self._decided(event.policy, decision)
                self._note_machines(event.policy, event.target)
            case events.Scaled():
                self._scaled(event.policy, event.decision, event.action)
            case events.ScaleFailed():
                self._failed(event)
            case events.ScaleReadBack():
                track = self._track(event.policy)
                write, track.unanswered = track.unanswered, None
                if write and event.landed:
                    self._scaled(event.policy, write.decision, write.action)
            case events.ScaleBlocked(decision=decision):
                why = wanted_but(event.policy, decision.shaped, event.reason)
                self._hold(self._track(event.policy), "blocked", why, decision)
            case events.ScaledByOthers():
                if event.wanted is not None:
                    totals = self._track(event.policy).hours.at(self.now())
                    totals.agreed += event.wanted == event.count
                    totals.differed += event.wanted != event.count
                counts = {"before": event.before, "count": event.count, "wanted": event.wanted}
                self._add(EntryKind.OBSERVED, event.reason, event.policy, (), **counts)
            case events.ShadowUnfollowed(decision=decision):
                self._track(event.policy).hours.at(self.now()).missed += 1
                counts = {"before": event.count, "count": event.count, "wanted": decision.shaped}
                self._add(
                    EntryKind.MISSED, event.reason, event.policy, steps_of(decision), **counts
                )
            case events.PolicyStopped():
                if stopped := self._tracks.pop(event.policy.id, None):
                    self._of_the_stopped.extend(stopped.hours.take())
                    self._payers = {k: v for k, v in self._payers.items() if v is not stopped.hours}
                    why = "the policy was removed or disabled, or its job was stopped"
                    self._add(EntryKind.HELD, why, event.policy, state="disabled")
            case events.AlertFired():
                why = f"{event.message}: {event.cause}"
                self._add(EntryKind.ALERT, why, event.subject, state=event.alert)
            case events.AlertResolved():
                self._add(EntryKind.CLEARED, event.message, event.subject, state=event.alert)
            case events.ConditionRaised(is_repeat=False):
                self._add(EntryKind.CONDITION, f"{event.message}: {event.cause}", _in_context())
            case events.ConditionCleared():
                self._add(EntryKind.CLEARED, event.message, _in_context())
            case events.DrainAdvanced():
                self._add(EntryKind.DRAIN, describe_drain(event), _in_context(), state=event.stage)
            case events.ConfigRefused(errors=[error, *_]):
                self.of_the_agent(f"a reload was refused: {error.place}: {error.message}")
            case events.ConfigReloaded():
                self.of_the_agent("reloaded")
            case events.LeaseChanged():
                self.of_the_agent(event.message)

    def of_the_agent(self, what: str) -> None:
        self._add(EntryKind.AGENT, what, None)

    def take_hours(self) -> list[Totals]:
        taken = [totals for track in self._tracks.values() for totals in track.hours.take()]
        taken += self._of_the_stopped
        self._of_the_stopped.clear()
        return taken

    def _track(self, policy: Policy) -> _Track:
        """With its hours counted up to now."""
        if (track := self._tracks.get(policy.id)) is None:
            track = self._tracks[policy.id] = _Track(HourCounter(policy))
        track.hours.policy = policy
        if not track.hours.advance(self.now()):
            track.recorded = ()
        return track

    def _scaled(self, policy: Policy, decision: Decision, action: Action) -> None:
        track = self._track(policy)
        # A dry run of a resize is only advice, which comes again after each cooldown.
        if not (policy.resource and action.dry_run):
            track.hours.acted(self.now(), action)
        if not action.dry_run:
            track.hours.desired = action.count
        track.hours.state, track.recorded = "steady", ("steady", *_orders(decision))
        kind = EntryKind.WOULD_SCALE if action.dry_run else EntryKind.SCALED
        move = {"before": action.basis.desired, "count": action.count}
        outcome = outcome_of(action) if policy.resource and not action.dry_run else None
        self._add(kind, reason_of(decision), policy, steps_of(decision), state=outcome, **move)

    def _failed(self, event: events.ScaleFailed) -> None:
        track, action = self._track(event.policy), event.action
        track.hours.state = "scale-failed"
        track.unanswered = event if event.outcome == "unknown" else None
        if not event.is_repeat:
            why = f"{event.message}: {event.cause}"
            steps = steps_of(event.decision, outcome=why)
            move = {"before": action.basis.desired, "count": action.count}
            self._add(EntryKind.FAILED, why, event.policy, steps, state=event.outcome, **move)
        if event.outcome == "overwrote":
            self._scaled(event.policy, event.decision, action)

    def _decided(self, policy: Policy, decision: Decision) -> None:
        track, hold = self._track(policy), decision.hold
        status = decision.status
        track.hours.desired = None if status is None else 0 if status.stopped else status.desired
        track.hours.is_short = decision.is_short
        if hold is None:
            return  # What comes of its action says what state it is in.
        state, reason = "steady" if hold in _AT_REST else str(hold), reason_of(decision)
        if (pin := decision.policy.pin) and hold in HELD_BY_A_PIN:
            state, reason = "pinned", str(pin)
        elif decision.pause and state == "steady":
            state, reason = "paused", str(decision.pause)
        self._hold(track, state, reason, decision)

    def _note_machines(self, policy: Policy, target: str) -> None:
        track = self._tracks[policy.id]
        hours = track.hours
        if track.target != target and self._payers.get(track.target) is hours:
            del self._payers[track.target]
        track.target = target
        hours.machines = None if hours.desired is None else self.machines_of(policy, target)
        if hours.machines is None:
            return
        payer = self._payers.setdefault(target, hours)
        if payer is hours:
            return
        # In a fixed order, so that the cost stays with one policy across restarts.
        if payer.machines and (payer.policy.dry_run, payer.policy.id) < (policy.dry_run, policy.id):
            hours.machines = evolve(hours.machines, count=0)
        else:
            payer.advance(self.now())
            payer.machines = payer.machines and evolve(payer.machines, count=0)
            self._payers[target] = hours

    def _hold(self, track: _Track, state: str, reason: str, decision: Decision) -> None:
        track.hours.state, key = state, (state, *_orders(decision))
        count = decision.status.desired if decision.status else None
        advised = decision.wanted if decision.policy.resource and decision.wanted != count else None
        has_moved = advised and abs(advised - (track.advised or 0)) > _ADVICE_MOVES_BY * advised
        if key == track.recorded and not has_moved:
            return
        if key[1:] == track.recorded[1:] and 0 <= self.now() - track.recorded_at < _HOLD_EVERY:
            return
        steps = () if state == "steady" else steps_of(decision, outcome=reason)
        # The first says only where the log begins, and must not delay the next.
        track.recorded, track.recorded_at = key, self.now() if track.recorded else -math.inf
        track.advised, counts = advised, {"count": count, "wanted": advised}
        self._add(EntryKind.HELD, reason, decision.policy, steps, state=state, **counts)

    def _add(
        self,
        kind: EntryKind,
        reason: str,
        policy: Policy | events.Subject | None,
        steps: Iterable[Step] = (),
        **details: Any,
    ) -> None:
        policy_id, name = (policy.id, policy.name) if policy else ("", "")

        unit = unit_of(policy) if isinstance(policy, Policy) else None

        def clean(text: str) -> str:
            # Twice as much is searched, so that a secret on the edge is seen whole.
            return cut(self.redact(text[: 2 * _LONGEST_TEXT], policy_id), _LONGEST_TEXT)

        entry = Entry(
            time=self.now(),
            id=policy_id,
            name=name,
            kind=kind,
            unit=unit_of(track.hours.policy) if (track := self._tracks.get(policy_id)) else unit,
            reason=clean(reason),
            steps=tuple(Step(step.stage, clean(step.text)) for step in steps),
            agent=self.agent,
            **details,
        )
        self.entries.append(entry)
        self.filled.set()


def _orders(decision: Decision) -> tuple[object, object]:
    return decision.pause, decision.policy.pin


def _in_context() -> events.Subject | None:
    """The policy whose task this is, as its log lines name it."""
    bound = structlog.contextvars.get_contextvars()
    return events.Subject(bound["policy_id"], bound["policy"]) if "policy_id" in bound else None
