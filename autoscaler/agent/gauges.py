"""Gauges are set when they are read, which costs an idle agent nothing."""

from collections.abc import Callable, Iterator

from autoscaler.agent.health import Health
from autoscaler.events.metrics.store import MetricKind, MetricSeries
from autoscaler.horizontal.state import CountState
from autoscaler.runtime.state import PolicyState
from autoscaler.runtime.supervisor import Supervisor

_INFO = "policy.info"
_OF_A_POLICY: dict[str, Callable[[PolicyState], float | None]] = {
    "policy.last_success_seconds": lambda state: state.last_success,
    "policy.interval_seconds": lambda state: state.policy.interval,
    "policy.min": lambda state: state.policy.min,
    "policy.max": lambda state: state.policy.max,
    "policy.desired": lambda state: _count(state, "desired"),
    "policy.running": lambda state: _count(state, "running"),
}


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


def policy_gauges(supervisor: Supervisor) -> dict[str, Iterator[MetricSeries]]:
    states = supervisor.states()

    def gauges(name: str, read: Callable[[PolicyState], float | None]) -> Iterator[MetricSeries]:
        for state in states:
            if (value := read(state)) is not None:
                yield MetricSeries(MetricKind.GAUGE, ("policy_id",), (name, state.policy.id), value)

    labels, policies = ("policy_id", "policy_name", "policy_source"), (r.policy for r in states)
    info = (
        MetricSeries(MetricKind.GAUGE, labels, (_INFO, p.id, p.name, p.origin), 1) for p in policies
    )
    return {_INFO: info} | {name: gauges(name, read) for name, read in _OF_A_POLICY.items()}
