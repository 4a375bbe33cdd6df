import functools
import random

import pytest
import trio

from autoscaler.nomad.status_cache import StatusCache
from autoscaler.nomad.target import NomadTarget
from autoscaler.sdk import Action, Direction, PluginError, Refused, Skipped
from tests.support.clients import nomad_client
from tests.support.wire import answer, cut, delay, hang, refuse
from tests.support.world import is_write

TO_THREE = {"Count": 3, "Target": {"Group": "app"}}


@pytest.fixture
async def target(world):
    client = nomad_client(world)
    return NomadTarget(client, StatusCache(random.Random(0)))


async def grow(target, job, meanwhile=lambda: None, **details):
    basis = await target.confirm(job.target)
    meanwhile()
    action = Action(count=3, direction=Direction.UP, reason="test", basis=basis, **details)
    return await target.scale(action, job.target)


async def test_a_missing_job_is_none_and_a_missing_group_is_an_error(world, target):
    job = world.nomad.register("web")
    assert await target.status(job.target | {"Job": "other"}) is None
    with pytest.raises(PluginError, match='no group "ap"; did you mean "app"'):
        await target.status(job.target | {"Group": "ap"})


async def test_a_job_that_changed_since_it_was_read_is_left_alone(world, target):
    job = world.nomad.register("web")
    result = await grow(target, job, meanwhile=lambda: world.nomad.scale(job, 8))
    assert isinstance(result, Skipped)
    assert job.desired == 8


async def test_a_token_that_may_scale_but_not_read_a_job_scales_nothing(world, target):
    job = world.nomad.register("web")
    world.wire.inject(answer(403), lambda request: request.path == "/v1/job/web")
    assert '"read-job"' in (await grow(target, job)).reason
    assert world.wire.seen(is_write) == []


async def test_a_system_jobs_dry_run_is_not_sent(world, target):
    await grow(target, world.nomad.register("web", Type="system"), dry_run=True)
    assert world.wire.seen(is_write) == []


@pytest.mark.parametrize("hidden", [answer(403), answer(404), answer(405), answer(200, "{}")])
async def test_a_dry_run_is_not_sent_for_a_job_that_may_be_a_system_job(world, target, hidden):
    world.wire.inject(hidden, lambda request: request.path == "/v1/job/web")
    await grow(target, world.nomad.register("web", Type="system"), dry_run=True)
    assert world.wire.seen(is_write) == []


@pytest.mark.parametrize(
    ("kind", "sent"), [("service", [None]), ("batch", [None]), ("sysbatch", [None]), ("new", [])]
)
async def test_a_dry_run_is_sent_only_for_types_that_are_known_to_be_safe(
    world, target, kind, sent
):
    await grow(target, job := world.nomad.register("web", Type=kind), dry_run=True)
    assert world.nomad.counts(job) == sent


@pytest.mark.parametrize(
    ("fault", "certain"),
    [(refuse, True), (answer(400), True), (answer(429), True), (answer(504), False), (cut, False)],
)
async def test_only_a_write_that_cannot_have_landed_is_refused(world, target, fault, certain):
    world.wire.inject(fault, is_write)
    with pytest.raises(PluginError) as caught:
        await grow(target, world.nomad.register("web"))
    assert isinstance(caught.value, Refused) == certain


async def test_a_reported_error_is_no_scaling(world, target):
    job = world.nomad.register("web", count=5)
    world.nomad.scale(job, 2)
    world.nomad.scale(job, None, Error=True)
    event = (await target.status(job.target)).last_event
    assert (event.direction, event.count) == (Direction.DOWN, 2)


async def test_a_write_does_not_queue_behind_hung_reads_of_its_job(world):
    job, client = world.nomad.register("web"), nomad_client(world)
    world.wire.inject(hang, lambda request: request.method == "GET")
    with trio.move_on_after(1):
        await client.scale_status("default", "web")
    for _ in range(4):
        world.nursery.start_soon(client.scale_status, "default", "web")
    await trio.sleep(1)
    with trio.fail_after(1):
        await client.scale("default", "web", TO_THREE)
    assert job.desired == 3


@pytest.mark.parametrize("first", ["GET", "PUT"])
@pytest.mark.parametrize(
    ("takes", "other_job", "waits"), [(0.4, "web", 0.3), (9, "web", 0.9), (0.4, "api", 0)]
)
async def test_a_jobs_status_read_and_scale_call_take_turns_unless_one_hangs(
    world, first, takes, other_job, waits
):
    """Before Nomad 1.8.3, the two at once can crash the server."""
    world.nomad.register("web")
    world.nomad.register("api")
    world.wire.inject(delay(takes), lambda request: request.method == first)
    calls = {
        "GET": lambda job: nomad_client(world).scale_status("default", job),
        "PUT": lambda job: nomad_client(world).scale("default", job, TO_THREE),
    }
    world.nursery.start_soon(calls.pop(first), "web")
    await trio.sleep(0.1)
    began = trio.current_time()
    await calls.popitem()[1](other_job)
    assert trio.current_time() - began == pytest.approx(waits)


async def test_scale_calls_to_one_job_go_one_at_a_time(world):
    """Before Nomad 1.8.2, of two at once for different groups, one undoes the other."""
    world.nomad.register("web")
    world.wire.inject(delay(0.6), is_write)
    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(nomad_client(world).scale, "default", "web", TO_THREE)
    assert [each.time for each in world.wire.seen(is_write)] == pytest.approx([0, 0.6, 1.2, 1.8])


async def test_and_a_read_that_waited_long_among_them_meets_none(world):
    world.nomad.register("web")
    world.wire.inject(delay(0.4), lambda request: True)
    write = functools.partial(nomad_client(world).scale, "default", "web", TO_THREE)
    read = functools.partial(nomad_client(world).scale_status, "default", "web")
    async with trio.open_nursery() as nursery:
        for call in (write, write, write, read, write):
            nursery.start_soon(call)
            await trio.sleep(0.01)
    assert [each.time for each in world.wire.requests] == pytest.approx([0, 0.4, 0.8, 1.2, 1.6])
