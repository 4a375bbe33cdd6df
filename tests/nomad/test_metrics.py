import pytest
import trio

from autoscaler.config.nomad_query import parse_query
from autoscaler.nomad.metrics import NomadMetrics
from autoscaler.sdk import PluginError, Point
from tests.support.clients import nomad_client
from tests.support.fake_allocations import usage
from tests.support.wire import answer, hang

MIB = 2**20
STATS = [
    usage(percent=10, ticks=100, memory=64 * MIB + 5, rss=1),
    usage(percent=30, ticks=300, rss=128 * MIB),
]


async def ask(world, text, job):
    return await NomadMetrics(nomad_client(world)).measure(parse_query(text, job.target), 60)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("avg_cpu", 20),
        ("sum_cpu", 40),
        ("min_cpu-allocated", 20),
        ("max_memory", 128 * MIB),
        ("min_memory", 64 * MIB + 5),
        ("avg_memory-allocated", 37.5),
        ("taskgroup_max_cpu/app/a/b@c@default", 30),
    ],
)
async def test_queries(world, text, value):
    (series,) = await ask(world, text, world.nomad.register("a/b@c", stats=STATS))
    assert (series.points, series.missing) == ((Point(60, value),), "")


async def test_an_idle_allocation_is_a_true_zero(world):
    (series,) = await ask(world, "max_cpu", world.nomad.register("web", stats=[usage()]))
    assert (series.points[0].value, series.missing) == (0, "")


async def test_nothing_running_is_no_data(world):
    assert await ask(world, "avg_cpu", world.nomad.register("web")) == []


@pytest.mark.parametrize("text", ["avg_cpu", "avg_memory"])
async def test_no_stats_at_all_names_the_setting(world, text):
    with pytest.raises(PluginError, match="publish_allocation_metrics"):
        await ask(world, text, world.nomad.register("web", stats=[usage(timestamp=0)]))


@pytest.mark.parametrize("fault", [hang, answer(500), answer(404)])
async def test_one_bad_node_makes_the_answer_partial(world, fault):
    world.wire.inject(fault, lambda request: "/0-0/" in request.path)
    with trio.fail_after(5):
        (series,) = await ask(world, "avg_cpu", world.nomad.register("web", stats=STATS))
    assert series.points[0].value == 30
    assert series.missing.startswith("1 of 2 allocations")


async def test_a_share_of_no_reserved_cpu_is_an_error_not_infinity(world):
    job = world.nomad.register("web", stats=STATS, resources={"CPU": 0, "Cores": 2})
    with pytest.raises(PluginError, match="reserves no cpu"):
        await ask(world, "avg_cpu-allocated", job)


async def test_a_new_allocations_zero_cpu_is_not_believed(world):
    job = world.nomad.register("web", stats=[usage(percent=80), usage(timestamp=5 * 10**9)])
    (series,) = await ask(world, "avg_cpu", job)
    assert series.points[0].value == 80
    assert "only just started" in series.missing
