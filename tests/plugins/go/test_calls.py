"""Real Go plugins, called through the adapters."""

import json
import os
import random

import pytest
import trio
from structlog.testing import capture_logs

from autoscaler.config.origins import Binary
from autoscaler.events.metrics.store import Metrics
from autoscaler.plugins.go import launch, output, process
from autoscaler.plugins.go.adapters import BinarySource, BinaryStrategy, BinaryTarget
from autoscaler.plugins.go.keeper import Keeper
from autoscaler.plugins.go.launch import Spec
from autoscaler.runtime.events import subscribed
from autoscaler.sdk import (
    Action,
    Direction,
    Event,
    NotReady,
    PluginError,
    Point,
    Query,
    Refused,
    Skipped,
    Status,
    StrategyInput,
)
from autoscaler.tasks import fence
from tests.support.go_plugins import is_alive
from tests.support.waiting import until

WEB, API = {"name": "web"}, {"name": "api"}
CALLS = {
    "apm": ("Query", lambda plugin: plugin.query(Query(text="1", start=0, end=1))),
    "strategy": ("Run", lambda plugin: plugin.run(given())),
    "target": ("Status", lambda plugin: plugin.status(WEB)),
}
each_kind = pytest.mark.parametrize("kind", CALLS)


def given(**details):
    defaults = {"config": {}, "points": (), "desired": 4, "running": 4}
    return StrategyInput(**defaults | details)


def action(count=3, **details):
    basis = Status(desired=0, running=0)
    return Action(count=count, direction=Direction.UP, reason="why", basis=basis, **details)


@pytest.fixture
def logs():
    with capture_logs() as lines:
        yield lines


@pytest.fixture
def events():
    return []


@pytest.fixture
async def start(nursery, plugin_dir, controls, logs, events, monkeypatch):
    monkeypatch.setattr(process, "SOUND_AFTER", 0)

    def start(kind, path=None, driver=None):
        keeper = Keeper(
            Spec(
                kind=kind,
                name="mine",
                driver=driver or f"test-{kind}",
                binary=Binary(str(path or plugin_dir / f"test-{kind}")),
                args=(str(controls.directory), "two words; $(true)"),
                config={"region": "é"},
                env=dict(os.environ),
            )
        )
        with subscribed([events.append]):
            nursery.start_soon(keeper.run, Metrics(lambda: 0), random.Random(0))
        adapters = {"apm": BinarySource, "strategy": BinaryStrategy}
        return adapters[kind](keeper) if kind in adapters else BinaryTarget(keeper, {})

    return start


def restarts(events):
    return [each for each in events if each.message == "restarting a plugin"]


def logged(logs, event):
    return [line for line in logs if line["event"] == event]


async def give_up(call):
    with trio.move_on_after(0.05) as scope:
        await call
    assert scope.cancelled_caught


async def test_a_source_gets_its_args_config_query_and_range(start, controls):
    (series,) = await start("apm").query(Query(text="1.5 -2", start=1000.25, end=1060.5))

    assert series.points == (Point(1000.25, 1.5), Point(1001.25, -2))
    assert controls.requests("start") == [["two words; $(true)"]]
    assert controls.requests("SetConfig") == [{"region": "é"}]
    assert controls.requests("Query") == [{"query": "1.5 -2", "from": 1000250, "to": 1060500}]


async def test_a_strategy_gets_the_check_and_the_running_count(start, controls):
    strategy = start("strategy")
    named = {"strategy": "sum", "check": "c", "source": "s", "query": "q", "window": 90.0}
    points = (Point(1, 2), Point(2, 3))

    up = await strategy.run(given(config={"spare": "1"}, points=points, desired=9, **named))
    down, none = [await strategy.run(given(config={"spare": spare})) for spare in "14"]

    assert (up.direction, up.count, up.reason, up.meta) == ("up", 6, "the sum", {"by": "sum"})
    assert (down.direction, down.count, none.direction) == ("down", 1, "none")
    request = controls.requests("Run")[0]
    check = request["check"]
    assert (check["Name"], check["Source"], check["Query"]) == ("c", "s", "q")
    assert (check["QueryWindow"], check["Strategy"]["Name"], request["count"]) == (9e10, "sum", 4)


@pytest.mark.parametrize(
    ("config", "desired", "running", "expected"),
    [
        ({"step": "-1"}, 10, 2, ("down", 9)),
        ({"step": "-1"}, 4, 6, ("down", 3)),
        ({"step": "1"}, 4, 6, ("up", 5)),
        ({"spare": "1"}, 10, 2, ("down", 1)),
    ],
)
async def test_a_strategy_steps_from_the_desired_count(start, config, desired, running, expected):
    found = await start("strategy").run(given(config=config, desired=desired, running=running))
    assert (found.direction, found.count) == expected


async def test_a_target_scales_and_reports_its_count_and_last_event(start, controls):
    target = start("target")
    before = await target.status(WEB)
    assert await target.scale(action(meta={"nomad_policy_id": "p"}), WEB) is None
    controls.set(event=1_800_000_000_500_000_000)

    assert before == Status(desired=0, running=0)
    assert await target.status(WEB) == Status(
        desired=3, running=3, last_event=Event(time=1_800_000_000.5)
    )
    (request,) = controls.requests("Scale")
    sent = {"Count": 3, "Reason": "why", "Direction": 1, "Meta": {"nomad_policy_id": "p"}}
    assert sent.items() <= request["action"].items()


async def test_a_dry_run_is_sent_as_a_count_of_minus_one(start, controls):
    await start("target").scale(action(dry_run=True), WEB)
    sent = controls.requests("Scale")[0]["action"]
    assert (sent["Count"], sent["Direction"], controls.count("web")) == (-1, 0, 0)


async def test_a_no_op_is_skipped_and_an_error_is_unknown(start, controls):
    target = start("target")
    controls.set(Scale="no-op")
    skipped = await target.scale(action(), WEB)
    controls.set(Scale="error")
    with pytest.raises(PluginError, match=r"^the cloud said no$") as failure:
        await target.scale(action(), WEB)

    assert isinstance(skipped, Skipped)
    assert "nothing to remove" in skipped.reason
    assert not isinstance(failure.value, Refused)
    assert len(controls.pids()) == 1


async def test_a_target_that_is_not_ready_has_no_count(start, controls):
    controls.set(Status="not-ready")
    with pytest.raises(NotReady):
        await start("target").status(WEB)


async def test_a_targets_name_holds_none_of_its_secrets(start):
    identify = start("target").identify
    assert identify({"node_class": "big", "token": "s3"}) == "test-target/node_class=big"
    assert identify(WEB) == identify(WEB | {"dry-run": "true", "node_purge": "1"}) != identify(API)
    assert "web" not in identify(WEB)


@each_kind
async def test_a_plugin_that_keeps_timing_out_is_replaced(kind, start, controls, events):
    plugin, (method, call) = start(kind), CALLS[kind]
    await call(plugin)
    controls.set(**{method: "hang"})
    for _ in range(3):
        await give_up(call(plugin))
    await until(lambda: not is_alive(controls.pids()[0]))
    controls.set(**{method: ""})
    await call(plugin)

    assert [each["pid"] for each in controls.calls("SetConfig")] == controls.pids()
    assert restarts(events)[0].cause == "3 calls in a row timed out"


async def test_one_policys_timeouts_cost_another_no_answer(start, controls, monkeypatch):
    target = start("target")
    await target.status(WEB)
    controls.set(Status="hang")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(target.status, API)
        await until(lambda: API in controls.requests("Status"))
        monkeypatch.setattr(process, "SOUND_AFTER", 3600)
        for _ in range(5):
            await give_up(target.status(WEB))
        assert not (await target.keeper.process()).cause

        monkeypatch.setattr(process, "SOUND_AFTER", 0)
        await give_up(target.status(WEB))
        await until(lambda: len(controls.calls("SetConfig")) == 2)
        assert is_alive(controls.pids()[0])
        controls.set(Status="")
    await until(lambda: not is_alive(controls.pids()[0]))


async def test_calls_that_hang_together_or_between_answers_cause_no_restart(start, controls):
    target = start("target")
    for _ in range(3):
        await target.status(WEB)
        controls.set(Status="hang")
        async with trio.open_nursery() as nursery:
            nursery.cancel_scope.relative_deadline = 0.2
            for _ in range(5):
                nursery.start_soon(target.status, WEB)
        controls.set(Status="")
    await target.status(WEB)
    assert len(controls.pids()) == 1


@each_kind
async def test_a_crash_fails_the_call_and_the_plugin_is_configured_again(
    kind, start, controls, events
):
    plugin, (method, call) = start(kind), CALLS[kind]
    controls.set(**{method: "panic"})
    with pytest.raises(PluginError, match="the plugin has ended"):
        await call(plugin)
    controls.set(**{method: ""})
    (restart,) = await until(lambda: restarts(events))
    await call(plugin)

    assert restart.cause == "it exited with status 2: panic: out of cheese"
    assert len({each["pid"] for each in controls.calls("SetConfig")}) == 2


async def test_a_scale_that_is_given_up_is_stopped_with_its_process(start, controls):
    target = start("target")
    controls.set(Scale="hang")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(target.scale, action(), WEB)
        await until(lambda: controls.calls("Scale"))
        nursery.cancel_scope.cancel()
    await until(lambda: not is_alive(controls.pids()[0]))
    controls.set(Scale="")

    assert (await target.status(WEB)).desired == 0
    assert controls.calls("exit") == []


async def test_giving_up_one_scale_cuts_no_other_short_and_starts_none_beside_it(
    start, controls, nursery
):
    target = start("target")
    controls.set(Scale="hang")
    nursery.start_soon(target.scale, action(5), API)
    async with trio.open_nursery() as first:
        first.start_soon(target.scale, action(), WEB)
        await until(lambda: len(controls.calls("Scale")) == 2)
        first.cancel_scope.cancel()

    await target.status(WEB)
    with pytest.raises(Refused, match="still at a scale call"):
        await target.scale(action(7), WEB)
    controls.set(Scale="")
    await until(lambda: target.given_up[target.identify(WEB)].ended)
    await target.scale(action(7), WEB)

    assert (controls.count("api"), controls.count("web")) == (5, 7)


async def test_when_the_lease_ends_a_scale_is_stopped_and_none_is_sent(start, controls, nursery):
    target, lease = start("target"), [True]

    async def other():
        with pytest.raises(PluginError):
            await target.scale(action(5), API)

    controls.set(Scale="hang")
    nursery.start_soon(other)
    with fence.fenced(lambda: bool(lease)):
        async with trio.open_nursery() as first:
            first.start_soon(target.scale, action(), WEB)
            await until(lambda: len(controls.calls("Scale")) == 2)
            lease.clear()
            first.cancel_scope.cancel()
        await until(lambda: not is_alive(controls.pids()[0]))
        with pytest.raises(Refused, match="lease"):
            await target.scale(action(), {"name": "third"})
    assert len(controls.calls("Scale")) == 2


async def test_its_logs_and_prints_join_ours(start, controls, logs):
    controls.set(Status="talk")
    await start("target").status(WEB)
    (warning,) = await until(lambda: logged(logs, "a warning"))
    (printed,) = await until(lambda: logged(logs, "a print"))

    assert (warning["log_level"], warning["plugin"], warning["event_"]) == ("warning", "mine", 7)
    assert (warning["request"], printed["log_level"]) == ("map[name:web]", "info")


@each_kind
async def test_a_flood_of_output_blocks_no_call_and_is_cut_down(
    kind, start, controls, logs, monkeypatch
):
    monkeypatch.setattr(output, "PERIOD", 3600)
    plugin, (method, call) = start(kind), CALLS[kind]
    controls.set(**{method: "flood"})
    await call(plugin)

    floods = [line for line in logs if line["event"].startswith("flood")]
    assert len(floods) == output.LINES_PER_PERIOD
    assert len([line for line in logs if "writes too much" in line["event"]]) == 1
    assert len(controls.pids()) == 1


@pytest.mark.parametrize(
    ("orders", "cause"),
    [
        ({"start": "Usage: plugin [flags]"}, "no handshake: 'Usage: plugin"),
        ({"start": "1|2|unix|/x|grpc|"}, r"version 1\|2"),
        ({"start": "1|1|unix|/x"}, "does not speak gRPC"),
        ({"start": "1|1|unix|/x|grpc|MIIC"}, "TLS"),
        ({"start": "1|1|tcp|plugin.invalid:80|grpc|"}, "neither a socket nor loopback"),
        ({"start": "1|1|unix|/nonexistent|grpc|"}, "PluginInfo failed: .*does not listen"),
        ({"SetConfig": "error"}, "SetConfig failed: the cloud said no"),
        ({"SetConfig": "panic"}, "exited with status 2: panic: out of cheese"),
    ],
)
async def test_a_failed_start_says_why_and_is_tried_again(start, controls, orders, cause):
    controls.set(**orders)
    target = start("target")
    with pytest.raises(Refused, match=f'plugin "mine" cannot start: .*{cause}'):
        await target.status(WEB)
    assert not is_alive(controls.pids()[0])

    controls.set(**dict.fromkeys(orders, ""))
    await until(lambda: not target.keeper._cannot_start)
    assert (await target.status(WEB)).desired == 0


async def test_a_plugin_that_stays_silent_is_given_up(start, controls, monkeypatch):
    monkeypatch.setattr(launch, "START_WITHIN", 0.1)
    controls.set(start="hang")
    with pytest.raises(Refused, match=r"no handshake in 0\.1s"):
        await start("target").status(WEB)


async def test_a_binary_of_another_kind_or_name_is_refused(start, plugin_dir):
    with pytest.raises(Refused, match='is the apm "test-apm", not target "test-target"'):
        await start("target", plugin_dir / "test-apm").status(WEB)
    with pytest.raises(Refused, match='not target "renamed"'):
        await start("target", driver="renamed").status(WEB)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\x7fELF for another machine", "cannot run .*: Exec format error"),
        (
            "#!/bin/sh\necho 'libfoo.so: not found' >&2; exit 127",
            "status 127: libfoo.so: not found",
        ),
    ],
)
async def test_a_binary_that_cannot_run_says_why(start, tmp_path, text, cause):
    (path := tmp_path / "broken").write_text(text)
    path.chmod(0o700)
    with pytest.raises(Refused, match=cause):
        await start("target", path).status(WEB)


async def test_a_retired_plugin_shuts_down_and_takes_its_children_along(start, controls):
    controls.set(Status="spawn")
    target = start("target")
    await target.status(WEB)
    (child,) = controls.requests("spawned")
    assert is_alive(child)

    target.keeper.retire()
    await until(lambda: not (is_alive(child) or is_alive(controls.pids()[0])))
    with pytest.raises(Refused, match="replaced"):
        await target.status(WEB)


@pytest.mark.parametrize(
    ("line", "parsed"),
    [
        (json.dumps({"@level": "trace", "@message": "m", "a": [1]}), ("debug", "m", {"a": "[1]"})),
        (json.dumps({"@level": "error", "@message": "m", "a b": 1}), ("error", "m", {})),
        ("[WARN] careful", ("warning", "careful", {})),
        ("panic: oh", ("error", "panic: oh", {})),
        ("{not json", ("debug", "{not json", {})),
    ],
)
def test_a_line_of_output_gets_its_level(line, parsed):
    assert output.parse(line) == parsed
