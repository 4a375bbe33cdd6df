"""nomad-apm's node queries, against the simulated Nomad. tests/contract adds the real one."""

import random
import re

import pytest
import trio
from structlog.testing import capture_logs

from autoscaler.net.address import Address, Route
from autoscaler.net.connection_pools import Pools
from autoscaler.net.http import Client
from autoscaler.nomad.client import NomadClient
from autoscaler.sdk import PluginError, Query
from autoscaler.sim.clock import Timers
from autoscaler.sim.nomad.fleet import Fleet
from autoscaler.sim.nomad.needs import SimSize
from autoscaler.sim.nomad.node_routes import NodeRoutes
from autoscaler.sim.nomad.nodes import Machine
from autoscaler.sim.nomad.server import NODES, SimNomad
from autoscaler.sim.nomad.state import State
from autoscaler.sim.wire import Wire
from tests.sim.pools import NODES_NEEDED, Story, event, expect, policy, pool, work
from tests.support.clients import node_query, nomad_source

SHAPED = {"node_class": "w", "node_cpu": "4000", "node_memory": "4000"}


class Cluster:
    def __init__(self, nursery):
        nursery.start_soon((timers := Timers()).run)
        self.state = State(timers, trio.current_time, random.Random(0))
        self.fleet, self.paths = Fleet.of(self.state), []
        self.server = SimNomad(
            self.state, {"t": {"*": "read", NODES: "read"}}, NodeRoutes(self.fleet)
        )
        route = Route(address=Address.parse("http://127.0.0.1"))
        self.client = NomadClient(
            Client(Pools(Wire(self.handle).connect), route, {"X-Nomad-Token": "t"})
        )
        self.source = nomad_source(self.client)

    async def handle(self, request):
        self.paths.append(request.path)
        return await self.server.handle(request)

    def nodes(self, count, cores=4, **where):
        machine = Machine(size=SimSize(4000, 4000, cores), **({"node_class": "w"} | where))
        return [self.fleet.join("n", machine, {}) for _ in range(count)]

    def run(self, name, count=1, memory=100, *, cpu=100, cores=0, kind="service", within=(), **job):
        resources = {"CPU": cpu, "MemoryMB": memory, "Cores": cores}
        group = {
            "Name": "g",
            "Count": count,
            "Tasks": [{"Resources": resources}],
            "Constraints": within,
        }
        return self.state.register(
            {"ID": name, "Type": kind, "TaskGroups": [group]} | job, warm=True
        )

    async def ask(self, text="nodes_needed", target=SHAPED):
        return await node_query(self.source, text, target)


@pytest.fixture
async def cluster(world, nursery):
    return Cluster(nursery)


def constraint(left, right):
    return [{"LTarget": left, "Operand": "=", "RTarget": right}]


@pytest.mark.parametrize("nodes", range(6))
async def test_four_large_halves_need_four_nodes_however_many_there_are(cluster, nodes):
    cluster.run("job", 4, 2100)
    cluster.nodes(nodes)
    assert await cluster.ask() == 4


@pytest.mark.parametrize(
    ("job", "needed"),
    [
        ({"count": 8, "memory": 1000}, 2),
        ({"count": 3, "cpu": 2100}, 3),
        ({"count": 5, "cores": 2}, 3),
        ({"count": 3, "within": [{"Operand": "distinct_hosts"}]}, 3),
        ({"count": 3, "Constraints": [{"Operand": "distinct_hosts"}]}, 3),
    ],
)
@pytest.mark.parametrize("nodes", [0, 1, 5])
async def test_work_is_packed_by_each_resource_and_kept_apart(cluster, job, needed, nodes):
    cluster.nodes(nodes)
    cluster.run("job", **job)
    assert await cluster.ask(target=SHAPED | {"node_cores": "4"}) == needed


async def test_system_jobs_take_room_on_each_new_node_and_need_none_themselves(cluster):
    cluster.run("monitor", kind="system", memory=500)
    cluster.run("elsewhere", kind="system", memory=3000, NodePool="gpu")
    cluster.run("job", 4, 1800)
    assert await cluster.ask() == 4
    cluster.state.stop(cluster.state.jobs["default", "job"], purge=True)
    cluster.nodes(2)
    assert await cluster.ask() == 0


@pytest.mark.parametrize(
    ("job", "why"),
    [
        ({"NodePool": "gpu"}, 'node pool "gpu"'),
        ({"Datacenters": ["eu-*"]}, "datacenters eu-*"),
        ({"within": constraint("${node.class}", "other")}, "${node.class} = other"),
        ({"memory": 4001}, "4001 MB, and a new node has 4000 MHz, 4000 MB"),
        ({"cores": 9}, "9 cores"),
    ],
)
@pytest.mark.parametrize("nodes", [0, 1])
async def test_work_that_more_nodes_would_not_place_is_left_out_and_named_once(
    cluster, job, why, nodes
):
    cluster.nodes(nodes)
    cluster.run("job", 3, **job)
    target = SHAPED | {"datacenter": "dc1", "node_cores": "4"}
    with capture_logs() as logs:
        assert [await cluster.ask(target=target) for _ in range(2)] == [0, 0]
    (line,) = logs
    assert (line["group"], why in line["reason"]) == ("default/job/g", True)
    assert await cluster.ask("blocked_allocations", target) == 0


async def test_the_shape_comes_from_the_nodes_and_is_remembered(cluster):
    cluster.run("job", 3, 2100)
    with pytest.raises(PluginError, match="set node_cpu and node_memory"):
        await cluster.ask(target={"node_class": "w"})
    (node,) = cluster.nodes(1)
    assert await cluster.ask(target={"node_class": "w"}) == 3
    node.alive = False
    cluster.fleet.purge(node)
    assert await cluster.ask(target={"node_class": "w"}) == 3


async def test_work_is_not_counted_twice_if_it_is_placed_during_the_query(cluster):
    cluster.nodes(2)
    first = cluster.run("first", 2, 4000)
    cluster.run("second", 2, 2100)
    handle = cluster.server.handle

    async def place_first(request):
        if request.path == "/v1/allocations":
            cluster.state.stop(first, purge=True)
            await trio.sleep(2)
        return await handle(request)

    cluster.server = type("Server", (), {"handle": staticmethod(place_first)})
    assert await cluster.ask() == 2


def run_on_a_new_node(cluster, name, *memories, kind="service"):
    for node in cluster.fleet.nodes.values():
        cluster.fleet.set_eligible(node, False)
    cluster.nodes(1)
    for number, memory in enumerate(memories):
        cluster.run(f"{name}{number}", memory=memory, kind=kind)
    for node in cluster.fleet.nodes.values():
        cluster.fleet.set_eligible(node, True)


async def test_nodes_are_kept_if_their_work_would_not_fit_in_the_gaps(cluster):
    # Packed afresh this takes two nodes, but no one node's work fits beside the others'.
    for name, memory in [("a", 2500), ("b", 2500), ("c", 1500)]:
        run_on_a_new_node(cluster, name, memory, 500)
    assert await cluster.ask() == 3
    for name in ("a1", "b1"):
        cluster.state.stop(cluster.state.jobs["default", name], purge=True)
    await trio.sleep(2)
    assert await cluster.ask() == 2


async def test_the_count_goes_on_past_a_node_that_cannot_be_emptied(cluster):
    run_on_a_new_node(cluster, "large", 2300)
    for name in "abc":
        run_on_a_new_node(cluster, name, 800, 800, 800)
    assert await cluster.ask() == 3


async def test_batch_work_keeps_its_node_in_a_pool_that_something_else_drains(cluster):
    for name in "ab":
        run_on_a_new_node(cluster, name, 100, kind="batch")
    assert await cluster.ask() == 2


async def test_a_token_that_may_miss_work_cannot_shrink_a_pool(cluster):
    cluster.server.tokens["t"] = {"default": "read", NODES: "read"}
    (series,) = await cluster.source.query(
        Query(text="nodes_needed", start=0, end=0, target=SHAPED)
    )
    assert 'needs namespace "*"' in series.missing


async def test_blocked_totals(cluster):
    cluster.run("job", 4, 2100, cpu=300)
    cluster.nodes(1)
    names = ("blocked_allocations", "blocked_cpu", "node_blocked_memory/node_class=w")
    assert [await cluster.ask(name) for name in names] == [3, 900, 6300]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("percentage-allocated_memory", 25),
        ("percentage-allocated_cpu", 5),
        ("node_percentage-allocated_memory/w/class", 25),
        ("node_percentage-allocated_memory/node_class=w,datacenter=a+b", 50),
        ("node_percentage-allocated_memory/node_class=autoscaler-default-pool", 0),
        ("node_percentage-allocated_memory/node_pool=none", None),
    ],
)
async def test_percentage_allocated(cluster, text, value):
    cluster.nodes(1, datacenter="a b")
    cluster.run("job", 2, 1000, cpu=200)
    cluster.nodes(1)
    cluster.nodes(1, node_class="")
    assert await cluster.ask(text) == value


async def test_tasks_that_run_in_turn_share_what_is_allocated(cluster):
    cluster.nodes(1)
    tasks = [
        {"Name": hook or "main", "Resources": {"CPU": 100, "MemoryMB": megabytes}}
        | ({"Lifecycle": {"Hook": hook}} if hook else {})
        for hook, megabytes in [("prestart", 600), ("", 1000), ("poststop", 200)]
    ]
    cluster.run("job", TaskGroups=[{"Name": "g", "Count": 1, "Tasks": tasks}])
    assert await cluster.ask("percentage-allocated_memory") == 25


@pytest.mark.parametrize(("flag", "value"), [("false", 50), ("true", 25)])
async def test_ineligible_nodes_count_only_if_asked_for(cluster, flag, value):
    _, second = cluster.nodes(2)
    cluster.fleet.set_eligible(second, False)
    cluster.run("job", 1, 2000)
    cluster.source = nomad_source(cluster.client, node_filter_ignore_ineligible=flag)
    assert await cluster.ask("percentage-allocated_memory") == value


@pytest.mark.parametrize("text", ["percentage-allocated_cpu", "nodes_needed"])
async def test_requests_do_not_grow_with_the_number_of_nodes(cluster, text):
    counts = []
    for more in (3, 300):
        cluster.nodes(more)
        cluster.run("job", len(cluster.fleet.nodes) + 2, 2100)
        # The first reads each node in full.
        await cluster.ask(text)
        cluster.paths.clear()
        assert await cluster.ask(text) == (
            len(cluster.fleet.nodes) + 2 if text == "nodes_needed" else 2.5
        )
        counts.append(len(cluster.paths))
    assert counts[0] == counts[1] <= 9


async def test_a_refusal_names_the_right_that_is_missing(cluster):
    cluster.server.tokens["t"] = {"*": "read"}
    with pytest.raises(PluginError, match=re.escape('needs node { policy = "read" }')):
        await cluster.ask()


async def test_work_that_stays_blocked_beside_an_empty_node_is_given_up_on_for_an_hour(
    cluster, monkeypatch
):
    cluster.run("job", 3, 2100)
    # As if it asked for a volume that no node has.
    monkeypatch.setattr(type(cluster.fleet.scheduler), "take", lambda *_: False)
    cluster.nodes(1)
    seen = []
    for pause in (0, 290, 20, 3000, 300):
        await trio.sleep(pause)
        seen.append(await cluster.ask())
    assert seen == [3, 3, 0, 0, 3]


@pytest.mark.parametrize(("check_fit", "terminations"), [("false", 1), ("true", 0)])
def test_work_that_cannot_move_for_a_hidden_reason_does_not_make_the_pool_flap(
    monkeypatch, check_fit, terminations
):
    monkeypatch.setattr("autoscaler.nodes.placement.work._limits", lambda *_: ())
    Story(
        policy(check=NODES_NEEDED, node_drain_check_fit=check_fit, interval="1m", **SHAPED),
        pool(2),
        work("job", count=2, distinct_hosts="true"),
        expect(drains=1, terminations=terminations),
        expect("5m", running=2, blocked=0),
        duration="3h",
        unchecked="services-fit",
    )


def test_no_more_is_ordered_while_nodes_boot():
    Story(
        policy(check=NODES_NEEDED, cooldown="1s", settle_timeout="1s", **SHAPED),
        pool(0, startup="10m"),
        work("job", count=4, memory=2100),
        expect("10s", desired=4),
        expect(actions=1),
    )


def test_nodes_that_are_no_capacity_or_not_the_groups_do_not_stand_in_for_new_ones():
    Story(
        policy(check=NODES_NEEDED, low=3, node_filter_ignore_ineligible="false", **SHAPED),
        pool(3),
        pool(1, name="theirs", node_class="w"),
        event("node", "0s", pool="w", do="fail", node=1),
        event("node", "0s", pool="w", do="disable", node=2),
        work("job", at="1m", count=4, memory=2100),
        expect("4m", desired=5, running=3, blocked=0),
    )
