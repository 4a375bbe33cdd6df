"""The agent's state as text, for SIGUSR1 and the debug route."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath

import trio

from autoscaler.events.metrics.store import MetricKind, Metrics
from autoscaler.events.redaction import Redactor
from autoscaler.horizontal.state import CountState
from autoscaler.runtime.state import PolicyState
from autoscaler.text.duration import format_duration


def dump(
    root: trio.lowlevel.Task, states: Iterable[PolicyState], metrics: Metrics, redact: Redactor
) -> Iterator[str]:
    """It takes its lists at once, so the caller may let other tasks run between lines."""
    yield "Policies"
    for state in sorted(states, key=lambda each: each.policy.name):
        policy = state.policy
        yield f"  {policy.name} ({policy.id}): {redact(_waiting(state), policy.id)}"
    yield "Tasks"
    yield from _tree(root, 1)
    yield "Metrics"
    for series in sorted(metrics, key=lambda each: (each.name, each.labels)):
        labels = "".join(f" {key}={value}" for key, value in series.labels)
        total = f"count={series.count} sum={series.value:.3f}"
        value = total if series.kind is MetricKind.TIMER else f"{series.value:.15g}"
        yield f"  {series.name}{labels}: {value}"


def _waiting(state: PolicyState) -> str:
    now = trio.current_time()
    waits = [f"{what} for {format_duration(round(now - since, 1))}" for what, since in state.waits]
    if state.ticks.sleeper.is_asleep:
        waits.append(f"its next tick in {format_duration(round(max(state.ticks.due - now, 0), 1))}")
    decision = state.of(CountState).evaluations.latest
    last = f"; last decision: {decision.reason}" if decision else ""
    return (f"waiting for {', and '.join(waits)}" if waits else "running") + last


def _tree(task: trio.lowlevel.Task, depth: int) -> Iterator[str]:
    places = [
        f"{frame.f_code.co_qualname} ({PurePath(frame.f_code.co_filename).name}:{line})"
        for frame, line in task.iter_await_frames()
        if frame and frame.f_globals.get("__name__", "").startswith("autoscaler.")
    ]
    yield f"{'  ' * depth}{task.name}{f': in {places[-1]}' if places else ''}"
    children = [child for nursery in task.child_nurseries for child in nursery.child_tasks]
    for child in sorted(children, key=lambda each: each.name):
        yield from _tree(child, depth + 1)
