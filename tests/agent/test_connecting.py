import base64

import httpx
import pytest
import trio

from autoscaler.agent.loading import Rejected
from tests.support.nomad import usage
from tests.support.wire import answer
from tests.support.world import NOMAD, check, is_list, is_write, policy, to_nomad

CPU = check("avg_cpu", source="nomad-apm")


def busy_job(world, name="web", **details):
    return world.nomad.register(name, policy(CPU), stats=[usage(percent=3)], **details)


async def test_source_metrics_and_target_all_use_a_unix_socket(world):
    world.wire.servers = {"unix:///run/api.sock": world.nomad}
    job = busy_job(world)
    await world.start(env={"NOMAD_ADDR": "unix:///run/api.sock"})
    await trio.sleep(10)
    assert job.desired == 3
    assert {request.headers["Host"] for request in world.wire.requests} == {"127.0.0.1"}


async def test_every_request_carries_the_token_region_and_login(world):
    busy_job(world)
    env = {"NOMAD_TOKEN": "the-token\n", "NOMAD_REGION": "eu", "NOMAD_HTTP_AUTH": "ann:pass:word"}
    await world.start(env=env)
    await trio.sleep(10)
    login = "Basic " + base64.b64encode(b"ann:pass:word").decode()
    assert world.wire.seen(is_write)
    assert {
        (r.headers["X-Nomad-Token"], r.params["region"], r.headers["Authorization"])
        for r in world.wire.requests
    } == {("the-token", "eu", login)}


@pytest.mark.parametrize(
    ("own", "token", "region"),
    [
        ('nomad_token = "own"', "own", "eu"),
        ("nomad_config_inherit = false", None, None),
        ('nomad_config_inherit = "maybe"', None, None),
    ],
)
async def test_a_plugin_inherits_what_it_does_not_set(world, own, token, region):
    busy_job(world)
    await world.start(
        'nomad {\n token = "agents"\n region = "eu"\n}\n'
        'policy {\n source "nomad" {\n namespace "*" { targets = ["nomad-target"] }\n}\n}\n'
        f'target "nomad-target" {{\n driver = "nomad-target"\n config = {{ {own} }}\n}}'
    )
    await trio.sleep(10)
    (write,) = world.wire.seen(is_write)
    assert (write.headers.get("X-Nomad-Token"), write.params.get("region")) == (token, region)
    assert world.wire.seen(is_list)[0].headers["X-Nomad-Token"] == "agents"


@pytest.mark.parametrize(
    ("setting", "asked", "scaled"),
    [
        ("[]", "default", {"default"}),
        ('"a"', "a", {"a"}),
        ('[" a ", "b", "a"]', "*", {"a", "b"}),
        ('["a", "*"]', "*", {"default", "a", "b"}),
    ],
)
async def test_namespaces(world, setting, asked, scaled):
    jobs = [busy_job(world, namespace=name) for name in ("default", "a", "b")]
    await world.start(f"nomad {{ namespace = {setting} }}")
    await trio.sleep(10)
    assert {request.params["namespace"] for request in world.wire.seen(is_list)} == {asked}
    assert {job.namespace for job in jobs if job.desired == 3} == scaled


@pytest.mark.parametrize("name", ["a/b@c", "a b", "вебサーバー", "50%?x=1#y&z+", "..", 'q"\\'])
async def test_odd_names_reach_urls_and_labels_intact(world, name):
    job = busy_job(world, name, namespace=name, group=name)
    await world.start('nomad { namespace = "*" }')
    await trio.sleep(10)
    assert job.desired == 3
    assert world.metric("policy.info", policy_name=f"{name}/{name}/{name}") == 1


@pytest.mark.parametrize(("own_job_only", "expected"), [("false", 3), ("true", 1)])
async def test_a_jobspec_that_aims_at_another_job(world, own_job_only, expected):
    world.metrics["load"] = 3
    victim = world.nomad.register("victim")
    target = [{"nomad-target": [{"Job": "victim", "nomad_address": "http://127.0.0.1:1"}]}]
    world.nomad.register("web", policy("load", target=target))
    await world.start(f'policy {{\n source "nomad" {{ own_job_only = {own_job_only} }}\n}}')
    await trio.sleep(10)
    assert victim.desired == expected
    assert bool(world.complaints("own_job_only")) == (own_job_only == "true")
    assert "http://127.0.0.1:1" not in world.wire.most_open


async def test_no_secret_is_logged_even_if_a_server_echoes_it(world):
    async def echo(request, proceed):
        return httpx.Response(502, text=f"bad gateway for {dict(request.headers.items())}")

    world.nomad.register("web", policy("load"))
    world.wire.inject(echo, lambda request: not to_nomad(request) or request.time > 15)
    await world.start(
        f"""
        log_level = "trace"
        nomad {{
          address = "{NOMAD.replace("//", "//ann:url-secret@")}"
          token   = "token-secret"
        }}
        apm "prometheus" {{
          driver = "prometheus"
          config = {{
            address             = "http://127.0.0.1:9090"
            basic_auth_user     = "bob"
            basic_auth_password = "password-secret"
            header_X-Api-Key    = "header-secret"
          }}
        }}"""
    )
    await trio.sleep(60)
    text = "\n".join(world.lines)
    assert "'x-api-key': '[redacted]'" in text
    assert "'x-nomad-token': '[redacted]'" in text
    assert "-secret" not in text
    assert "'authorization': 'Basic [redacted]'" in text
    for login in (b"ann:url-secret", b"bob:password-secret"):
        assert base64.b64encode(login).decode() not in text


async def test_an_idle_agent_logs_nothing_and_every_line_names_its_policy(world):
    busy_job(world)
    await world.start()
    await trio.sleep(3600)
    assert [(line["@message"], line["policy"]) for line in world.logged()] == [
        ("policy started", "default/web/app"),
        ("scaled up", "default/web/app"),
    ]


async def test_a_plugin_that_the_config_lacks_stops_only_its_own_policies(world):
    job = busy_job(world)
    world.nomad.register("other", policy(check("q", source="dd")))
    await world.start('telemetry { circonus_api_app = "x" }')
    await trio.sleep(10)
    assert (job.desired, world.metric("policy.total_num")) == (3, 1)
    assert len(world.complaints("has no effect")) == 1
    assert world.complaints("is not run")[0]["policy"] == "default/other/app"


async def test_an_agent_needs_a_policy_source(world):
    world.configure(
        'policy {\n source "nomad" { enabled = false }\n source "file" { enabled = false }\n}'
    )
    result = await world.new_agent().load()
    assert isinstance(result, Rejected)
    assert "no policy source" in result.errors[0].message


async def test_a_job_of_the_same_name_in_another_cluster_is_not_its_own(world):
    world.nomad.register("web", policy("load", target=[{"prod": [{}]}]))
    await world.start(
        'target "prod" {\n driver = "nomad-target"\n config = { nomad_region = "other" }\n}\n'
        'policy {\n source "nomad" { own_job_only = true }\n}'
    )
    await trio.sleep(10)
    assert world.metric("policy.total_num") == 0
    assert "own_job_only is set" in world.complaints()[0]["error"]


async def test_a_namespace_that_the_token_cannot_see_is_reported_once(world):
    world.wire.inject(answer(403), lambda request: request.params.get("namespace") == "b")
    agent = await world.start('nomad { namespace = ["a", "b"] }')
    await trio.sleep(10)
    await agent.reload()
    await trio.sleep(10)
    assert [line["namespace"] for line in world.complaints()] == ["b"]
