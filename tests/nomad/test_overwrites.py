"""A scale call that overwrites a release is a failure, and nothing else that is near one is."""

import random

import pytest
import trio

from autoscaler.nomad.driver_settings import NomadTargetSettings
from autoscaler.nomad.status_cache import StatusCache
from autoscaler.nomad.target import NomadTarget
from autoscaler.sdk._errors import OverwroteRelease
from tests.api.status.test_webhooks import HOOK, Receiver, block
from tests.nomad.test_target import grow
from tests.support.clients import nomad_client
from tests.support.wire import answer, hang, ignore_index, refuse
from tests.support.world import NOMAD, is_write, policy


@pytest.fixture
async def target(world):
    world.wire.alter(NOMAD, ignore_index, is_write)
    risky = NomadTargetSettings(require_read_job=False)
    return NomadTarget(nomad_client(world), StatusCache(random.Random(0)), settings=risky)


@pytest.fixture
async def job(world):
    return world.nomad.register("web")


def without_read_job(world):
    hidden = ("/v1/job/web", "/v1/job/web/versions")
    world.wire.inject(answer(403, "Permission denied"), lambda request: request.path in hidden)


def during_the_write(world, job, happen):
    """Nomad has checked the index and copied the job, and then registers that copy."""

    async def fault(request, proceed):
        copied = job.stored.spec
        happen()
        overwritten = job.stored.newest
        spec, overwritten.spec = overwritten.spec, copied
        reply = await ignore_index(request, proceed)
        with job.tampered_with():
            overwritten.spec = spec
        return reply

    world.wire.alter(NOMAD, fault, is_write)


def after_the_write(world, happen):
    async def fault(request, proceed):
        reply = await proceed(request)
        happen()
        return reply

    world.wire.inject(fault, is_write)


async def test_an_undone_release_is_an_error_and_a_failure_webhook(world):
    world.wire.servers[HOOK] = hook = Receiver()
    world.metrics["load"] = 5
    job = world.nomad.register("web", policy("load"))
    during_the_write(world, job, lambda: world.nomad.release(job, cpu=900))
    await world.start(block())
    await trio.sleep(30)
    said = (
        'version 1 of job "web" in namespace "default" was released as it was scaled, and version '
        "2 has the older spec; `nomad job revert -namespace=default web 1` brings it back"
    )
    ((level, message, error),) = [
        (line["@level"], line["@message"], line["error"]) for line in world.complaints()
    ]
    assert (level, message, error) == ("error", "a scale call overwrote a release", said)
    assert hook.got("event", "reason") == [("failure", said)]


async def test_the_release_is_named_and_not_a_scale_call_that_followed_it(world, target, job):
    during_the_write(
        world,
        job,
        lambda: (
            world.nomad.release(job, cpu=900),
            world.nomad.scale(job, 7),
        ),
    )
    with pytest.raises(OverwroteRelease, match="revert -namespace=default web 1`"):
        await grow(target, job)


async def test_a_later_scale_call_does_not_hide_the_loss(world, target, job):
    during_the_write(world, job, lambda: world.nomad.release(job, cpu=900))
    after_the_write(world, lambda: world.nomad.scale(job, 7))
    with pytest.raises(OverwroteRelease, match="revert -namespace=default web 1`"):
        await grow(target, job)


async def test_a_job_that_the_call_brought_back_from_a_purge_is_reported(world, target, job):
    def recreated():
        with job.tampered_with() as stored:
            del stored.versions[1:]
            stored.create_index, stored.newest.number = stored.newest.index, 0

    after_the_write(world, recreated)
    with pytest.raises(OverwroteRelease, match="`nomad job stop -purge -namespace=default web`"):
        await grow(target, job)


@pytest.mark.parametrize("may_read", [True, False])
async def test_a_count_that_a_release_set_and_the_call_replaced_is_reported(
    world, target, job, may_read
):
    world.nomad.scale(job, 9)  # An old scale call to the same count explains nothing.
    await trio.sleep(1)
    world.nomad.scale(job, 1)
    if not may_read:
        without_read_job(world)
    await trio.sleep(1)
    with pytest.raises(OverwroteRelease, match="job scale -namespace=default web app 9`") as caught:
        await grow(target, job, meanwhile=lambda: world.nomad.release(job, cpu=900, count=9))
    assert ("version 3 of" if may_read else "nomad job history") in str(caught.value)


HARMLESS = {
    "a scale call": lambda nomad, job: nomad.scale(job, 8),
    "five scale calls": lambda nomad, job: [nomad.scale(job, n) for n in range(4, 9)],
    "a release that keeps the count": lambda nomad, job: nomad.release(job, cpu=900),
    "a release of our count": lambda nomad, job: nomad.release(job, cpu=900, count=3),
    "a release, then a scale call": lambda nomad, job: (
        nomad.release(job, cpu=900, count=9),
        nomad.scale(job, 8),
    ),
}


@pytest.mark.parametrize("may_read", [True, False])
@pytest.mark.parametrize("change", HARMLESS)
@pytest.mark.parametrize("when", ["before", "after"])
async def test_no_false_alarm(world, target, job, change, when, may_read):
    def happen():
        HARMLESS[change](world.nomad, job)

    if not may_read:
        without_read_job(world)
    if when == "after":
        after_the_write(world, happen)
    assert await grow(target, job, meanwhile=happen if when == "before" else lambda: None) is None


async def test_a_scale_call_that_ours_undoes_is_no_release(world, target, job):
    during_the_write(world, job, lambda: world.nomad.scale(job, 8))
    assert await grow(target, job) is None


async def test_nobody_is_told_to_go_back_to_a_release_that_a_later_one_replaced(world, target, job):
    during_the_write(world, job, lambda: world.nomad.release(job, cpu=900))
    after_the_write(world, lambda: world.nomad.release(job, cpu=950))
    assert await grow(target, job) is None


async def test_nomads_bookkeeping_is_no_difference(world, target, job):
    def other_call():
        world.nomad.scale(job, 8)
        with job.tampered_with() as stored:
            (group,), theirs = stored.spec["TaskGroups"], stored.newest
            groups = [group | {"Scaling": {"ID": "x", "ModifyIndex": 3}}]
            theirs.spec = theirs.spec | {"Meta": {}, "Affinities": [], "TaskGroups": groups}
            theirs.stable, theirs.submit_time = False, 5

    during_the_write(world, job, other_call)
    assert await grow(target, job) is None


@pytest.mark.parametrize(("may_read", "path"), [(True, ""), (False, "/scale")])
async def test_an_undisturbed_call_costs_one_more_read(world, target, job, may_read, path):
    if not may_read:
        without_read_job(world)
    after_the_write(world, world.wire.requests.clear)
    await grow(target, job)
    assert [request.path for request in world.wire.requests] == [f"/v1/job/web{path}"]


@pytest.mark.parametrize("fault", [hang, refuse, answer(500), answer(200, "[]")])
async def test_a_check_that_fails_is_a_warning_and_the_call_still_succeeded(world, fault):
    world.metrics["load"] = 5
    world.nomad.register("web", policy("load"))
    after_the_write(world, lambda: world.wire.inject(fault, lambda r: r.path == "/v1/job/web"))
    await world.start()
    await trio.sleep(60)
    assert world.metric("scale.invoke.success_count") == 1
    assert [line["@message"] for line in world.complaints()] == [
        "cannot check whether a scale call overwrote a release"
    ]
