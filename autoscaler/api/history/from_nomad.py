"""Nomad's scaling events as entries, for the actions that no decision log has. Pure."""

from collections.abc import Iterator, Sequence

from autoscaler.decide.action_meta import EVIDENCE
from autoscaler.decide.policy import Policy
from autoscaler.decide.reasoning import Step
from autoscaler.events.decision_log.entries import CHANGES, Entry, EntryKind
from autoscaler.nomad.api import ScalingEvent
from autoscaler.text.truncation import cut

_CLOCKS_DIFFER_BY = 60.0


def unrecorded(
    policy: Policy, events: Sequence[ScalingEvent], known: Sequence[Entry]
) -> Iterator[Entry]:
    """Entries for those of a group's scaling events that no log has."""
    left = [event for event in events if event.count is not None]
    for entry in (each for each in known if each.kind in CHANGES):
        alike = [
            (abs(e.time / 1e9 - entry.time), n)
            for n, e in enumerate(left)
            if e.count == entry.count
        ]
        if alike and min(alike)[0] <= _CLOCKS_DIFFER_BY + policy.interval:
            del left[min(alike)[1]]
    for event in left:
        yield Entry(
            time=event.time / 1e9,
            id=policy.id,
            name=policy.name,
            kind=EntryKind.SCALED if "nomad_policy_id" in event.meta else EntryKind.OBSERVED,
            before=event.previous_count,
            count=event.count,
            reason=cut(event.message, 1000) or "it gives no reason",
            steps=tuple(_evidence(event)),
        )


def _evidence(event: ScalingEvent) -> Iterator[Step]:
    check, value, target = (event.meta.get(key) for key in EVIDENCE.values())
    if check is not None:
        reads = f" read {value:.6g}" if isinstance(value, int | float) else " decided"
        aim = "" if target is None else f", and its target was {target}"
        yield Step("check", cut(f'"{check}"{reads}{aim}', 1000))
