"""A task's size and the advice on it, as the status, the gauges and the alerts see them."""

import math

from attrs import evolve

from autoscaler.api.status.views import ResizeView, Size
from autoscaler.decide.decision import Hold
from autoscaler.events import wording
from autoscaler.horizontal.state import CountState
from autoscaler.runtime.state import PolicyState
from autoscaler.text.amounts import amount
from autoscaler.vertical.resize import Resize
from autoscaler.vertical.state import SizeState

# An undo can be over between two scrapes, or two looks for alerts.
_TOLD_FOR = 3600.0


def size_of(state: PolicyState, *, runs_here: bool = True) -> Size | None:
    """None for a policy that sets a count."""
    policy = state.policy
    if (resource := policy.resource) is None:
        return None
    size = Size(
        resource=resource.label, unit=resource.unit, min=policy.min, max=wording.max_of(policy)
    )
    counts, own = state.of(CountState), state.of(SizeState)
    latest, status = counts.evaluations.latest, counts.evaluations.status
    if not (runs_here and latest and status):
        return size
    # The advice is of the last evaluation that ran the check, which may be long ago.
    advice = own.advice if latest.ballots and latest.hold is not Hold.FAILED_CHECK else None
    has_an_opinion = (advice and advice.peak is not None) or latest.wanted != status.desired
    return evolve(
        size,
        # The history also knows of a write since then.
        reserved=status.desired if counts.history.desired is None else counts.history.desired,
        advised=latest.wanted if has_an_opinion else None,
        reason=advice.reason if advice else "",
        confidence=str(advice.confidence) if advice else None,
        typical=_rounded(advice.typical) if advice else None,
        peak=_rounded(advice.peak) if advice else None,
        at_risk=bool(advice and advice.at_risk),
        only_advises=wording.why_it_only_advises(status),
        last_resize=_view_of(own.resize) if own.resize else None,
    )


def failed_resize(state: PolicyState, now: float) -> str:
    """What the latest resize did, from when it is known to have failed until an hour after."""
    resize, unit = state.of(SizeState).resize, wording.unit_of(state.policy)
    if not (resize and resize.failure) or (resize.closed and now - resize.closed > _TOLD_FOR):
        return ""
    before, after = amount(resize.before, unit), amount(resize.after, unit)
    return f"from {before} to {after}: {resize.failure}"


def _view_of(of: Resize) -> ResizeView:
    return ResizeView(time=of.time, before=of.before, after=of.after, failure=of.failure)


def _rounded(use: float | None) -> float | None:
    return round(use, 1) if use is not None and math.isfinite(use) else None
