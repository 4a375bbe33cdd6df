"""What node pools rely on in Nomad, through the agent's own client. Real and simulated alike."""

import math
import uuid

import pytest
import trio

from autoscaler.nodes import drain_marks
from autoscaler.nodes.drain_reconciler import put_back
from autoscaler.nomad.nodes import NodeClient
from autoscaler.nomad.visibility import Visibility, visibility_of
from autoscaler.sdk import PluginError, Refused
from tests.contract.test_nomad import eventually
from tests.support.clients import node_query, nomad_source

MARK = drain_marks.Mark(
    agent="a", policy="p", group="g", instance="i", aim=0, deadline=600, grace=1
)


@pytest.fixture
async def client(nomad):
    return NodeClient(nomad.agents_client("write"))


async def run(nomad, name, *, count=1, memory=32, kind="batch", constraints=()):
    task = {
        "Name": "sleep",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/sleep", "args": ["900"]},
        "Resources": {"CPU": 10, "MemoryMB": memory},
    }
    here = {"LTarget": "${node.class}", "Operand": "=", "RTarget": nomad.namespace}
    group = {"Name": "app", "Count": count, "Tasks": [task], "Constraints": [here, *constraints]}
    job = {"ID": name, "Namespace": nomad.namespace, "Type": kind, "TaskGroups": [group]}
    (await nomad.http.put("/v1/jobs", json={"Job": job})).raise_for_status()


async def running(client, node_id, *jobs):
    async def matches():
        found = await client.allocations([node_id])
        return sorted((a.job_id, a.client_status) for a in found) == [(j, "running") for j in jobs]

    await eventually(matches)


async def drained(client, node_id):
    async def complete():
        node = await client.node(node_id)
        return node.last_drain.status == "complete" and node

    return await eventually(complete)


async def answers(source, nomad, text, value):
    target = {"node_class": nomad.namespace, "node_cpu": "4000", "node_memory": "4000"}

    async def matches():
        return await node_query(source, text, target) == value

    await eventually(matches)


async def test_a_drain_waits_for_batch_work_and_a_cancel_leaves_it_unharmed(clock, nomad, client):
    node_id = await nomad.add_node()
    await run(nomad, "job")
    await running(client, node_id, "job")
    (before,) = await client.allocations([node_id])
    await client.drain(node_id, 600, False, MARK.as_meta())
    await trio.sleep(1)
    (stub,) = [each for each in await client.nodes() if each.id == node_id]
    node = await client.node(node_id)
    assert (
        stub.drain,
        stub.eligible,
        drain_marks.listed_mark(stub),
        drain_marks.standing_mark(node),
    ) == (
        True,
        False,
        MARK,
        MARK,
    )
    assert (
        601 <= drain_marks.patience_ends(node, MARK) - node.last_drain.started_at.timestamp() < 602
    )
    with pytest.raises(PluginError, match="while"):
        await client.make_eligible(node_id)
    await put_back(client, node, MARK, "why")
    node = await client.node(node_id)
    assert (node.usable, node.last_drain.status, node.last_drain.meta) == (
        True,
        "canceled",
        drain_marks.put_back_meta("why"),
    )
    assert await client.allocations([node_id]) == [before]


@pytest.mark.parametrize(("ignore_system", "left"), [(True, ["monitor"]), (False, [])])
async def test_the_deadline_ends_batch_work_and_then_system_jobs(
    clock, nomad, client, ignore_system, left
):
    node_id = await nomad.add_node()
    await run(nomad, "job")
    await run(nomad, "monitor", kind="system")
    await running(client, node_id, "job", "monitor")
    await client.drain(node_id, 1, ignore_system, MARK.as_meta())
    node = await drained(client, node_id)
    assert (node.drain, node.eligible, drain_marks.standing_mark(node)) == (False, False, MARK)
    await running(client, node_id, *left)


@pytest.mark.parametrize("through", ["eligibility", "drain"])
async def test_meta_outlives_a_drain_and_events_tell_whose_the_node_is(
    clock, nomad, client, through
):
    node_id = await nomad.add_node()
    await client.drain(node_id, 0, False, MARK.as_meta())
    await drained(client, node_id)
    if through == "drain":
        await client.cancel_drain(node_id, eligible=True, meta={"a": "b"})
    else:
        await client.make_eligible(node_id)
    assert (await client.node(node_id)).usable
    await client._write(node_id, "eligibility", {"Eligibility": "ineligible"})
    node = await client.node(node_id)
    assert (
        drain_marks.listed_mark(node),
        drain_marks.standing_mark(node),
        drain_marks.is_cordoned(node),
    ) == (
        MARK,
        None,
        True,
    )


async def test_a_drain_without_a_deadline_can_be_read_while_it_lasts(clock, nomad, client):
    node_id = await nomad.add_node()
    await run(nomad, "report")
    await running(client, node_id, "report")
    await client.drain(node_id, 0, False, MARK.as_meta())
    node = await client.node(node_id)
    assert (node.drain, drain_marks.patience_ends(node, MARK)) == (True, math.inf)


async def test_a_second_drain_replaces_the_meta_of_a_complete_one(clock, nomad, client):
    node_id = await nomad.add_node()
    mark = drain_marks.Mark.from_meta(MARK.as_meta() | {"autoscaler.was_eligible": "0"})
    await client.drain(node_id, 600, False, mark.as_meta())
    await put_back(client, await drained(client, node_id), mark, "why")
    node = await drained(client, node_id)
    assert (node.eligible, drain_marks.listed_mark(node)) == (False, None)


async def test_a_live_node_that_is_purged_comes_back_unmarked(clock, nomad, real, client):
    node_id = await nomad.add_node()
    await client.drain(node_id, 600, False, MARK.as_meta())
    await client.purge(node_id)
    if nomad.version < (1, 11):
        # Its heartbeats are refused, so it registers again only when it changes or restarts.
        real.stop_client(nomad.namespace)
        real.launch_client(nomad.namespace, node_class=nomad.namespace)
    node = await eventually(lambda: client.node(node_id))
    # Its eligibility is whatever its client last heard, so it is either stranded or given work.
    assert (node.down, node.last_drain) == (False, None)
    unknown = str(uuid.uuid4())
    assert await client.node(unknown) is None
    with pytest.raises(Refused, match="node not found"):
        await client.purge(unknown)


async def test_what_a_token_may_do_with_nodes(clock, nomad):
    node_id = await nomad.add_node()
    reader, none = (NodeClient(nomad.agents_client(level)) for level in ("read", ""))
    assert (await reader.node(node_id)).id == node_id
    with pytest.raises(Refused, match='"write"'):
        await reader.drain(node_id, 1, False, {})
    with pytest.raises(PluginError, match='"read"'):
        await none.nodes()


async def test_a_token_can_be_told_to_see_every_namespace_or_not(clock, nomad, client):
    narrow = await visibility_of(nomad.agents_client("read", nomad.namespace))
    assert await visibility_of(client.nomad) == Visibility()
    assert (narrow.no_wildcard, 'namespace "default"' in narrow.lacks) == (True, True)


@pytest.mark.parametrize("kind", ["real"])
@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("default", 'capabilities = ["list-jobs"]'),
        ("hidden", 'policy = "deny"'),
        ("team-*", 'policy = "deny"'),
    ],
)
async def test_a_rule_that_replaces_the_wildcard_is_found(nomad, real, name, rule):
    token = real.token(f'namespace "*" {{ policy = "read" }}\nnamespace "{name}" {{ {rule} }}')
    found = await visibility_of(nomad.agents_client_with(token))
    assert (found.no_wildcard, f'in namespace "{name}"' in found.lacks) == (False, True)
    management = nomad.agents_client_with(real.http.headers["X-Nomad-Token"])
    assert await visibility_of(management) == Visibility()


@pytest.mark.parametrize("kind", ["real"])
async def test_a_plan_says_whether_a_job_fits_without_a_node(nomad, real, client):
    first = await nomad.add_node()
    await run(nomad, "job", count=2, memory=1000, kind="service")
    await running(client, first, "job", "job")
    planner = NodeClient(nomad.agents_client_with(nomad.token("write")))
    key = nomad.namespace, "job"
    assert await planner.unplaced_without(key, [first]) == ["app"]
    real.start_client(
        other := f"{nomad.namespace}-2", node_class=nomad.namespace, memory_total_mb=2000
    )
    try:
        assert await planner.unplaced_without(key, [first]) == []
        await run(nomad, "job", count=3, memory=1000, kind="service")
        assert await planner.unplaced_without(key, [first]) == ["app"]
    finally:
        real.stop_client(other)
    with pytest.raises(PluginError, match="plan-job"):
        await client.unplaced_without(key, [first])


async def test_a_drains_deadline_can_be_lifted_and_forced_under_the_same_mark(clock, nomad, client):
    node_id = await nomad.add_node()
    await run(nomad, "job")
    await running(client, node_id, "job")
    await client.drain(node_id, 600, False, MARK.as_meta())
    node = await client.node(node_id)
    assert (drain_marks.nomad_forces(node), drain_marks.has_our_deadline(node, MARK)) == (
        True,
        True,
    )
    await trio.sleep(1.1)
    await client.drain(node_id, 0, False, MARK.as_meta())
    lifted = await client.node(node_id)
    assert (lifted.drain, drain_marks.nomad_forces(lifted)) == (True, False)
    assert (drain_marks.standing_mark(lifted), drain_marks.due(lifted, MARK)) == (
        MARK,
        drain_marks.due(node, MARK),
    )
    await client.drain(node_id, -1, False, MARK.as_meta())
    assert drain_marks.standing_mark(await drained(client, node_id)) == MARK
    await running(client, node_id)


async def test_allocations_are_read_in_pages(clock, nomad, client, monkeypatch):
    monkeypatch.setattr("autoscaler.nomad.paging.PAGE", 2)
    node_id = await nomad.add_node()
    await run(nomad, "job", count=5)
    await running(client, node_id, *["job"] * 5)


async def test_demand_follows_work_that_is_placed_after_it_was_blocked(clock, nomad, client):
    source = nomad_source(client.nomad)
    await run(nomad, "job", count=4, memory=2100)
    await answers(source, nomad, "nodes_needed", 4)
    node_id = await nomad.add_node()
    await running(client, node_id, "job")
    (evaluation,) = [each for each in await client.blocked() if each.namespace == nomad.namespace]
    # The evaluation still says four, which is why the job's summary is read.
    assert evaluation.failed["app"].coalesced_failures + 1 == 4
    for text, value in [
        ("blocked_memory", 6300),
        ("nodes_needed", 4),
        ("percentage-allocated_memory", 52.5),
    ]:
        await answers(source, nomad, text, value)


async def test_demand_counts_system_jobs_and_distinct_hosts(clock, nomad, client):
    source, node_id = nomad_source(client.nomad), await nomad.add_node()
    await run(nomad, "apart", count=2, constraints=[{"Operand": "distinct_hosts"}])
    await run(nomad, "monitor", kind="system", memory=500)
    await running(client, node_id, "apart", "monitor")
    await answers(source, nomad, "nodes_needed", 2)
    await run(nomad, "large", count=4, memory=1800)
    await run(nomad, "too-large", memory=3600)
    await answers(source, nomad, "blocked_allocations", 4)
    await answers(source, nomad, "nodes_needed", 4)
