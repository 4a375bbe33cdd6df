"""Plugins that are found through a package's entry points."""

import json
import sys
import textwrap

import pytest
import trio

from autoscaler.agent.signals import Signals
from autoscaler.cli import main
from autoscaler.config.validate import validate
from autoscaler.plugins.registry import BUILT_IN
from tests.support.world import check, policy

CODE = """
import trio
from autoscaler.sdk import *

class Source:
    KEYS = ("value",)
    def __init__(self, config):
        self.value = float(config["value"])
    async def query(self, query):
        return [Series(points=(Point(query.end, self.value),))]

class Three:
    POLICY_KEYS = ("spare",)
    def __init__(self, config): pass
    async def run(self, given):
        return Proposal(direction=Direction.UP, count=3, reason=f"{given.check}: {given.points}")

class Settling:
    def __init__(self, config): pass
    def identify(self, config): return "settling"
    async def status(self, config): raise NotReady("still at it")
    async def scale(self, action, config): pass

class Cloud:
    GROUP_KEYS = ("pool_name",)
    def __init__(self, config): pass
"""
ENTRY_POINTS = """
[autoscaler.sources]
mine = mine:Source
prometheus = mine:Source
absent = mine:Absent
[autoscaler.strategies]
three = mine:Three
[autoscaler.targets]
settling = mine:Settling
[autoscaler.clouds]
cloud = mine:Cloud
"""


@pytest.fixture(autouse=True)
def install(tmp_path_factory, monkeypatch):
    site = tmp_path_factory.mktemp("site")
    (site / "mine.py").write_text(CODE)

    def install(name, entry_points):
        (info := site / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(entry_points)

    install("mine", ENTRY_POINTS)
    monkeypatch.syspath_prepend(site)
    yield install
    sys.modules.pop("mine", None)


def block(kind, driver, **config):
    return f'{kind} "{driver}" {{\n driver = "{driver}"\n config = {json.dumps(config)}\n}}\n'


def scaling(target, keys, strategy='strategy "fixed-value" { value = 1 }'):
    return textwrap.dedent(f"""
        scaling "p" {{
          enabled = true
          max     = 5
          policy {{
            check "c" {{\n{strategy}\n}}
            target "{target}" {{\n{keys}\n}}
          }}
        }}""")


async def test_a_source_scales_a_job_and_a_config_that_it_refuses_changes_nothing(world):
    job = world.nomad.register("web", policy(check("q", source="mine")))
    await world.start(block("apm", "mine", value="4"))
    await trio.sleep(10)
    world.configure(block("apm", "mine", value="four"))
    refused = await world.agent.reload()
    world.nomad.release(job, count=9)
    await trio.sleep(120)

    assert "1.hcl:" in refused.errors[0]
    assert 'apm "mine": ValueError: could not convert' in refused.errors[0]
    assert job.desired == 4


async def test_an_external_strategy_needs_no_query(world):
    job = world.nomad.register("web", {"check": [{"c": [{"strategy": [{"three": [{}]}]}]}]})
    await world.start(block("strategy", "three"))
    await trio.sleep(10)
    assert (job.desired, world.logged("scaled up")[0]["reason"]) == (3, "c: ()")


async def test_a_target_that_is_not_ready_is_no_fault_until_it_stays_so(world):
    world.policy_file("p", scaling("settling", ""))
    await world.start(block("target", "settling"))
    await trio.sleep(290)
    assert (world.complaints(), world.metric("policy.step.error_count")) == ([], 0)
    assert world.now() - world.metric("policy.last_success_seconds") <= 10

    await trio.sleep(300)
    assert [line["@message"] for line in world.complaints()] == ["the target stays not ready"]
    assert world.now() - world.metric("policy.last_success_seconds") > 250


@pytest.mark.parametrize(
    ("config", "error"),
    [
        (block("apm", "absent"), "cannot import mine:Absent of mine 1.0: AttributeError"),
        (block("apm", "myne"), 'is not built in or installed; did you mean "mine"?'),
        (block("strategy", "mine"), "is not built in or installed"),
        (block("target", "cloud"), "lacks INSTANCE_ATTRIBUTE, describe, resize, remove"),
        (block("strategy", "three"), "provided by both mine 1.0 and other 1.0"),
    ],
)
async def test_a_plugin_that_cannot_be_used_is_a_config_error(world, install, config, error):
    install("other", "[autoscaler.strategies]\nthree = mine:Three")
    world.configure(config)
    (problem,) = (await world.new_agent().load()).errors
    assert error in problem.message
    assert problem.place.source.endswith("1.hcl")


def test_validate_knows_the_keys_that_a_plugin_declares(tmp_path):
    config = block("apm", "mine", valeu="1") + block("strategy", "three") + block("target", "cloud")
    (tmp_path / "agent.hcl").write_text(config)
    (tmp_path / "p.hcl").write_text(scaling("cloud", "", 'strategy "three" { spar = 1 }'))
    found = "\n".join(map(str, validate([str(tmp_path)], BUILT_IN).problems))

    for text in ('mean "value"', 'mean "spare"', "pool_name is required", "or node_pool is req"):
        assert text in found


def test_the_plugins_command_lists_every_origin(tmp_path, capsys):
    for name in ("hcloud-server", "threshold"):
        (tmp_path / name).touch(0o700)
    (tmp_path / "agent.hcl").write_text(
        f'plugin_dir = "{tmp_path}"\n' + block("target", "hcloud-server")
    )

    def run(*flags):
        arguments = ["plugins", f"-config={tmp_path}/agent.hcl", *flags]
        assert main.run("autoscaler", arguments, Signals()) == 0
        return capsys.readouterr().out

    found = {(p["kind"], p["driver"], p["origin"]): p for p in json.loads(run("-json"))["plugins"]}
    built_in = {driver for _, driver, origin in found if origin == "built in"}
    assert built_in >= {
        *("nomad-apm", "prometheus", "datadog", "influxdb", "instana"),
        *("adaptive", "fixed-value", "pass-through", "target-value", "threshold"),
        *("nomad-target", "aws-asg", "azure-vmss", "gce-mig", "ibmcloud-ig"),
    }
    assert "dd_api_key" in found["apm", "datadog", "built in"]["config_keys"]
    assert found["apm", "mine", "mine 1.0"]["config_keys"] == ["value"]
    assert {"pool_name", "node_class"} < set(found["target", "cloud", "mine 1.0"]["policy_keys"])
    assert found["target", "hcloud-server", f"{tmp_path}/hcloud-server"]["config_keys"] is None
    assert "runs in its place" in found["strategy", "threshold", "built in"]["problem"]
    assert "has that name" in found["apm", "prometheus", "mine 1.0"]["problem"]
    assert "cannot be used: cannot import mine:Absent" in run()
    assert "hcloud" not in run("-plugin-dir=/nonexistent")
