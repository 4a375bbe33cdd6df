"""The real boto3, against a fake on loopback."""

import contextlib
import math
import os
import threading

import pytest
import trio
from attrs import evolve

from autoscaler.clouds import calls
from autoscaler.sdk import PluginError, Point, Query
from autoscaler.sources.cloudwatch import pages
from autoscaler.sources.cloudwatch import source as cloudwatch
from autoscaler.sources.cloudwatch.expression import searches_in
from tests.support.asking import ask_together
from tests.support.fake_aws import KEY_ID, ROLE, SECRET, FakeAws, signer
from tests.support.fake_cloudwatch import FakeCloudWatch, error
from tests.support.fake_server import values

TEXT = "SELECT SUM(Requests) FROM \"AWS/Lambda\" WHERE FunctionName = 'é&\\'"
RANGE = Query(text=TEXT, start=6025.5 - 120, end=6025.5)
CONFIG = {"aws_region": "eu-west-1", "aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET}


@pytest.fixture(autouse=True)
def _no_real_account(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "BOTO_"))]:
        monkeypatch.delenv(name)
    for name in ("BOTO_CONFIG", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    async def wait(_):
        await trio.lowlevel.checkpoint()

    monkeypatch.setattr(calls.Backoff, "wait", wait)


@pytest.fixture
def fake():
    fake = FakeCloudWatch()
    fake.series[TEXT] = [("q", [0, 2.5])]
    with fake.on_loopback() as fake.address:
        yield fake


@pytest.fixture
async def connect(fake, kit):
    def connect(env=None, **config):
        env = env or {"AWS_ENDPOINT_URL": fake.address}
        return cloudwatch.connect(CONFIG | config, evolve(kit, env=env))

    return connect


def page(status="Complete", numbers=(1,), **more):
    result = {"Id": "q", "Timestamps": [60] * len(numbers), "Values": numbers, "StatusCode": status}
    return 200, {"MetricDataResults": [result]} | more


async def test_an_expression_is_sent_as_it_is(fake, connect):
    [series] = await connect().query(RANGE)
    assert (sorted(series.points), series.missing) == ([Point(5880, 0), Point(5940, 2.5)], "")
    assert signer(fake.requests[0]) == (KEY_ID, "eu-west-1")


@pytest.mark.parametrize(
    ("period", "seconds", "start", "end"),
    [("", 60, 5880, 6000), ("10s", 10, 5900, 6020), ("5m", 300, 5700, 6000)],
)
async def test_only_finished_periods_are_asked_for(fake, connect, period, seconds, start, end):
    await connect(period=period).query(RANGE)
    body = fake.requests[0].json()
    assert (body["StartTime"], body["EndTime"]) == (start, end)
    assert body["MetricDataQueries"][0]["Period"] == seconds


async def test_pages_are_joined_and_series_stay_apart(fake, connect):
    fake.series[TEXT] = [("a", [1, 2, 3]), ("b", []), ("a", [4, 5])]
    fake.page_size = 2
    found = await connect().query(RANGE)
    assert (values(found), len(fake.requests)) == ([[1, 2, 3], [4, 5]], 3)
    assert not any(series.missing for series in found)


async def test_pages_without_end_leave_the_newest_data_marked_as_incomplete(fake, connect):
    fake.series[TEXT], fake.page_size = [("a", list(range(50)))], 1
    [series] = await connect().query(RANGE)
    assert (len(series.points), max(series.points).value) == (10, 49)
    assert "more than 10 pages" in series.missing


async def test_what_cloudwatch_left_out_is_passed_on(fake, connect):
    message = {"Code": "MaxMetricsExceeded", "Value": "too many"}
    fake.scripted += [page("PartialData"), page(Messages=[message]), page(numbers=())]
    fake.scripted += [page("Forbidden", ())]
    source = connect()
    assert (await source.query(RANGE))[0].missing == "CloudWatch reports PartialData"
    assert "MaxMetricsExceeded: too many" in (await source.query(RANGE))[0].missing
    assert await source.query(RANGE) == []
    with pytest.raises(PluginError, match="Forbidden"):
        await source.query(RANGE)


async def test_a_refusal_is_explained_and_not_repeated(fake, connect):
    fake.scripted.append(error(403, "AccessDenied", f"not with {SECRET}"))
    with pytest.raises(
        PluginError, match=r"GetMetricData with AccessDenied: not with \[redacted\]"
    ):
        await connect().query(RANGE)
    assert len(fake.requests) == 1


async def test_throttling_is_retried_and_then_holds_through_a_reload(mock_clock, fake, connect):
    throttled = error(400, "Throttling", "Rate exceeded")
    fake.scripted += [throttled, page(), *[throttled] * calls.TRIES]
    assert values(await connect().query(RANGE)) == [[1]]
    for _ in range(2):
        with pytest.raises(PluginError, match="CloudWatch in eu-west-1 is rate limiting"):
            await connect().query(RANGE)
    assert len(fake.requests) == 2 + calls.TRIES
    mock_clock.jump(5)
    assert await connect().query(RANGE)


async def test_the_rate_applies(mock_clock, fake, connect):
    source = connect(rate_per_sec="0.01")
    await source.query(RANGE)
    with trio.fail_after(30), pytest.raises(PluginError, match="exceed the configured rate"):
        await source.query(RANGE)


async def test_a_role_is_assumed_and_each_service_has_its_endpoint(fake, connect):
    fake.key_id = "ASIAFAKE1"
    with contextlib.closing(FakeAws()) as sts:
        env = {"AWS_ENDPOINT_URL": sts.address, "AWS_ENDPOINT_URL_CLOUDWATCH": fake.address}
        assert await connect(env, aws_assume_role_arn=ROLE).query(RANGE)
        assert len(sts.received("assume")) == 1


async def test_a_hung_query_blocks_nothing_and_can_be_cancelled(fake, connect):
    reached, released, answered = (threading.Event() for _ in range(3))

    def hang(request):
        reached.set()
        released.wait(60)
        answered.set()
        return page()

    fake.answer = hang
    async with trio.open_nursery() as nursery:
        nursery.start_soon(connect().query, RANGE)
        await trio.to_thread.run_sync(reached.wait, 60)
        nursery.cancel_scope.cancel()
    assert not answered.is_set()
    released.set()


async def test_a_query_cannot_run_a_function(fake, connect):
    with pytest.raises(PluginError, match="cannot use LAMBDA"):
        await connect().query(evolve(RANGE, text='1/LAMBDA ("wipe")'))
    assert fake.requests == []


async def test_no_page_is_asked_for_beyond_the_limit_on_points(fake, connect, monkeypatch):
    monkeypatch.setattr(pages, "MOST_POINTS", 4)
    fake.series[TEXT], fake.page_size = [("q", list(range(9)))], 2
    [series] = await connect().query(RANGE)
    assert sorted(point.value for point in series.points) == [5, 6, 7, 8]
    assert "more than 4 points" in series.missing


async def test_a_search_is_asked_for_whole_periods_of_its_own(fake, connect):
    text = "SUM(SEARCH('{AWS/SQS} MetricName=\"Sent\"', 'Sum', 300))"
    fake.series[text] = [("q", [7])]
    await connect().query(evolve(RANGE, text=text))
    asked = fake.requests[0].json()
    assert asked["MetricDataQueries"][0]["Period"] == asked["EndTime"] - asked["StartTime"] == 300


def search(name, period=60):
    return f"SUM(SEARCH('{{AWS/SQS,QueueName}} QueueName=\"{name}\"', 'Sum', {period}))"


A, B, C, D = SEARCHES = [search(name) for name in "abcd"]


@pytest.fixture
def tick(fake, autojump_clock, monkeypatch):
    """It returns the answers, and the number of expressions in each request, largest first.

    A test must name the clock too, or it runs on the real one.
    """
    run, running = calls.Calls._run, []

    async def with_the_clock_stopped(*arguments, **keywords):
        running.append(None)
        autojump_clock.autojump_threshold = math.inf
        try:
            return await run(*arguments, **keywords)
        finally:
            running.pop()
            autojump_clock.autojump_threshold = math.inf if running else 0

    async def tick(source, queries=SEARCHES):
        fake.requests.clear()
        queries = [evolve(RANGE, text=q) if isinstance(q, str) else q for q in queries]
        answers = await ask_together(source, queries)
        sizes = (len(request.json()["MetricDataQueries"]) for request in fake.requests)
        return answers, sorted(sizes, reverse=True)

    monkeypatch.setattr(calls.Calls, "_run", with_the_clock_stopped)
    fake.series |= {A: [("x", [1, 2])], B: [("x", [3]), ("x", [4, 5])], C: [], D: [("y", [6])]}
    return tick


@pytest.mark.parametrize(("config", "sizes"), [({}, [4]), ({"batch_queries": "false"}, [1] * 4)])
async def test_a_batch_gives_the_same_answers_and_outlives_a_reload(
    autojump_clock, tick, connect, config, sizes
):
    alone, first = await tick(connect(**config))
    assert [values(each) for each in alone] == [[[1, 2]], [[3], [4, 5]], [], [[6]]]
    assert (first, await tick(connect(**config))) == ([1] * 4, (alone, sizes))


async def test_a_request_holds_five_searches(autojump_clock, fake, tick, connect):
    texts = [f"{search(number)} / {A}" for number in range(4)]
    fake.series |= {text: [("q", [1])] for text in texts}
    await tick(source := connect(), texts)
    assert (await tick(source, texts))[1] == [2, 2]


async def test_equal_expressions_are_paid_for_once(autojump_clock, tick, connect):
    alone, _ = await tick(source := connect(), [A, B, A, A])
    assert await tick(source, [A, B, A, A]) == (alone, [2])


async def test_only_queries_of_one_range_and_period_go_together(
    autojump_clock, fake, tick, connect
):
    fake.series[search("e", 10)] = [("q", [7])]
    later = evolve(RANGE, text=B, start=RANGE.start + 1, end=RANGE.end + 1)
    offset = evolve(RANGE, text=C, start=RANGE.start - 60, end=RANGE.end - 60)
    queries = [A, later, offset, evolve(RANGE, text=D, start=0), search("e", 10), TEXT]
    alone, _ = await tick(source := connect(), queries)
    assert await tick(source, queries) == (alone, [2, 1, 1, 1, 1])


@pytest.mark.parametrize(
    ("text", "searches"),
    [
        (A, 1),
        (f"IF({A} > 0.5, FILL({B}, REPEAT), -1) * 2", 2),
        ("SEARCH('SEARCH(q1) METRICS() \"a\\(b\\)\"', 'Sum')", 1),
        (TEXT, 0),
        ("TIME_SERIES(1)", 0),
        (f"{A} + q1", 0),
        (f"{A} + SUM(METRICS())", 0),
        (f"{A} + SUM(metrics('q'))", 0),
        (f"{A} + SERVICE_QUOTA({B})", 0),
        (f"{A} + SEARCH('a\\', ' + q1 + ', 'Sum')", 0),
        (f'{A} + SEARCH("\'") + q1 + SEARCH("\'")', 0),
        (f"{A} + '", 0),
    ],
)
def test_an_expression_that_could_read_a_neighbour_is_not_vouched_for(text, searches):
    assert searches_in(text) == searches


@pytest.mark.parametrize(
    ("spoil", "sizes"),
    [
        (lambda fake: fake.series.pop(D), [4, 1, 1, 1, 1]),
        (lambda fake: fake.series.update({D: [("y", [1])] * 9}), [4, 1, 1, 1, 1]),
        (lambda fake: fake.series.update({D: [("y", [1] * 30)]}), [4, 1, 1, 1, 1, 1]),
        (lambda fake: fake.overrides.update({D: {"Id": "other"}}), [4, 1, 1, 1, 1]),
        (lambda fake: fake.overrides.update({D: {"StatusCode": "PartialData"}}), [4, 1]),
        (lambda fake: fake.overrides.update({D: {"Messages": [{"Code": "Arithmetic"}]}}), [4, 1]),
    ],
    ids=["fails", "too many metrics", "a second page", "a strange Id", "partial", "a message"],
)
async def test_a_bad_neighbour_costs_one_retry_at_most(
    autojump_clock, fake, tick, connect, spoil, sizes
):
    fake.most_metrics, fake.page_size = 8, 20
    before, _ = await tick(source := connect())
    spoil(fake)
    answers, sent = await tick(source)
    assert (answers[:3], sent) == (before[:3], sizes)
    [alone], _ = await tick(connect(batch_queries="false"), [D])
    assert repr(answers[3]) == repr(alone)


async def test_an_expression_that_aws_refuses_stays_alone(autojump_clock, fake, tick, connect):
    await tick(source := connect())
    del fake.series[D]
    await tick(source, [D])
    assert (await tick(source))[1] == [3, 1]


async def test_throttling_costs_no_query_its_place_in_a_batch(autojump_clock, fake, tick, connect):
    alone, _ = await tick(source := connect())
    fake.scripted += [error(400, "Throttling", "Rate exceeded")] * (1 + 4 * calls.TRIES)
    assert all("is rate limiting" in str(each) for each in (await tick(source))[0])
    await trio.sleep(10)
    assert await tick(source) == (alone, [4])


async def test_a_batch_is_one_request_to_the_rate(autojump_clock, tick, connect):
    alone, _ = await tick(connect())
    source = connect(rate_per_sec="0.01")
    assert await tick(source) == (alone, [4])
    assert (await tick(source))[1] == []
