"""Several of Datadog's queries in one request, on the mock clock."""

import random

import pytest
import trio
from attrs import evolve

from autoscaler.net.connection_pools import Pools
from autoscaler.sdk import PluginError, Query
from autoscaler.sources.datadog import source as datadog
from autoscaler.sources.datadog.expression import is_one_query
from tests.support.asking import ask_together
from tests.support.fake_datadog import API_KEY, APP_KEY, FakeDatadog, split
from tests.support.fake_server import driver_kit, values

ADDRESS = "http://127.0.0.1:8126"
CONFIG = {"endpoint": ADDRESS, "dd_api_key": API_KEY, "dd_app_key": APP_KEY}
RANGE = Query(text="", start=540.5, end=600.5)
A, B, C, D = TEXTS = [f"avg:load{{env:prod,job:{name}}}" for name in "abcd"]


@pytest.fixture
async def fake(world):
    world.wire.servers[ADDRESS] = fake = FakeDatadog(world.now)
    fake.series |= {A: [[1, 2]], B: [[3], [4, None, 5]], C: [], D: [[6]]}
    return fake


@pytest.fixture
async def connect(world):
    kit = driver_kit(Pools(world.wire.connect), now=world.now)
    return lambda **config: datadog.connect(CONFIG | config, kit)


@pytest.fixture
def tick(fake):
    async def tick(source, queries=TEXTS):
        """The answers, and the number of queries in each request, largest first."""
        fake.requests.clear()
        queries = [evolve(RANGE, text=q) if isinstance(q, str) else q for q in queries]
        answers = await ask_together(source, queries)
        sizes = (len(split(request.params["query"])) for request in fake.requests)
        return answers, sorted(sizes, reverse=True)

    return tick


def many(fake, count, tag=""):
    texts = [f"avg:load{{job:{tag}{number}}}" for number in range(count)]
    fake.series |= {text: [[number]] for number, text in enumerate(texts)}
    return texts


@pytest.mark.parametrize(("config", "sizes"), [({}, [4]), ({"batch_queries": "false"}, [1] * 4)])
async def test_a_batch_gives_the_same_answers_and_outlives_a_reload(tick, connect, config, sizes):
    alone, first = await tick(connect(**config))
    assert [values(each) for each in alone] == [[[1, 2]], [[3], [4, 5]], [], [[6]]]
    assert (first, await tick(connect(**config))) == ([1] * 4, (alone, sizes))


async def test_equal_queries_are_sent_once(tick, connect):
    alone, _ = await tick(source := connect(), [A, B, A, A])
    assert await tick(source, [A, B, A, A]) == (alone, [2])


@pytest.mark.parametrize(("tag", "sizes"), [("", [32, 8]), ("/" * 200, [11, 11, 11, 7])])
async def test_a_request_is_limited_in_queries_and_in_length(fake, tick, connect, tag, sizes):
    source, texts = connect(), many(fake, 40, tag)
    ticks = [await tick(source, texts) for _ in range(5)]
    assert ticks[-1] == (ticks[0][0], sizes)


async def test_only_queries_of_one_range_and_interval_go_together(fake, tick, connect):
    fake.rates["sum:hits{*}"] = 1
    wide = [evolve(RANGE, text=text, start=0) for text in (A, B, "sum:hits{*}")]
    queries = [*wide, D, evolve(RANGE, text=A, start=RANGE.start - 5, end=RANGE.end - 5)]
    alone, _ = await tick(source := connect(), queries)
    assert await tick(source, queries) == (alone, [2, 1, 1, 1])


async def test_a_window_that_is_widened_for_a_whole_rollup_is_batched_too(fake, tick, connect):
    fake.rates = {"sum:a{*}": 1, "sum:b{*}": 2}
    queries = [Query(text=text, start=552, end=612) for text in fake.rates]
    alone, _ = await tick(source := connect(), queries)
    assert [values(each) for each in alone] == [[[60, 60]], [[120, 120]]]
    assert await tick(source, queries) == (alone, [2, 2])


@pytest.mark.parametrize(
    "text",
    [
        "sum:a.b{env:prod,!host:web-*} by {zone,host}.as_count().rollup(sum, 60)",
        "100 * (avg:a{*} - avg:b{path:/x}) / default_zero(avg:c{zone IN (a, b) AND (x OR y)})",
        "top(timeshift(avg:a{*} by {host}, -60), 1, 'mean', 'desc')",
    ],
)
def test_ordinary_queries_are_vouched_for(text):
    assert is_one_query(text)


@pytest.mark.parametrize(
    "text",
    [
        *["", "5", "a{*},b{*}", "a{*},", ",a{*}", "(a{*},b{*})", "(a{*}, 5)", "abs(a{*},b{*})"],
        *[
            "abs(a{*}",
            "a{*})",
            "a{*}),abs(b{*}",
            "a{*",
            "a{*}}",
            "a{{*}}",
            "a{(}",
            "a{*}[",
            "a{)(}",
        ],
        *["a{*}'", 'a{x:"}', "f(a{*}, '),b{*}')", "a{*}\\", "a{*} #", "a{*};b{*}", "a{*}\nb{*}"],
        *["a{$scope}", "a{*}\N{FULLWIDTH COMMA}b{*}"],
    ],
)
def test_a_text_that_could_leave_its_place_is_not(text):
    assert not is_one_query(text)


def test_whatever_is_vouched_for_keeps_its_place_in_a_list():
    chance, parts = random.Random(0), ["a{x,y}", "f(", ", 5)", ", 'm')", *"(){}[],'\" +"]
    texts = ("".join(chance.choices(parts, k=chance.randint(1, 6))) for _ in range(20_000))
    vouched = list(filter(is_one_query, texts))
    assert len(vouched) > 200
    assert split(",".join(vouched)) == vouched


@pytest.mark.parametrize("text", [f"{A},{D}", f"abs({A}", f"{A})"])
async def test_such_a_text_is_sent_alone_even_if_datadog_takes_it(fake, tick, connect, text):
    alone, _ = await tick(source := connect(), [text, A, B, D])
    assert (await tick(source, [text, A, B, D]))[0] == alone
    assert [each.params["query"] for each in fake.requests][:-1] == [text]


@pytest.mark.parametrize(
    ("spoil", "sizes"),
    [
        (lambda fake: fake.broken.add(D), [4, 1, 1, 1, 1]),
        (lambda fake: fake.seconds.update({D: 60}), [4, 1, 1, 1, 1]),
        (lambda fake: fake.series.update({D: [[1]] * 1001}), [4, 1, 1, 1, 1]),
        (lambda fake: fake.series.update({D: [[1]] * 9}), [4, 1]),
    ],
    ids=["fails", "hangs", "is too large to read", "is large"],
)
async def test_a_bad_neighbour_costs_one_retry_and_then_stays_alone(
    fake, tick, connect, spoil, sizes
):
    before, _ = await tick(source := connect())
    spoil(fake)
    answers, sent = await tick(source)
    assert (answers[:3], sent) == (before[:3], sizes)
    ticks = [await tick(source) for _ in range(2)]
    assert (ticks[-1][0][:3], ticks[-1][1]) == (before[:3], [3, 1])


@pytest.mark.parametrize(
    "change",
    [
        lambda each: {"query_index": (each["query_index"] + 1) % 4},
        lambda each: {"query_index": each["query_index"] + 4},
        lambda each: {"query_index": None},
        lambda each: {"interval": 20},
        lambda each: {"interval": 20 + each["query_index"]},
        lambda each: {"pointlist": []},
    ],
    ids=["shifted", "out of range", "no index", "coarser", "mixed", "left out"],
)
async def test_an_answer_that_company_has_changed_is_not_used(fake, tick, connect, change):
    def tamper(series):
        is_batch = len({each["query_index"] for each in series}) > 1
        return [each | change(each) for each in series] if is_batch else series

    fake.tamper = tamper
    alone, _ = await tick(source := connect())
    answers, sizes = await tick(source)
    assert (answers, sizes[:4]) == (alone, [4, 1, 1, 1])


async def test_a_message_about_a_batch_has_all_asked_alone(fake, tick, connect):
    await tick(source := connect(), [C, "avg:none{*}"])
    fake.scripted.append((200, {"status": "ok", "series": [], "message": "results were limited"}))
    assert (await tick(source, [C, "avg:none{*}"]))[1] == [2, 1, 1]


async def test_without_expressions_to_check_nothing_is_batched(fake, tick, connect):
    fake.tamper = lambda series: [each | {"expression": None} for each in series]
    alone, _ = await tick(source := connect())
    assert await tick(source) == (alone, [1] * 4)


async def test_a_429_costs_no_query_its_place_in_a_batch(fake, tick, connect):
    alone, _ = await tick(source := connect())
    fake.scripted.append((429, "", {"Retry-After": "20"}))
    for sizes in [4], []:
        answers, sent = await tick(source)
        assert all(isinstance(each, PluginError) for each in answers)
        assert sent == sizes
    await trio.sleep(20)
    assert await tick(source) == (alone, [4])


async def test_a_batch_is_one_request_to_the_rate(tick, connect):
    alone, _ = await tick(connect())
    source = connect(dd_api_rate_per_sec="0.01")
    assert await tick(source) == (alone, [4])
    assert (await tick(source))[1] == []


async def run_policies(source, texts, seconds, until):
    """Each is due every 10 s, at one of `seconds`. It returns when each failed."""
    failures = {text: [] for text in texts}

    async def policy(text, second):
        for now in range(second, until, 10):
            await trio.sleep_until(now)
            [answer] = await ask_together(source, [Query(text=text, start=now, end=now + 60)])
            if not isinstance(answer, list):
                failures[text].append(now)

    async with trio.open_nursery() as nursery:
        for number, text in enumerate(texts):
            nursery.start_soon(policy, text, seconds[number % len(seconds)])
    return failures.values()


@pytest.mark.parametrize(
    ("rate", "seconds", "loners"),
    [("0.3", [0], 0), ("1.3", range(10), 0), ("0.5", [0, 5], 2), ("0.4", [0, 1, 2], 0)],
)
async def test_a_rate_that_is_enough_only_for_batches_comes_to_serve_all(
    fake, connect, rate, seconds, loners
):
    """Alone, 30 policies would need 3 requests a second."""
    source, texts = connect(dd_api_rate_per_sec=rate), many(fake, 30)
    texts += [f"{A},{text}" for text in texts[:loners]]
    failures = await run_policies(source, texts, seconds, until=400)
    assert 0 < max(time for each in failures for time in each) < 300


async def test_with_a_rate_too_low_even_for_batches_the_policies_take_turns(fake, connect):
    source, texts = connect(dd_api_rate_per_sec="0.7"), many(fake, 30)
    failures = await run_policies(source, texts, range(10), until=400)
    assert 0 < max(sum(time >= 200 for time in each) for each in failures) <= 15
