"""Two groups on two clouds, with real Nomad clients and the real SDKs. The clouds are fakes."""

import contextlib
import json

import pytest

from tests.e2e.processes import eventually
from tests.e2e.test_pools import LEAST_RIGHTS, POOL, batch
from tests.support.fake_aws import FakeAws
from tests.support.fake_azure import FakeAzure
from tests.support.fake_gce import FakeGce

FAKES = {"aws-asg": FakeAws, "gce-mig": FakeGce, "azure-vmss": FakeAzure}


def scaling(driver, cloud, name, price):
    target = cloud.policy_config() | POOL | {"node_class": name, "node_price": price}
    check = {"query": "nodes_needed", "strategy": {"pass-through": {}}}
    return {
        "enabled": True,
        "max": 5,
        "policy": {"check": {"c": check}, "target": {driver: target}},
    }


@pytest.mark.parametrize(
    ("cheap", "dear"), [("aws-asg", "gce-mig"), ("gce-mig", "aws-asg"), ("azure-vmss", "aws-asg")]
)
def test_work_gets_spot_nodes_and_then_on_demand_ones_when_spot_runs_out(
    agent, start_nomad, tmp_path, cheap, dear
):
    nomad = start_nomad(client=False, acls=True)

    def cloud(driver, name):
        def launch(instance, meta):
            nomad.launch_client(instance, node_class=name, meta=meta)

        return contextlib.closing(FAKES[driver](on_launch=launch, on_terminate=nomad.stop_client))

    with cloud(cheap, "spot") as spot, cloud(dear, "ondemand") as ondemand:
        policies = {
            "spot": scaling(cheap, spot, "spot", 0.06),
            "ondemand": scaling(dear, ondemand, "ondemand", 0.2),
        }
        (agent.directory / "policies").mkdir()
        (agent.directory / "policies/all.json").write_text(json.dumps({"scaling": policies}))
        targets = {
            d: {"driver": d, "config": c.agent_config()}
            for d, c in ((cheap, spot), (dear, ondemand))
        }
        (agent.directory / "agent.json").write_text(json.dumps({"target": targets}))
        rights = {"NOMAD_ADDR": nomad.address, "NOMAD_TOKEN": nomad.token(LEAST_RIGHTS)}
        agent.env |= spot.env() | ondemand.env() | rights
        agent.start("-config=agent.json", "-policy-dir=policies", "-policy-source-disable-nomad")

        spot.set_quota(1)
        nomad.run(batch("first", 1, tmp_path / "done"))
        eventually(lambda: nomad.group("first")["Running"] == 1)
        assert (spot.size, ondemand.received("resize")) == (1, [])

        nomad.run(batch("second", 1, tmp_path / "done"))
        eventually(lambda: nomad.group("second")["Running"] == 1, timeout=180)
        # The others list what they failed to launch, and so it can be withdrawn by name.
        eventually(lambda: spot.size == (2 if cheap == "aws-asg" else 1))
        assert (ondemand.size, spot.culled, nomad.group("first")["Running"]) == (1, [], 1)
        assert not agent.logged("internal error")
