"""Which values are masked, and where."""

import html
import json
import re

import httpx
import pytest
import trio

from autoscaler.agent.secrets import secrets_in
from autoscaler.config.agent import AgentConfig, Plugin
from autoscaler.events.redaction import Redactor
from tests.support.wire import answer
from tests.support.world import PROMETHEUS, check, is_write, policy, query_of, to_prometheus

HOOK = "http://127.0.0.1:7000"


@pytest.mark.parametrize(
    "plugin",
    [
        Plugin(driver="d", args=("--token=s3cret", "eu")),
        Plugin(driver="d", args=("-api-key", "s3cret", "--region", "eu")),
        Plugin(driver="d", args=("--header", "X-Any: s3cret", "-H", "X-Region: eu")),
        Plugin(driver="d", args=("-H", "X-Any: s3cret", "-H", "X-Region: eu")),
        Plugin(driver="d", config={"header_Cookie": "region=eu; id=s3cret; lang=en"}),
        Plugin(driver="d", config={"address": "http://db/x?region=eu&api_key=s3cret"}),
        Plugin(driver="d", args=("postgres://user:s3cret@db/x", "eu")),
        Plugin(
            driver="d", config={"env_DATABASE_URL": "postgres://user:s3cret@db/x", "region": "eu"}
        ),
    ],
)
def test_a_plugins_secrets_are_found(plugin):
    found = set(secrets_in(AgentConfig(apm={"a": plugin})))
    assert "s3cret" in found
    assert "eu" not in found


async def test_a_policys_secret_is_masked_in_its_own_lines_and_blanks_no_others(world):
    world.metrics["load"] = 3
    world.nomad.register("payments-backend", policy("load"))
    world.nomad.register("other", policy(check("q", config={"token": "payments-backend"})))
    world.wire.inject(answer(500, "no such token: payments-backend"), query_of("q"))
    await world.start()
    await trio.sleep(10)

    assert world.logged("scaled up")[0]["policy"] == "default/payments-backend/app"
    assert world.complaints("check failed")[0]["error"].endswith("no such token: [redacted]")


async def test_and_in_the_dump_of_tasks(world):
    world.nomad.register("web", policy(check("q", config={"token": "s3cret-of-a-job"})))
    world.wire.inject(answer(500, "no such token: s3cret-of-a-job"), query_of("q"))
    agent = await world.start("enable_debug = true")
    await trio.sleep(10)
    await agent.log_dump()
    for text in ((await world.get("/debug/tasks")).text, world.lines[-1]):
        assert "no such token: [redacted]" in text


def with_header(name, value):
    config = f'address = "{PROMETHEUS}"\n"header_{name}" = "{value}"'
    return f'apm "prometheus" {{\n driver = "prometheus"\n config = {{\n{config}\n}}\n}}\n'


@pytest.mark.parametrize(
    ("name", "value"),
    [("apikey", "Zq9x/Kp2+<7&Lm4="), ("X-Any", "open  sesame é street"), ("X-Team", "sesame")],
)
@pytest.mark.parametrize("rewrite", [str, json.dumps, lambda headers: html.escape(repr(headers))])
async def test_a_header_that_a_source_echoes_reaches_no_log_route_or_webhook(
    world, name, value, rewrite
):
    sent = []

    async def echo(request, proceed):
        return httpx.Response(502, text=rewrite({name: value, "more": "text"}))

    async def hook(request, proceed):
        sent.append(request.json())
        return httpx.Response(200)

    world.wire.servers[HOOK] = world.prometheus
    world.wire.inject(echo, to_prometheus)
    world.wire.inject(hook, lambda request: request.server == HOOK)
    world.nomad.register("web", policy("load"))
    await world.start(with_header(name, value) + f'webhook "w" {{ url = "{HOOK}" }}')
    await trio.sleep(400)

    for text in map(str, (world.lines, await world.shown("web"), sent)):
        assert "[redacted]" in text
        assert not re.search("Zq9x|Kp2|Lm4|sesame|street", text)


@pytest.mark.parametrize("value", ["1", "true", "application/json", "default", "nomad-autoscaler"])
async def test_a_trivial_header_shreds_no_text(world, value):
    agent = await world.start(with_header("X-Any", value))
    await trio.sleep(1)
    assert agent.redact(f"{value} is {value}/web") == f"{value} is {value}/web"
    assert agent.redact(f"x-any: {value}") == "x-any: [redacted]"


async def test_a_header_that_repeats_a_namespace_is_masked_and_hides_no_policy(world):
    world.metrics["load"] = 3
    world.nomad.register("web", policy("load"), namespace="payments")
    agent = await world.start(with_header("X-Org", "payments") + 'nomad { namespace = "*" }')
    await trio.sleep(10)
    assert agent.redact("no tenant payments") == "no tenant [redacted]"
    assert (await world.shown("payments/web"))["name"] == "payments/web/app"
    assert world.logged("scaled up")[0]["policy"] == "payments/web/app"


async def test_no_secret_masks_the_keys_of_a_scaling_event(world):
    world.metrics["load"] = 50
    job = world.nomad.register("web", policy("load"), high=9)
    await world.start(with_header("apikey", "autoscaler"))
    await trio.sleep(10)
    (write,) = world.wire.seen(is_write)
    assert write.json()["Meta"]["nomad_autoscaler.count.capped"]
    assert write.json()["Meta"]["nomad_policy_id"] == job.policy_id


def test_what_goes_to_nomad_is_masked_at_any_depth():
    redact = Redactor()
    redact.learn_of_policy("id", ["s3cret"], ["id"])
    meta = {"n": 1, "said": [{"s3cret": "bad s3cret"}]}
    assert redact.within(meta, "id") == {"n": 1, "said": [{"[redacted]": "bad [redacted]"}]}
