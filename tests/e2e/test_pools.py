"""The installed command, real Nomad with several clients, and the real SDKs.

The clouds are fakes of their APIs, whose instances are those clients.
"""

import contextlib
import json
from functools import partial

import pytest

from tests.e2e.processes import eventually, program
from tests.e2e.servers import jobspec
from tests.support.fake_aws import FakeAws
from tests.support.fake_azure import FakeAzure
from tests.support.fake_example_cloud import FakeExampleCloud, FakeScriptedCloud
from tests.support.fake_gce import FakeGce
from tests.support.fake_ibm import FakeIbm

# As docs/node-groups.md gives it.
LEAST_RIGHTS = """
node { policy = "write" }
namespace "*" { capabilities = ["list-jobs", "read-job"] }
"""
POOL = {"node_class": "workers", "node_cpu": 4000, "node_memory": 4000, "node_purge": True}
# Once its reads are used up, a scale-in on Azure takes a step a minute.
A_FEW_RATIONED_STEPS = 200


def batch(name, count, until):
    """Each allocation fills a node, and ends when the file appears."""
    wait = json.dumps(["-c", f"until [ -e {until} ]; do sleep 0.2; done"])
    return (
        jobspec(name, count=count, batch=True)
        .replace("memory = 32", "memory = 2100")
        .replace("/bin/sleep", "/bin/sh")
        .replace('["900"]', wait)
    )


def configure(agent, driver, cloud, check, pool=POOL):
    target = cloud.policy_config() | pool
    policy = {
        "evaluation_interval": "1s",
        "cooldown": "1s",
        "check": {"c": check},
        "target": {driver: target},
    }
    scaling = {"workers": {"enabled": True, "min": 0, "max": 5, "policy": policy}}
    (agent.directory / "policies").mkdir(exist_ok=True)
    (agent.directory / "policies/workers.json").write_text(json.dumps({"scaling": scaling}))
    config = {
        "policy": {"dir": "policies", "source": {"nomad": {"enabled": False}}},
        "target": {driver: {"driver": driver, "config": cloud.agent_config()}},
    }
    (agent.directory / "agent.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("driver", "fake"),
    [
        ("aws-asg", FakeAws),
        ("gce-mig", FakeGce),
        ("azure-vmss", FakeAzure),
        pytest.param("azure-vmss", partial(FakeAzure, flexible=True), id="azure-flexible"),
        ("ibmcloud-ig", FakeIbm),
        ("example-cloud", FakeExampleCloud),
        ("exec", FakeScriptedCloud),
    ],
)
def test_blocked_work_brings_nodes_and_a_crash_in_a_drain_ends_in_one_termination(
    agent, start_nomad, tmp_path, driver, fake, request
):
    if driver == "example-cloud":
        request.getfixturevalue("example_plugin")
    elif driver == "exec":
        program("curl")
        program("jq")
    nomad, done = start_nomad(client=False, acls=True), tmp_path / "done"

    def launch(instance, meta):
        nomad.launch_client(instance, node_class="workers", meta=meta)

    def nodes():
        return nomad.call("GET", "/v1/nodes")

    def allocations():
        return sorted(a["ClientStatus"] for a in nomad.call("GET", "/v1/job/render/allocations"))

    with contextlib.closing(fake(on_launch=launch, on_terminate=nomad.stop_client)) as cloud:
        agent.env |= cloud.env() | {
            "NOMAD_ADDR": nomad.address,
            "NOMAD_TOKEN": nomad.token(LEAST_RIGHTS),
        }
        by_demand = {"query": "nodes_needed", "strategy": {"pass-through": {}}}
        configure(agent, driver, cloud, by_demand)
        agent.start("-config=agent.json")
        nomad.run(batch("render", 3, done))
        eventually(lambda: allocations() == ["running"] * 3)
        assert (cloud.size, len(cloud.received("resize"))) == (3, 1)

        # The batch work keeps this drain going for as long as the test likes.
        configure(agent, driver, cloud, {"strategy": {"fixed-value": {"value": 2}}})
        assert agent.request("PUT", "/v1/agent/reload").status_code == 200
        (draining,) = eventually(lambda: [node for node in nodes() if node["Drain"]])
        instance = draining["LastDrain"]["Meta"]["autoscaler.instance"]
        agent.process.popen.kill()
        agent.process.close()
        agent.start("-config=agent.json", "-log-level=debug")
        eventually(lambda: len(agent.logged('"outcome": "steady"')) >= 3)
        assert (cloud.terminations, [n["ID"] for n in nodes() if n["Drain"]]) == (
            [],
            [draining["ID"]],
        )
        gauges = {
            g["Name"]: g["Value"] for g in agent.request("GET", "/v1/metrics").json()["Gauges"]
        }
        assert [
            gauges[f"nomad-autoscaler.pool.{n}"] for n in ("leaving_nodes", "drain_overdue_seconds")
        ] == [1, 0]
        done.touch()
        eventually(lambda: len(nodes()) == 2, timeout=A_FEW_RATIONED_STEPS)
        assert (cloud.terminations, cloud.size) == ([instance], 2)

        configure(agent, driver, cloud, by_demand)
        if driver == "azure-vmss":
            # A tick a second has used up the reads that the agent allows itself there.
            agent.stop()
            agent.start("-config=agent.json")
        else:
            assert agent.request("PUT", "/v1/agent/reload").status_code == 200
        eventually(lambda: nodes() == [], timeout=A_FEW_RATIONED_STEPS)
        assert (len(cloud.terminations), len(set(cloud.terminations))) == (3, 3)
        assert (cloud.size, cloud.culled, allocations()) == (0, [], ["complete"] * 3)
        agent.stop()
    assert [line for line in agent.logged() if line["@level"] == "error"] == []


def test_an_ibm_policy_without_a_pool_grows_and_never_shrinks(agent, start_nomad):
    def want(count):
        check = {"strategy": {"fixed-value": {"value": count}}}
        configure(agent, "ibmcloud-ig", cloud, check, pool={})

    with contextlib.closing(FakeIbm(2)) as cloud:
        agent.env |= {"NOMAD_ADDR": start_nomad(client=False).address}
        want(3)
        agent.start("-config=agent.json")
        eventually(lambda: cloud.size == 3)
        want(1)
        assert agent.request("PUT", "/v1/agent/reload").status_code == 200
        eventually(lambda: agent.logged("the policy has no node filter"))
        agent.stop()
        assert (cloud.size, cloud.culled, cloud.terminations) == (3, [], [])
    assert agent.logged("the group only grows")
    assert [line for line in agent.logged() if line["@level"] == "error"] == []
