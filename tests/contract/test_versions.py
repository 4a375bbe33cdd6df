"""Where the versions of Nomad that we support differ, through the agent's own client."""

import functools
import random
import uuid
from pathlib import Path

import pytest
import trio

from autoscaler.nomad.allocations import list_allocations, read_stats
from autoscaler.nomad.client import READS, NomadError
from autoscaler.nomad.driver_settings import NomadTargetSettings
from autoscaler.nomad.job_api import JobClient
from autoscaler.nomad.nodes import NodeClient
from autoscaler.nomad.pauses import PauseStore
from autoscaler.nomad.status_cache import StatusCache
from autoscaler.nomad.target import NomadTarget
from autoscaler.nomad.variables import VariableClient
from autoscaler.sdk import Action, Direction, Skipped
from autoscaler.sdk._errors import OverwroteRelease
from tests.contract.test_locks import ONE
from tests.contract.test_nodes import run, running
from tests.contract.test_nomad import get, group_status, register, running_is, scale

SHIPPED = (Path(__file__).parents[2] / "conf/deploy/acl-policy.hcl").read_text()
WITHOUT_READ_JOB = 'namespace "*" { capabilities = ["scale-job", "read-job-scaling"] }'
real_only = pytest.mark.parametrize("kind", ["real"])
"""The simulated Nomad reads no ACL rules, and has no races."""


class Scaler:
    def __init__(self, nomad, token):
        client, settings = (
            nomad.agents_client_with(token),
            NomadTargetSettings(require_read_job=False),
        )
        self.target = NomadTarget(client, StatusCache(random.Random(0)), settings=settings)
        self.config = {"Namespace": nomad.namespace, "Job": "web", "Group": "app"}

    async def decide(self, count, **details):
        basis = await self.target.confirm(self.config)
        self.action = Action(count=count, direction=Direction.UP, reason="", basis=basis, **details)

    async def write(self):
        """Whether it was skipped, or else what it overwrote."""
        try:
            return await self.target.scale(self.action, self.config) or ""
        except OverwroteRelease as error:
            return str(error)


async def release(nomad, number, count=0):
    # Its constraint keeps it from running anywhere, and a batch job has no deployments.
    never = {"LTarget": "${meta.release}", "Operand": "=", "RTarget": str(number)}
    await run(nomad, "web", count=count, constraints=[never])


async def released(nomad):
    job = await get(nomad, "/v1/job/web")
    return int(job["TaskGroups"][0]["Constraints"][1]["RTarget"])


async def test_allocations_come_whole_when_their_indexes_differ_in_length(
    clock, nomad, monkeypatch
):
    """It is first, so that few writes make the index a digit longer."""
    monkeypatch.setattr("autoscaler.nomad.paging.PAGE", 2)
    client, node_id = NodeClient(nomad.agents_client("write")), await nomad.add_node()
    await run(nomad, "a", count=2)
    await running(client, node_id, "a", "a")
    digits = len(str((await client.allocations([node_id]))[0].create_index))
    variables = VariableClient(client.nomad, nomad.namespace)
    while len(str((await variables.under("x"))[1])) <= digits:
        await variables.put("x", {"a": str(uuid.uuid4())})
    await run(nomad, "b", count=3)
    await running(client, node_id, "a", "a", "b", "b", "b")

    async def page(**more):
        asked = {"per_page": "2", **more}
        return await client.nomad.send(
            "GET", "/v1/allocations", nomad.namespace, READS, asked, needs=""
        )

    second = await page(next_token=(await page()).headers["x-nomad-nexttoken"])
    repeats = nomad.version < (1, 10, 2)
    assert [each["JobID"] for each in second.json()] == (["a", "a"] if repeats else ["b", "b"])
    # Its client is about to stop, and until Nomad noticed, it would be given other tests' work.
    await client.drain(node_id, 1, False, {})


async def test_a_release_between_the_read_and_the_write_is_spared_or_reported(clock, nomad):
    scaler = Scaler(nomad, nomad.token("write"))
    await release(nomad, 1)
    await scaler.decide(2)
    await release(nomad, 2, count=3)
    outcome, count = await scaler.write(), (await group_status(nomad))["Desired"]
    if nomad.version >= (1, 8, 2):
        assert (type(outcome), count) == (Skipped, 3)
    else:
        assert (outcome.startswith('version 1 of job "web"'), count) == (True, 2)
    assert await released(nomad) == 2


async def test_a_scale_call_between_the_read_and_the_write_is_no_release(clock, nomad):
    scaler = Scaler(nomad, nomad.token("write"))
    await register(nomad, kind="batch")
    await scaler.decide(2)
    await scale(nomad, 1)
    outcome = await scaler.write()
    assert isinstance(outcome, Skipped) if nomad.version >= (1, 8, 2) else outcome == ""
    versions = await scaler.target.client.versions(nomad.namespace, "web")
    assert [each["Version"] for each in versions[-2:]] == [1, 0]


@real_only
async def test_a_token_without_read_job_tells_a_release_from_a_scale_call(clock, nomad, real):
    scaler = Scaler(nomad, real.token(WITHOUT_READ_JOB))
    await release(nomad, 1)
    await scaler.decide(2)
    await scale(nomad, 1)
    assert await scaler.write() == ""
    await scaler.decide(4)
    await release(nomad, 2, count=3)
    assert f"scale -namespace={nomad.namespace} web app 3` brings it back" in await scaler.write()


@real_only
async def test_in_a_race_a_release_is_reported_exactly_when_it_is_undone(clock, nomad):
    scaler = Scaler(nomad, nomad.token("write"))
    await release(nomad, 0)
    for number in range(1, 21):
        await scaler.decide(1)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(release, nomad, number, scaler.action.basis.desired)
            await trio.sleep(number / 5000)
            outcome = await scaler.write()
        undone = await released(nomad) != number
        assert ("nomad job revert" in str(outcome)) == undone
        assert undone or outcome == "" or isinstance(outcome, Skipped)


@real_only
@pytest.mark.parametrize(("job_type", "events"), [("system", 0), ("sysbatch", 1)])
async def test_a_dry_run_leaves_the_server_running(clock, nomad, real, job_type, events):
    await run(nomad, "web", kind=job_type)
    for token in (real.token(WITHOUT_READ_JOB), nomad.token("write")):
        await (scaler := Scaler(nomad, token)).decide(1, dry_run=True)
        assert await scaler.write() == ""
    assert len((await group_status(nomad))["Events"] or ()) == events


async def greeted(client, namespace):
    with trio.move_on_after(5) as waiting:
        await client.events(namespace, lambda _: waiting.cancel())
    return waiting.cancelled_caught and trio.current_time() < waiting.deadline


@real_only
@pytest.mark.parametrize("namespace", ["default", "another"])
async def test_the_shipped_acl_policy_allows_all_that_it_is_for(clock, nomad, real, namespace):
    if namespace == "default":
        nomad.namespace, nomad.http.params = "default", {"namespace": "default"}
        nomad.http.headers["X-Nomad-Token"] = real.http.headers["X-Nomad-Token"]
    await register(nomad, kind="batch")
    rules = SHIPPED if real.version >= (1, 11, 2) else SHIPPED.replace(', "fail-deployment"]', "]")
    scaler, where = Scaler(nomad, real.token(rules)), nomad.namespace
    client = scaler.target.client
    (stub,) = await (await client.policies(where)).stubs()
    assert (await client.policy(where, stub.id))["Max"] == 3
    await scaler.decide(1)
    assert (bool(scaler.action.basis.revision), await scaler.write()) == (True, "")
    await running_is(nomad, 1)
    (allocation,) = await list_allocations(client, where, "web")
    assert await read_stats(client, where, allocation.id)
    assert len(await client.versions(where, "web")) == 2
    assert await JobClient(client, where, "web").deployment() is None
    assert [await greeted(client, each) for each in (where, "*")] == [True, True]
    variables, lock = VariableClient(client, "default"), f"nomad-autoscaler/lock/{namespace}"
    assert await variables.acquire(lock, ONE, 90, 1, {"a": "b"})
    await variables.release(lock, ONE)
    assert len((await variables.under(lock))[0]) == 1
    await variables.delete(lock)
    real.call("PUT", "/v1/var/nomad-autoscaler/pauses/p", {"Items": {"format": "1"}})
    pauses = PauseStore(variables, "nomad-autoscaler/pauses")
    assert (list((await pauses.listed())[0]), bool(await pauses.read("p"))) == (["p"], True)


@real_only
async def test_the_scale_policy_alone_reads_jobs_only_from_1_11_1(clock, nomad):
    await register(nomad)
    client, where = nomad.agents_client_with(nomad.token("scale")), nomad.namespace
    job = JobClient(client, where, "web")
    reads = (job.allocations, job.deployment, job.awaits_scheduler, job.summary)
    whole = (functools.partial(each, where, "web") for each in (client.job_head, client.versions))
    for read in (*reads, *whole, None):
        call = read() if read else greeted(client, where)
        if nomad.version >= (1, 11, 1):
            assert await call or read  # A read may find nothing, so long as it is allowed.
        else:
            with pytest.raises(NomadError, match=f'capability "read-job" in namespace "{where}"'):
                await call
