"""Asking only for the new part of a window gives what asking for the whole would."""

import json
import math

import pytest
import trio
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.decide.readings import NoData, Uses, finite, read
from autoscaler.sdk import PluginError, Query
from autoscaler.sources.prometheus.newest import Labelled, Newest
from autoscaler.sources.prometheus.promql import ignores_its_range
from autoscaler.sources.prometheus.source import Prometheus
from tests.support.clients import QUERIES, http_client
from tests.support.wire import answer, delay
from tests.support.world import PROMETHEUS, check, policy, query_of


def outcome(result):
    try:
        end = max((point.time for each in result for point in each.points), default=0)
        found = read(result, None, end, end)
        return None if isinstance(found, NoData) else finite(found.series, Uses.NEWEST).points[-1]
    except PluginError as error:
        return str(error)


class Store:
    """For each second, the value of each series."""

    def __init__(self, seconds):
        self.seconds, self.spans = seconds, []

    def whole(self, start, end):
        found = {}
        for time in range(int(start), int(end) + 1):
            for name, value in self.seconds[time].items():
                found.setdefault(name, []).append((time, str(value)))
        return [Labelled(name, pairs) for name, pairs in found.items()]

    async def newest(self, newest, end, window=60, text="load"):
        async def ask(start):
            self.spans.append(end - start)
            return self.whole(start, end)

        return await newest.query(Query(text=text, start=end - window, end=end), ask)


STRETCHES = st.tuples(
    st.integers(1, 40),
    st.sampled_from(
        [
            {"a": 1},
            {"a": 2},
            {"a": 3},
            {"b": 4},
            {},
            {"a": math.nan},
            {"a": math.inf},
            {"a": 1, "b": 2},
        ]
    ),
)
ASKS = st.tuples(st.integers(-5, 25), st.sampled_from([60, 60, 60, 20, 5]))


@given(st.lists(STRETCHES, min_size=1), st.lists(ASKS, max_size=30))
def test_gaps_nans_and_other_series_come_to_the_same(stretches, asks):
    seconds = [values for length, values in stretches for _ in range(length)]
    store, newest = Store([seconds[time % len(seconds)] for time in range(1100)]), Newest()

    async def compare():
        end = 250
        for later, window in asks:
            end += later
            whole = [await each.series() for each in store.whole(end - window, end)]
            assert outcome(await store.newest(newest, end, window)) == outcome(whole)

    trio.run(compare)


async def test_only_the_new_part_is_asked_for_and_an_answer_of_just_now_is_shared():
    store, newest = Store([{"a": 1}] * 300), Newest()
    for end in (100, 110, 110.3, 120, 200):
        assert outcome(await store.newest(newest, end)).value == 1
    assert store.spans == [60, 10, 10, 60]


@pytest.mark.parametrize(("takes", "requests"), [(0.1, 1), (5, 20)])
async def test_policies_that_ask_together_share_a_prompt_answer(world, takes, requests):
    world.metrics["load"] = 7
    world.wire.inject(delay(takes), bool)
    source, found = Prometheus(http_client(world, PROMETHEUS), QUERIES), []

    async def ask():
        found.append(await source.query(Query(text="load", start=40, end=100, newest_only=True)))

    async with trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(ask)
    assert [outcome(each).value for each in found] == [7] * 20
    assert len(world.wire.requests) == requests
    assert trio.current_time() <= takes + 0.5


async def test_waiting_for_anothers_answer_leaves_time_to_ask(world):
    world.metrics["load"] = 7
    world.wire.inject(delay(0.7), bool)
    source = Prometheus(http_client(world, PROMETHEUS), QUERIES)
    query = Query(text="load", start=40, end=100, newest_only=True)
    world.nursery.start_soon(source.query, query)
    await trio.sleep(0.01)
    with trio.fail_after(1):
        assert outcome(await source.query(query)).value == 7


async def test_a_server_that_has_no_short_ranges_is_asked_for_one_once():
    store, newest = Store([{"a": 1}] * 300), Newest()
    store.whole = lambda start, end: Store.whole(store, start, end) if end - start > 30 else []
    for end in (100, 110, 120, 130):
        assert outcome(await store.newest(newest, end)).value == 1
    assert store.spans == [60, 10, 60, 60, 60]


async def test_a_query_that_looks_at_its_range_always_gets_the_whole():
    store, newest = Store([{"a": 1}] * 300), Newest()
    for end in (100, 110, 110):
        await store.newest(newest, end, text="range_avg(load)")
    assert store.spans == [60, 60, 60]


@pytest.mark.parametrize(
    ("query", "ignores"),
    [
        ('sum by (job) (rate(x{a="range_avg(@#"}[1m])) / on(job) group_left() count(y)', True),
        ("histogram_quantile(0.9, SUM(increase(x[5m] offset 1h)) without (le)) or vector(0)", True),
        ("load", True),
        ("load @ start()", False),
        ("running_sum (load)", False),
        ("topk_avg by (job) (1, load)", False),
        ("avg(x) # it's\n + range_max(y) # it's", False),
    ],
)
def test_which_queries_ignore_their_range(query, ignores):
    assert ignores_its_range(query) is ignores


@pytest.mark.parametrize("values", [[[1]], [[100, "x"]], [[None, "1"]], [7], {"a": 1}])
@pytest.mark.parametrize("newest_only", [False, True])
async def test_malformed_points_are_an_error(world, values, newest_only):
    data = {"resultType": "matrix", "result": [{"values": values}]}
    world.wire.inject(answer(200, json.dumps({"status": "success", "data": data})), bool)
    query = evolve(Query(text="load", start=40, end=100), newest_only=newest_only)
    with pytest.raises(PluginError, match="sent no query result"):
        await Prometheus(http_client(world, PROMETHEUS), QUERIES).query(query)


async def test_a_threshold_gets_the_whole_window_even_when_it_shares_its_query(world):
    counting = check("both", "threshold", {"lower_bound": 9, "delta": 1})
    shared = policy() | {"check": [{"a": [check("both")]}, {"b": [counting]}]}
    world.metrics.update(alone=1, both=1)
    world.nomad.register("one", policy("alone"))
    world.nomad.register("two", shared)
    await world.start()
    await trio.sleep(30)

    def spans(text):
        forms = [each.form for each in world.wire.seen(query_of(text))]
        return [round(float(form["end"]) - float(form["start"])) for form in forms]

    assert (spans("alone"), spans("both")) == ([60, 10, 10], [60, 60, 60])
