"""Each thing that happens is one event, and all that people see follows from it."""

import re

import pytest
import trio
from attrs import evolve

from autoscaler.runtime import events
from tests.sim import pools
from tests.support.manual import ROOT
from tests.support.wire import answer, cut
from tests.support.world import is_write, policy


@pytest.fixture
def subscribers(world, monkeypatch):
    given, host = [], world.host
    monkeypatch.setattr(world, "host", lambda **keys: evolve(host(**keys), subscribers=given))
    world.metrics["load"] = 3
    world.nomad.register("web", policy("load"))
    return given


async def one_tick(world, subscribers):
    subscribers.append((seen := []).append)
    await world.start('log_level = "debug"')
    await trio.sleep(10)
    return seen


async def test_a_scaling_is_one_event_that_the_log_history_and_metrics_all_show(world, subscribers):
    seen = await one_tick(world, subscribers)
    assert [each.name for each in seen] == ["policy.started", "policy.decided", "scale.done"]
    assert (seen[-1].action.basis.desired, seen[-1].action.count) == (1, 3)
    logged = world.logged("@event", levels=("debug", "info"))
    assert [line["@event"] for line in logged] == [each.name for each in seen]
    assert [each["kind"] for each in (await world.shown("web"))["history"]] == ["scaled"]
    assert world.metric("scale.invoke.success_count") == 1


@pytest.mark.parametrize(
    ("fault", "name"), [(answer(403), "scale.refused"), (cut, "scale.unknown")]
)
async def test_a_failed_write_is_one_event(world, subscribers, fault, name):
    world.wire.inject(fault, is_write)
    seen = await one_tick(world, subscribers)
    assert [each.name for each in seen[2:]] == [name]
    assert [line["@event"] for line in world.complaints()] == [name]
    assert [each["kind"] for each in (await world.shown("web"))["history"]] == ["failed"]
    assert world.metric("scale.invoke.error_count") == 1


async def test_a_subscriber_that_raises_harms_neither_scaling_nor_the_others(world, subscribers):
    subscribers.append(lambda event: 1 / 0)
    seen = await one_tick(world, subscribers)
    assert seen[-1].name == "scale.done"
    assert [line["@event"] for line in world.complaints()] == ["agent.bug"]
    world.lines.clear()


async def test_a_refused_reload_is_an_event(world, subscribers):
    seen = await one_tick(world, subscribers)
    world.configure("log_level = [")
    await world.agent.reload()
    assert [each.name for each in seen if each.name.startswith("reload")] == ["reload.refused"]


async def test_every_plugin_has_a_time_until_it_was_ready(world):
    await world.start()
    await trio.sleep(1)
    assert (
        world.metric("plugin.manager.access_ms", plugin_name="prometheus", plugin_type="apm") == 1
    )


def test_a_scale_in_is_a_series_of_events():
    story = pools.Story(pools.policy(), pools.pool(2, 1))
    steps = [each for each in story.events if isinstance(each, events.DrainAdvanced)]
    assert [each.name for each in steps] == ["drain.began", "drain.terminated"]
    assert len({(each.node, each.instance) for each in steps}) == 1


def test_the_manual_lists_every_name():
    kinds = (each for each in vars(events).values() if isinstance(each, type))
    names = {each.NAME for each in kinds if hasattr(each, "NAME")} | {"agent.bug"}
    names |= {f"drain.{stage}" for stage in events.DrainStage}
    names |= {"scale.refused", "scale.unknown", "scale.overwrote"}
    unlogged = {"alert.fired", "alert.resolved", "scale.unblocked", "policy_file.broke"}
    section = (
        (ROOT / "docs/configuration.md")
        .read_text()
        .partition("### Event names")[2]
        .partition("\n#")[0]
    )
    assert set(re.findall(r"`([a-z_]+\.[a-z_]+)`", section)) == names - unlogged
