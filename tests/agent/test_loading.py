"""A load runs in a thread, beside the config in use, and may be rejected or abandoned."""

import gc
import types

import pytest

from autoscaler.agent.loading import Inputs, Loaded, Rejected, load
from autoscaler.agent.plugin_builder import PluginState
from autoscaler.net.connection_pools import Pools
from autoscaler.nodes.state import NodeGroupsState

BLOCKS = """
apm "prometheus" {
  driver = "prometheus"
  config = { address = "http://127.0.0.1:1", "header_X-Scope-OrgID" = "NAME" }
}
apm "datadog" {
  driver = "datadog"
  config = { endpoint = "http://127.0.0.1:1", dd_api_key = "NAME", dd_app_key = "dummy" }
}
target "NAME" { driver = "nomad-target" }
target "script" {
  driver = "exec"
  args   = ["NAME"]
  config = { command = "/bin/true", instance_attribute = "id" }
}
"""
UNBUILDABLE = """
target "missing" {
  driver = "exec"
  config = { command = "/no/such/program", instance_attribute = "id" }
}
"""


@pytest.fixture
def shared():
    return PluginState(Pools(), NodeGroupsState("test"), lambda token: None)


@pytest.fixture
def load_as(world, shared, tmp_path):
    def load_as(name, more=""):
        (path := tmp_path / "loaded.hcl").write_text(BLOCKS.replace("NAME", name) + more)
        return load(Inputs(paths=[str(path)]), shared, world.host())

    return load_as


def all_that_is_reachable(root):
    """Each object, with those that it refers to. Holding them keeps their IDs from reuse."""
    found, waiting = {}, [root]
    while waiting:
        each = waiting.pop()
        if id(each) not in found and not (callable(each) or isinstance(each, types.ModuleType)):
            found[id(each)] = each, gc.get_referents(each)
            waiting += found[id(each)][1]
    return found


@pytest.mark.parametrize(("more", "outcome"), [("", Loaded), (UNBUILDABLE, Rejected)])
async def test_a_load_changes_nothing_that_is_shared(shared, load_as, more, outcome):
    shared.driver_state = load_as("first").driver_state
    before = all_that_is_reachable(shared)

    assert isinstance(load_as("second", more), outcome)

    after = all_that_is_reachable(shared)
    assert after.keys() == before.keys()
    for key, (_, referents) in before.items():
        assert list(map(id, after[key][1])) == list(map(id, referents))


async def test_what_a_source_has_seen_outlives_a_rejected_config_but_not_a_new_tenant(
    shared, load_as
):
    def cache_after_reload(name):
        loaded = load_as(name)
        shared.driver_state = loaded.driver_state
        return loaded.plugins.sources["prometheus"]._known

    first = cache_after_reload("first")
    assert isinstance(load_as("second", UNBUILDABLE), Rejected)
    assert cache_after_reload("first") is first
    assert cache_after_reload("second") is not first
