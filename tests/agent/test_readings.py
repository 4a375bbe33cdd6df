"""Partial, stale and unfinished answers, from a stub of Prometheus's API. It is not Thanos."""

import httpx
import pytest
import trio

from tests.support.world import EPOCH, PROMETHEUS, check, policy, to_prometheus

SEVENTY = {"target": 70}


class Stub:
    """`value(time)` gives each point, or None. `last_sample` is when the series ends."""

    def __init__(self, world, value, *, last_sample=float("inf"), **fields):
        self.value, self.last_sample, self.fields = value, EPOCH + last_sample, fields
        world.wire.servers[PROMETHEUS] = self

    async def handle(self, request):
        form = request.form
        start, end, step = (float(form[key]) for key in ("start", "end", "step"))
        if (end - start) / step > 11_000:
            return httpx.Response(400, json={"status": "error", "error": "too many points"})
        times = (start + n * step for n in range(int((end - start + 0.001) / step) + 1))
        dates = "timestamp(" in form["query"]
        points = [
            [time, str(min(time, self.last_sample) if dates else self.value(time - EPOCH))]
            for time in times
            if time <= self.last_sample + 300
        ]
        data = {"resultType": "matrix", "result": [{"values": points}] if points else []}
        return httpx.Response(200, json={"status": "success", "data": data} | self.fields)


def register(world, count, strategy="target-value", config=SEVENTY, cooldown="1s", **keys):
    written = policy(check("load", strategy, config, **keys), cooldown=cooldown)
    return world.nomad.register("web", written, count=count)


PARTIAL = [{"warnings": ["receive series from Addr: 10.0.0.1: unavailable"]}, {"isPartial": True}]


@pytest.mark.parametrize("marks", PARTIAL)
@pytest.mark.parametrize("keys", [{}, {"on_error": "ignore"}, {"fallback": {"count": 2}}])
async def test_a_partial_answer_shrinks_nothing(world, marks, keys):
    stub, job = Stub(world, lambda _: 17, **marks), register(world, 8, cooldown="1h", **keys)
    await world.start()
    await trio.sleep(120)
    assert (world.nomad.counts(job), len(world.complaints("check has partial data"))) == ([], 1)
    stub.fields = {}
    await trio.sleep(10)
    assert world.nomad.counts(job) == [2]


@pytest.mark.parametrize("marks", PARTIAL)
async def test_a_partial_answer_may_grow_a_target(world, marks):
    Stub(world, lambda _: 140, **marks)
    job = register(world, 4, cooldown="1h")
    await world.start()
    await trio.sleep(20)
    assert world.nomad.counts(job) == [8]


async def test_a_remark_about_the_query_is_no_partial_answer(world):
    Stub(world, lambda _: 17, warnings=["PromQL info: metric might not be a counter"])
    job = register(world, 8, cooldown="1h")
    await world.start()
    await trio.sleep(20)
    assert world.nomad.counts(job) == [2]


@pytest.mark.parametrize(
    ("strategy", "config", "value", "once"),
    [
        ("target-value", SEVENTY, 35, 2),
        ("target-value", SEVENTY, 140, 8),
        ("threshold", {"upper_bound": 50, "delta": -1}, 35, 3),
    ],
)
async def test_the_last_reading_of_a_series_drives_one_change(world, strategy, config, value, once):
    Stub(world, lambda _: value, last_sample=0)
    job = register(world, 4, strategy, config)
    await world.start()
    await trio.sleep(60)
    assert (await world.shown("web"))["state"] == "stale-reading"
    await world.agent.reload()
    await trio.sleep(60)
    await world.stop()
    await world.start()
    await trio.sleep(900)
    assert world.nomad.counts(job) == [once]


async def test_a_steady_series_goes_on_driving_changes(world):
    Stub(world, lambda _: 35)
    job = register(world, 4)
    await world.start()
    await trio.sleep(40)
    assert world.nomad.counts(job) == [2, 1]


async def test_a_reading_from_before_a_release_does_not_scale_the_new_count(world):
    Stub(world, lambda time: 70 if time < 25 else 140, last_sample=25)
    job = register(world, 2)
    await world.start()
    await trio.sleep(25.001)
    world.nomad.release(job, cpu=600, count=8)
    await trio.sleep(120)
    assert world.nomad.counts(job) == []


async def test_a_series_that_ended_early_in_a_long_window_is_no_data(world):
    Stub(world, lambda _: 21, last_sample=-3000)
    job = register(world, 10, query_window="1h")
    await world.start()
    await trio.sleep(90)
    assert world.nomad.counts(job) == []
    assert world.complaints("its series has ended")


@pytest.mark.parametrize(
    ("strategy", "config"),
    [("target-value", SEVENTY), ("threshold", {"lower_bound": 80, "delta": 4})],
)
async def test_an_old_nan_does_not_block_growth(world, strategy, config):
    Stub(world, lambda time: "NaN" if time < -18 else 140)
    job = register(world, 4, strategy, config, cooldown="1h")
    await world.start()
    await trio.sleep(11)
    assert world.nomad.counts(job) == [8]


async def test_a_newest_point_that_is_nan_fails_the_check(world):
    Stub(world, lambda time: "NaN" if time > -1 else 7)
    job = register(world, 4)
    await world.start()
    await trio.sleep(30)
    assert (world.nomad.counts(job), (await world.shown("web"))["state"]) == ([], "failed-check")


@pytest.mark.parametrize("window", ["4h", "168h"])
async def test_a_long_window_gets_a_step_that_fits_and_ends_now(world, window):
    Stub(world, lambda time: 140 if time >= 0 else 7)
    job = register(world, 4, cooldown="1h", query_window=window)
    await world.start()
    await trio.sleep(11)
    assert world.nomad.counts(job) == [8]


async def test_an_addresss_own_parameters_are_sent(world):
    Stub(world, lambda _: 70)
    register(world, 4)
    address = f"{PROMETHEUS}?partial_response=false&a=b%26c"
    await world.start(
        f'apm "prometheus" {{\n driver = "prometheus"\n config = {{ address = "{address}" }}\n}}'
    )
    await trio.sleep(10)
    (request,) = world.wire.seen(to_prometheus)
    assert request.query == (("partial_response", "false"), ("a", "b&c"))
