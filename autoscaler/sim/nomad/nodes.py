"""The simulated Nomad's nodes, as they are stored and as its API shows them."""

import functools
import math
from collections import deque
from collections.abc import Mapping
from datetime import UTC, datetime

from attrs import Factory, define, frozen

from autoscaler.sim.nomad.jobs import Json, SimAllocation
from autoscaler.sim.nomad.needs import SimSize

ZONE = "platform.aws.placement.availability-zone"
_CSI_ZONE = "topology.ebs.csi.aws.com/zone"
_TRACKED_EVENTS = 10
_ATTRIBUTES = {"kernel.name": "linux", "cpu.arch": "amd64", "nomad.version": "1.11.0"}
NODE_FACTS = ("class", "datacenter", "pool", "unique.id", "unique.name")


@frozen(kw_only=True)
class Machine:
    """What a simulated node offers, and what constraints can ask about it."""

    size: SimSize
    node_class: str = ""
    datacenter: str = "dc1"
    node_pool: str = "default"
    zone: str = ""
    attributes: Mapping[str, str] = Factory(dict)
    """Beside those that every node has."""
    meta: Mapping[str, str] = Factory(dict)
    drivers: frozenset[str] = frozenset({"docker", "raw_exec"})
    """Those that are healthy."""
    devices: Mapping[str, int] = Factory(dict)
    """How many of each "vendor/type/model"."""
    host_volumes: frozenset[str] = frozenset()
    csi_plugins: frozenset[str] = frozenset()
    max_allocs: int = 0

    def device_ids(self, model: str) -> list[str]:
        return [f"{model}-{number}" for number in range(self.devices[model])]

    @functools.cached_property
    def fingerprint(self) -> Mapping[str, str]:
        drivers = {f"driver.{name}": "1" for name in sorted(self.drivers)}
        return {
            **_ATTRIBUTES,
            **drivers,
            **({ZONE: self.zone} if self.zone else {}),
            **self.attributes,
        }

    @functools.cached_property
    def in_stub(self) -> Json:
        size = self.size
        resources: Json = {
            "Cpu": {"CpuShares": size.cpu, "ReservableCpuCores": [*range(size.cores)]},
            "Memory": {"MemoryMB": size.memory},
            "Disk": {"DiskMB": size.disk},
        }
        if self.devices:
            resources["Devices"] = [
                device_named(model)
                | {"Instances": [{"ID": each, "Healthy": True} for each in self.device_ids(model)]}
                for model in self.devices
            ]
        volumes = {
            name: {"Name": name, "Path": f"/srv/{name}", "ReadOnly": False}
            for name in sorted(self.host_volumes)
        }
        return {
            "Datacenter": self.datacenter,
            "NodeClass": self.node_class,
            "NodePool": self.node_pool,
            "NodeResources": resources,
            # A node also lists drivers that it lacks.
            "Drivers": {
                name: dict.fromkeys(("Detected", "Healthy"), name in self.drivers)
                for name in sorted(self.drivers | {"docker"})
            },
            "HostVolumes": volumes or None,
        }


@define
class SimDrain:
    """A node's latest drain."""

    meta: Mapping[str, str]
    started: float
    updated: float
    """Unix times, as is `forced`."""
    forced: float = math.inf
    deadline: float = 0.0
    """As it was asked for, in seconds."""
    ignore_system: bool = False
    status: str = "draining"


@define(eq=False, kw_only=True)
class SimNode:
    """A client node of the simulated Nomad."""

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
    last_drain: SimDrain | None = None
    events: deque[tuple[str, float]] = Factory(lambda: deque(maxlen=_TRACKED_EVENTS))
    allocations: list[SimAllocation] = Factory(list)
    """Those that have not ended."""
    last_ended: float = -math.inf
    """When an allocation on it last did, on trio's clock."""
    held_by: str = ""
    """Who made it ineligible, for the checkers: "agent", "drain" or "cordon"."""
    asked: float = -math.inf
    """When the agent sent its latest write to it, on trio's clock."""
    touched: float = -math.inf
    """When anyone but the agent last changed it, on trio's clock."""

    @property
    def draining(self) -> bool:
        return self.last_drain is not None and self.last_drain.status == "draining"

    @property
    def usable(self) -> bool:
        return self.status == "ready" and self.eligible

    def resolve(self, target: str) -> str | None:
        """One side of a constraint. None if the node has no such fact."""
        if not target.startswith("${"):
            return target
        match target[2:-1].split(".", 1):
            case ["node", "class"]:
                return self.machine.node_class
            case ["node", "datacenter"]:
                return self.machine.datacenter
            case ["node", "pool"]:
                return self.machine.node_pool
            case ["node", "unique.id"]:
                return self.id
            case ["node", "unique.name"] | ["attr", "unique.hostname"]:
                return self.name
            case ["attr", key]:
                return self.machine.fingerprint.get(key)
            case ["meta", key]:
                return self.meta.get(key)
        return None

    def stub(self) -> Json:
        drain = self.last_drain
        return self.machine.in_stub | {
            "ID": self.id,
            "Name": self.name,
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
        }

    def in_full(self) -> Json:
        machine, drain = self.machine, self.last_drain if self.draining else None
        topology = {"Segments": {_CSI_ZONE: machine.zone}} if machine.zone else None
        plugins = {
            name: {
                "PluginID": name,
                "Healthy": True,
                "NodeInfo": {
                    "ID": self.name,
                    "MaxVolumes": 2**63 - 1,
                    "AccessibleTopology": topology,
                },
            }
            for name in sorted(machine.csi_plugins)
        }
        return self.stub() | {
            "Attributes": {**machine.fingerprint, "unique.hostname": self.name},
            "CSINodePlugins": plugins or None,
            "NodeMaxAllocs": machine.max_allocs,
            "Meta": self.meta,
            "ReservedResources": {"Cpu": {"CpuShares": 0}, "Memory": {"MemoryMB": 0}},
            "Events": [{"Message": text, "Timestamp": rfc3339(at)} for text, at in self.events],
            "DrainStrategy": drain
            and {
                "Deadline": round(drain.deadline * 1e9),
                "IgnoreSystemJobs": drain.ignore_system,
                # Nomad sets none for a drain that is forced at once, either.
                "ForceDeadline": rfc3339(drain.forced) if drain.deadline > 0 else None,
            },
        }


def device_named(model: str) -> Json:
    return dict(zip(("Vendor", "Type", "Name"), model.split("/", 2), strict=True))


def rfc3339(unix: float) -> str:
    return datetime.fromtimestamp(unix, UTC).isoformat().replace("+00:00", "Z")
