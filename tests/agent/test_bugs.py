"""A bug planted in any task is logged as one, and the agent goes on."""

import json

import pytest
import trio

from autoscaler.agent import agent, policy_file_watch
from autoscaler.agent.alert_watch import AlertWatch
from autoscaler.agent.pause_watch import PauseWatch
from autoscaler.config.catalog import FileCatalog
from autoscaler.ha.leadership import Leadership
from autoscaler.horizontal import action, adaptive_warm_up
from autoscaler.horizontal.state import CountState
from autoscaler.nomad import policy_watch, target
from autoscaler.nomad.event_stream import EventStream
from autoscaler.runtime import state, writes
from autoscaler.tasks import bugs
from tests.support.wire import answer
from tests.support.world import check, file_policy, policy, to_nomad, to_prometheus

HOOK = 'webhook "ops" { url = "http://127.0.0.1:9/hook" }'


def plant(patch, owner, name):
    """Return what mends it, even for a task that holds on to the function."""
    original, mended = getattr(owner, name), trio.Event()

    def bug(*arguments, **options):
        if mended.is_set():
            return original(*arguments, **options)
        raise KeyError("planted")

    patch.setattr(owner, name, bug)
    return mended.set


def take_bugs(world):
    """Out of the log, where the fixture would find them."""
    found = [line for line in world.logged() if line["@message"] == "internal error"]
    world.lines[:] = [line for line in world.lines if "internal error" not in line]
    return found


@pytest.mark.parametrize(
    ("owner", "name", "config"),
    [
        (target, "_status", ""),
        (target.NomadTarget, "scale", ""),
        (action.Actor, "_succeeded", ""),
        (writes.Writes, "turn", ""),
        (state.PolicyState, "begin_term", ""),
        (adaptive_warm_up.WarmUp, "_replay", ""),
        (policy_watch, "fetched_draft", ""),
        (policy_watch.NomadPolicies, "run", ""),
        (PauseWatch, "_look", ""),
        (EventStream, "run", ""),
        (FileCatalog, "deliver", ""),
        (policy_file_watch, "stamps", "policy { watch = true }"),
        (AlertWatch, "run", HOOK),
        (Leadership, "run", "high_availability { enabled = true }"),
    ],
)
async def test_a_bug_is_logged_once_with_its_traceback_and_outlived(
    world, monkeypatch, owner, name, config
):
    world.metrics["load"] = 2
    jobs = [world.nomad.register(each, policy("load", cooldown="1s")) for each in "ab"]
    if owner is adaptive_warm_up.WarmUp:
        world.nomad.register("c", policy(check("load", "adaptive", {"capacity": 1})))
    mend = plant(monkeypatch, owner, name)
    await world.start(config)
    await trio.sleep(60)
    mend()
    world.metrics["load"] = 3
    await trio.sleep(40)
    (bug,) = take_bugs(world)
    assert bug["error"] == "KeyError: 'planted'"
    assert bug["traceback"].endswith('raise KeyError("planted")\n')
    assert [job.desired for job in jobs] == [3, 3]


async def test_a_bug_in_a_write_leaves_none_in_flight(world, monkeypatch):
    world.metrics["load"] = 2
    job = world.nomad.register("web", policy("load"))
    plant(monkeypatch, action, "count_failure")
    await world.start("high_availability { enabled = true }")
    await trio.sleep(60)
    assert not world.agent.state.store.states[job.policy_id].of(CountState).actions.writing
    await world.stop()
    assert (len(take_bugs(world)), world.complaints()) == (1, [])


async def test_a_bug_in_starting_one_policy_spares_the_others(world, monkeypatch):
    world.metrics["load"] = 2
    jobs = [world.nomad.register(each) for each in ("bad", "good")]
    for job in jobs:
        world.policy_file(job.id, file_policy(job.id))
    monkeypatch.setattr(
        "autoscaler.agent.state.secrets_in_policy", lambda each: {"good": []}[each.name]
    )
    await world.start()
    await trio.sleep(20)
    assert [job.desired for job in jobs] == [1, 2]
    assert "internal error: KeyError" in (await world.shown("bad"))["reason"]
    assert len(take_bugs(world)) == 1


@pytest.mark.parametrize("name", ["refused_without_a_restart", "start_generation"])
async def test_a_reload_that_meets_a_bug_is_answered(world, monkeypatch, name):
    job = world.nomad.register("web", policy("load"))
    await world.start()
    await trio.sleep(1)
    mend = plant(monkeypatch, agent, name)
    assert not (await world.agent.reload()).applied
    mend()
    assert (await world.agent.reload()).applied
    world.metrics["load"] = 2
    await trio.sleep(11)
    assert (job.desired, len(take_bugs(world))) == (2, 1)


async def test_a_long_traceback_keeps_its_last_frames_and_repeats_are_counted(world):
    def down(depth):
        return across(depth - 1) if depth else {}["planted"]

    def across(depth):
        return down(depth)

    await world.start()
    for _ in range(11):
        await trio.sleep(60)
        with bugs.contained():
            down(200)
    first, second = take_bugs(world)
    assert '{}["planted"]' in first["traceback"][-200:]
    assert second["repeats"] == 9


ODD = ["", "<html>", "null", "7", '"text"', "[]", "[7]", "[null]", "{}", "[" * 5000]


def each_part_replaced(value, odd):
    yield odd
    if isinstance(value, dict):
        for key in value:
            yield from (value | {key: each} for each in each_part_replaced(value[key], odd))
    elif isinstance(value, list) and value:
        yield from ([each, *value[1:]] for each in each_part_replaced(value[0], odd))


@pytest.mark.parametrize("server", [to_nomad, to_prometheus])
async def test_an_odd_reply_is_no_bug_of_ours(world, server):
    world.metrics["load"] = lambda: 2 + trio.current_time() // 10 % 2
    world.nomad.register("web", policy("load", cooldown="1s"))
    world.pause("file/other")
    await world.start()
    for text in ODD:
        heal = world.wire.inject(answer(200, text), server)
        await trio.sleep(20)
        heal()
        await trio.sleep(20)
    assert take_bugs(world) == []


@pytest.mark.parametrize("odd", [None, "text", 7.5, 10**400, [7], {"a": 7}], ids=type)
@pytest.mark.parametrize(
    "path", ["/scale", "/web", "/query_range", "/policies", "/policy/", "/var"]
)
async def test_nor_is_a_reply_with_an_odd_part(world, path, odd):
    world.metrics["load"] = lambda: 2 + trio.current_time() // 10 % 2
    world.nomad.scale(world.nomad.register("web", policy("load", cooldown="1s")), 2)
    world.pause("file/other")
    variants = {}

    async def spoil(request, proceed):
        reply = await proceed(request)
        if reply.status_code != 200:
            return reply
        data = json.loads(await reply.aread())
        left = variants.setdefault(request.path, each_part_replaced(data, odd))
        return await answer(200, json.dumps(next(left, data)))(request, proceed)

    world.wire.inject(spoil, lambda request: request.method != "PUT" and path in request.path)
    await world.start()
    await trio.sleep(300)
    assert take_bugs(world) == []
    assert variants
