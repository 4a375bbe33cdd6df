"""What the agent relies on in Nomad. The same tests run against the real and the simulated one."""

import json
import uuid

import pytest
import trio

from autoscaler.config.files import parse_document
from autoscaler.config.problems import Problems
from autoscaler.sim.scenario.jobs import jobs_in
from tests.e2e.servers import jobspec

POLICY = {"cooldown": "1m", "check": [{"c": [{"anything": [{"at": 1.5}]}]}]}
LIST = "/v1/scaling/policies"
HOUR = 3600 * 10**9


async def eventually(condition):
    with trio.fail_after(90):
        while not (result := await condition()):  # noqa: ASYNC110
            await trio.sleep(0.1)
    return result


async def get(nomad, path, **params):
    return (await nomad.http.get(path, params={"namespace": nomad.namespace} | params)).json()


async def register(nomad, name="web", *, count=0, high=3, kind="service", healthy_after=10**8):
    task = {
        "Name": "sleep",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/sleep", "args": ["900"]},
        "Resources": {"CPU": 10, "MemoryMB": 32},
    }
    group = {
        "Name": "app",
        "Count": count,
        "Tasks": [task],
        "Scaling": {"Min": 0, "Max": high, "Policy": POLICY},
    }
    if kind == "service":
        deadlines = {"HealthyDeadline": 2 * HOUR, "ProgressDeadline": 3 * HOUR}
        group["Update"] = {
            "HealthCheck": "task_states",
            "MinHealthyTime": healthy_after,
        } | deadlines
    job = {"ID": name, "Namespace": nomad.namespace, "Type": kind, "TaskGroups": [group]}
    (await nomad.http.put("/v1/jobs", json={"Job": job})).raise_for_status()


async def scale(nomad, count, client=None, group="app", **more):
    body = {"Count": count, "Target": {"Group": group}} | more
    return await (client or nomad.http).put("/v1/job/web/scale", json=body)


async def group_status(nomad):
    return (await get(nomad, "/v1/job/web/scale"))["TaskGroups"]["app"]


async def deployment_is(nomad, status, other_than=None):
    async def found():
        latest = await get(nomad, "/v1/job/web/deployment")
        return latest and latest["Status"] == status and latest["ID"] != other_than and latest["ID"]

    return await eventually(found)


async def running_is(nomad, count):
    async def matches():
        return (await group_status(nomad))["Running"] == count

    await eventually(matches)


async def test_a_policy_keeps_its_id_and_only_an_edit_moves_its_index(clock, nomad):
    await register(nomad)
    (first,) = await get(nomad, LIST)
    assert first["Target"] == {"Namespace": nomad.namespace, "Job": "web", "Group": "app"}
    policy = await get(nomad, f"/v1/scaling/policy/{first['ID']}")
    assert [policy[key] for key in ("Type", "Enabled", "Min", "Max", "Policy")] == [
        "horizontal",
        True,
        0,
        3,
        POLICY,
    ]
    await register(nomad, count=1)
    assert await get(nomad, LIST) == [first]
    await register(nomad, high=4)
    (second,) = await get(nomad, LIST)
    assert (second["ID"], second["ModifyIndex"] > first["ModifyIndex"]) == (first["ID"], True)


async def test_a_stop_shows_in_the_status_and_a_purge_removes_the_policy(clock, nomad):
    await register(nomad)
    await nomad.http.delete("/v1/job/web")
    (stub,) = await get(nomad, LIST)
    assert stub["Enabled"] == (nomad.version < (1, 10, 2))
    assert (await get(nomad, "/v1/job/web/scale"))["JobStopped"]
    await nomad.http.delete("/v1/job/web", params={"namespace": nomad.namespace, "purge": "true"})
    assert await get(nomad, LIST) == await get(nomad, "/v1/job/web/allocations") == []
    for path in ("/v1/job/web", "/v1/job/web/scale", f"/v1/scaling/policy/{stub['ID']}"):
        assert (await nomad.http.get(path)).status_code == 404
    assert (await scale(nomad, 1)).status_code == 404


async def test_a_blocking_query_ends_on_a_change_or_at_its_wait(clock, nomad, nursery):
    index = (await nomad.http.get(LIST)).headers["X-Nomad-Index"]
    watcher, asked = (
        nomad.client(nomad.token("scale")),
        {"namespace": nomad.namespace, "index": index},
    )
    started = trio.current_time()
    reply = await watcher.get(LIST, params=asked | {"wait": "500ms"})
    assert (reply.headers["X-Nomad-Index"], trio.current_time() - started >= 0.5) == (index, True)
    nursery.start_soon(register, nomad)
    with trio.fail_after(90):
        reply = await watcher.get(LIST, params=asked | {"wait": "600000ms"})
    assert (len(reply.json()), int(reply.headers["X-Nomad-Index"]) > int(index)) == (1, True)


async def test_a_scaling_is_recorded_and_its_allocations_come_and_go(clock, nomad):
    await register(nomad, kind="batch")
    assert (await group_status(nomad))["Events"] is None
    assert (await scale(nomad, 2, Message="why", Meta={"a": True})).status_code == 200
    assert (await scale(nomad, None, Message="dry")).status_code == 200
    status = await group_status(nomad)
    seen = [
        [event[key] for key in ("Count", "PreviousCount", "Message", "Error")]
        for event in status["Events"]
    ]
    assert (status["Desired"], seen) == (2, [[None, 2, "dry", False], [2, 0, "why", False]])
    assert (status["Events"][1]["Meta"], status["Events"][0]["Time"] > 1e18) == ({"a": True}, True)
    await running_is(nomad, 2)
    allocations = await get(nomad, "/v1/job/web/allocations")
    assert [(each["TaskGroup"], each["ClientStatus"]) for each in allocations] == [
        ("app", "running")
    ] * 2
    stats = await get(nomad, f"/v1/client/allocation/{allocations[0]['ID']}/stats")
    assert {"CpuStats", "MemoryStats"} <= stats["ResourceUsage"].keys()
    assert await get(nomad, "/v1/job/web/deployment") is None
    await scale(nomad, 1)
    await running_is(nomad, 1)


async def test_only_twenty_events_are_kept(clock, nomad):
    await register(nomad)
    for number in range(22):
        await scale(nomad, None, Message=str(number))
    assert [int(e["Message"]) for e in (await group_status(nomad))["Events"]] == list(
        range(21, 1, -1)
    )


async def test_bad_scalings_are_refused(clock, nomad):
    await register(nomad)
    assert [
        (await scale(nomad, 4)).status_code,
        (await scale(nomad, 1, group="x")).status_code,
    ] == [400, 400]
    assert (await group_status(nomad))["Events"] is None


async def test_a_deployment_blocks_a_scaling_but_not_a_dry_run(clock, nomad):
    await register(nomad, count=1, healthy_after=HOUR)
    await deployment_is(nomad, "running")
    reply = await scale(nomad, 2)
    assert (reply.status_code, reply.text) == (400, "job scaling blocked due to active deployment")
    assert (await scale(nomad, None)).status_code == 200


async def test_scaling_a_service_either_way_starts_a_deployment(clock, nomad):
    await register(nomad, count=1)
    deployment = await deployment_is(nomad, "successful")
    for count in (2, 1):
        assert (await scale(nomad, count)).status_code == 200
        deployment = await deployment_is(nomad, "successful", other_than=deployment)
        await running_is(nomad, count)


async def test_from_1_8_2_the_compare_and_set_takes_the_jobs_own_index(clock, nomad):
    await register(nomad, count=1)
    await deployment_is(nomad, "successful")
    own, other = [
        (await get(nomad, path))["JobModifyIndex"] for path in ("/v1/job/web", "/v1/job/web/scale")
    ]
    reply = await scale(nomad, 0, JobModifyIndex=other)
    if nomad.version < (1, 8, 2):
        assert (reply.status_code, (await group_status(nomad))["Desired"]) == (200, 0)
        return
    assert (reply.status_code, "conflicting job modify index" in reply.text) == (500, True)
    assert (await scale(nomad, None)).status_code == 200
    assert (await scale(nomad, 0, JobModifyIndex=own)).status_code == 200
    assert (await get(nomad, "/v1/job/web"))["JobModifyIndex"] > own


async def test_a_job_id_may_hold_a_slash(clock, nomad):
    await register(nomad, "a/b@é")
    assert (await get(nomad, "/v1/job/a%2Fb%40%C3%A9/scale"))["TaskGroups"]["app"]["Desired"] == 0


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("scale", [200, 200, 200, 403, 200]),
        ("read", [200, 200, 200, 200, 403]),
        ("", [403] * 5),
        ("unknown", [403] * 5),
    ],
)
async def test_what_a_token_may_do(clock, nomad, policy, expected):
    await register(nomad)
    if policy == "scale" and nomad.version < (1, 11, 1):
        expected = [200, 403, 200, 403, 200]
    token = {"": "", "unknown": str(uuid.uuid4())}.get(policy)
    client = nomad.client(nomad.token(policy) if token is None else token)
    replies = [
        await client.get(path) for path in (LIST, "/v1/job/web", "/v1/job/web/scale", "/v1/jobs")
    ]
    assert [reply.status_code for reply in [*replies, await scale(nomad, None, client)]] == expected


async def test_every_namespace_means_those_that_the_token_may_see(clock, nomad):
    await register(nomad)
    scaler, anonymous = nomad.client(nomad.token("scale")), nomad.client("")
    assert len((await scaler.get(LIST, params={"namespace": "*"})).json()) == 1
    assert (await anonymous.get(LIST, params={"namespace": "*"})).json() == []
    assert (await scaler.get(LIST, params={"namespace": "default"})).status_code == 403


async def test_the_lists_of_evaluations_and_allocations_date_the_last_change(clock, nomad):
    client = nomad.client(nomad.token("read"))

    async def index_of(path):
        reply = await client.get(path, params={"namespace": nomad.namespace, "prefix": "00000000"})
        assert reply.json() == []
        return int(reply.headers["X-Nomad-Index"])

    await register(nomad)
    job = await get(nomad, "/v1/job/web")
    assert await index_of("/v1/evaluations") >= job["JobModifyIndex"]
    before = await index_of("/v1/allocations")
    await scale(nomad, 1)
    await running_is(nomad, 1)
    assert await index_of("/v1/allocations") > max(before, job["JobModifyIndex"])


async def test_the_event_stream_tells_a_read_token_of_jobs_and_not_of_nodes(clock, nomad):
    client, asked = nomad.client(nomad.token("read")), {"namespace": nomad.namespace}
    client.headers["Accept-Encoding"] = "identity"
    # From 1.11.2 a refusal is a 200 and then silence.
    refused = b"" if nomad.version >= (1, 11, 2) else b"Permission denied"
    refusal_status = 403 if nomad.version >= (1, 9, 6) else 500
    # Before 1.9.6, a token that may read one namespace hears of them all.
    everywhere = refused if nomad.version >= (1, 9, 6) else b"{}"

    async def first_bytes(topic, patience, **more):
        with trio.move_on_after(patience):
            async with client.stream(
                "GET", "/v1/event/stream", params=asked | {"topic": topic} | more
            ) as reply:
                chunks = aiter(reply.stream)
                received = await anext(chunks, b"")
                denied = received == b"Permission denied"
                assert reply.status_code == (refusal_status if denied else 200)
                with trio.move_on_after(0):  # Unwinds httpx's generators.
                    async for _ in chunks:
                        pass
                # The line's end may come on its own, or with the next line.
                return received.partition(b"\n")[0]
        return b""

    assert (await first_bytes("Job:web", 90), await first_bytes("Node", 1)) == (b"{}", refused)
    assert await first_bytes("Job", 1, namespace="*") == everywhere
    # Unlike a blocking query, a stream that is hung up on stops counting against the limit.
    for _ in range(120):
        assert await first_bytes("Job", 90) == b"{}"
    await register(nomad, count=1)
    index = (await get(nomad, "/v1/job/web"))["JobModifyIndex"]
    topics = {"topic": ["Job:web", "Allocation", "Deployment"], "index": index}
    events, buffer = [], b""
    with trio.fail_after(90), trio.CancelScope() as enough:
        async with client.stream("GET", "/v1/event/stream", params=asked | topics) as reply:
            async for chunk in reply.stream:
                *lines, buffer = (buffer + chunk).split(b"\n")
                events += [event for line in lines for event in json.loads(line).get("Events", ())]
                if any(
                    e["Payload"].get("Deployment", {}).get("Status") == "successful" for e in events
                ):
                    enough.cancel()
    assert (events[0]["Topic"], events[0]["Type"], events[0]["Key"], events[0]["Index"]) == (
        "Job",
        "JobRegistered",
        "web",
        index,
    )
    started = next(
        e for e in events if e["Payload"].get("Allocation", {}).get("ClientStatus") == "running"
    )
    assert (started["Type"], started["FilterKeys"][0], started["Namespace"]) == (
        "AllocationUpdated",
        "web",
        nomad.namespace,
    )


async def test_an_address_gets_100_connections_and_abandoned_long_polls_count(clock, nomad, real):
    """The real one also counts its client's and this suite's other connections."""
    await register(nomad)
    token, index = nomad.token("scale"), (await nomad.http.get(LIST)).headers["X-Nomad-Index"]
    clients, statuses = [], []
    while 429 not in statuses and len(statuses) < 110:
        clients.append(nomad.client(token))
        statuses.append((await clients[-1].get(LIST)).status_code)
    assert 90 <= statuses.count(200) < 100
    assert statuses[-1] == 429

    async def long_poll(client):
        await client.get(
            LIST, params={"namespace": nomad.namespace, "index": index, "wait": "600000ms"}
        )

    with trio.move_on_after(3):
        async with trio.open_nursery() as polls:
            for client in clients[:-1]:
                polls.start_soon(long_poll, client)
    for client in clients:
        await client.aclose()
    await trio.sleep(0.5)
    assert (await nomad.client(token).get(LIST)).status_code == 429
    await register(nomad, high=9)

    async def admitted():
        return (await nomad.client(token).get(LIST)).status_code == 200

    await eventually(admitted)


def test_a_jobspec_becomes_the_policy_that_real_nomad_makes_of_it(real_nomad):
    scaling = """scaling {
      max = 2 * 3
      policy {
        schedule { start = "$${x}" }
        check "a" {
          strategy "threshold" { delta = -1.5 }
        }
        check "b" { list = [1, { on = true }] }
      }
    }"""
    text = jobspec("web", scaling)
    (theirs,) = real_nomad.call("PUT", "/v1/jobs/parse", {"JobHCL": text})["TaskGroups"]
    ((ours,),) = (
        job["TaskGroups"] for job in jobs_in(parse_document(text.encode(), "j.hcl"), Problems())
    )
    for key in ("Max", "Policy"):
        assert ours["Scaling"][key] == theirs["Scaling"][key]
    assert ours["Update"]["MinHealthyTime"] == theirs["Update"]["MinHealthyTime"]
    assert ours["Tasks"][0]["Resources"].items() <= theirs["Tasks"][0]["Resources"].items()
