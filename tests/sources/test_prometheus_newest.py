"""For its newest point a steady query is asked at a sparse step, which changes no reading."""

import json
import math

import pytest
import trio
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler.decide.readings import NoData, Uses, finite, read
from autoscaler.sdk import PluginError, Query
from autoscaler.sources.batching import Batcher, BatchMemory
from autoscaler.sources.prometheus.api import Labelled
from autoscaler.sources.prometheus.sender import SPARSE_STEP, KnownQueries, PromqlSender
from autoscaler.sources.prometheus.source import Prometheus
from tests.support.clients import prometheus_source
from tests.support.wire import answer
from tests.support.world import check, policy, query_of


def outcome(result, end):
    try:
        found = read(result, None, end, end)
        return None if isinstance(found, NoData) else finite(found.series, Uses.NEWEST).points[-1]
    except PluginError as error:
        return str(error)


class Store:
    """Stands for the query API. It has, for each second, the value of each series."""

    def __init__(self, seconds, missing=""):
        self.seconds, self.missing, self.asked, known = seconds, missing, [], KnownQueries()
        batcher = Batcher(PromqlSender(self, known), None, BatchMemory(), None)
        self.source = Prometheus(self, batcher, known)

    async def series(self, query, step):
        self.asked.append((query.end - query.start, step))
        found = {}
        for time in range(query.end, int(query.start) - 1, -step)[::-1]:
            for name, value in self.seconds[time % len(self.seconds)].items():
                found.setdefault(name, []).append((time, str(value)))
        return [Labelled({}, pairs, self.missing) for pairs in found.values()]

    def report(self, warnings):
        pass

    async def ask(self, end, window=60, text="load", newest_only=True):
        query = Query(text=text, start=end - window, end=end, newest_only=newest_only)
        return await self.source.query(query)


VALUES = [{"a": 1}, {"a": 2}, {"b": 4}, {}, {"a": math.nan}, {"a": math.inf}, {"a": 1, "b": 2}]
STRETCHES = st.tuples(st.integers(SPARSE_STEP, 90), st.sampled_from(VALUES))
ASKS = st.tuples(st.integers(-5, 25), st.sampled_from([60, 60, 60, 20, 5]))


@settings(max_examples=100)
@given(st.lists(STRETCHES, min_size=1), st.lists(ASKS, min_size=5, max_size=20))
def test_gaps_nans_and_other_series_come_to_the_same(stretches, asks):
    store = Store([values for length, values in stretches for _ in range(length)])

    async def compare():
        end = 300
        for later, window in asks:
            end += later
            whole = await store.ask(end, window, newest_only=False)
            assert outcome(await store.ask(end, window), end) == outcome(whole, end)

    trio.run(compare)


@pytest.mark.parametrize(
    ("text", "window", "second"),
    [
        ("load", 60, (60, 10)),
        ("load", 3600, (480, 10)),
        ("load", 15, (15, 1)),
        ("range_avg(load)", 60, (60, 1)),
        ("load @ start()", 60, (60, 1)),
    ],
)
async def test_what_a_steady_query_is_asked_for(text, window, second):
    store = Store([{"a": 1}])
    for end in (5000, 5010):
        assert outcome(await store.ask(end, window, text), end) == (end, 1)
    assert store.asked == [(window, 1), second]


async def test_a_series_that_ends_is_asked_for_every_second_until_it_is_steady_again():
    store = Store([{"a": 1}] * 105 + [{}] * 20 + [{"a": 2}] * 99)
    found = [outcome(await store.ask(end), end) for end in (100, 110, 120, 130, 140)]
    assert found == [(100, 1), (104, 1), (104, 1), (130, 2), (140, 2)]
    assert [step for _, step in store.asked] == [1, 10, 1, 1, 1, 10]


async def test_a_frontend_that_aligns_ranges_to_their_step_is_seldom_asked_twice(world):
    class Aligning(Store):
        async def series(self, query, step):
            start, end = query.start // step * step, query.end // step * step
            return await super().series(evolve(query, start=start, end=end), step)

    store = Aligning([{"a": 1}])
    for end in range(1005, 2005, 10):
        assert outcome(await store.ask(end), end) == (end, 1)
        await trio.sleep(10)
    assert [step for _, step in store.asked].count(SPARSE_STEP) == 2


async def test_an_answer_that_turns_partial_says_so():
    await (store := Store([{"a": 1}])).ask(100)
    store.missing = "a store is down"
    assert [each.missing for each in await store.ask(110)] == ["a store is down"]


@pytest.mark.parametrize("values", [[[1]], [[100, "x"]], [[None, "1"]], [7], {"a": 1}])
@pytest.mark.parametrize("newest_only", [False, True])
async def test_malformed_points_are_an_error(world, values, newest_only):
    data = {"resultType": "matrix", "result": [{"values": values}]}
    world.wire.inject(answer(200, json.dumps({"status": "success", "data": data})), bool)
    query = evolve(Query(text="load", start=40, end=100), newest_only=newest_only)
    with pytest.raises(PluginError, match="sent no query result"):
        await prometheus_source(world).query(query)


async def test_a_threshold_gets_every_second_even_when_it_shares_its_query(world):
    counting = check("both", "threshold", {"lower_bound": 9, "delta": 1})
    shared = policy() | {"check": [{"a": [check("both")]}, {"b": [counting]}]}
    world.metrics.update(alone=1, both=1)
    world.nomad.register("one", policy("alone"))
    world.nomad.register("two", shared)
    await world.start()
    await trio.sleep(30)

    def steps(text):
        return [each.form["step"] for each in world.wire.seen(query_of(text))]

    assert (steps("alone"), steps("both")) == (["1", "10", "10"], ["1", "1", "1"])
