"""What `nomad-apm` makes of each state in which Nomad may list an allocation."""

from datetime import UTC, datetime

import pytest
import trio
from attrs import Factory, evolve, frozen

from autoscaler.config.nomad_query import parse_query
from autoscaler.nomad.metrics import NomadMetrics
from autoscaler.sdk import PluginError, Point
from tests.support.clients import nomad_client
from tests.support.nomad import MIB, task, usage
from tests.support.wire import answer, edit, hang
from tests.support.world import EPOCH

STATS = [
    usage(percent=10, ticks=100, memory=64 * MIB + 5, rss=1),
    usage(percent=30, ticks=300, rss=128 * MIB),
]


@frozen(kw_only=True)
class Task:
    """A task in any state. The simulated clients bring about only a few of them."""

    percent: float = 0.0
    ticks: float = 0.0
    memory: int = 0
    sampled: bool | float = True
    """Whether its client has a sample, or the time of one that is not new."""
    state: str = "running"
    started: float | None = 1.0
    """By its client's clock."""
    restarts: int = 0
    failed: bool = False
    hook: str = ""
    sidecar: bool = False
    mhz: int = 500
    megabytes: int = 256
    megabytes_max: int = 0
    cores: tuple = ()

    def as_listed(self):
        started = self.started and datetime.fromtimestamp(self.started, UTC).isoformat()
        counts = {"Failed": self.failed, "Restarts": self.restarts}
        return {"State": self.state, "StartedAt": started or "0001-01-01T00:00:00Z"} | counts

    def size(self):
        return {
            "Cpu": {"CpuShares": self.mhz, "ReservedCores": list(self.cores) or None},
            "Memory": {"MemoryMB": self.megabytes, "MemoryMaxMB": self.megabytes_max},
        }

    def lifecycle(self):
        return {"Hook": self.hook, "Sidecar": self.sidecar} if self.hook else None

    def sample(self, now):
        used = usage(percent=self.percent, ticks=self.ticks, memory=self.memory)
        time = now if self.sampled is True else self.sampled
        return {"ResourceUsage": used, "Timestamp": round(time * 1e9)}


@frozen(kw_only=True)
class Allocation:
    """How the replies about one running allocation are to differ from Nomad's own."""

    tasks: dict
    skew: float = 0.0
    """How far its client's clock is ahead."""
    listed: dict = Factory(dict)

    def spoil(self, world, allocation):
        """Edit the replies about it alone, and return the edit of its entry in the list."""
        tasks, now = self.tasks.items(), world.now() + self.skew
        samples = {name: each.sample(now) for name, each in tasks if each.sampled}
        given = {
            "Tasks": {name: each.size() for name, each in tasks},
            "TaskLifecycles": {name: each.lifecycle() for name, each in tasks},
        }
        for end, fields in [("/stats", {"Tasks": samples}), ("", {"AllocatedResources": given})]:
            world.wire.inject(
                edit(lambda reply, fields=fields: reply | fields),
                lambda request, end=end: request.path.endswith(allocation.id + end),
            )
        return {"TaskStates": {name: each.as_listed() for name, each in tasks}} | self.listed


def one(**keys):
    return Allocation(tasks={"task": Task(**keys)})


# Of a version of its own, since allocations of one version have the same tasks.
BUSY = evolve(one(percent=80, memory=80 * MIB), listed={"JobVersion": 1})
CRASHED = Task(state="pending", restarts=1)
PROXY = Task(percent=1, memory=MIB, hook="prestart", sidecar=True)


async def ask(world, text, job, warmup=60, metrics=None):
    metrics = metrics or NomadMetrics(nomad_client(world))
    return await metrics.measure(parse_query(text, job.target), world.now(), warmup)


async def reading(world, text, *allocations, **options):
    """The value, and what the answer says it leaves out."""
    job = world.nomad.register("web", count=len(allocations))
    pairs = zip(allocations, job.allocations, strict=True)
    odd = {real.id: each.spoil(world, real) for each, real in pairs}
    heal = world.wire.inject(
        edit(lambda listed: [each | odd[each["ID"]] for each in listed]),
        lambda request: request.path == "/v1/job/web/allocations",
    )
    try:
        (series,) = await ask(world, text, job, **options)
    finally:
        heal()
        world.nomad.purge(job)
    return series.points[0].value if series.points else None, series


def of(**tasks):
    return Allocation(tasks=tasks)


def listed_as(**fields):
    return Allocation(tasks={"task": Task(percent=2, memory=MIB)}, listed=fields)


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
    (series,) = await ask(world, text, world.nomad.register("a/b@c", count=2, stats=STATS))
    assert (series.points, series.missing) == ((Point(EPOCH, value),), "")


async def test_an_idle_allocation_is_a_true_zero(world):
    (series,) = await ask(world, "max_cpu", world.nomad.register("web", stats=[usage()]))
    assert (series.points[0].value, series.missing) == (0, "")


async def test_nothing_running_is_no_data(world):
    assert await ask(world, "avg_cpu", world.nomad.register("web", count=0)) == []


@pytest.mark.parametrize("text", ["avg_cpu", "avg_memory"])
async def test_no_stats_at_all_names_the_setting(world, text):
    with pytest.raises(PluginError, match="publish_allocation_metrics"):
        await ask(world, text, world.nomad.register("web", stats=[None]))


@pytest.mark.parametrize("fault", [hang, answer(500), answer(404)])
async def test_one_bad_node_makes_the_answer_partial(world, fault):
    job = world.nomad.register("web", count=2, stats=STATS)
    world.wire.inject(fault, lambda request: job.allocations[0].id in request.path)
    with trio.fail_after(5):
        (series,) = await ask(world, "avg_cpu", job)
    assert series.points[0].value == 30
    assert series.missing.startswith("1 of 2 allocations")


async def test_a_share_of_no_reserved_cpu_is_an_error_not_infinity(world):
    job = world.nomad.register("web", tasks=[task(CPU=0)], stats=[usage(ticks=5)])
    with pytest.raises(PluginError, match="reserves no cpu"):
        await ask(world, "avg_cpu-allocated", job)


async def test_a_new_allocations_zero_cpu_is_not_believed_even_with_no_warmup(world):
    value, series = await reading(world, "avg_cpu", BUSY, one(started=EPOCH - 5), warmup=0)
    assert value == 80
    assert "only just started" in series.missing


@pytest.mark.parametrize(
    "fields",
    [
        {"DesiredStatus": "stop"},
        {"DesiredStatus": "evict"},
        {"DesiredStatus": "stop", "ClientStatus": "lost"},
        {"ClientStatus": "complete"},
        {"ClientStatus": "failed", "NextAllocation": "another"},
        {"ClientStatus": "unknown", "NextAllocation": "another"},
        {"ClientStatus": "failed", "JobVersion": 0},
        {"ClientStatus": "pending", "TaskStates": None, "CreateTime": 10**9},
        {"DeploymentStatus": {"Canary": True, "Healthy": None}},
        {"DeploymentStatus": {"Canary": True, "Healthy": False}},
        {"TaskGroup": "other"},
    ],
    ids=str,
)
async def test_what_is_not_meant_to_serve_counts_for_nothing(world, fields):
    value, series = await reading(world, "avg_cpu", BUSY, listed_as(**fields))
    assert (value, series.missing) == (80, "")


async def test_a_healthy_canary_takes_part_of_the_load(world):
    canary = listed_as(DeploymentStatus={"Canary": True, "Healthy": True})
    value, series = await reading(world, "sum_cpu", BUSY, canary)
    assert (value, series.missing) == (82, "")


@pytest.mark.parametrize(
    ("other", "why"),
    [
        (listed_as(ClientStatus="failed", JobVersion=1), "its status is failed"),
        (listed_as(ClientStatus="unknown"), "its status is unknown"),
        (
            listed_as(DeploymentStatus={"Healthy": False, "Timestamp": "2100-01-01T00:00:00Z"}),
            "unhealthy",
        ),
        (of(app=CRASHED, proxy=PROXY), "task 'app' is down"),
        (of(app=Task(state="dead", failed=True), proxy=PROXY), "task 'app' is down"),
        (of(app=CRASHED, worker=Task(percent=1, memory=MIB)), "task 'app' is down"),
        (Allocation(tasks={"app": CRASHED}, listed={"ClientStatus": "pending"}), "'app' is down"),
        (
            of(app=Task(state="pending", started=None), init=evolve(CRASHED, hook="prestart")),
            "task 'init' is down",
        ),
        (of(app=Task(state="dead"), tidy=evolve(PROXY, hook="poststop")), "none of its main tasks"),
        (of(app=Task(percent=1, memory=MIB, started=100, sampled=50), proxy=PROXY), "no stats"),
    ],
)
@pytest.mark.parametrize(("text", "expected"), [("avg_cpu", 80), ("avg_memory", 80 * MIB)])
async def test_what_should_serve_and_does_not_is_missing_data(world, other, why, text, expected):
    value, series = await reading(world, text, BUSY, other)
    assert (value, series.warming, series.warm_share) == (expected, False, 1)
    assert why in series.missing


async def test_a_crashed_sidecar_leaves_its_service_a_value_that_can_only_grow_it(world):
    proxy = evolve(CRASHED, hook="prestart", sidecar=True, mhz=100, ticks=90)
    value, series = await reading(world, "avg_cpu-allocated", of(app=Task(ticks=540), proxy=proxy))
    assert (value, series.warming) == (pytest.approx(90), False)
    assert "task 'proxy' is down" in series.missing


@pytest.mark.parametrize("restarts", [1, 3])
@pytest.mark.parametrize(("ago", "holds"), [(20, True), (61, False)])
async def test_a_task_between_two_crashes_is_not_idle(world, ago, holds, restarts):
    restarted = one(memory=MIB, restarts=restarts, started=EPOCH - ago)
    value, series = await reading(world, "avg_memory", restarted)
    assert (value, bool(series.missing), series.warming) == (MIB, holds, holds and restarts == 1)


@pytest.mark.parametrize(
    "other",
    [
        Task(hook="prestart", state="dead", memory=500 * MIB, megabytes=600),
        Task(hook="poststart", state="dead", memory=500 * MIB, megabytes=600),
        Task(hook="poststop", state="pending", started=None, sampled=False, megabytes=600),
    ],
)
async def test_a_task_that_has_finished_or_runs_later_counts_for_nothing(world, other):
    allocation = of(app=Task(memory=90 * MIB, megabytes=120), other=other)
    value, series = await reading(world, "avg_memory-allocated", allocation)
    assert (value, series.missing) == (75, "")


async def test_memory_is_a_share_of_what_is_reserved_and_not_of_its_limit(world):
    allocation = one(memory=150 * MIB, megabytes=100, megabytes_max=1000)
    assert (await reading(world, "avg_memory-allocated", allocation))[0] == 150


async def test_each_version_is_measured_against_its_own_size(world):
    new = evolve(one(ticks=100, mhz=1000), listed={"JobVersion": 1})
    assert (await reading(world, "avg_cpu-allocated", one(ticks=100, mhz=200), new))[0] == 30


async def test_a_core_is_worth_what_its_node_says(world):
    slow, fast = (one(ticks=1000, mhz=mhz, cores=(0,)) for mhz in (2000, 4000))
    assert (await reading(world, "avg_cpu-allocated", slow, fast))[0] == 37.5


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("avg_cpu-allocated", 50),
        ("avg_cpu-allocated:app", 80),
        ("avg_cpu-allocated:a:b@c", 20),
        ("taskgroup_sum_cpu-allocated:app/app/web@default", 80),
    ],
)
async def test_one_task_of_a_group(world, text, expected):
    allocation = of(app=Task(ticks=400), **{"a:b@c": evolve(PROXY, ticks=100)})
    assert (await reading(world, text, allocation))[0] == expected


async def test_a_task_is_not_held_up_by_its_sidecar_but_a_sidecar_is_by_its_task(world):
    value, series = await reading(
        world, "avg_cpu:app", of(app=Task(percent=9), proxy=evolve(CRASHED, hook="prestart"))
    )
    assert (value, series.missing) == (9, "")
    with pytest.raises(PluginError, match="task 'app' is down"):
        await reading(world, "avg_cpu:proxy", of(app=CRASHED, proxy=PROXY))


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("avg_cpu:serve", "no task 'serve'.*server"),
        ("avg_cpu:init", "task 'init' has finished"),
        ("avg_cpu:", "must follow the colon"),
    ],
)
async def test_a_task_that_cannot_be_measured_is_named(world, text, error):
    with pytest.raises(PluginError, match=error):
        await reading(world, text, of(server=Task(), init=Task(state="dead", hook="prestart")))


@pytest.mark.parametrize("skew", [0, 3600, -3600])
@pytest.mark.parametrize(("age", "expected"), [(59, (80, True, 0.5)), (61, (90, False, 1))])
async def test_young_cpu_is_set_aside_by_its_own_nodes_clock(world, skew, age, expected):
    young = evolve(one(percent=100, started=EPOCH + skew - age), skew=skew)
    value, series = await reading(world, "avg_cpu", BUSY, young)
    assert (value, series.warming, series.warm_share) == expected


@pytest.mark.parametrize(
    ("text", "warmup", "expected"), [("max_cpu", 0, 100), ("max_memory", 60, 100 * MIB)]
)
async def test_no_warmup_for_memory_or_if_it_is_zero(world, text, warmup, expected):
    young = one(percent=100, memory=100 * MIB, started=EPOCH - 2)
    value, series = await reading(world, text, BUSY, young, warmup=warmup)
    assert (value, series.missing) == (expected, "")


async def test_one_that_is_only_placed_is_warming_too(world):
    placed = listed_as(ClientStatus="pending", TaskStates=None, CreateTime=int(EPOCH - 5) * 10**9)
    value, series = await reading(world, "avg_cpu", BUSY, placed)
    assert (value, series.warming, series.warm_share) == (80, True, 1)


async def test_warming_hides_no_fault(world):
    young = one(percent=100, started=EPOCH - 2)
    _, series = await reading(world, "avg_cpu", BUSY, young, of(app=CRASHED, proxy=PROXY))
    assert (series.warming, series.warm_share) == (False, pytest.approx(2 / 3))
    assert "is down" in series.missing


async def test_sizes_cost_one_read_for_a_version_and_none_after_that(world):
    job, paths = world.nomad.register("web", count=20, stats=[usage(percent=80)]), []
    world.wire.inject(hang, lambda request: paths.append(request.path))
    metrics = NomadMetrics(nomad_client(world))
    await ask(world, "avg_cpu", job, metrics=metrics)
    assert len(paths) == 21
    for _ in range(10):
        await ask(world, "avg_cpu-allocated", job, metrics=metrics)
        # A replacement is of the same version.
        world.nomad.state.reconciler.evict(job.stored, job.allocations[-1])
        await trio.sleep(300)
    assert [path for path in paths if path.startswith("/v1/allocation/")] == [
        f"/v1/allocation/{job.allocations[0].id}"
    ]
