"""What the `prometheus` source puts in a batch, and what it makes of the answer."""

import json
import re

import pytest
import trio
from attrs import evolve

from autoscaler.net.connection_pools import Pools
from autoscaler.sdk import Query
from autoscaler.sim.wire import reply
from autoscaler.sources.prometheus import source as prometheus
from autoscaler.sources.prometheus.union import MOST_BYTES, TAG
from tests.support.clients import prometheus_source
from tests.support.fake_server import driver_kit, values
from tests.support.world import PROMETHEUS

TEXTS = [f"x{number}" for number in range(12)]


@pytest.fixture
def batches(world):
    """The metric `x7` is 7. `change` is done to each answer to a batch."""

    class Batches:
        change = staticmethod(lambda body: None)

    async def serve(request, proceed):
        text, end = request.form["query"], float(request.form["end"])
        result = [
            {"metric": {TAG: str(tag)}, "values": [[end, number]]}
            for tag, number in enumerate(re.findall(r"\bx(\d+)", text))
        ]
        body = {"status": "success", "data": {"resultType": "matrix", "result": result}}
        if TAG in text:
            Batches.change(body)
        return reply(200, json.dumps(body))

    world.wire.inject(serve, bool)
    return Batches


async def tick(world, source, texts=TEXTS, times=1, window=lambda number: 60):
    """Checks every answer, and returns the texts that the last tick sent."""

    async def ask(number, text):
        found = await source.query(Query(text=text, start=9000 - window(number), end=9000))
        assert (values(found), found[0].missing) == ([[number]], "")

    for _ in range(times):
        world.wire.requests.clear()
        async with trio.open_nursery() as nursery:
            for each in enumerate(texts):
                nursery.start_soon(ask, *each)
    return [each.form["query"] for each in world.wire.requests]


@pytest.mark.parametrize(("keys", "requests"), [({}, 1), ({"batch_queries": "false"}, 12)])
async def test_batching_is_on_unless_the_key_turns_it_off(world, batches, keys, requests):
    assert len(await tick(world, prometheus_source(world, **keys), times=4)) == requests


@pytest.mark.parametrize(("keys", "requests"), [({}, 1), ({"header_X-Scope-OrgID": "b"}, 12)])
async def test_a_reload_keeps_what_is_known_of_the_same_tenant(world, batches, keys, requests):
    kit, config = driver_kit(Pools(world.wire.connect)), {"address": PROMETHEUS}
    await tick(world, prometheus.connect(config, kit), times=4)
    reloaded = prometheus.connect(config | keys, evolve(kit, state=kit.state.successor()))
    assert len(await tick(world, reloaded)) == requests


@pytest.mark.parametrize(
    "change",
    [
        lambda body: body.update(isPartial=True),
        lambda body: body.update(warnings=["a store is down"]),
        lambda body: body.update(status="error", error="no"),
        lambda body: body.update(data=None),
        lambda body: body["data"]["result"][0].update(metric={}),
        lambda body: body["data"]["result"][0].update(metric=None),
        lambda body: body["data"]["result"][0].update(metric={TAG: "99"}),
    ],
)
async def test_a_doubtful_answer_to_a_batch_has_each_query_asked_alone(world, batches, change):
    await tick(world, source := prometheus_source(world), times=4)
    batches.change = change
    assert sorted((await tick(world, source))[1:]) == sorted(TEXTS)


async def test_only_equal_windows_go_together_and_long_ones_go_alone(world, batches):
    source = prometheus_source(world)
    sent = await tick(world, source, times=4, window=lambda number: (60, 90, 7200)[number % 3])
    found = sorted(sorted(map(int, re.findall(r"\bx(\d+)", each))) for each in sent)
    assert found == [[0, 3, 6, 9], [1, 4, 7, 10], [2], [5], [8], [11]]


async def test_a_batch_fits_victoriametrics(world, batches):
    texts = [f'{each}{{a="{"é" * 1500}"}}' for each in TEXTS]
    sent = await tick(world, prometheus_source(world), texts, times=5)
    assert len(sent) == 3
    assert max(len(each.encode()) for each in sent) <= MOST_BYTES


@pytest.mark.parametrize(("known", "requests"), [(900, 12), (1000, 3)])
async def test_new_queries_go_together_only_in_a_large_fleet(world, batches, known, requests):
    source = prometheus_source(world)
    await tick(world, source, [f"x{number} + 0" for number in range(known)])
    assert len(await tick(world, source)) == requests
