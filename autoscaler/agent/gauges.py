"""Gauges are set when they are read, which costs an idle agent nothing."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from autoscaler.agent.health import Health
from autoscaler.api.status.board import Board
from autoscaler.api.status.size_views import size_of
from autoscaler.api.status.views import Size
from autoscaler.config.catalog import ListedPolicy
from autoscaler.decide.decision import Hold
from autoscaler.decide.policy import Policy
from autoscaler.decide.sizing.values import Resource
from autoscaler.decide.votes import Vote
from autoscaler.events.metrics.store import MetricKind, MetricSeries
from autoscaler.horizontal.state import CountState
from autoscaler.runtime.state import PolicyState
from autoscaler.runtime.supervisor import Supervisor

T = TypeVar("T")
_Row = tuple[tuple[str, ...], float]
"""A series' labels, beginning with the policy's ID, and its value."""
_OF_A_POLICY: dict[str, Callable[[PolicyState], float | None]] = {
    "policy.last_success_seconds": lambda state: state.last_success,
    "policy.interval_seconds": lambda state: state.policy.interval,
}
# A size in these would spoil every sum of counts.
_OF_A_COUNT: dict[str, Callable[[PolicyState], float | None]] = {
    "policy.min": lambda state: _in_force(state).min,
    "policy.max": lambda state: _in_force(state).max,
    "policy.desired": lambda state: _count(state, "desired"),
    "policy.running": lambda state: _count(state, "running"),
    "policy.wanted": lambda state: _wanted(state),
}
_OF_A_SIZE: dict[str, Callable[[Size], float | None]] = {
    "size.reserved_mhz": lambda size: size.reserved if size.unit == Resource.CPU.unit else None,
    "size.advised_mhz": lambda size: size.advised if size.unit == Resource.CPU.unit else None,
    "size.reserved_mb": lambda size: size.reserved if size.unit == Resource.MEMORY.unit else None,
    "size.advised_mb": lambda size: size.advised if size.unit == Resource.MEMORY.unit else None,
    "size.at_risk": lambda size: None if size.reserved is None else int(size.at_risk),
}


def _in_force(state: PolicyState) -> Policy:
    """As of the latest evaluation, if a pin or a schedule narrowed its limits then."""
    latest = state.of(CountState).evaluations.latest
    return (
        latest.policy if latest and (latest.policy.pin or latest.policy.raised_by) else state.policy
    )


def _wanted(state: PolicyState) -> int | None:
    latest = state.of(CountState).evaluations.latest
    return None if latest is None or latest.hold is Hold.FAILED_CHECK else latest.wanted


def _count(state: PolicyState, which: str) -> int | None:
    return getattr(state.of(CountState).evaluations.status, which, None)


def set_agent_gauges(supervisor: Supervisor, health: Health) -> None:
    meter = supervisor.runtime.meter
    meter.gauge("policy.total_num", len(supervisor.states()))
    for kind, in_use in supervisor.runtime.writes.slots_in_use().items():
        meter.gauge(f"policy.queue.{kind}", in_use)
    meter.gauge("agent.ready", int(not health.readiness().problems))
    if leadership := health.leadership:
        settings = leadership.locking.settings
        lock = f"{settings.lock_namespace}/{settings.lock_path}"
        meter.gauge("ha.shards", settings.shards, lock=lock)
        meter.gauge("ha.shards_held", len(leadership.leases.active()), lock=lock)
        meter.gauge("ha.conflict", int(bool(leadership.conflict)), lock=lock)


def policy_gauges(supervisor: Supervisor, board: Board) -> dict[str, Iterator[MetricSeries]]:
    """Of the policies that this agent answers for, so that no two agents report on one."""
    states = supervisor.states()
    counts = [each for each in states if not each.policy.resource]
    # Worked out once, and only as the scrape is sent.
    found = ((each.policy.id, size) for each in states if (size := size_of(each)))
    sizes = list(itertools.tee(found, len(_OF_A_SIZE)))

    @functools.cache
    def listed() -> list[ListedPolicy]:
        return [each for each in board.listed() if board.answers_for(each.id)]

    def by_id(some: Iterable[PolicyState]) -> Iterator[tuple[str, PolicyState]]:
        return ((state.policy.id, state) for state in some)

    def lazily(rows_of: Callable[[ListedPolicy], Iterable[tuple[str, ...]]]) -> Iterator[_Row]:
        for each in listed():
            yield from (((each.id, *labels), 1) for labels in rows_of(each))

    # Metrics are open to all, so they name no file.
    info = lazily(lambda each: [("a policy file" if each.is_a_file else each.name, each.origin)])
    shown = lazily(lambda each: [board.shown(each)[:2]])
    alerts = lazily(lambda each: [(alert.name,) for alert in board.alerts(each)])
    gauges = {
        "policy.info": (("policy_name", "policy_source"), info),
        "policy.state": (("state", "severity"), shown),
        "policy.alert": (("alert",), alerts),
        "policy.check.value": (("check",), _check_values(counts)),
        **{name: ((), _read(by_id(states), read)) for name, read in _OF_A_POLICY.items()},
        **{name: ((), _read(by_id(counts), read)) for name, read in _OF_A_COUNT.items()},
        **{name: ((), _read(sizes.pop(), read)) for name, read in _OF_A_SIZE.items()},
    }
    return {name: _series(name, labels, rows) for name, (labels, rows) in gauges.items()}


def _read(things: Iterable[tuple[str, T]], read: Callable[[T], float | None]) -> Iterator[_Row]:
    found = ((policy_id, read(each)) for policy_id, each in things)
    return (((policy_id,), value) for policy_id, value in found if value is not None)


def _check_values(states: Iterable[PolicyState]) -> Iterator[_Row]:
    for state in states:
        latest = state.of(CountState).evaluations.latest
        votes = [each for each in latest.ballots if isinstance(each, Vote)] if latest else []
        # Two checks may share a name, and a series may appear only once.
        for name, value in {vote.check.name: vote.metric for vote in votes[::-1]}.items():
            if value is not None and math.isfinite(value):
                yield (state.policy.id, name), value


def _series(name: str, labels: tuple[str, ...], rows: Iterable[_Row]) -> Iterator[MetricSeries]:
    names = ("policy_id", *labels)
    return (MetricSeries(MetricKind.GAUGE, names, (name, *key), value) for key, value in rows)
