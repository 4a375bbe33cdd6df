"""The parts that we read of Nomad's replies about nodes."""

from datetime import UTC, datetime

from attrs import Factory, field, frozen

from autoscaler.nomad.api import named

UNKNOWN_TIME = datetime.min.replace(tzinfo=UTC)


@frozen(kw_only=True)
class Cpu:
    """A node's or a task's CPU, in MHz and cores."""

    shares: int = named("CpuShares", 0)
    total_cores: int = named("TotalCpuCores", 0)
    reservable: tuple[int, ...] = named("ReservableCpuCores", ())
    withheld: tuple[int, ...] = named("ReservedCpuCores", ())
    pinned: tuple[int, ...] = named("ReservedCores", ())
    """A task's own cores. Its shares are then those cores' MHz on its node."""


@frozen(kw_only=True)
class Memory:
    """A node's or a task's memory."""

    memory_mb: int = 0


@frozen(kw_only=True)
class Disk:
    """A node's disk."""

    disk_mb: int = 0


@frozen(kw_only=True)
class DeviceInstance:
    """One physical device, such as a GPU."""

    id: str = ""
    healthy: bool = False


@frozen(kw_only=True)
class DeviceAttribute:
    """A device's attribute. Exactly one of the four values is set."""

    whole: float | None = named("Int", None)
    fraction: float | None = named("Float", None)
    text: str | None = named("String", None)
    flag: bool | None = named("Bool", None)
    unit: str = ""


@frozen(kw_only=True)
class Device:
    """All the devices of one model. A node lists `instances`, and a task its `ids`."""

    vendor: str = ""
    type: str = ""
    name: str = ""
    instances: tuple[DeviceInstance, ...] = ()
    attributes: dict[str, DeviceAttribute] = field(factory=dict, hash=False)
    ids: tuple[str, ...] = named("DeviceIDs", ())


@frozen(kw_only=True)
class Port:
    """A port that a job asks for or was given."""

    value: int = 0
    host_network: str = ""


@frozen(kw_only=True)
class Network:
    """A `network` block."""

    mode: str = ""
    reserved_ports: tuple[Port, ...] = ()
    dynamic_ports: tuple[Port, ...] = ()


@frozen(kw_only=True)
class NodeAddress:
    alias: str = ""
    reserved_ports: str = ""


@frozen(kw_only=True)
class NodeNetwork:
    addresses: tuple[NodeAddress, ...] = ()


@frozen(kw_only=True)
class Amounts:
    """The resources that a task was given."""

    cpu: Cpu = named("Cpu", Factory(Cpu))
    memory: Memory = Factory(Memory)
    devices: tuple[Device, ...] = ()
    networks: tuple[Network, ...] = ()


@frozen(kw_only=True)
class NodeResources(Amounts):
    disk: Disk = Factory(Disk)
    node_networks: tuple[NodeNetwork, ...] = ()
    min_dynamic_port: int = 0
    max_dynamic_port: int = 0


@frozen(kw_only=True)
class ReservedNetworks:
    reserved_host_ports: str = ""
    """Such as "22,8500-8600"."""


@frozen(kw_only=True)
class Reserved:
    """What a node keeps for itself."""

    cpu: Cpu = named("Cpu", Factory(Cpu))
    memory: Memory = Factory(Memory)
    disk: Disk = Factory(Disk)
    networks: ReservedNetworks = Factory(ReservedNetworks)


@frozen(kw_only=True)
class HostVolume:
    read_only: bool = False
    id: str = ""
    """Only a dynamic volume has one."""


@frozen(kw_only=True)
class Topology:
    segments: dict[str, str] = Factory(dict)


@frozen(kw_only=True)
class CsiNodeInfo:
    max_volumes: int = 0
    accessible_topology: Topology = Factory(Topology)


@frozen(kw_only=True)
class CsiPlugin:
    healthy: bool = False
    node_info: CsiNodeInfo = Factory(CsiNodeInfo)


@frozen(kw_only=True)
class LastDrain:
    status: str
    # Nomad gives null for a time that it does not know.
    started_at: datetime = UNKNOWN_TIME
    updated_at: datetime = UNKNOWN_TIME
    meta: dict[str, str] = Factory(dict)


@frozen(kw_only=True)
class DrainStrategy:
    deadline: float = 0.0
    """In nanoseconds. Zero is none, and less is at once."""
    force_deadline: datetime | None = None
    """If there is none, Nomad gives null or the year 1."""


@frozen(kw_only=True)
class NodeEvent:
    message: str = ""
    timestamp: datetime | None = None


@frozen(kw_only=True)
class TaskDriver:
    """A task driver on a node, which also lists those that it lacks."""

    detected: bool = False
    healthy: bool = False


@frozen(kw_only=True)
class Node:
    """A Nomad client node."""

    id: str
    status: str
    scheduling_eligibility: str
    name: str = ""
    datacenter: str = ""
    node_class: str = ""
    node_pool: str = "default"
    drain: bool = False
    last_drain: LastDrain | None = None
    create_index: int = 0
    modify_index: int = 0
    node_resources: NodeResources = Factory(NodeResources)
    reserved_resources: Reserved = Factory(Reserved)
    drivers: dict[str, TaskDriver] = Factory(dict)
    host_volumes: dict[str, HostVolume] = Factory(dict)
    # The list of nodes leaves out the rest.
    csi_plugins: dict[str, CsiPlugin] = named("CSINodePlugins", Factory(dict))
    node_max_allocs: int = 0
    attributes: dict[str, str] = Factory(dict)
    meta: dict[str, str] = Factory(dict)
    events: tuple[NodeEvent, ...] = ()
    """Oldest first. Nomad keeps ten."""
    drain_strategy: DrainStrategy | None = None

    @property
    def eligible(self) -> bool:
        return self.scheduling_eligibility == "eligible"

    @property
    def usable(self) -> bool:
        return self.status == "ready" and self.eligible and not self.drain

    @property
    def down(self) -> bool:
        """A disconnected node is not: its allocations may still be running."""
        return self.status == "down"

    @property
    def title(self) -> str:
        return f"{self.name} ({self.id[:8]})"
