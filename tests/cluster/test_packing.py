import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.cluster.constraints import Host, Placement
from autoscaler.cluster.packing import Bin, Packer, Size, Work, fresh_nodes_for, total
from autoscaler.cluster.work import planned_work
from autoscaler.config.pools import Pool
from autoscaler.nomad.api import structure
from autoscaler.nomad.node_api import JobSpec, Node

ROOM = Size(100, 100, 4)
WORK = st.builds(
    Work,
    st.builds(
        Size, *(st.sampled_from(each) for each in ((0, 30, 60), (10, 45, 100), (0, 1), (0,)))
    ),
    st.sampled_from([frozenset(), frozenset("a")]),
)
NODE = structure(
    {
        "ID": "n",
        "Status": "ready",
        "SchedulingEligibility": "eligible",
        "Datacenter": "eu-1",
        "NodeClass": "big",
        "Attributes": {"kernel.name": "linux", "cpu.numcores": "16", "platform.gce.zone": "a"},
        "Meta": {"tags": "a, b"},
        "Drivers": {"docker": {"Healthy": True}},
    },
    Node,
    "node",
)


def a_job(*tasks, group=None, **fields):
    groups = [{"Name": "g", "Tasks": list(tasks)} | (group or {})]
    job = structure({"ID": "j", "TaskGroups": groups} | fields, JobSpec, "job")
    return job, job.task_groups[0]


def why_not(job, group, host):
    return Placement(job, host).why_not(group)


@given(st.lists(WORK, max_size=40))
def test_the_packers_shortcut_changes_no_placement(work):
    packer, plain = Packer([Bin(ROOM) for _ in range(6)]), [Bin(ROOM) for _ in range(6)]
    for each in work:
        first = next((into for into in plain if into.takes(each)), None)
        assert packer.place(each) == bool(first)
        if first:
            first.add(each)
    assert [each.work for each in packer.bins] == [each.work for each in plain]


@given(st.lists(WORK, max_size=40))
def test_packing_needs_at_least_the_sum_and_a_node_for_each_claim(work):
    least = max(total(each.size for each in work).share_of(ROOM), sum(bool(w.claims) for w in work))
    assert least <= fresh_nodes_for(work, ROOM) <= len(work)


def test_tasks_that_do_not_run_together_share_their_room():
    def task(memory, hook=None, sidecar=False):
        return {
            "Resources": {"MemoryMB": memory},
            "Lifecycle": hook and {"Hook": hook, "Sidecar": sidecar},
        }

    job = a_job(
        task(100),
        task(50, "poststart"),
        task(120, "prestart"),
        task(7, "prestart", True),
        task(9, "poststop"),
    )
    assert planned_work(*job, ROOM).size.memory == 157


def test_disk_is_packed_where_the_shape_has_any():
    job = a_job({"Resources": {"MemoryMB": 1}}, group={"EphemeralDisk": {"SizeMB": 600}})
    shapes = (ROOM, ROOM._replace(disk=1000))
    assert [fresh_nodes_for([planned_work(*job, each)] * 3, each) for each in shapes] == [1, 3]


def test_a_static_port_keeps_allocations_apart():
    job = a_job(
        {"Resources": {"MemoryMB": 1}}, group={"Networks": [{"ReservedPorts": [{"Value": 80}]}]}
    )
    assert fresh_nodes_for([planned_work(*job, ROOM)] * 3, ROOM) == 3


@pytest.mark.parametrize(
    ("left", "operand", "right", "could"),
    [
        ("${attr.kernel.name}", "=", "linux", True),
        ("${attr.kernel.name}", "!=", "linux", False),
        ("${attr.cpu.numcores}", ">=", "8", True),
        ("${attr.cpu.numcores}", ">", "32", False),
        ("${meta.gpu}", "is_set", "", False),
        ("${meta.gpu}", "!=", "x", True),
        ("${attr.consul.version}", "semver", ">= 1.8", False),
        ("${attr.kernel.name}", "version", ">= 1", True),
        ("${meta.tags}", "set_contains", "b,a", True),
        ("${meta.tags}", "set_contains_any", "c,d", False),
        ("${node.class}", "regexp", "^(small|tiny)$", False),
        ("${node.class}", "regexp", "(a+)+$", True),
        ("${node.class}", "regexp", "(", True),
        ("${node.unique.name}", "=", "db-1", False),
        ("${node.unique.name}", "!=", "db-1", True),
        ("${attr.platform.gce.zone}", "=", "b", True),
        ("", "distinct_hosts", "true", True),
    ],
)
def test_constraints_on_a_new_node(left, operand, right, could):
    job = a_job({"Constraints": [{"LTarget": left, "Operand": operand, "RTarget": right}]})
    assert (not why_not(*job, Host.new_in(Pool(node_class="big"), [NODE], NODE))) == could


@pytest.mark.parametrize(
    ("pattern", "could"),
    [("*", True), ("eu-*", True), ("*-1", True), ("e*u*1", True), ("eu", False), ("*x*", False)],
)
def test_datacenters(pattern, could):
    assert (not why_not(*a_job(Datacenters=[pattern]), Host.of(NODE))) == could


def test_drivers_and_devices():
    assert why_not(*a_job({"Driver": "docker"}), Host.of(NODE)) == ""
    assert "driver" in why_not(*a_job({"Driver": "qemu"}), Host.of(NODE))
    assert "device" in why_not(*a_job({"Resources": {"Devices": [{"Name": "gpu"}]}}), Host.of(NODE))
