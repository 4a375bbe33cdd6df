"""What one allocation of a task group asks of a node, read once from its job's spec."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from attrs import Factory, frozen

from autoscaler.sim.nomad.constraints import DISTINCT


class SimSize(NamedTuple):
    """Amounts of resources. The simulator has its own, so that it can judge the agent's."""

    cpu: int = 0
    memory: int = 0
    cores: int = 0
    disk: int = 0

    def minus(self, other: "SimSize") -> "SimSize":
        return SimSize(*map(operator.sub, self, other))

    def holds(self, other: "SimSize") -> bool:
        return all(map(operator.ge, self, other))

    def share_of(self, whole: "SimSize") -> float:
        """In the resource of which it has most. Nomad does not rank nodes by disk."""
        return max(
            self.cpu / (whole.cpu or 1),
            self.memory / (whole.memory or 1),
            self.cores / (whole.cores or 1),
        )


def total(sizes: Iterable[SimSize]) -> SimSize:
    return SimSize(*map(sum, zip(*sizes, strict=True)))


_PHASES = {"prestart": "before", "poststop": "after"}


class SimConstraint(NamedTuple):
    """A constraint of a job, a group or a task."""

    left: str
    operand: str
    right: str
    job_wide: bool


@frozen(kw_only=True, eq=False)
class Needs:
    """What one allocation of a task group asks of a node."""

    node_pool: str
    datacenters: Sequence[str]
    """Patterns. Without any, every datacenter will do."""
    constraints: Sequence[SimConstraint]
    """Those that a node meets or not, whatever runs on it."""
    distinct: Sequence[SimConstraint]
    spreads: Sequence[str]
    drivers: frozenset[str]
    devices: Sequence[tuple[str, int]]
    host_volumes: frozenset[str]
    csi_volumes: Sequence[str]
    ports: frozenset[int]
    _disk: int
    _tasks: Sequence[Mapping[str, Any]]
    _sizes: dict[SimSize, SimSize] = Factory(dict)

    @classmethod
    def of(cls, job: Mapping[str, Any], group: Mapping[str, Any]) -> Self:
        tasks, volumes = group["Tasks"], (group.get("Volumes") or {}).values()
        constraints = [
            SimConstraint(c.get("LTarget") or "", c["Operand"], c.get("RTarget") or "", spec is job)
            for spec in (job, group, *tasks)
            for c in spec.get("Constraints") or ()
            if (c["Operand"], c.get("RTarget")) != ("distinct_hosts", "false")
        ]
        datacenters = job.get("Datacenters") or ()
        return cls(
            node_pool=job.get("NodePool") or "default",
            datacenters=() if "*" in datacenters else datacenters,
            constraints=[each for each in constraints if each.operand not in DISTINCT],
            distinct=[each for each in constraints if each.operand in DISTINCT],
            spreads=[s["Attribute"] for spec in (job, group) for s in spec.get("Spreads") or ()],
            drivers=frozenset(task["Driver"] for task in tasks if task.get("Driver")),
            devices=[
                (device["Name"], device.get("Count", 1))
                for task in tasks
                for device in task["Resources"].get("Devices") or ()
            ],
            host_volumes=frozenset(each["Source"] for each in volumes if each["Type"] == "host"),
            csi_volumes=[each["Source"] for each in volumes if each["Type"] == "csi"],
            ports=frozenset(
                port["Value"]
                for network in group.get("Networks") or ()
                for port in network.get("ReservedPorts") or ()
            ),
            disk=(group.get("EphemeralDisk") or {}).get("SizeMB", 0),
            tasks=tasks,
        )

    def size_on(self, machine: SimSize) -> SimSize:
        """It depends on the machine, since a reserved core brings all of that core's CPU."""
        if machine not in self._sizes:
            per_core = machine.cpu // max(machine.cores, 1)
            phases = (self._during(phase, per_core) for phase in ("before", None, "after"))
            self._sizes[machine] = SimSize(*map(max, *phases))._replace(disk=self._disk)
        return self._sizes[machine]

    def _during(self, phase: str | None, per_core: int) -> SimSize:
        """Sidecars run beside each phase's own tasks."""
        return total(
            SimSize(cores * per_core or asked.get("CPU", 0), asked["MemoryMB"], cores)
            for task in self._tasks
            for stage, asked in [(task.get("Lifecycle") or {}, task["Resources"])]
            for cores in [asked.get("Cores", 0)]
            if stage.get("Sidecar") or _PHASES.get(stage.get("Hook", "")) == phase
        )
