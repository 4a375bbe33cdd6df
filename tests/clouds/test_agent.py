"""The agent's side of the clouds whose SDKs are extras."""

import json
import sys

import pytest

from autoscaler.agent.loading import Rejected
from autoscaler.clouds.azure import cloud as azure


@pytest.mark.parametrize(
    ("driver", "module", "extra"),
    [
        ("azure-vmss", "azure.identity", "azure"),
        ("azure-vmss", "azure.mgmt.compute", "azure"),
        ("ibmcloud-ig", "ibm_vpc", "ibm"),
    ],
)
async def test_a_missing_extra_gives_the_command_that_installs_it(
    world, monkeypatch, driver, module, extra
):
    for name in list(sys.modules):
        if name.startswith(f"autoscaler.clouds.{extra}"):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, module, None)
    world.configure(f'target "cloud" {{ driver = {json.dumps(driver)} }}')

    rejected = await world.new_agent().load()

    assert isinstance(rejected, Rejected)
    (problem,) = rejected.errors
    assert f"-m pip install 'autoscaler-for-nomad[{extra}]'" in problem.message


async def test_what_a_cloud_keeps_outlives_a_reload(world, monkeypatch):
    given = []
    monkeypatch.setattr(azure, "connect", lambda config, kit: given.append(kit.state.keep([])))
    agent = await world.start('target "cloud" { driver = "azure-vmss" }')
    await agent.reload()
    before, after = given
    assert before is after
