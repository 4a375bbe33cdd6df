"""A policy that sizes a task, in every view, and under the commands that name policies."""

import json

import httpx
import pytest
import trio

from autoscaler.api.history import from_files
from autoscaler.api.history.views import Period
from autoscaler.cli import api_client, main
from autoscaler.net.connection_pools import Pools
from autoscaler.nomad import memory_kills
from autoscaler.sdk import PluginError
from tests.api.status.test_webhooks import HOOK, Receiver, block
from tests.support.nomad import task
from tests.support.wire import answer
from tests.support.world import EPOCH, PROMETHEUS, Routes, policy

MEM, CPU = "default/web/app/server/mem", "default/web/app/server/cpu"
SLOW = {"evaluation_interval": "1m"}


def settings(*, apply=False):
    keys = f'apply = {json.dumps(apply)}\nmetrics_preload_threshold = "30h"'
    return f"dynamic_application_sizing {{\n{keys}\n}}\n"


def register(
    world, *, name="web", counted=True, memory=1024, memory_max=0, high=-1, keys=None, **details
):
    """Its task has a policy for each resource. `high` and `keys` are that for memory's."""
    blocks = [
        {"Type": "vertical_cpu", "Enabled": True, "Max": -1, "Policy": {}},
        {"Type": "vertical_mem", "Enabled": True, "Max": high, "Policy": keys or {}},
    ]
    tasks = [
        task("server", CPU=2000, MemoryMB=memory, MemoryMaxMB=memory_max)
        | {"ScalingPolicies": blocks}
    ]
    world.metrics["load"] = 2
    own = policy("load", **SLOW) if counted else None
    return world.nomad.register(name, own, count=2, tasks=tasks, **details)


def uses(world, amount, *, since=0.0):
    """Of both resources, from that time on."""

    async def history(request, proceed):
        start, end = (float(request.form.get(e) or request.form["time"]) for e in ("start", "end"))
        times = range(int(start), int(end) + 1, 300)
        values = [[time, str(amount)] for time in times if time >= since]
        # Nothing is known of what it reserved, and it has no page cache.
        is_use = not any(each in request.form["query"] for each in ("_allocated", " unless "))
        series = [{"values": values}] if is_use else []
        data = {"resultType": "matrix", "result": series}
        return httpx.Response(200, json={"status": "success", "data": data})

    world.wire.alter(PROMETHEUS, history, lambda request: "nomad_client" in request.form["query"])


def asks_for_kills(request):
    return request.path == memory_kills.PATH


def kill(world, limit):
    event = {"Time": int(world.now() * 1e9), "Details": {"oom_killed": "true"}}
    killed = {
        "JobID": "web",
        "TaskGroup": "app",
        "TaskStates": {"server": {"Events": [event]}},
        "AllocatedResources": {"Tasks": {"server": {"Memory": {"MemoryMB": limit}}}},
    }
    world.wire.inject(answer(200, json.dumps([killed])), asks_for_kills)


def reserved(world):
    return world.nomad.state.jobs["default", "web"].groups["app"].spec["Tasks"][0]["Resources"]


def alerts(world):
    return {event.alert: event.cause for event in world.emitted("alert.fired")}


def pauses(world):
    paths = (path for _, path in world.nomad.variables.stored if "/pauses/" in path)
    return {path.partition("/pauses/nomad/")[2] for path in paths}


@pytest.fixture
def run(world, monkeypatch, capsys):
    """A command, on the world's wire and clock. It gives the output, or raises the error."""

    async def run(line):
        if world.agent:
            world.wire.servers["http://127.0.0.1:8080"] = Routes(world.agent)
        began = []
        monkeypatch.setattr(api_client, "run", lambda work: began.append(work) or 0)
        monkeypatch.setattr("time.time", world.now)
        assert main.run("autoscaler", line.split(), None) == 0
        await began[0](Pools(world.wire.connect))
        return capsys.readouterr().out

    return run


async def advising(world, *, config="", **options):
    register(world)
    uses(world, 100)
    await world.start(settings() + config, **options)
    await trio.sleep(200)


async def test_advice_is_shown_as_sizes_and_says_what_would_apply_it(world, run):
    await advising(world)
    shown = await world.shown(MEM)
    size, advised = shown["size"], shown["size"]["advised"]
    assert (shown["state"], shown["severity"]) == ("advised", "ok")
    assert shown["reason"].startswith(f"{advised} MB is advised, but resizing needs")
    assert "apply = true in its policy and in the agent's" in shown["reason"]
    assert 100 <= advised < 300
    facts = [size[key] for key in ("unit", "reserved", "max", "at_risk")]
    assert facts == ["MB", 1024, None, False]
    assert size["peak"] == pytest.approx(100, rel=0.1) == size["typical"]
    assert {shown[key] for key in ("desired", "running", "wanted", "min", "max")} == {None}

    listed, in_depth = await run("status"), await run(f"status {MEM}")
    rows = [" ".join(line.split()) for line in listed.splitlines()]
    assert any(f"advised 1024 MB {advised} MB" in row for row in rows)
    assert any("advised 2000 MHz" in row for row in rows)
    assert "Reserved   1024 MB\n" in in_depth
    assert "stay at 1024 MB" in in_depth
    assert "running" not in in_depth.lower()
    assert "1000000000" not in f"{shown}{listed}{in_depth}{world.lines}"


async def test_sizes_have_gauges_of_their_own(world):
    await advising(world)
    counts = [world.metric(f"policy.{each}") for each in ("desired", "running", "wanted", "max")]
    assert (counts, world.metric("policy.check.value")) == ([2, 2, 2, 20], 2)
    assert (world.metric("size.reserved_mb"), world.metric("size.reserved_mhz")) == (1024, 2000)
    assert world.metric("size.advised_mb") == (await world.shown(MEM))["size"]["advised"]


@pytest.mark.parametrize(
    ("use", "since", "high", "state"),
    [(100, EPOCH, -1, "warming-up"), (100, 2 * EPOCH, -1, "warming-up"), (700, 0, 512, "bounds")],
    ids=["a young task", "no sample", "past max"],
)
async def test_a_policy_that_only_advises_raises_no_alert(world, use, since, high, state):
    register(world, counted=False, memory=512, high=high, memory_max=4096)
    uses(world, use, since=since)
    world.pause(f"nomad/{CPU}", since="2020-01-01T00:00:00Z")
    await world.start(settings(), durable=True)
    await trio.sleep(1000)
    assert (await world.shown(MEM))["state"] == state
    assert (alerts(world), world.metric("policy.alert"), world.complaints()) == ({}, 0, [])


async def test_a_task_that_is_killed_and_cannot_grow_raises_an_alert(world):
    register(world, counted=False, memory=128, high=128, keys={"apply": True})
    uses(world, 127)
    kill(world, 128)
    await world.start(settings(apply=True), durable=True)
    await trio.sleep(800)
    assert (world.metric("size.at_risk"), "at-risk" in alerts(world)) == (1, False)
    await trio.sleep(300)
    assert "but max is 128 MB" in alerts(world)["at-risk"]
    shown = await world.shown(MEM)
    assert (shown["severity"], shown["note"][:19]) == ("warning", "the task is at risk")


async def test_a_resize_and_its_undoing_are_told_as_such_everywhere(world, run):
    world.wire.servers[HOOK] = hook = Receiver()
    register(world, keys={"apply": True})
    uses(world, 100)
    await world.start(settings(apply=True) + block(), durable=True)
    await trio.sleep(300)
    small = reserved(world)["MemoryMB"]
    assert small < 300
    kill(world, small)
    await trio.sleep(200)
    assert reserved(world)["MemoryMB"] == 1024

    moves = [("resized down", 1024, small, "MB"), ("undid a resize", small, 1024, "MB")]
    keys = "from", "to", "unit"
    lines = world.logged("scale.done")
    assert [(line["@message"], *map(line.get, keys)) for line in lines] == moves
    posted = [each.json() for each in hook.requests if each.json()["event"] == "action"]
    assert [(each["message"], *map(each.get, keys)) for each in posted] == moves
    assert alerts(world).keys() == {"resize-failed"}
    assert f"from 1024 MB to {small} MB: the task was then killed" in alerts(world)["resize-failed"]
    outcomes = [world.metric("size.resize_count", outcome=each) for each in ("resized", "undone")]
    assert (outcomes, world.metric("scale.invoke.success_count")) == ([1, 1], 0)

    past = await run(f"status {MEM}")
    assert f"resized 1024 -> {small} MB" in past
    assert f"undid a resize {small} -> 1024 MB" in past
    entries = (await world.get("/v1/history?since=-900&policy=web/app/server")).json()["entries"]
    written = [(each["state"], each["unit"]) for each in entries if each["kind"] == "scaled"]
    assert written == [("undone", "MB"), ("resized", "MB")]

    report = (await world.get("/v1/report?since=-900")).json()
    assert [(each["name"], each["peak"]) for each in report["policies"]] == [("default/web/app", 2)]
    sizes = [(e["name"], e["unit"], e["actions"], e["reversals"]) for e in report["sizes"]]
    assert sizes == [(MEM, "MB", 2, 1), (CPU, "MHz", 0, 0)]
    await trio.sleep(3700)
    assert [each.alert for each in world.emitted("alert.resolved")] == ["resize-failed"]


async def test_the_log_has_advice_once_and_its_file_keeps_the_units(world):
    await advising(world, durable=True)
    await trio.sleep(700)
    await world.stop()
    period = Period(since=EPOCH, until=world.now())
    entries = from_files.history(world.agent.state.keeper.writer.path, None, period).entries
    advice = [(e.name, e.count, e.unit, e.wanted < 300) for e in entries if e.state == "advised"]
    assert sorted(advice) == [(CPU, 2000, "MHz", True), (MEM, 1024, "MB", True)]


async def test_a_report_has_the_sizes_in_another_agents_log(world):
    register(world)
    uses(world, 100)
    locking = "high_availability { enabled = true }\n" + settings()
    await world.start_another(locking)
    await trio.sleep(300)
    standby = await world.start_another(locking, port=8082)
    await trio.sleep(100)
    report = (await world.get("/v1/report?since=-900", agent=standby)).json()
    assert [(each["name"], each["peak"]) for each in report["sizes"]] == [(CPU, 2000), (MEM, 1024)]


async def test_a_name_still_means_the_policy_of_the_count(world, run):
    await advising(world)
    for name in ("web", "we", "web/app", "default/web", "default/web/app"):
        assert json.loads(await run(f"status -json {name}"))["policy"]["name"] == "default/web/app"
        entries = (await world.get(f"/v1/history?since=-900&policy={name}")).json()["entries"]
        assert {each["name"] for each in entries} == {"default/web/app"}


async def test_status_lists_the_sizes_of_a_job_with_or_without_a_count(world, run):
    register(world, name="api", counted=False)
    await advising(world)
    assert MEM in (await run("status web")).partition("TASK SIZE")[2]
    rows = (await run("status api")).splitlines()[1:]
    assert [row.split()[0] for row in rows] == [each.replace("web", "api") for each in (CPU, MEM)]


@pytest.mark.parametrize("has_agent", [True, False])
async def test_a_pause_of_a_job_covers_its_tasks_and_a_pin_does_not(world, run, has_agent):
    register(world)
    register(world, counted=False, namespace="other")
    register(world, name="api", counted=False)
    uses(world, 100)
    if has_agent:
        await world.start(settings() + 'nomad { namespace = "*" }')
        await trio.sleep(5)
    for name, paused in {
        "web": {"default/web/app", CPU, MEM},
        "default/web/app/server": {CPU, MEM},
        MEM: {MEM},
        "api": {"default/api/app/server/cpu", "default/api/app/server/mem"},
    }.items():
        assert (await run(f"pause {name}")).count("scaling is paused") == len(paused)
        assert pauses(world) == paused
        await run(f"resume {name}")
        assert pauses(world) == set()
    with pytest.raises(PluginError, match="could be"):
        await run("pause web/app/server")
    with pytest.raises(PluginError, match="sizes a task, and only a count can be pinned"):
        await run("pin api -count 3 -for 1h")
    await run("pin web -count 3 -for 1h")
    assert pauses(world) == {"default/web/app"}


async def test_a_paused_job_is_not_resized_until_it_is_resumed(world, run):
    register(world, keys={"apply": True})
    uses(world, 100)
    await run("pause web")
    await world.start(settings(apply=True))
    await trio.sleep(300)
    assert reserved(world)["MemoryMB"] == 1024
    assert (await world.shown(MEM))["state"] == "paused"
    await run("resume web")
    await trio.sleep(120)
    assert reserved(world)["MemoryMB"] < 300


async def test_a_task_that_cannot_be_paused_is_named_and_the_rest_are_paused(world, run):
    await advising(world)
    world.wire.inject(answer(403), lambda r: r.method == "PUT" and r.path.endswith("/cpu"))
    with pytest.raises(PluginError, match=f"^{CPU} is not paused: .*403"):
        await run("pause web")
    assert pauses(world) == {"default/web/app", MEM}


async def test_resume_ends_the_pauses_of_a_job_that_is_gone(world, run):
    for name in ("default/web/app", CPU, MEM):
        world.pause(f"nomad/{name}")
    await run("resume web")
    assert pauses(world) == set()
