"""Rate limits and 429s, on the mock clock."""

import contextlib
from email.utils import formatdate

import pytest
import trio

from autoscaler.net.connection_pools import Pools
from autoscaler.sdk import PluginError, Query
from autoscaler.sources.datadog import source as datadog
from autoscaler.sources.instana import source as instana
from tests.support.fake_datadog import API_KEY, APP_KEY, FakeDatadog
from tests.support.fake_instana import TOKEN, FakeInstana
from tests.support.fake_server import Quota, driver_kit
from tests.support.world import EPOCH, check, policy

ADDRESS = "http://127.0.0.1:8126"
CONFIG = {"endpoint": ADDRESS, "dd_api_key": API_KEY, "dd_app_key": APP_KEY}
QUERY = Query(text='{"plugin": "host", "metrics": ["cpu"]}', start=40, end=100)


@pytest.fixture
async def fake(world):
    world.wire.servers[ADDRESS] = fake = FakeDatadog(world.now)
    return fake


@pytest.fixture
async def kit(world):
    return driver_kit(Pools(world.wire.connect), now=world.now)


def times(fake):
    return [round(request.time, 6) for request in fake.requests]


async def at_once(source, count, seconds=3600):
    """Return the errors."""
    errors = []

    async def ask():
        with trio.fail_after(seconds):
            try:
                await source.query(QUERY)
            except PluginError as error:
                errors.append((trio.current_time(), str(error)))

    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(ask)
    return errors


async def every_second(source, seconds):
    for _ in range(seconds):
        with contextlib.suppress(PluginError):
            await source.query(QUERY)
        await trio.sleep(1)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ({"dd_api_rate_per_sec": "2"}, [0, 0, 0.5, 1, 1.5]),
        ({"dd_api_rate_per_sec": "0.1"}, [0, 10, 20, 30, 40]),
        ({"dd_api_rate_per_sec": "0.1", "rate_burst": "3"}, [0, 0, 0, 10, 20]),
        ({"dd_api_rate_per_sec": "-1"}, [0] * 5),
        ({"dd_api_rate_per_sec": "0"}, [0] * 5),
        ({}, [0] * 5),
    ],
)
async def test_the_rate_is_a_rate_and_idling_earns_only_the_burst(fake, kit, limit, expected):
    source = datadog.connect(CONFIG | limit, kit)
    assert await at_once(source, 5) == []
    await trio.sleep_until(1000)
    await at_once(source, 5)
    assert times(fake) == expected + [1000 + each for each in expected]


async def test_a_query_whose_turn_would_come_too_late_fails_at_once(fake, kit):
    errors = await at_once(datadog.connect(CONFIG | {"dd_api_rate_per_sec": "1"}, kit), 10, 6)
    assert times(fake) == [0, 1, 2, 3, 4, 5]
    message = f"queries to Datadog at {ADDRESS} exceed the configured rate of 1 a second"
    assert errors == [(0, f"{message}; raise it, or rate_burst if they only come together")] * 4


@pytest.mark.parametrize(("rate", "count", "deadline"), [("1", 6, 7.5), ("2", 3, 1)])
async def test_queries_that_fit_the_rate_and_their_deadline_are_all_served(
    fake, kit, rate, count, deadline
):
    source = datadog.connect(CONFIG | {"dd_api_rate_per_sec": rate}, kit)
    for tick in range(3):
        await trio.sleep_until(tick * 10)
        assert await at_once(source, count, deadline) == []


async def test_a_reload_neither_refills_the_rate_nor_pays_for_cancelled_queries(fake, kit):
    config = CONFIG | {"dd_api_rate_per_sec": "0.1"}
    async with trio.open_nursery() as generation:
        generation.start_soon(at_once, datadog.connect(config, kit), 50)
        await trio.sleep(5)
        generation.cancel_scope.cancel()
    assert await at_once(datadog.connect(config, kit), 1, 30) == []
    assert times(fake) == [0, 10]


async def test_datadog_is_left_alone_until_its_reset(fake, kit):
    fake.quota = Quota(2, 60)
    source = datadog.connect(CONFIG, kit)
    await every_second(source, 30)
    with pytest.raises(PluginError, match="is rate limiting; no query is sent until 08:01:01 UTC"):
        await source.query(QUERY)
    await every_second(source, 33)
    assert times(fake) == [0, 1, 2, 61, 62]


async def test_instana_is_left_alone_until_its_reset(world, kit):
    world.wire.servers[ADDRESS] = fake = FakeInstana(world.now)
    fake.quota = Quota(1, 60)
    await every_second(instana.connect({"endpoint": ADDRESS, "api_token": TOKEN}, kit), 62)
    assert times(fake) == [0, 1, 61]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "20"}, 21),
        ({"Retry-After": formatdate(EPOCH + 30, usegmt=True)}, 31),
        ({"Retry-After": "2", "X-RateLimit-Reset": "50"}, 3),
        ({"Retry-After": "soon", "X-RateLimit-Reset": "50"}, 51),
        ({"X-RateLimit-Reset": str(int(EPOCH + 20) * 1000)}, 21),
        ({"X-RateLimit-Reset": "0"}, 1),
        ({"X-RateLimit-Reset": "999999"}, 3600),
        ({"X-RateLimit-Reset": "inf"}, 3600),
        ({"X-RateLimit-Reset": str(EPOCH - 100)}, 5),
        ({"X-RateLimit-Reset": "nan", "Retry-After": "soon"}, 5),
    ],
)
async def test_how_long_a_429_holds(fake, kit, headers, seconds):
    fake.scripted.append((429, "", headers))
    await every_second(datadog.connect(CONFIG, kit), seconds + 1)
    assert times(fake) == [0, seconds]


async def test_without_a_reset_the_hold_doubles_until_a_query_gets_through(fake, kit):
    fake.scripted += [(429, "")] * 8 + [(200, {}), (429, "")]
    source = datadog.connect(CONFIG, kit)
    await at_once(source, 3)
    await every_second(source, 202)
    assert times(fake) == [0, 0, 0, 5, 15, 35, 75, 135, 195, 196, 201]


async def test_queries_that_wait_for_the_rate_are_not_sent_after_a_429(fake, kit):
    fake.scripted.append((429, "", {"Retry-After": "60"}))
    errors = await at_once(datadog.connect(CONFIG | {"dd_api_rate_per_sec": "1"}, kit), 5)
    assert (times(fake), len(errors)) == ([0], 5)


async def test_one_accounts_429_does_not_hold_another(fake, kit):
    fake.scripted.append((429, ""))
    await at_once(datadog.connect(CONFIG | {"dd_api_key": "another"}, kit), 1)
    assert await at_once(datadog.connect(CONFIG, kit), 1) == []


async def test_an_agent_holds_off_through_reloads_and_then_scales(world, fake):
    fake.series["load"] = [[4]]
    fake.scripted.append((429, "", {"X-RateLimit-Reset": "300"}))
    job = world.nomad.register("web", policy(check("load", source="dd")))
    before = job.desired
    agent = await world.start(
        f'apm "dd" {{\n driver = "datadog"\n config = {{ endpoint = "{ADDRESS}" }}\n}}',
        env={"DD_API_KEY": API_KEY, "DD_APP_KEY": APP_KEY},
    )
    for _ in range(9):
        await trio.sleep(30)
        await agent.reload()
    assert (len(fake.requests), job.desired) == (1, before)
    assert len(world.complaints("is rate limiting")) == 1
    await trio.sleep(60)
    assert job.desired == 4 != before
