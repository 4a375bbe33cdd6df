"""The placement model alone. tests/e2e/test_placement.py compares it with Nomad's scheduler."""

import functools
import random

import pytest

from autoscaler.config.node_groups import NodeFilter, Shape
from autoscaler.nodes.placement import operators, resources
from autoscaler.nodes.placement.cluster import Cluster
from autoscaler.nodes.placement.growth import Growth, new_node
from autoscaler.nodes.placement.layout import Layout
from tests.nodes.clusters import a_job, a_node, on, rule, snapshot_of, why_it_stays

PORT = {"Networks": [{"ReservedPorts": [{"Value": 80}]}]}
APART = rule("", "distinct_hosts")
BY_RACK = rule("${meta.rack}", "distinct_property")
SPREAD = {"Spreads": [{"Attribute": "${meta.rack}"}]}


def rack(name, value, **fields):
    return a_node(name, Meta={"rack": value}, **fields)


def gpus(model="T4", healthy=(True,), memory=16):
    attributes = {"memory": {"Int": memory * 1024, "Unit": "MiB"}}
    instances = [{"Healthy": each} for each in healthy]
    device = {"Vendor": "nvidia", "Type": "gpu", "Name": model, "Attributes": attributes}
    return device | {"Instances": instances}


def csi(zone, most=0, healthy=True):
    info = {"MaxVolumes": most, "AccessibleTopology": {"Segments": {"zone": zone}}}
    return {"CSINodePlugins": {"ebs": {"Healthy": healthy, "NodeInfo": info}}}


def volume(**fields):
    return {"Volumes": {"v": {"Type": "host", "Source": "data"} | fields}}


@pytest.mark.parametrize(
    ("left", "operand", "right", "verdict"),
    [
        ("a", "is", "a", True),
        (None, "=", "", False),
        (None, "!=", "x", True),
        (None, "!=", "", False),
        ("9", "<", "10", True),
        ("9.5", "<", "10", True),
        ("9a", "<", "10", False),
        ("1_0", ">", "9", False),
        (None, "is_not_set", "", True),
        ("a, b", "set_contains", "b,a", True),
        ("a, b", "set_contains_all", "b,c", False),
        ("a, b", "set_contains_any", "b,c", True),
        ("a" * 5000, "regexp", "(a+)+b", False),
        ("é", "regexp", r"^\pL$", True),
        ("a", "regexp", "(", None),
        ("1.10.0", "version", "> 1.9, < 2", True),
        ("1.3.0", "version", "~> 1.2", True),
        ("1.3.0", "version", "~> 1.2.0", False),
        ("5.15.0-1051-aws", "version", ">= 4.0", False),
        ("5.15.0-1051-aws", "semver", ">= 4.0.0", True),
        ("1.0.0-beta.10", "semver", "> 1.0.0-beta.9", True),
        ("1.0.0-rc1", "version", ">= 1.0.0-beta1", True),
        ("v1.2+ent", "version", "= 1.2.0", True),
        ("latest", "version", ">= 1", None),
        ("a", "a_later_operator", "a", None),
    ],
)
def test_operators(left, operand, right, verdict):
    assert operators.holds(left, operand, right) is verdict


@pytest.mark.parametrize(
    ("pattern", "could"),
    [("*", True), ("eu-*", True), ("*-1", True), ("e*u*1", True), ("eu", False), ("*x*", False)],
)
def test_datacenters(pattern, could):
    job = a_job(Datacenters=[pattern])
    assert (not why_it_stays([a_node("a"), a_node("b")], on("a", job))) == could


DOCKER = {"task": {"Driver": "docker"}}
GPU = {"asks": {"Devices": [{"Name": "gpu", "Count": 1}]}}
LARGE_GPU = {"asks": {"Devices": [{"Name": "gpu"} | rule("${device.attr.memory}", ">", "17 GB")]}}
T4 = {"asks": {"Devices": [{"Name": "nvidia/gpu/T4"}]}}


@pytest.mark.parametrize(
    ("job", "suits", "does_not", "why"),
    [
        ({"memory": 3000}, {}, {"memory": 2999}, "no room"),
        ({"memory": 3900}, {}, {"ReservedResources": {"Memory": {"MemoryMB": 101}}}, "no room"),
        ({"asks": {"Cores": 3}}, {}, {"has": {"Cpu": {"CpuShares": 4000}}}, "no room"),
        ({"group": {"EphemeralDisk": {"SizeMB": 600}}}, {}, {"has": {"Disk": {}}}, "no room"),
        ({}, {}, {"NodePool": "other"}, 'node pool "default"'),
        ({}, {}, {"SchedulingEligibility": "ineligible"}, "no other node"),
        (
            DOCKER,
            {"Drivers": {"docker": {"Detected": True, "Healthy": True}}},
            {"Drivers": {"docker": {"Detected": False, "Healthy": True}}},
            'the driver "docker"',
        ),
        (GPU, {"has": {"Devices": [gpus()]}}, {}, 'the device "gpu"'),
        (
            GPU,
            {"has": {"Devices": [gpus()]}},
            {"has": {"Devices": [gpus(healthy=[False])]}},
            "room",
        ),
        (
            LARGE_GPU,
            {"has": {"Devices": [gpus()]}},
            {"has": {"Devices": [gpus(memory=8)]}},
            "device",
        ),
        (T4, {"has": {"Devices": [gpus()]}}, {"has": {"Devices": [gpus(), gpus("A10")]}}, "known"),
        (
            {"group": PORT},
            {"ReservedResources": {"Networks": {"ReservedHostPorts": "22"}}},
            {"ReservedResources": {"Networks": {"ReservedHostPorts": "22,70-90"}}},
            "port 80",
        ),
        (
            {"group": {"Networks": [{"DynamicPorts": [{}, {}, {}]}]}},
            {},
            {"has": {"MinDynamicPort": 1, "MaxDynamicPort": 2}},
            "no room",
        ),
        (
            {"group": {"Networks": [{"Mode": "bridge"}]}},
            {"has": {"Networks": [{"Mode": "bridge"}]}},
            {"has": {"Networks": [{"Mode": "host"}]}},
            'network mode "bridge"',
        ),
        (
            {"group": {"Networks": [{"DynamicPorts": [{"HostNetwork": "public"}]}]}},
            {"has": {"NodeNetworks": [{"Addresses": [{"Alias": "public"}]}]}},
            {},
            'host network "public"',
        ),
        ({"group": volume()}, {"HostVolumes": {"data": {}}}, {}, 'host volume "data"'),
        (
            {"group": volume()},
            {"HostVolumes": {"data": {}}},
            {"HostVolumes": {"data": {"ReadOnly": True}}},
            'host volume "data"',
        ),
        (
            {"group": volume()},
            {"HostVolumes": {"data": {}}},
            {"HostVolumes": {"data": {"ID": "dynamic"}}},
            "is known to have",
        ),
        (
            {"group": volume(PerAlloc=True)},
            {"HostVolumes": {"data[0]": {}}},
            {"HostVolumes": {"data": {}, "data[1]": {}}},
            'host volume "data[0]"',
        ),
        ({"group": volume(Type="csi")}, csi("a"), csi("b"), "CSI volume"),
        ({"group": volume(Type="csi")}, csi("a"), csi("a", healthy=False), "CSI volume"),
        ({"task": rule("${meta.a}", "=", "${meta.b}")}, {"Meta": {"a": "1", "b": "1"}}, {}, "meta"),
        (BY_RACK, {"Meta": {"rack": "1"}}, {}, "distinct_property"),
    ],
)
def test_work_moves_only_to_a_node_that_suits_it(job, suits, does_not, why):
    here, placed = a_node("a", **suits), on("a", a_job(**job))
    assert why_it_stays([here, a_node("b", **suits)], placed) == ""
    assert why in why_it_stays([here, a_node("b", **does_not)], placed)


@pytest.mark.parametrize(
    "job",
    [
        {"group": volume(Sticky=True)},
        {"asks": {"NUMA": {"Affinity": "require"}}},
        rule("${node.class}", "a_later_operator", "big"),
    ],
)
def test_work_that_is_not_understood_is_not_moved(job):
    nodes = [a_node(name, HostVolumes={"data": {}}) for name in "ab"]
    assert "is known to have" in why_it_stays(nodes, on("a", a_job(**job)))


@pytest.mark.parametrize(
    ("first", "second", "node", "why"),
    [
        (a_job(group=PORT), a_job("k", group=PORT), {}, "port 80"),
        (a_job(group=APART), a_job(group=APART), {}, "distinct_hosts"),
        (a_job(**GPU), a_job("k", **GPU), {"has": {"Devices": [gpus()]}}, "no room"),
        (a_job(), a_job("k"), {"NodeMaxAllocs": 1}, "no room"),
        (
            a_job(group=volume(Type="csi")),
            a_job("k", group=volume(Type="csi")),
            csi("a", 1),
            "room",
        ),
    ],
)
def test_what_is_taken_is_not_there_to_be_had(first, second, node, why):
    nodes = [a_node(name, **node) for name in "abc"]
    assert why_it_stays(nodes, on("a", first), on("b", second)) == ""
    assert why in why_it_stays(nodes[:2], on("a", first), on("b", second))


def test_an_allocation_that_is_stopping_still_takes_its_room():
    ghost = on("b", a_job("k", 3950), DesiredStatus="stop")
    assert "no room" in why_it_stays([a_node("a"), a_node("b")], on("a", a_job()), ghost)


@pytest.mark.parametrize("kind", [BY_RACK, SPREAD])
@pytest.mark.parametrize(("spare", "goes"), [("1", True), ("2", False), ("3", True)])
def test_a_replica_keeps_a_rack_to_itself(kind, spare, goes):
    job, nodes = a_job(**kind), [rack("a", "1"), rack("b", "2"), rack("c", spare)]
    assert (not why_it_stays(nodes, on("a", job), on("b", job))) == goes


def test_a_spread_keeps_only_the_values_that_it_wants_and_has():
    targets = [{"Value": "2", "Percent": 100}]
    wanted = a_job(Spreads=[{"Attribute": "${meta.rack}", "SpreadTarget": targets}])
    nodes = [rack("a", "1"), rack("b", "2")]
    assert why_it_stays(nodes, on("a", wanted), on("b", wanted)) == ""
    assert why_it_stays(nodes, on("a", a_job(**SPREAD)), on("a", a_job(**SPREAD))) == ""


def test_a_small_allocation_may_take_the_only_large_gap():
    placed = on("a", a_job("large", 1000)), on("a", a_job("small", 500))
    assert "other work first" in why_it_stays(
        [a_node("a"), a_node("b", 1000), a_node("c", 500)], *placed
    )
    assert why_it_stays([a_node("a"), a_node("b", 1000), a_node("c", 1000)], *placed) == ""


def can_be_stranded(free, racks, items):
    """By trying every order and every choice of node. An item is (job, memory, cpu, kind)."""

    @functools.cache
    def search(left, placed):
        for position, (job, memory, cpu, kind) in enumerate(left):
            choices = [
                node
                for node, (has_memory, has_cpu) in enumerate(free)
                if memory + sum(each[1] for at, each in placed if at == node) <= has_memory
                and cpu + sum(each[2] for at, each in placed if at == node) <= has_cpu
                and not (kind == "host" and any((at, e[0]) == (node, job) for at, e in placed))
                and not (kind == "port" and any((at, e[3]) == (node, kind) for at, e in placed))
                and not (
                    kind == "rack"
                    and sum((racks[at], e[0]) == (racks[node], job) for at, e in placed) >= 2
                )
            ]
            rest = left[:position] + left[position + 1 :]
            after = (tuple(sorted((*placed, (node, left[position])))) for node in choices)
            if not choices or any(search(rest, each) for each in after):
                return True
        return False

    return search(tuple(items), ())


def test_a_node_goes_only_if_no_order_of_placing_strands_its_work():
    rules = {
        "": {},
        "host": APART,
        "port": PORT,
        "rack": rule("${meta.rack}", "distinct_property", "2"),
    }
    safe = let_go = 0
    for chance in map(random.Random, range(400)):
        free = [(chance.randint(2, 12), chance.randint(2, 12)) for _ in range(chance.randint(2, 4))]
        racks, items, placed = [chance.choice("12") for _ in free], [], []
        for name in "jkl"[: chance.randint(1, 3)]:
            item = name, chance.randint(1, 6), chance.randint(1, 4), chance.choice(["", *rules])
            job = a_job(name, item[1], asks={"CPU": item[2]}, group=rules[item[3]])
            count = min(chance.randint(1, 3), 5 - len(items))
            items, placed = items + [item] * count, placed + [on("a", job)] * count
        nodes = [
            rack(f"n{at}", racks[at], memory=memory, has={"Cpu": {"CpuShares": cpu}})
            for at, (memory, cpu) in enumerate(free)
        ]
        goes = not why_it_stays([rack("a", "0"), *nodes], *placed)
        stranded = can_be_stranded(free, racks, items)
        assert not (goes and stranded), (free, racks, items)
        safe, let_go = safe + (not stranded), let_go + goes
    assert let_go > 0.85 * safe > 100


def test_tasks_that_do_not_run_together_share_their_room():
    def task(memory, hook=None, sidecar=False):
        stage = hook and {"Hook": hook, "Sidecar": sidecar}
        return {"Resources": {"MemoryMB": memory}, "Lifecycle": stage}

    tasks = [task(100), task(50, "poststart"), task(120, "prestart"), task(9, "poststop")]
    job = a_job(group={"Tasks": [*tasks, task(7, "prestart", True)]})
    assert resources.asked(job.task_groups[0], 0, ())[1] == 157


def growth(peers, *placed, system=(), **shape):
    pool = NodeFilter(node_class="big")
    nodes = [*peers, new_node(pool, Shape(**shape), peers)]
    layout = Layout(Cluster(snapshot_of(nodes, *placed)))
    return Growth(layout, pool, [each.id for each in peers], system)


def wanted(found, job, count):
    """How many new nodes, or why none."""
    work = found.work_for(job, job.task_groups[0])
    return found.misfit(work) or found.lacks_room(work) or found.nodes_for({work: count})


@pytest.mark.parametrize(
    ("left", "operand", "right", "could"),
    [
        ("${attr.kernel.name}", "=", "linux", True),
        ("${attr.kernel.name}", "!=", "linux", False),
        ("${meta.gpu}", "is_set", "", False),
        ("${attr.consul.version}", "semver", ">= 1.8", False),
        ("${attr.kernel.name}", "version", ">= 1", True),
        ("${node.class}", "regexp", "^(small|tiny)$", False),
        ("${node.unique.name}", "=", "a", False),
        ("${node.unique.name}", "!=", "a", True),
        ("${attr.platform.gce.zone}", "=", "b", True),
    ],
)
def test_constraints_on_a_new_node(left, operand, right, could):
    peer = a_node("a", Attributes={"kernel.name": "linux", "platform.gce.zone": "a"})
    assert (wanted(growth([peer]), a_job(task=rule(left, operand, right)), 1) == 1) == could


@pytest.mark.parametrize(
    ("job", "node", "nodes"),
    [
        ({"memory": 1900}, {}, 3),
        ({"group": {"EphemeralDisk": {"SizeMB": 600}}}, {}, 6),
        ({"group": PORT}, {}, 6),
        ({}, {"NodeMaxAllocs": 2}, 3),
        (GPU, {"has": {"Devices": [gpus(healthy=[True] * 4)]}}, 2),
        (rule("${node.unique.name}", "distinct_property", "2"), {}, 3),
        (BY_RACK, {"Meta": {"rack": "1"}}, 6),
        (rule("${node.datacenter}", "distinct_property", "2") | {"memory": 3000}, {}, 2),
    ],
)
def test_six_allocations_on_new_nodes(job, node, nodes):
    assert wanted(growth([a_node("a", **node)]), a_job(**job), 6) == nodes


def test_a_new_node_is_no_help_where_all_share_a_value_that_is_used_up():
    job = a_job(**BY_RACK)
    found = growth([rack("a", "1"), rack("b", "1")], on("a", job))
    assert "distinct_property" in wanted(found, job, 1)


@pytest.mark.parametrize("asked_before_the_move", [False, True])
@pytest.mark.parametrize(("leaves", "lands", "nodes"), [("1", "2", 1), ("2", "1", 0)])
def test_a_limit_that_only_waiting_work_has_counts_the_work_that_moves(
    leaves, lands, nodes, asked_before_the_move
):
    """The job has gained the limit since it was placed. New nodes would be in rack 1."""
    pool, peers = NodeFilter(node_class="big"), [rack("a", "1"), rack("b", "1")]
    others = [rack("from", leaves, Drain=True), rack("to", lands)]
    listed = [*peers, *others, new_node(pool, Shape(), peers)]
    layout = Layout(Cluster(snapshot_of(listed, on("from", a_job()))))
    found, job = Growth(layout, pool, ["a", "b"], ()), a_job(**BY_RACK)
    work = found.work_for(job, job.task_groups[0])
    if asked_before_the_move:
        found.misfit(work)
    before = layout.copy()

    assert not layout.land(layout.cluster.set_of(["to"]))

    assert found.nodes_for({work: 1}) == nodes
    assert not layout.might_take(work, layout.cluster.set_of(["to"]))
    assert before.might_take(work, layout.cluster.set_of(["to"]))


def test_a_system_jobs_port_is_taken_on_a_new_node():
    found = growth([a_node("a")], system=[a_job("proxy", group=PORT, Type="system")])
    assert "port 80" in wanted(found, a_job(group=PORT), 1)


@pytest.mark.parametrize(
    ("stated", "nodes"),
    [("gpu", 4), ("nvidia/gpu", 4), ("nvidia/gpu/T4", 4), ("amd/gpu", 0), ("nvidia/gpu/A10", 0)],
)
def test_a_group_at_zero_has_the_devices_that_are_stated(stated, nodes):
    found = wanted(growth([], cpu=4000, memory=4000, devices=((stated, 2),)), a_job(**T4), 8)
    assert found == (nodes or 'it needs the device "nvidia/gpu/T4"')
