"""The simulated Nomad's nodes, as they are stored and as its API shows them."""

import math
from collections import deque
from collections.abc import Mapping
from datetime import UTC, datetime

from attrs import Factory, define, frozen

from autoscaler.cluster.packing import Size
from autoscaler.sim.nomad.jobs import Allocation, Json

_TRACKED_EVENTS = 10


@frozen(kw_only=True)
class Machine:
    size: Size
    node_class: str = ""
    datacenter: str = "dc1"
    node_pool: str = "default"


@define
class Drain:
    meta: Mapping[str, str]
    started: float
    updated: float
    """Unix times, as is `forced`."""
    forced: float = math.inf
    ignore_system: bool = False
    status: str = "draining"


@define(eq=False, kw_only=True)
class Node:
    id: str
    name: str
    machine: Machine
    meta: dict[str, str]
    create_index: int = 0
    modify_index: int = 0
    alive: bool = True
    """Whether its client runs, which Nomad finds out only later."""
    status: str = "ready"
    eligible: bool = True
    last_drain: Drain | None = None
    events: deque[tuple[str, float]] = Factory(lambda: deque(maxlen=_TRACKED_EVENTS))
    allocations: list[Allocation] = Factory(list)
    """Those that have not ended."""
    last_ended: float = -math.inf
    """When an allocation on it last did, on trio's clock."""
    held_by: str = ""
    """Who made it ineligible, for the checkers: "agent", "drain" or "cordon"."""
    touched: float = -math.inf
    """When anyone but the agent last changed it, on trio's clock."""

    @property
    def draining(self) -> bool:
        return self.last_drain is not None and self.last_drain.status == "draining"

    @property
    def usable(self) -> bool:
        return self.status == "ready" and self.eligible

    def stub(self) -> Json:
        machine, drain = self.machine, self.last_drain
        cpu = {"CpuShares": machine.size.cpu, "ReservableCpuCores": [*range(machine.size.cores)]}
        return {
            "ID": self.id,
            "Name": self.name,
            "Datacenter": machine.datacenter,
            "NodeClass": machine.node_class,
            "NodePool": machine.node_pool,
            "Status": self.status,
            "SchedulingEligibility": "eligible" if self.eligible else "ineligible",
            "Drain": self.draining,
            "LastDrain": drain
            and {
                "Status": drain.status,
                "Meta": drain.meta or None,
                "StartedAt": rfc3339(math.floor(drain.started)),
                "UpdatedAt": rfc3339(math.floor(drain.updated)),
            },
            "CreateIndex": self.create_index,
            "ModifyIndex": self.modify_index,
            "NodeResources": {"Cpu": cpu, "Memory": {"MemoryMB": machine.size.memory}},
        }

    def in_full(self) -> Json:
        drain = self.last_drain if self.draining else None
        return self.stub() | {
            "Meta": self.meta,
            "ReservedResources": {"Cpu": {"CpuShares": 0}, "Memory": {"MemoryMB": 0}},
            "Events": [{"Message": text, "Timestamp": rfc3339(at)} for text, at in self.events],
            "DrainStrategy": drain and {"ForceDeadline": rfc3339(drain.forced)},
        }


def rfc3339(unix: float) -> str | None:
    if unix == math.inf:
        return None
    return datetime.fromtimestamp(unix, UTC).isoformat().replace("+00:00", "Z")
