"""A scale call changes a count and nothing else."""

import json

import httpx
import pytest
import trio

from tests.support.nomad import AT_ONCE
from tests.support.wire import answer, edit, hang
from tests.support.world import check, file_policy, is_write, policy

HOOK = "http://127.0.0.1:7000"
WEBHOOK = f'webhook "ops" {{\n url = "{HOOK}/hook"\n events = ["stall", "recovery"]\n}}'
NEVER_HEALTHY = {"MinHealthyTime": 1e18, "ProgressDeadline": 0}


@pytest.fixture
def hooks(world):
    class Receiver(list):
        async def handle(self, request):
            self.append(request.json())
            return httpx.Response(200)

    world.wire.servers[HOOK] = receiver = Receiver()
    return receiver


def fail(world, job):
    world.nomad.state.deployments.fail(job.stored, "Failed due to unhealthy allocations")


def fail_a_release(world, job):
    """It has replaced one allocation."""
    world.nomad.release(job, cpu=900, Update=NEVER_HEALTHY)
    fail(world, job)


def fail_a_scale_call(world, job, count):
    """It finds no room for the last allocation."""
    world.nomad.set_room(job, count - 1)
    world.nomad.scale(job, count)
    fail(world, job)


def to_the_job(part=""):
    return lambda request: request.path == f"/v1/job/web{part}"


@pytest.mark.parametrize("load", [9, 1, 4])
async def test_a_failed_release_holds_both_ways_and_someone_is_told(world, hooks, load):
    job = world.nomad.register("web", policy("load"), count=4)
    world.metrics["load"] = 4
    await world.start(WEBHOOK)
    await trio.sleep(30)
    fail_a_release(world, job)
    world.metrics["load"] = load
    await trio.sleep(300)
    shown = await world.shown("web")
    assert (shown["state"], shown["severity"]) == ("release-failed", "warning")
    assert world.wire.seen(is_write) == []
    (warning,) = world.complaints("a release has failed")
    (told,) = hooks
    for text in (shown["reason"], warning["error"], told["reason"]):
        assert "version 1 of the job has failed" in text
        assert "`nomad job revert -namespace=default web 0`" in text

    world.nomad.release(job, cpu=500, Update=AT_ONCE)
    await trio.sleep(30)
    assert job.desired == load
    assert [each["event"] for each in hooks] == ["stall", "recovery"]


@pytest.mark.parametrize("count", [2, 30])
async def test_it_holds_min_and_max_too(world, count):
    fail_a_release(world, job := world.nomad.register("web", count=count))
    world.policy_file("web", file_policy("web").replace("min     = 1", "min = 3"))
    await world.start()
    await trio.sleep(100)
    assert (job.desired, (await world.shown("web"))["state"]) == (count, "release-failed")


async def test_a_release_that_fails_after_blocking_for_long_is_told_anew(world, hooks):
    job = world.nomad.register("web", policy("load"), count=4)
    world.nomad.release(job, cpu=900, Update=NEVER_HEALTHY)
    world.metrics["load"] = 9
    await world.start(WEBHOOK)
    await trio.sleep(600)
    fail(world, job)
    await trio.sleep(20)
    assert [each["message"] for each in hooks] == [
        "stalled",
        "scaling is held, because a release has failed",
    ]


async def test_a_release_that_fails_just_after_it_was_read_gets_no_scale_call(world):
    job = world.nomad.register("web", policy("load"), count=4)
    world.nomad.release(job, cpu=900, Update=NEVER_HEALTHY)
    world.metrics["load"] = 9

    async def fail_first(request, proceed):
        if job.stored.deploying:
            fail(world, job)
        return await proceed(request)

    await world.start()
    await trio.sleep(1)
    # The last read before a write.
    world.wire.inject(fail_first, lambda request: request.path.startswith("/v1/var/"))
    await trio.sleep(60)
    assert (await world.shown("web"))["state"] == "release-failed"
    assert world.wire.seen(is_write) == []


@pytest.mark.parametrize(
    "left",
    [
        lambda listed: [],
        lambda listed: [each for each in listed if each["JobVersion"] == 1],
        lambda listed: [each | {"DesiredStatus": "stop"} for each in listed],
        lambda listed: [each | {"ClientStatus": "failed"} for each in listed],
    ],
    ids=["none", "only the new", "told to stop", "failed"],
)
async def test_a_failed_release_holds_nothing_once_no_earlier_allocation_runs(world, left):
    fail_a_release(world, job := world.nomad.register("web", policy("load"), count=4))
    world.wire.inject(edit(left), to_the_job("/allocations"))
    world.metrics["load"] = 9
    await world.start()
    await trio.sleep(15)
    assert job.desired == 9


async def test_a_failed_deployment_of_a_scale_call_holds_nothing(world):
    job = world.nomad.register("web", policy("load"), count=4)
    fail_a_scale_call(world, job, 5)
    with job.tampered_with() as stored:
        job.allocations[0].version = stored.versions[-1]
    world.metrics["load"] = 9
    await world.start()
    await trio.sleep(80)
    assert job.desired == 9


async def test_someone_who_scales_a_failed_release_does_not_lift_the_hold(world):
    fail_a_release(world, job := world.nomad.register("web", policy("load"), count=4))
    world.nomad.scale(job, 5)
    fail(world, job)
    world.metrics["load"] = 9
    await world.start()
    await trio.sleep(200)
    assert (job.desired, (await world.shown("web"))["state"]) == (5, "release-failed")


@pytest.mark.parametrize(("released", "count"), [(True, 4), (False, 9)])
async def test_a_version_that_nomad_has_dropped_is_read_from_its_allocation(world, released, count):
    job = world.nomad.register("web", policy("load"), count=4)
    first = job.stored.newest
    first.stable = False  # Nomad would keep the newest stable version.
    if released:
        world.nomad.release(job, cpu=900, Update=NEVER_HEALTHY)
    for _ in range(7):
        fail_a_scale_call(world, job, 4)
    with job.tampered_with() as stored:
        job.allocations[1].version = first
        assert first not in stored.versions
    world.metrics["load"] = 9
    await world.start()
    await trio.sleep(100)
    assert job.desired == count
    assert world.wire.seen(lambda request: request.path.startswith("/v1/allocation/"))


@pytest.mark.parametrize(
    ("evaluation", "state"),
    [
        ({"Status": "pending", "WaitUntil": "0001-01-01T00:00:00Z"}, "blocked"),
        ({"Status": "pending", "WaitUntil": "2030-01-01T00:00:00Z"}, "release-failed"),
        ({"Status": "complete"}, "release-failed"),
    ],
)
async def test_a_release_with_no_deployment_is_new_or_has_lost_a_failed_one(
    world, evaluation, state
):
    job = world.nomad.register("web", policy("load"), count=4)
    first = job.stored.deployment
    fail_a_release(world, job)
    with job.tampered_with() as stored:
        stored.deployment = first
    world.wire.inject(answer(200, json.dumps([evaluation])), to_the_job("/evaluations"))
    world.metrics["load"] = 9
    await world.start()
    await trio.sleep(35)
    assert (job.desired, (await world.shown("web"))["state"]) == (4, state)


@pytest.mark.parametrize(
    ("name", "fields", "ended", "why"),
    [
        ("web", {"Periodic": {"Enabled": True}}, [], "it is a periodic job"),
        ("web", {"ParameterizedJob": {}}, [], "it is a parameterized job"),
        ("web/dispatch-1", {"ParentID": "web"}, [], 'one run of job "web"'),
        ("web/periodic-1", {"ParentID": "web"}, ["complete"] * 2, 'one run of job "web"'),
        ("web", {}, ["complete"] * 2, "a batch job that has finished,"),
        ("web", {}, ["complete"], "has finished allocations"),
        ("web", {}, ["failed"], "has finished allocations"),
    ],
)
@pytest.mark.parametrize("kind", ["batch", "sysbatch"])
async def test_batch_work_is_not_run_again(world, kind, name, fields, ended, why):
    job = world.nomad.register(name, policy("load"), count=2, Type=kind, **fields)
    for allocation, status in zip(job.allocations, ended, strict=False):
        world.nomad.state.clients.end(job.stored, allocation, status)
    world.metrics["load"] = 9
    await world.start()
    await trio.sleep(100)
    shown = await world.shown("web")
    assert (shown["state"], shown["severity"]) == ("not-scalable", "off")
    assert why in shown["reason"]
    assert world.wire.seen(is_write) == []
    assert (len(world.logged("the job is left alone")), world.complaints()) == (1, [])


def one_was_stopped(world, job):
    world.nomad.release(job, count=2)
    with job.tampered_with() as stored:  # As when it is the same version that stops it.
        job.group.stopped[0].version = stored.newest


def one_failed_and_was_replaced(world, job):
    failed = {"ID": "failed", "ClientStatus": "failed", "NextAllocation": job.allocations[0].id}
    world.wire.inject(
        edit(lambda listed: [*listed, listed[0] | failed]), to_the_job("/allocations")
    )


def all_were_stopped(world, job):
    world.nomad.release(job, count=0)
    assert job.stored.status == "dead"


@pytest.mark.parametrize("past", [one_was_stopped, one_failed_and_was_replaced, all_were_stopped])
async def test_a_batch_job_with_no_finished_work_is_scaled(world, past):
    past(world, job := world.nomad.register("web", policy("load"), count=3, low=0, Type="batch"))
    world.metrics["load"] = 9
    await world.start()
    await trio.sleep(15)
    assert job.desired == 9


async def test_a_token_that_cannot_see_releases_scales_nothing_and_names_the_right(world, hooks):
    job = world.nomad.register("web", policy("load"), count=4)
    allow = world.wire.inject(answer(403, "Permission denied"), to_the_job())
    world.metrics["load"] = 9
    await world.start(WEBHOOK)
    await trio.sleep(100)
    shown = await world.shown("web")
    assert (job.desired, shown["state"], shown["severity"]) == (4, "blocked", "warning")
    assert '"read-job" in namespace "default"' in shown["reason"]
    assert '"read-job"' in hooks[0]["reason"]
    allow()
    await trio.sleep(45)
    assert job.desired == 9


async def test_unless_the_agents_config_takes_that_risk(world):
    job = world.nomad.register("web", policy("load"), count=4)
    world.wire.inject(answer(403, "Permission denied"), to_the_job())
    world.metrics["load"] = 9
    keys = 'driver = "nomad-target"\n config = { require_read_job = false }'
    await world.start(f'target "nomad-target" {{\n {keys}\n}}')
    await trio.sleep(15)
    assert job.desired == 9


@pytest.mark.parametrize("fault", [hang, answer(500)])
async def test_a_deployment_that_cannot_be_read_stops_writes_and_not_evaluations(world, fault):
    job = world.nomad.register("web", policy("load"), count=4)
    world.wire.inject(fault, to_the_job("/deployment"))
    world.metrics["load"] = 4
    await world.start()
    await trio.sleep(60)
    assert ((await world.shown("web"))["state"], world.complaints()) == ("steady", [])
    world.metrics["load"] = 9
    await trio.sleep(60)
    assert job.desired == 4


async def test_a_job_that_does_not_change_is_looked_at_once_even_across_a_reload(world):
    world.nomad.register("web", policy(check("load")), count=4)
    world.metrics["load"] = 4
    agent = await world.start()
    await trio.sleep(100)
    await agent.reload()
    await trio.sleep(4000)
    assert len(world.wire.seen(to_the_job("/deployment"))) == 1


@pytest.mark.parametrize(("stable", "counts"), [(True, [4, 4]), (False, [])])
async def test_a_count_that_nomad_gave_up_on_is_asked_for_again(world, stable, counts):
    job = world.nomad.register("web", policy("load", cooldown="2m"), count=4)
    fail_a_scale_call(world, job, 4)
    world.nomad.forget_events(job)
    with job.tampered_with() as stored:
        stored.newest.stable = stable
    world.metrics["load"] = 4

    async def given_up(request, proceed):
        reply = await proceed(request)
        fail(world, job)
        return reply

    world.wire.inject(given_up, is_write)
    await world.start()
    await trio.sleep(200)
    assert world.nomad.counts(job) == counts
