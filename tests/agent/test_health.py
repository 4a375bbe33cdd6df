"""What the agent says of itself: readiness, metrics, the dump. And the token file."""

import json

import pytest
import trio

from autoscaler.agent.loading import Rejected
from tests.support.wire import answer, hang, refuse
from tests.support.world import EPOCH, file_policy, is_write, policy, query_of, status_of, to_nomad


@pytest.fixture
async def job(world):
    world.metrics["load"] = 3
    return world.nomad.register("web", policy("load"), low=2, high=9)


async def test_it_is_ready_while_it_can_read_its_policies(world, job):
    heal = world.wire.inject(refuse, to_nomad)
    agent = await world.start()
    assert agent.readiness().problems == ["the agent is starting"]
    await trio.sleep(5)
    assert agent.readiness().problems == ["the policies in Nomad cannot be read"]
    heal()
    await trio.sleep(15)
    assert (agent.readiness().role, agent.readiness().problems) == ("single", [])
    await world.stop()
    assert agent.readiness().problems == ["the agent is stopping"]


@pytest.mark.parametrize("broken", ["{", file_policy("web", high=-1)])
async def test_it_is_not_ready_while_a_policy_file_has_no_good_version(world, job, broken):
    world.policy_file("web", broken)
    agent = await world.start()

    async def health():
        await trio.sleep(1)
        return world.metric("agent.ready"), world.metric("agent.reload.last_ok")

    assert await health() == (0, 0)
    assert agent.readiness().problems == ["a policy file has errors, and no good version"]
    for text, expected in [(file_policy("web"), (1, 1)), (broken, (1, 0))]:
        world.policy_file("web", text)
        await agent.reload()
        assert await health() == expected


async def test_metrics_tell_when_a_policy_last_worked_and_which_step_fails(world, job):
    await world.start()
    await trio.sleep(100)
    names = ("desired", "running", "min", "max", "interval_seconds")
    assert [world.metric(f"policy.{name}") for name in names] == [3, 3, 2, 9, 10]
    for fault, when in [(hang, query_of("load")), (answer(500), status_of(job))]:
        heal = world.wire.inject(fault, when)
        await trio.sleep(30)
        heal()
    assert 90 <= world.metric("policy.last_success_seconds") - EPOCH <= 100
    assert world.metric("policy.step.timeout_count", step="query") == 3
    assert world.metric("policy.step.error_count", step="status") == 3
    world.metrics["load"] = 5
    world.wire.inject(answer(400), is_write)
    await trio.sleep(20)
    assert world.metric("policy.step.error_count", step="scale") == 2
    assert world.metric("policy.last_success_seconds") - EPOCH > 170


async def test_the_dump_says_what_each_policy_waits_for_and_since_when(world, job):
    world.nomad.release(job, count=2)
    world.wire.inject(hang, query_of("load"))
    agent = await world.start('log_level = "off"\nnomad { token = "app" }')
    await trio.sleep(10)
    await trio.sleep_until(world.wire.seen(query_of("load"))[0].time + 15)
    assert await agent.debug_dump() is None
    await agent.log_dump()
    lines = [json.loads(line)["@message"] for text in world.lines for line in text.split("\n")]
    name, _, waiting = lines[1].partition(f" ({job.policy_id}): ")
    assert name == "  default/web/[redacted]"
    assert waiting.startswith('waiting for the query of check "load" for 5s; last decision')
    assert any("policy default/web/[redacted]: in " in line for line in lines)
    assert f"  policy.max policy_id={job.policy_id}: 9" in lines
    world.configure("enable_debug = true")
    await agent.reload()
    assert "\nTasks\n" in await agent.debug_dump()


async def test_a_token_file_is_followed_and_beats_the_token(world, job, tmp_path):
    (file := tmp_path / "token").write_text("first-secret\n")
    await world.start(f'nomad {{ token_file = "{file}" }}', env={"NOMAD_TOKEN": "stale"})

    async def tokens_after(text):
        file.write_text(text)
        world.wire.requests.clear()
        await trio.sleep(30)
        return {request.token for request in world.wire.seen(status_of(job))}

    assert await tokens_after("first-secret") == {"first-secret"}
    assert await tokens_after("second-secret") == {"second-secret"}
    assert await tokens_after("") == {"second-secret"}
    assert len(world.complaints("the last token stays in use")) == 1
    world.wire.inject(answer(500, "bad token second-secret"), to_nomad)
    await trio.sleep(30)
    assert world.complaints("bad token [redacted]")
    assert not any("-secret" in line for line in world.lines)


async def test_a_call_that_is_refused_is_made_again_with_a_token_that_has_just_changed(
    world, job, tmp_path
):
    (file := tmp_path / "token").write_text("old")

    async def rotate(request, proceed):
        file.write_text("new")
        return await answer(403)(request, proceed)

    world.wire.inject(rotate, lambda request: is_write(request) and request.token == "old")
    await world.start(f'nomad {{ token_file = "{file}" }}')
    await trio.sleep(10)
    assert (job.desired, world.complaints()) == (2, [])


@pytest.mark.parametrize("content", [None, b"", b"two words", b"\xff\x00", b"x" * 20_000])
async def test_a_bad_token_file_is_an_error_that_does_not_quote_it(world, tmp_path, content):
    if content is not None:
        (tmp_path / "token").write_bytes(content)
    world.configure(f'nomad {{\n token_file = "{tmp_path / "token"}"\n}}')
    result = await world.new_agent().load()
    assert isinstance(result, Rejected)
    (text,) = map(str, result.errors)
    assert ("1.hcl:2: error: nomad: token_file" in text, "words" in text) == (True, False)
