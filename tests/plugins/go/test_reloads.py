"""The agent with real Go plugins, on the real clock, against the simulated Nomad."""

import shutil

import pytest
import trio

from autoscaler.plugins.go import launch, process
from tests.support.go_plugins import is_alive
from tests.support.waiting import until
from tests.support.world import World


def scaling(query="2 1", target="", timeouts='status = "60s"'):
    return f"""
scaling "web" {{
  enabled = true
  max     = 20
  policy {{
    evaluation_interval = "1s"
    cooldown            = "1ms"
    timeouts {{\n{timeouts}\n query = "60s"\n strategy = "60s"\n}}
    check "c" {{
      source = "apm"
      query  = "{query}"
      strategy "strategy" {{}}
    }}
    target "target" {{\n name = "web"\n{target}\n}}
  }}
}}"""


@pytest.fixture
def config(plugin_dir, controls):
    def config(args="", keys="", rest=""):
        blocks = (
            f'{kind} "{kind}" {{\n driver = "test-{kind}"\n'
            f' args = ["{controls.directory}", "{kind}"{args * (kind == "target")}]\n'
            f' config = {{\n kind = "{kind}"\n{keys * (kind == "target")}\n}}\n}}\n'
            for kind in ("apm", "strategy", "target")
        )
        return f'plugin_dir = "{plugin_dir}"\n{"".join(blocks)}{rest}'

    return config


@pytest.fixture
async def live(nursery, tmp_path, controls):
    (tmp_path / "agent").mkdir()
    live = World(nursery, tmp_path / "agent")
    live.policy_file("web", scaling())
    yield live
    assert not live.logged("internal error")


def targets(controls):
    return [call["pid"] for call in controls.calls("start") if call["request"][0] == "target"]


def configs(controls):
    return [keys for keys in controls.requests("SetConfig") if keys["kind"] == "target"]


async def test_three_plugins_scale_and_end_with_the_agent(live, config, controls):
    await live.start(config())
    (line,) = await until(lambda: live.logged("scaled up"))
    await live.stop()

    assert (line["to"], line["reason"], controls.count("web")) == (3, "the sum", 3)
    assert controls.requests("Scale")[0]["action"]["Meta"]["by"] == "sum"
    assert not any(map(is_alive, controls.pids()))
    assert live.complaints() == []


async def test_nomads_settings_are_inherited_and_no_secret_is_logged(
    live, config, controls, tmp_path
):
    (tmp_path / "token").write_text("from-the-file\n")
    nomad = (
        f'nomad {{\n token_file = "{tmp_path}/token"\n region = "eu"\n namespace = ["a", "b"]\n}}'
    )
    live.policy_file("web", scaling(target='api_key = "a-policys-own-secret-key"'))
    controls.set(SetConfig="talk", Status="talk")
    await live.start(
        config(keys='nomad_region = "us"\n hcloud_token = "hetzner-secret"', rest=nomad)
    )
    await until(lambda: live.logged("api_key:") and live.logged("hcloud_token:"))

    assert configs(controls)[0] == {
        "kind": "target",
        "hcloud_token": "hetzner-secret",
        "nomad_address": "http://127.0.0.1:4646",
        "nomad_block-query-wait-time": "5m",
        "nomad_namespace": "*",
        "nomad_region": "us",
        "nomad_token": "from-the-file",
    }
    for secret in ("from-the-file", "hetzner-secret", "own-secret"):
        assert secret not in "".join(live.lines)

    live.configure(config(keys="nomad_config_inherit = false", rest=nomad))
    await live.agent.reload()
    await until(lambda: configs(controls)[1:])
    assert configs(controls)[1] == {"kind": "target", "nomad_config_inherit": "false"}


async def test_a_reload_keeps_an_unchanged_plugin_and_its_scale_call(live, config, controls):
    controls.set(Scale="hang")
    await live.start(config())
    await until(lambda: controls.calls("Scale"))
    assert (await live.agent.reload()).applied
    await until(lambda: len(configs(controls)) == 2)
    controls.set(Scale="")
    await until(lambda: live.logged("scaled up"))

    assert (len(controls.pids()), len(controls.calls("Scale"))) == (3, 1)


@pytest.mark.parametrize("change", ["args", "config", "binary"])
async def test_a_changed_plugin_is_replaced_and_the_old_one_finishes_its_scale_call(
    live, config, controls, plugin_dir, change
):
    controls.set(Scale="hang")
    await live.start(config())
    await until(lambda: controls.calls("Scale"))
    if change == "binary":
        shutil.move(
            shutil.copy(plugin_dir / "test-apm", plugin_dir / "new"), plugin_dir / "test-target"
        )
    else:
        live.configure(config(args=', "-v"') if change == "args" else config(keys='zone = "b"'))
    assert (await live.agent.reload()).applied
    old, new = await until(lambda: targets(controls)[1:] and targets(controls))
    await until(lambda: controls.calls("Status")[-1]["pid"] == new)
    assert is_alive(old)

    controls.set(Scale="")
    await until(lambda: live.logged("scaled up") and not is_alive(old))
    assert (len(controls.pids()), len(controls.calls("Scale"))) == (4, 1)


async def test_an_edit_of_the_target_block_starts_no_second_scale_call(live, config, controls):
    controls.set(Scale="hang")
    await live.start(config())
    await until(lambda: controls.calls("Scale"))
    live.policy_file("web", scaling(target='image = "newer"'))
    await live.agent.reload()
    await until(lambda: sum("image" in each for each in controls.requests("Status")) >= 3)
    assert len(controls.calls("Scale")) == 1


async def test_a_refused_reload_touches_no_plugin_and_a_removed_one_ends(live, config, controls):
    await live.start(config())
    await until(lambda: live.logged("scaled up"))
    live.configure(config(keys='zone = "b"', rest='target "x" { driver = "tset-target" }'))
    refused = await live.agent.reload()
    assert "there is no executable" in refused.errors[0]
    assert (len(controls.pids()), len(configs(controls))) == (3, 1)
    assert all(map(is_alive, controls.pids()))

    live.configure("")
    await live.agent.reload()
    await until(lambda: not any(map(is_alive, controls.pids())))


@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.parametrize(
    ("method", "fault"),
    [
        ("Status", "hang"),
        ("Status", "panic"),
        ("Status", "flood"),
        ("Scale", "no-op"),
        ("SetConfig", "hang"),
        ("start", "hang"),
        ("start", "no handshake"),
    ],
)
async def test_a_reload_applies_during_a_fault_and_the_policy_recovers(
    live, config, controls, method, fault, changed, monkeypatch
):
    # So that a reload that waited for the plugin would never end.
    monkeypatch.setattr(process, "SET_UP_WITHIN", 86_400)
    monkeypatch.setattr(launch, "START_WITHIN", 86_400)
    controls.set(**{method: fault})
    await live.start(config())
    await until(lambda: controls.calls(method))
    live.policy_file("web", scaling("5"))
    live.configure(config(keys='zone = "b"' * changed))

    with trio.fail_after(90):
        assert (await live.agent.reload()).applied
    assert live.logged("policy updated")
    controls.set(**{method: ""})
    await until(lambda: controls.count("web") == 5)


async def test_a_plugin_that_hangs_when_configured_again_serves_until_it_is_replaced(
    live, config, controls, monkeypatch
):
    await live.start(config())
    await until(lambda: live.logged("scaled up"))
    monkeypatch.setattr(process, "SET_UP_WITHIN", 0.2)
    controls.set(SetConfig="hang")
    await live.agent.reload()
    lines = await until(lambda: live.complaints("restarting a plugin"))
    monkeypatch.undo()
    controls.set(SetConfig="", web=9)

    assert lines[0]["error"] == "SetConfig did not return in 0.2s"
    await until(lambda: controls.count("web") == 3)
    assert live.metric("plugin.restart_count") >= 1


async def test_a_stop_during_a_hung_scale_call_ends_the_plugin(live, config, controls):
    controls.set(Scale="hang")
    await live.start(config())
    await until(lambda: controls.calls("Scale"))
    await live.stop()
    assert not any(map(is_alive, controls.pids()))
    assert live.complaints("stopped before a scale call returned")


async def test_a_binary_runs_in_place_of_the_built_in_driver_of_its_name(
    live, controls, plugin_dir
):
    script = plugin_dir / "pass-through"
    script.write_text("#!/bin/sh\necho mine")
    script.chmod(0o700)
    await live.start(f'plugin_dir = "{plugin_dir}"')
    await until(lambda: live.complaints("no handshake: 'mine'"))
    assert live.complaints("and not the built-in driver")
