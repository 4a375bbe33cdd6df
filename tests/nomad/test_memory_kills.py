import pytest

from autoscaler.decide.sizing.values import Kill, TaskKey
from autoscaler.net.address import Address, Route
from autoscaler.net.connection_pools import Pools
from autoscaler.net.http import Client
from autoscaler.nomad import memory_kills
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.task_sizes import tasks_of
from tests.support.fake_job_reads import FakeJobReads, a_task, kill


@pytest.mark.parametrize("refusal", [[], [(400, "failed to read filter expression")]])
async def test_kills_are_at_the_limit_of_their_allocation_with_or_without_a_filter(refusal):
    nomad, pools = FakeJobReads(), Pools()
    nomad.scripted = list(refusal)
    kill(nomad.add("web", a_task(memory=100, memory_max=300))[0], 20)
    kill(nomad.add("web", a_task(memory=200, memory_max=-1))[0], 10)
    ended = {"Events": [{"Details": {"oom_killed": "false"}}, {"Details": None}]}
    nomad.add("calm")[0]["TaskStates"] = {"server": ended}
    with nomad.on_loopback() as address:
        client = NomadClient(Client(pools, Route(address=Address.parse(address))))
        found = await memory_kills.read(client, "default")
    await pools.close_idle()
    assert found == {TaskKey("default", "web", "app", "server"): [Kill(10, 200), Kill(20, 300)]}
    assert ["filter" in each.params for each in nomad.requests] == [True, *[False] * len(refusal)]


@pytest.mark.parametrize(
    ("job", "kind", "parent"),
    [
        ("a/b/periodic-1798748705", "batch", "a/b"),
        ("a/dispatch-1798748705-3202a834", "sysbatch", "a"),
        ("a/dispatch-my-prefix-1798748705-3202a834", "batch", "a"),
        ("a/periodic-1798748705", "service", "a/periodic-1798748705"),
        ("a/periodic-clean-up", "batch", "a/periodic-clean-up"),
    ],
)
def test_a_run_counts_as_its_parent(job, kind, parent):
    assert memory_kills.parent_of(job, kind) == parent


@pytest.mark.parametrize(
    ("before", "driver", "counts"),
    [
        (["Started"], "raw_exec", True),
        (["Restart Signaled", "Started"], "raw_exec", True),
        (["Started", "Killing"], "raw_exec", False),
        (["Started", "Restart Signaled"], "raw_exec", False),
        (["Started"], "docker", False),
    ],
)
async def test_an_unexplained_sigkill_counts_only_under_raw_exec(before, driver, counts):
    nomad, pools, task = FakeJobReads(), Pools(), a_task() | {"Driver": driver}
    ended = {"Type": "Terminated", "Details": {"oom_killed": "false", "signal": "9"}}
    events = [*({"Type": each} for each in before), ended]
    nomad.add("web", task)[0]["TaskStates"] = {"server": {"Events": events}}
    with nomad.on_loopback() as address:
        client = NomadClient(Client(pools, Route(address=Address.parse(address))))
        found = await memory_kills.read(client, "default")
    await pools.close_idle()
    (spec,) = tasks_of({"ID": "web", "TaskGroups": [{"Name": "app", "Tasks": [task]}]})
    assert len(spec.memory_kills(found.get(spec.key, ()))) == counts
