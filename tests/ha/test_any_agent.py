"""Any agent answers for all, and sends its token only where a lock's holder said to."""

import httpx
import pytest
import trio

from autoscaler.agent.peer_client import own_address
from autoscaler.config.agent import HttpSettings
from tests.support.wire import refuse
from tests.support.world import EPOCH, policy, to_nomad

TOKEN = "t0ken-0123456789abcdef"
HA = f'high_availability {{ enabled = true }}\nhttp {{ api_token = "{TOKEN}" }}\n'
FIRST, SECOND = "http://127.0.0.1:8081", "http://127.0.0.1:8082"


async def ask(world, agent, path):
    return (await world.get(path, agent=agent, authorization=f"Bearer {TOKEN}")).json()


async def pair(world, config=HA, **of_the_standby):
    world.metrics["load"] = 3
    job = world.nomad.register("web", policy("load"))
    leader = await world.start_another(config, port=8081)
    await trio.sleep(5)
    standby = await world.start_another(config, port=8082, **of_the_standby)
    await trio.sleep(30)
    return job, leader, standby


async def test_a_standby_names_the_leader_and_relays_its_answers(world):
    _, _, standby = await pair(world)
    page = await ask(world, standby, "/v1/policies")
    leader = page["agent"]["leader"]
    assert (leader["name"], leader["address"]) == ("host-1", FIRST)
    assert page["policies"][0]["reason"] == f"the lock is held by host-1 at {FIRST}"
    assert (await ask(world, standby, "/v1/agents"))["others"] == [leader]
    theirs = await ask(world, standby, f"/v1/policies?agent={leader['id']}")
    assert (theirs["agent"]["role"], theirs["policies"][0]["desired"]) == ("leader", 3)
    assert (
        "no agent with this ID"
        in (await ask(world, standby, f"/v1/policies?agent={FIRST}"))["error"]
    )


async def test_the_history_and_the_report_cover_every_leader(world):
    job, first, second = await pair(world)
    await trio.sleep(600)
    first.stop()
    await trio.sleep(10)
    first = await world.start_another(HA, port=8081)
    world.metrics["load"] = 5
    await trio.sleep(600)
    world.nomad.forget_events(job)
    for agent in (first, second):
        found = await ask(world, agent, f"/v1/history?policy=web&since={EPOCH}")
        actions = [(e["count"], e["agent"]) for e in found["entries"] if e["kind"] == "scaled"]
        assert (actions, found["gaps"]) == ([(5, "host-1:8082"), (3, "host-1:8081")], [])
        (row,) = (await ask(world, agent, "/v1/report"))["policies"]
        assert (row["actions"], row["seconds"]) == (2, pytest.approx(1240, abs=30))


async def test_a_standby_knows_a_removed_policy_through_the_leader(world):
    job, _, standby = await pair(world)
    world.nomad.purge(job)
    await trio.sleep(10)
    third = await world.start_another(HA, port=8083)
    await trio.sleep(5)
    found = await ask(world, third, "/v1/history?policy=web")
    assert [e["count"] for e in found["entries"] if e["kind"] == "scaled"] == [3]
    assert "there is no policy" in (await ask(world, standby, "/v1/history?policy=api"))["error"]


class Stranger:
    def __init__(self):
        self.requests = []

    async def handle(self, request):
        self.requests.append(request)
        return httpx.Response(200, text="<h1>Some other job</h1>")


async def test_the_token_goes_to_no_program_that_took_a_dead_agents_port(world):
    _, _, standby = await pair(world)
    world.others[0].cancel()
    stranger = world.wire.servers[FIRST] = Stranger()
    found = await ask(world, standby, f"/v1/history?policy=web&since={EPOCH}")
    assert found["gaps"] == [f"host-1 at {FIRST} cannot be asked: no agent answers there"]
    assert [e["count"] for e in found["entries"] if e["kind"] == "scaled"] == [3]
    assert [each.headers.get("authorization") for each in stranger.requests] == [None]
    await trio.sleep(200)
    # Its lock has lapsed, so it is not asked. What it did is still told, and so is its log's loss.
    found = await ask(world, standby, f"/v1/history?since={EPOCH}")
    assert ["are in no log" in each for each in found["gaps"]] == [True]
    assert [e["count"] for e in found["entries"] if e["kind"] == "scaled"] == [3]
    assert len(stranger.requests) == 1


async def test_another_machines_loopback_address_is_not_followed(world):
    _, _, standby = await pair(world, name="host-2")
    (gap, *_) = (await ask(world, standby, "/v1/history"))["gaps"]
    assert "listens only on its own machine" in gap
    assert not world.wire.seen(lambda request: request.server == FIRST)


async def test_a_lone_agent_that_is_cut_off_does_not_say_that_another_leads(world):
    world.nomad.register("web", policy("load"))
    agent = await world.start_another(HA)
    await trio.sleep(30)
    world.wire.inject(refuse, to_nomad)
    await trio.sleep(90)
    page = await ask(world, agent, "/v1/policies")
    assert page["agent"]["leader"] is None
    for said in (page["agent"]["standby_reason"], page["policies"][0]["reason"]):
        assert said.startswith("it does not know whether anyone is scaling")


async def test_after_a_kill_it_says_that_its_own_lock_keeps_everyone_waiting(world):
    world.nomad.register("web", policy("load"))
    await world.start_another(HA)
    await trio.sleep(30)
    world.others[0].cancel()
    await trio.sleep(1)
    agent = await world.start_another(HA)
    await trio.sleep(5)
    found = await ask(world, agent, "/v1/agents")
    assert found["agent"]["standby_reason"].startswith("nobody is scaling")
    assert (found["others"], found["gaps"]) == ([], [])


async def test_a_token_that_may_not_list_still_finds_the_leader_and_says_what_it_lacks(world):
    world.nomad.allow_on_variables("read write")
    _, leader, standby = await pair(world)
    assert (await ask(world, standby, "/v1/agents"))["others"][0]["address"] == FIRST
    assert '"list" on the variables' in (await ask(world, leader, "/v1/history"))["gaps"][0]
    assert world.complaints() == []


@pytest.mark.parametrize(
    ("settings", "address"),
    [
        ({}, "http://127.0.0.1:8080"),
        ({"bind_address": "[fd00::1]"}, "http://[fd00::1]:8080"),
        ({"bind_address": "0.0.0.0"}, "http://host-1:8080"),
        ({"bind_address": "0.0.0.0", "bind_port": 9000}, "http://10.0.0.7:24001"),
        ({"advertise_address": "https://a.example/scaler/"}, "https://a.example/scaler"),
    ],
)
def test_the_address_that_is_published(settings, address):
    env = {"NOMAD_PORT_http": "9000", "NOMAD_HOST_ADDR_http": "10.0.0.7:24001"}
    assert own_address(HttpSettings(**settings), env, "host-1") == address
