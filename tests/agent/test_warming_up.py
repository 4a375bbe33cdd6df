"""The `adaptive` strategy's warm-up, through the whole agent."""

import httpx
import pytest
import trio
from attrs import evolve

from autoscaler.decide import readings
from autoscaler.decide.adaptive.model import Model
from autoscaler.horizontal import adaptive_warm_up
from autoscaler.horizontal.state import CountState
from autoscaler.sim.sources import is_of_a_tick
from tests.support.wire import answer, delay, hang
from tests.support.world import check, policy, to_prometheus

# A steady 1000 needs 10 instances. A plain target keeps 15.
WARM, COLD = 10, 15


def is_history(request):
    return to_prometheus(request) and not is_of_a_tick(request.form)


async def history(request, proceed):
    start, end, step = (float(request.form[key]) for key in ("start", "end", "step"))
    values = [
        [start + index * step, "NaN" if index == 7 else "1000"]
        for index in range(round((end - start) / step) + 1)
    ]
    data = {"resultType": "matrix", "result": [{"values": values}]}
    return httpx.Response(200, json={"status": "success", "data": data})


def register(world, count=1, name="adaptive", **keys):
    config = {"capacity": 100, "startup": "1m"} | keys
    adaptive = check("load", name, {key: value for key, value in config.items() if value})
    return world.nomad.register("web", policy(adaptive, cooldown="1s"), count=count)


@pytest.fixture
async def source(world, monkeypatch):
    # Two pages and a bit, which is quicker than seven.
    monkeypatch.setattr(adaptive_warm_up, "HISTORY", 2.1 * 86_400)
    world.metrics["load"] = 1000
    world.prometheus.handle = _with_history(world.prometheus.handle)


def _with_history(handle):
    return lambda request: history(request, None) if is_history(request) else handle(request)


def models(world, job):
    return [
        each.model
        for each in world.agent.state.store.states[job.policy_id].of(CountState).models.values()
    ]


async def test_history_is_read_a_day_at_a_time_under_any_name(world, source):
    job = register(world, name="clever")
    await world.start('strategy "clever" { driver = "adaptive" }')
    await trio.sleep(30)
    assert job.desired == WARM
    pages = [request.form for request in world.wire.seen(is_history)]
    assert [float(page["end"]) - float(page["start"]) for page in pages[:2]] == [86_400] * 2
    assert {page["step"] for page in pages} == {"60"}
    assert not world.complaints()


@pytest.mark.parametrize("fault", [hang, answer(500)])
async def test_without_history_it_ticks_as_a_plain_target_and_tries_again(world, source, fault):
    mend = world.wire.inject(fault, is_history)
    job = register(world, count=20)
    await world.start()
    await trio.sleep(300)
    assert (job.desired, world.evaluations(job)) == (COLD, 30)
    assert [line["@message"] for line in world.complaints()] == ["cannot read history to warm up"]
    mend()
    await trio.sleep(300)
    assert job.desired == WARM


async def test_nothing_shrinks_while_history_is_on_its_way(world, source):
    world.wire.inject(delay(7), is_history)
    job = register(world, count=20)
    await world.start()
    await trio.sleep(20)
    assert (job.desired, world.evaluations(job)) == (20, 2)
    await trio.sleep(15)
    assert job.desired == WARM


async def test_the_replay_lets_other_tasks_run(world, source, monkeypatch):
    observe, turns, observed_in = Model.observe, [], []
    monkeypatch.setattr(
        Model, "observe", lambda *given: (observed_in.append(len(turns)), observe(*given))
    )
    register(world)
    await world.start()
    while not world.logged("warmed up"):
        turns.append(None)
        assert len(turns) < 10_000
        await trio.lowlevel.checkpoint()
    assert len(observed_in) > 3000
    assert max(map(observed_in.count, set(observed_in))) <= 100


async def test_a_reload_keeps_the_model_and_a_new_key_drops_it(world, source):
    job = register(world)
    await world.start()
    await trio.sleep(30)
    before, pages = models(world, job), len(world.wire.seen(is_history))
    await world.agent.reload()
    await trio.sleep(30)
    assert (models(world, job), len(world.wire.seen(is_history))) == (before, pages)
    job = register(world, count=WARM, capacity=50)
    await trio.sleep(30)
    (after,) = models(world, job)
    assert after not in before
    assert job.desired == 2 * WARM


async def test_history_is_replayed_again_once_the_startup_is_known(world, source):
    job = register(world, startup=None)
    await world.start()
    await trio.sleep(600)
    assert len(world.logged("warmed up")) == 2
    assert models(world, job)[0].lead == 0


async def test_a_source_that_knows_only_the_present_teaches_nothing(world):
    world.metrics["load"] = 1000
    one_point = '{"status":"success","data":{"resultType":"scalar","result":[%s,"1000"]}}'
    world.wire.inject(
        lambda request, _: answer(200, one_point % request.form["end"])(request, None), is_history
    )
    job = register(world, count=20)
    await world.start()
    await trio.sleep(30)
    assert job.desired == COLD
    assert not world.logged("warm")


async def test_a_source_that_refuses_a_day_is_read_in_shorter_pages(world, source):
    def too_long(request):
        return (
            is_history(request) and float(request.form["end"]) - float(request.form["start"]) > 11e3
        )

    world.wire.inject(answer(400, "exceeded maximum resolution"), too_long)
    job = register(world, count=20)
    await world.start()
    await trio.sleep(30)
    assert (job.desired, world.complaints()) == (WARM, [])


async def test_incomplete_data_teaches_nothing(world, source, monkeypatch):
    job = register(world)
    await world.start()
    await trio.sleep(30)
    (model,), read = models(world, job), readings.read
    steps = model.steps
    monkeypatch.setattr(
        readings, "read", lambda found, *rest: read([evolve(found[0], missing="a node")], *rest)
    )
    await trio.sleep(600)
    assert (model.steps, job.desired) == (steps, WARM)


@pytest.mark.parametrize(
    ("query", "valid"), [("avg_cpu-allocated", False), ("max_memory", False), ("sum_cpu", True)]
)
async def test_a_figure_for_each_instance_is_refused(world, query, valid):
    per_instance = check(query, "adaptive", {"capacity": 80}, source="nomad-apm")
    world.nomad.register("web", policy(per_instance))
    await world.start()
    await trio.sleep(1)
    assert ("needs the total load" not in (await world.shown("web"))["reason"]) == valid
