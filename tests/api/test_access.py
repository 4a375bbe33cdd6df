"""Who may reload the agent and read its tasks, and what the open routes tell a stranger."""

import pytest
import trio

from tests.support.wire import answer
from tests.support.world import policy, to_prometheus

TOKEN = 'http { api_token = "the-token" }\n'
WITH_TOKEN = {"client": "192.0.2.1", "authorization": "Bearer the-token"}
each_stranger = pytest.mark.parametrize(
    "stranger",
    [
        {"client": "192.0.2.1"},
        {"client": "192.0.2.1", "authorization": "Bearer another"},
        {"x_forwarded_for": "192.0.2.1"},
        {"host": "rebound.example"},
        {"origin": "https://page.example"},
        {"origin": "null"},
    ],
    ids=["remote", "wrong-token", "proxied", "rebound", "web-page", "sandboxed-page"],
)


async def start(world, config=""):
    await world.start(config)
    await trio.sleep(1)


async def reload(world, path="/v1/agent/reload", **caller):
    reply = await world.get(path, method="POST", **caller)
    return reply.status_code, reply.text


@each_stranger
async def test_a_stranger_may_reload_an_agent_that_has_no_token_and_learns_no_details(
    world, stranger
):
    await start(world)
    assert await reload(world, **stranger) == (200, "")

    world.policy_file("payroll", "scaling {")
    assert await reload(world, **stranger) == (200, "There are errors; see the agent's log.\n")
    assert "payroll.hcl" in (await reload(world))[1]

    world.configure("payroll = 1")
    status, text = await reload(world, **stranger)
    assert (status, "Reload failed" in text, "payroll" in text) == (500, True, False)
    assert "payroll" in (await reload(world))[1]


@each_stranger
@pytest.mark.parametrize("path", ["/v1/agent/reload", "/v1/agent/x/reload"])
async def test_once_there_is_a_token_a_stranger_reloads_nothing(world, stranger, path):
    await start(world, TOKEN)
    assert (await reload(world, path, **stranger))[0] == 401
    await trio.sleep(5)
    assert not world.emitted("reload.done")


@pytest.mark.parametrize("caller", [{}, {"origin": "http://localhost:8080"}, WITH_TOKEN])
async def test_a_local_caller_or_one_with_the_token_gets_the_details(world, caller):
    await start(world, TOKEN)
    world.configure(TOKEN + "payroll = 1")
    status, text = await reload(world, **caller)
    assert (status, "payroll" in text) == (500, True)


@pytest.mark.parametrize(
    ("config", "caller", "status"),
    [
        ("", {}, 200),
        ("", {"client": "192.0.2.1"}, 403),
        ("", {"host": "rebound.example"}, 403),
        (TOKEN, {}, 401),
        (TOKEN, WITH_TOKEN, 200),
    ],
)
async def test_the_tasks_are_guarded_as_the_status_is(world, config, caller, status):
    await start(world, config + "enable_debug = true")
    replies = [await world.get(path, **caller) for path in ("/debug/tasks", "/v1/policies")]
    assert [each.status_code for each in replies] == [status, status]
    assert ("Tasks" in replies[0].text) == (status == 200)


async def test_the_open_routes_quote_no_error_query_address_or_path(world):
    world.nomad.register("web", policy("payroll_load"))
    world.policy_file("payroll", "scaling {")
    world.wire.inject(answer(500, "payroll is down"), to_prometheus)
    await start(world, "telemetry { prometheus_metrics = true }")
    await trio.sleep(60)
    for path in ("/v1/health", "/v1/ready", "/v1/metrics", "/v1/metrics?format=prometheus"):
        text = (await world.get(path, client="192.0.2.1")).text
        assert ("payroll" in text, "127.0.0.1" in text) == (False, False)
