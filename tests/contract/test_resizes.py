"""What a resize relies on in Nomad, through the agent's own client."""

import pytest

from autoscaler.decide.sizing.values import Resource, TaskKey
from autoscaler.nomad import api, job_updates, memory_kills, task_sizes
from autoscaler.nomad.client import NomadError
from autoscaler.nomad.job_api import JobClient
from autoscaler.nomad.variables import VariableClient
from autoscaler.vertical.discovery import jobs_with_policies
from tests.contract.test_nomad import deployment_is, get, scale

BLOCK = {"Type": "vertical_mem", "Enabled": True, "Min": 10, "Max": 99, "Policy": {"apply": True}}


@pytest.fixture
async def client(nomad):
    return nomad.agents_client_with(nomad.token("write"))


async def submit(nomad, name="web", *, source=None, count=0, blocks=(BLOCK,), memory=32, **more):
    task = {
        "Name": "sleep",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/sleep", "args": ["900"]},
        "Resources": {"CPU": 10, "MemoryMB": memory},
        "ScalingPolicies": list(blocks),
    }
    update = {"HealthCheck": "task_states", "MinHealthyTime": 10**8}
    group = {"Name": "app", "Count": count, "Tasks": [task], "Update": update}
    job = {"ID": name, "Namespace": nomad.namespace, "TaskGroups": [group]}
    body = {"Job": job, "Submission": source and {"Source": source, "Format": "hcl2"}}
    (await nomad.http.put("/v1/jobs", json=body | more)).raise_for_status()


async def resize(nomad, client, size):
    """The update and the job to send, as of now."""
    job = (await client.versions(nomad.namespace, "web"))[0]
    update = job_updates.JobUpdate(client, nomad.namespace, api.structure(job, api.JobHead, "job"))
    key = TaskKey(nomad.namespace, "web", "app", "sleep")
    return update, task_sizes.resized(job, key, Resource.MEMORY, size)


async def source(nomad):
    version = (await get(nomad, "/v1/job/web"))["Version"]
    params = {"namespace": nomad.namespace, "version": version}
    reply = await nomad.http.get("/v1/job/web/submission", params=params)
    return reply.json()["Source"] if reply.is_success else reply.status_code


async def memory(nomad):
    return task_sizes.tasks_of(await get(nomad, "/v1/job/web"))[0].memory


async def live(nomad):
    listed = await get(nomad, "/v1/job/web/allocations")
    return {each["ID"] for each in listed if each["DesiredStatus"] == "run"}


async def test_the_search_finds_the_jobs_whose_tasks_have_scaling_blocks(clock, nomad, client):
    await submit(nomad)
    await submit(nomad, "other", blocks=())
    (found,) = await jobs_with_policies(client, nomad.namespace)
    index = (await get(nomad, "/v1/job/web"))["JobModifyIndex"]
    assert (found.key, found.job_modify_index) == ((nomad.namespace, "web"), index)
    assert await memory_kills.read(client, nomad.namespace) == {}


async def test_a_resize_is_a_deployment_and_an_edit_of_its_policy_restarts_nothing(
    clock, nomad, client
):
    await submit(nomad, count=1)
    first = await deployment_is(nomad, "successful")
    before = await live(nomad)
    await submit(nomad, count=1, blocks=[BLOCK | {"Max": 98}])
    second = await deployment_is(nomad, "successful", other_than=first)
    assert await live(nomad) == before
    update, job = await resize(nomad, client, 48)
    await update.register(job, None)
    await deployment_is(nomad, "successful", other_than=second)
    assert (len(after := await live(nomad)), after & before) == (1, set())
    listed = await JobClient(client, nomad.namespace, "web").deployments()
    assert sorted(each.job_version for each in listed) == [0, 1, 2]
    await nomad.http.delete("/v1/job/web")


async def test_a_resize_of_a_job_that_has_changed_is_refused(clock, nomad, client):
    await submit(nomad)
    update, job = await resize(nomad, client, 48)
    await submit(nomad, memory=40)
    with pytest.raises(NomadError, match="conflicting job modify index"):
        await update.register(job, None)
    assert await memory(nomad) == 40


async def test_the_source_is_kept_only_if_it_is_sent_again(clock, nomad, client):
    await submit(nomad, source="first")
    await submit(nomad, source="second", memory=40)
    (await scale(nomad, 0)).raise_for_status()
    update, job = await resize(nomad, client, 48)
    await update.register(job, await update.source())
    assert await source(nomad) == "second"
    update, job = await resize(nomad, client, 56)
    await update.register(job, None)
    assert await source(nomad) == "first"


@pytest.mark.parametrize("kind", ["real"])
async def test_a_tag_stays_with_the_version_that_it_was_given(clock, nomad, client):
    if nomad.version < (1, 9):
        pytest.skip("tags came with Nomad 1.9")
    await submit(nomad)
    path = "/v1/job/web/versions/golden/tag"
    params = {"namespace": nomad.namespace}
    (await nomad.http.put(path, params=params, json={"Version": 0})).raise_for_status()
    update, job = await resize(nomad, client, 48)
    await update.register(job, None)
    versions = await client.versions(nomad.namespace, "web")
    assert [each["Version"] for each in versions if each["VersionTag"]] == [0]


async def test_a_release_resets_the_size_unless_it_preserves_it(clock, nomad):
    if nomad.version < (1, 11):
        pytest.skip("it came with Nomad 1.11")
    await submit(nomad, memory=40)
    await submit(nomad, PreserveResources=True)
    assert await memory(nomad) == 40
    await submit(nomad)
    assert await memory(nomad) == 32


async def test_a_plan_says_whether_a_size_can_be_placed_and_changes_nothing(clock, nomad, client):
    await submit(nomad, count=1)
    await deployment_is(nomad, "successful")
    for size, unplaced in ((48, []), (10**7, ["app"])):
        _, job = await resize(nomad, client, size)
        assert await job_updates.unplaced(client, nomad.namespace, job) == unplaced
    assert await memory(nomad) == 32
    await nomad.http.delete("/v1/job/web")


async def test_a_variable_is_replaced_only_at_its_index(clock, nomad, client):
    variables = VariableClient(client, nomad.namespace)
    assert not await variables.replace("slot", {"n": "0"}, 7)
    assert await variables.replace("slot", {"n": "1"}, 0)
    index = (await variables.read("slot")).modify_index
    tries = [await variables.replace("slot", {"n": str(each)}, each) for each in (0, index, index)]
    assert (tries, (await variables.read("slot")).items) == (
        [False, True, False],
        {"n": str(index)},
    )
