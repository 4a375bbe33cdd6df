"""Small clusters for the placement model, from JSON as Nomad gives it."""

import itertools

from autoscaler.nodes.placement.cluster import Cluster, ClusterSnapshot, by_node
from autoscaler.nodes.placement.layout import Layout
from autoscaler.nomad.api import structure
from autoscaler.nomad.jobspec_api import JobSpec
from autoscaler.nomad.node_api import Node
from autoscaler.nomad.placement_api import PlacedAllocation

_numbers = itertools.count(1)


def a_node(name, memory=4000, *, has=None, **fields):
    cpu = {"CpuShares": 4000, "ReservableCpuCores": [0, 1, 2, 3]}
    resources = {"Cpu": cpu, "Memory": {"MemoryMB": memory}, "Disk": {"DiskMB": 1000}}
    usual = {
        "ID": name,
        "Name": name,
        "Status": "ready",
        "SchedulingEligibility": "eligible",
        "Datacenter": "eu-1",
        "NodeClass": "big",
        "NodeResources": resources | (has or {}),
    }
    return structure(usual | fields, Node, "node")


def a_job(name="j", memory=100, *, asks=None, task=None, group=None, **fields):
    tasks = [{"Resources": {"CPU": 1, "MemoryMB": memory} | (asks or {})} | (task or {})]
    groups = [{"Name": "g", "Tasks": tasks} | (group or {})]
    return structure({"ID": name, "Type": "service", "TaskGroups": groups} | fields, JobSpec, "job")


def rule(left, operand, right=""):
    return {"Constraints": [{"LTarget": left, "Operand": operand, "RTarget": right}]}


def on(node, job, index=0, **fields):
    """An allocation that holds what its job asks for."""
    (group,) = job.task_groups
    asks = group.tasks[0].resources
    given = {"Cpu": {"CpuShares": asks.cpu}, "Memory": {"MemoryMB": asks.memory_mb}}
    given["Devices"] = [{"Type": "gpu", "DeviceIDs": ["x"] * e.count} for e in asks.devices]
    ports = [{"Value": port.value} for each in group.networks for port in each.reserved_ports]
    shared = {"DiskMB": group.ephemeral_disk.size_mb, "Ports": ports}
    usual = {
        "ID": f"allocation-{next(_numbers)}",
        "Name": f"{job.id}.g[{index}]",
        "NodeID": node,
        "JobID": job.id,
        "TaskGroup": "g",
        "JobType": job.type,
        "DesiredStatus": "run",
        "ClientStatus": "running",
        "AllocatedResources": {"Tasks": {"t": given}, "Shared": shared},
    }
    return job, structure(usual | fields, PlacedAllocation, "allocation")


def snapshot_of(nodes, *placed):
    jobs = {job.key: job for job, _ in placed}
    return ClusterSnapshot(nodes=nodes, allocations=by_node(each for _, each in placed), jobs=jobs)


def why_it_stays(nodes, *placed):
    """The first of the nodes."""
    layout = Layout(Cluster(snapshot_of(nodes, *placed)))
    return layout.remove(0, layout.open, with_batch=False)
