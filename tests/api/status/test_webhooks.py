import httpx
import pytest
import trio

from autoscaler.config.validate import validate
from autoscaler.events.webhooks import delivery
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.sim import wire
from tests.support.wire import answer, hang, refuse
from tests.support.world import is_write, policy, query_of

HOOK = "http://127.0.0.1:7000"


class Receiver:
    def __init__(self):
        self.requests = []

    async def handle(self, request):
        self.requests.append(request)
        return wire.reply(204)

    def got(self, *keys):
        return [tuple(request.json()[key] for key in keys) for request in self.requests]


@pytest.fixture
def hook(world):
    world.wire.servers[HOOK] = receiver = Receiver()
    world.metrics["load"] = 3
    return receiver


def block(keys="", path="/in/?team=a%20b"):
    return f'webhook "chat" {{\n url = "{HOOK}{path}"\n{keys}\n}}\n'


def to_hook(request):
    return request.server == HOOK


async def test_an_action_is_posted_as_json(world, hook):
    job = world.nomad.register("web", policy("load"))
    await world.start(block('headers = { Authorization = "Bearer t0ken" }'))
    await trio.sleep(600)

    (request,) = hook.requests
    assert (request.method, request.path, request.params) == ("POST", "/in/", {"team": "a b"})
    assert request.headers["authorization"] == "Bearer t0ken"
    assert request.json()["time"].startswith("2027-01-15T08:00:")
    assert request.json() | {"time": ""} == {
        "event": "action",
        "time": "",
        "agent": "host-1",
        "message": "scaled up",
        "reason": "scaling up because metric is 3",
        "policy": {
            "id": job.policy_id,
            "name": "default/web/app",
            "source": "nomad",
            "dry_run": False,
        },
        "from": 1,
        "to": 3,
        "dropped": 0,
    }


async def test_for_slack_a_name_stays_text(world, hook):
    world.nomad.register("<!channel> <a|b> & @here", policy("load"))
    await world.start(block('format = "slack"'))
    await trio.sleep(10)
    name = "default/&lt;!channel&gt; &lt;a|b&gt; &amp; @\u200bhere/app"
    assert hook.got("text", "mrkdwn") == [
        (f"{name}: scaled up from 1 to 3: scaling up because metric is 3", False)
    ]


async def test_a_failure_that_lasts_is_posted_once(world, hook):
    world.nomad.register("web", policy("load"))
    world.wire.inject(answer(403, "Permission denied"), is_write)
    await world.start(block())
    await trio.sleep(500)
    world.configure(block() + "nonsense = 1")
    await world.agent.reload()
    world.configure(block())
    world.policy_file("broken", "{")
    for _ in range(2):
        await world.agent.reload()
    await trio.sleep(1)
    messages = ["cannot scale", "reload failed", "a policy file has errors"]
    got = hook.got("event", "message")
    assert [message for event, message in got if event == "failure"] == messages
    assert [each for each in got if each[0] != "failure"] == [("stall", "stalled")]


async def test_a_stall_and_its_end_are_posted_once_each_across_reloads(world, hook):
    world.nomad.register("web", policy("load"), count=3)
    blocked = world.nomad.register("api", policy("other"), deploying=True)
    world.metrics["other"] = 2
    heal = world.wire.inject(hang, query_of("load"))
    await world.start(block('events = ["stall", "recovery"]'))
    await trio.sleep(55)
    assert hook.requests == []
    await trio.sleep(100)
    await world.agent.reload()
    await trio.sleep(200)
    heal()
    world.nomad.finish_deployment(blocked)
    await trio.sleep(60)
    failed, (event, why), *recoveries = hook.got("event", "reason")
    assert failed == ("stall", "check failed: timed out after 7.5s")
    assert (event, why.startswith("scaling is blocked: deployment ")) == ("stall", True)
    assert recoveries == [("recovery", "")] * 2


@pytest.mark.slow
async def test_a_hung_receiver_slows_nothing_and_the_queue_is_bounded(world, hook):
    jobs = [world.nomad.register(f"job-{n}", policy("load")) for n in range(delivery.QUEUE + 50)]
    heal = world.wire.inject(hang, to_hook)
    await world.start(block())
    await trio.sleep(11)
    assert {job.desired for job in jobs} == {3}

    heal()
    await world.agent.reload()
    await trio.sleep(60)
    assert len(hook.requests) == delivery.QUEUE + 1
    assert (
        sum(count for (count,) in hook.got("dropped"))
        == 49
        == world.metric("webhook.dropped_count")
    )


@pytest.mark.parametrize(
    ("fault", "tries"),
    [(refuse, 6), (answer(503), 6), (answer(429), 6), (answer(404), 1), (answer(302), 1)],
)
async def test_only_what_may_pass_is_tried_again(world, hook, fault, tries):
    world.nomad.register("web", policy("load"))
    world.wire.inject(fault, to_hook)
    await world.start(block(path="/services/T0/B0/the-secret-part-of-it"))
    await trio.sleep(120)
    assert len(world.wire.seen(to_hook)) == tries
    assert len(world.complaints("cannot deliver")) == 1
    assert "secret-part" not in "".join(world.lines)


@pytest.mark.parametrize("in_http", [True, False])
async def test_what_a_receiver_echoes_is_not_logged(world, hook, in_http):
    async def echo(request, proceed):
        said = f"POST {request.path} {request.headers['x-team']}"
        if not in_http:
            raise httpx.RemoteProtocolError(f"illegal status line: {bytearray(said.encode())!r}")
        return wire.reply(404, f"Cannot {said}")

    world.nomad.register("web", policy("load"))
    world.wire.inject(echo, to_hook)
    await world.start(block('headers = { X-Team = "s3cr3t" }', path="/in/s3cr3tAb12"))
    await trio.sleep(30)
    (line,) = world.complaints("cannot deliver")
    assert line["error"].endswith("answered 404" if in_http else "illegal status line")
    assert "s3cr3t" not in "".join(world.lines)


@pytest.mark.parametrize(
    ("path", "header", "text", "masked"),
    [
        ("/hooks/nomad-autoscaler", "", "nomad-autoscaler", False),
        ("/nomad-autoscaler", "", "/etc/nomad-autoscaler.d", False),
        ("/hooks/nomad-autoscaler", "", "/hooks/nomad-autoscaler", True),
        ("/hooks/qwhdkzuebfnalxoprt", "", "qwhdkzuebfnalxoprt", True),
        ("/correct-horse-battery-staple", "", "correct-horse-battery-staple", True),
        ("/", 'apikey = "sesame"', "sesame", True),
        ("/", 'X-Team = "Key hunter8hunter8"', "hunter8hunter8", True),
        ("/", 'Content-Type = "application/json"', "application/json", False),
        ("/", 'X-Env = "production"', "production", True),
        ("/", 'X-Priority = "1"', "1", False),
    ],
)
async def test_its_secrets_are_masked_and_ordinary_words_are_not(world, path, header, text, masked):
    agent = await world.start(block(f"headers = {{ {header} }}", path))
    await trio.sleep(1)
    assert agent.redact(text) == ("[redacted]" if masked else text)


async def test_retry_after_is_heeded_and_a_stop_does_not_wait_for_it(world, hook):
    async def throttle(request, proceed):
        return wire.reply(429, "", {"Retry-After": "30"})

    world.nomad.register("web", policy("load"))
    world.wire.inject(throttle, to_hook)
    await world.start(block())
    await trio.sleep(45)
    first, second = (request.time for request in world.wire.seen(to_hook))
    await world.stop()
    assert (second - first >= 30, trio.current_time() <= 46.1) == (True, True)


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ("", "url is required"),
        ('url = "hooks.example/s3cret"', "url must start with http"),
        ('url = "unix:///s3cret"', "url must be an http"),
        ('url = "http://a"\nevents = ["actions"]', 'did you mean "action"'),
        ('url = "http://a"\nformat = "teams"', "slack"),
        ('url = "http://a"\nheaders = { "a b" = "s3cret" }', "cannot hold"),
    ],
)
def test_a_bad_block_is_an_error_that_quotes_no_secret(tmp_path, keys, error):
    (tmp_path / "a.hcl").write_text(f'webhook "w" {{\n{keys}\n}}')
    (problem,) = validate([str(tmp_path)], BUILT_IN).problems
    assert (error in problem.message, "s3cret" in problem.message) == (True, False)
