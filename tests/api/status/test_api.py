"""The status routes: filters, pages, who may read them, and what they never show."""

import jsonschema
import pytest
import trio
from attrs import frozen
from openapi_spec_validator import validate

from autoscaler.api.status import board, name_lookup, policy_status
from autoscaler.sdk import PluginError
from tests.support.wire import answer
from tests.support.world import PROMETHEUS, check, file_policy, policy, query_of

ROUTES = ["/v1/policies", "/v1/policies/x", "/v1/openapi.json", "/ui"]
TOKEN = 'http { api_token = "open-sesame" }'


async def start(world, config=""):
    world.metrics.update(one=1, many=99)
    for name in ("web", "Web-2", "api"):
        world.nomad.register(name, policy("one"))
    world.nomad.register("full", policy("many"), count=20)
    world.nomad.register("off", policy("one"), enabled=False)
    world.policy_file("lost", file_policy("lost"))
    world.pause("nomad/default/api/app", until="2040-01-01T00:00:00Z")
    await world.start(config)
    await trio.sleep(10)


async def names(world, query):
    found = (await world.get(f"/v1/policies?{query}")).json()["policies"]
    return [each["name"].removeprefix("default/").removesuffix("/app") for each in found]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", ["lost", "api", "full", "Web-2", "web", "off"]),
        ("sort=name", ["api", "full", "off", "Web-2", "web", "lost"]),
        ("q=WEB", ["Web-2", "web"]),
        ("q=job 'full'", ["full"]),
        ("state=paused,bounds&state=disabled", ["api", "full", "off"]),
        ("severity=ok&q=-2", ["Web-2"]),
        ("source=file", ["lost"]),
        ("limit=2&offset=1", ["api", "full"]),
        ("offset=6", []),
    ],
)
async def test_filters_and_order(world, query, expected):
    await start(world)
    assert await names(world, query) == expected


@pytest.mark.slow
async def test_pages_cover_thousands_of_policies_once(world):
    for number in range(2100):
        world.nomad.register(f"job-{number}", policy("one", evaluation_interval="1h"))
    await world.start()
    await trio.sleep(5)
    seen, offset = [], 0
    while offset is not None:
        page = (await world.get(f"/v1/policies?sort=name&limit=1000&offset={offset}")).json()
        seen, offset = [*seen, *(each["id"] for each in page["policies"])], page["next_offset"]
    assert (
        len(set(seen)) == len(seen) == page["matched"] == sum(page["severities"].values()) == 2100
    )


@pytest.mark.parametrize(
    ("path", "status", "error"),
    [
        ("/v1/policies?stat=x", 400, 'did you mean "state"?'),
        ("/v1/policies?state=asleep", 400, "state takes steady, "),
        ("/v1/policies?limit=0", 400, "limit must be a whole number from 1 to 1000"),
        ("/v1/policies?offset=-1", 400, "offset must be"),
        ("/v1/policies?offset=²", 400, "offset must be"),
        ("/v1/policies/a/b", 404, "no policy with this ID"),
    ],
)
async def test_a_bad_request_says_why(world, path, status, error):
    await world.start()
    reply = await world.get(path)
    assert (reply.status_code, error in reply.json()["error"]) == (status, True)


async def test_every_reply_is_as_the_openapi_description_says(world):
    await start(world)
    description = (await world.get("/v1/openapi.json")).json()
    validate(description)
    for schema in description["components"]["schemas"].values():
        schema["additionalProperties"] = False
    ids = [each["id"] for each in (await world.get("/v1/policies")).json()["policies"]]
    asked = [("/v1/policies", f"/v1/policies{query}") for query in ("", "?limit=x")]
    asked += [("/v1/policies/{id}", f"/v1/policies/{each}") for each in (*ids, "unknown")]
    for route, path in asked:
        reply = await world.get(path)
        described = description["paths"][route]["get"]["responses"][str(reply.status_code)]
        schema = described["content"]["application/json"]["schema"]
        jsonschema.validate(reply.json(), schema | {"components": description["components"]})


@pytest.mark.parametrize(
    ("request_", "allowed"),
    [
        ({}, True),
        ({"host": "LocalHost:8080"}, True),
        ({"host": "[::1]:8080", "client": "::ffff:127.0.0.1"}, True),
        ({"client": "10.0.0.7"}, False),
        ({"client": "10.0.0.7", "x_forwarded_for": "127.0.0.1"}, False),
        ({"host": "rebound.example"}, False),
        ({"host": "127.0.0.1.example"}, False),
        ({"host": "localhost.example:80"}, False),
        ({"host": ""}, False),
        ({"x_forwarded_for": "10.0.0.7"}, False),
    ],
)
async def test_without_a_token_only_loopback_is_served(world, request_, allowed):
    await world.start()
    assert [(await world.get(path, **request_)).status_code != 403 for path in ROUTES] == [
        allowed
    ] * 4
    assert (await world.get("/v1/health", **request_)).status_code == 200


async def test_with_a_token_everyone_needs_it_and_a_reload_changes_it(world):
    await start(world, TOKEN)
    afar = {"client": "10.0.0.7", "host": "scaler.example"}
    for path in ROUTES:
        for wrong in ({}, {"authorization": "Bearer open"}, {"authorization": "Basic open-sesame"}):
            refused = await world.get(path, **wrong)
            assert (refused.status_code, "default/web" in refused.text) == (401, False)
        reply = await world.get(path, authorization="bearer open-sesame", **afar)
        assert reply.status_code in (200, 404)
    assert (await world.get("/v1/policies?token=open-sesame")).status_code == 401

    world.configure(TOKEN.replace("sesame", "barley"))
    await world.agent.reload()
    replies = [
        await world.get(ROUTES[0], authorization=f"Bearer open-{g}") for g in ("sesame", "barley")
    ]
    assert [each.status_code for each in replies] == [401, 200]
    assert world.complaints("restart") == []


@pytest.mark.parametrize("method", ["PUT", "POST", "DELETE", "PATCH"])
async def test_the_routes_are_read_only(world, method):
    await world.start()
    assert {(await world.get(path, method=method)).status_code for path in ROUTES} == {405}


async def test_no_secret_is_shown_even_if_a_server_echoes_it(world):
    secrets = ["nomad-s3cret", "prom-s3cret", "open-sesame", "hook-s3cret-0123456789", "job-s3cret"]
    world.nomad.register("web", policy(check("q", config={"api_key": secrets[4]})))
    world.wire.inject(answer(500, " ".join(secrets)), query_of("q"))
    await world.start(f"""
        nomad {{ token = "{secrets[0]}" }}
        {TOKEN}
        apm "prometheus" {{
          driver = "prometheus"
          config = {{ address = "{PROMETHEUS}", header_Authorization = "Bearer {secrets[1]}" }}
        }}
        webhook "w" {{ url = "http://127.0.0.1:1/{secrets[3]}" }}
    """)
    await trio.sleep(100)
    page = await world.get("/v1/policies", authorization="Bearer open-sesame")
    one = await world.get(
        f"/v1/policies/{page.json()['policies'][0]['id']}", authorization="Bearer open-sesame"
    )
    posted = [
        request.body.decode() for request in world.wire.seen(lambda r: r.server.endswith(":1"))
    ]

    for text in (page.text, one.text, "".join(posted), "".join(world.lines)):
        assert "[redacted] " * 4 + "[redacted]" in text
        assert not [each for each in secrets if each in text]


async def test_where_a_pause_is_stored_is_never_masked(world):
    world.policy_file("good", file_policy("web", name="nomad-autoscaler"))
    world.policy_file("bad", "{")
    await world.start('nomad { token = "nomad-autoscaler" }\nhttp { api_token = "default" }')
    await trio.sleep(1)
    page = (await world.get("/v1/policies?sort=name", authorization="Bearer default")).json()
    agent = page["agent"]
    assert (agent["pause_namespace"], agent["pause_path"]) == ("default", "nomad-autoscaler/pauses")
    assert [(each["name"], each["pause_key"]) for each in page["policies"]] == [
        ("bad.hcl", None),
        ("nomad-autoscaler", "file/nomad-autoscaler"),
    ]


async def test_to_show_one_policy_no_other_is_judged(world, monkeypatch):
    await start(world)
    wanted, judged, judge = await world.shown("full"), [], policy_status.of_one_that_runs

    def spy(listed, *others, **keys):
        judged.append(listed.id)
        return judge(listed, *others, **keys)

    monkeypatch.setattr(policy_status, "of_one_that_runs", spy)
    await world.get(f"/v1/policies/{wanted['id']}")
    assert judged == [wanted["id"]]


async def test_a_long_list_is_judged_less_often_but_the_page_itself_always(world, monkeypatch):
    monkeypatch.setattr(board, "_ROWS_A_SECOND", 60)
    for number in range(300):
        world.nomad.register(f"job-{number}", policy("one", evaluation_interval="1h"))
    await world.start()
    await trio.sleep(5)
    judged, judge, each_time = [], policy_status.of_one_that_runs, []

    def spy(listed, *others, **keys):
        judged.append(listed.id)
        return judge(listed, *others, **keys)

    monkeypatch.setattr(policy_status, "of_one_that_runs", spy)
    for _ in range(4):
        await world.get("/v1/policies?limit=10")
        each_time.append(len(judged))
        judged.clear()
        await trio.sleep(2)
    assert each_time == [310, 10, 10, 310]


async def test_a_policy_that_has_gone_since_the_list_was_sorted_is_left_out(world, monkeypatch):
    monkeypatch.setattr(board, "_ROWS_A_SECOND", 30)
    hourly = policy("one", evaluation_interval="1h")
    jobs = [world.nomad.register(f"job-{number}", hourly) for number in range(300)]
    await world.start()
    await trio.sleep(5)
    assert await names(world, "sort=name&limit=2") == ["job-0", "job-1"]
    world.nomad.purge(jobs[0])
    await trio.sleep(2)
    assert await names(world, "sort=name&limit=2") == ["job-1"]


async def test_a_name_that_is_no_valid_text_breaks_no_route(world):
    world.policy_file("web\udcff", "{")
    await world.start()
    await trio.sleep(10)
    assert (await world.shown("web"))["name"] == "web\udcff.hcl"


async def test_what_is_wrong_with_the_agent_itself_is_shown(world):
    await world.start()
    world.configure("log_levle = 1")
    await world.agent.reload()
    world.wire.inject(answer(503, "no leader"), lambda request: "scaling" in request.path)
    await trio.sleep(400)
    problems = " | ".join((await world.get("/v1/policies")).json()["agent"]["problems"])
    assert "the last reload was refused: " in problems
    assert "503: no leader" in problems


async def test_an_agent_short_of_cpu_says_so(world):
    await start(world)
    for _ in range(30):
        trio.lowlevel.current_clock().jump(4)
        await trio.sleep(0.1)
    problems = (await world.get("/v1/policies")).json()["agent"]["problems"]
    assert [each.split(":")[0] for each in problems] == ["evaluations begin late"]


@frozen
class Named:
    id: str
    name: str


KNOWN = [
    Named("aa11", "default/web/app"),
    Named("aa22", "default/web-api/app"),
    Named("bb33", "default/shop/a"),
    Named("cc44", "default/shop/b"),
    Named("dd55", "shop"),
]


@pytest.mark.parametrize(
    ("text", "found"),
    [("aa1", "aa11"), ("web", "aa11"), ("web-", "aa22"), ("shop", "dd55"), ("shop/b", "cc44")],
)
def test_a_policy_is_found_by_the_closest_match(text, found):
    assert name_lookup.find(text, KNOWN).id == found


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("aa", r"could be default/web-api/app \(aa22\), default/web/app \(aa11\)"),
        ("default/shop", "could be default/shop/a"),
        ("wbe-api", 'did you mean "web-api"'),
        ("", "there is no policy"),
    ],
)
def test_an_unclear_name_is_never_guessed(text, error):
    with pytest.raises(PluginError, match=error):
        name_lookup.find(text, KNOWN)


WEBHOOKS = Named("db345678-9abc", "default/webhooks-prod/app")


@pytest.mark.parametrize(
    "text",
    [WEBHOOKS.name, "default/webhooks-prod", "webhooks-prod", "webhooks-prod/app", "db345678"],
)
def test_a_change_takes_a_whole_name_a_whole_job_or_the_start_of_an_id(text):
    assert name_lookup.named_in_full(text, [WEBHOOKS, *KNOWN]) == [WEBHOOKS]


@pytest.mark.parametrize("text", ["web", "webhooks-prod/a", "default", "app", "db", ""])
def test_a_change_takes_nothing_less(text):
    with pytest.raises(name_lookup.NoSuchPolicy):
        name_lookup.named_in_full(text, [WEBHOOKS])
