import pytest
from attrs import evolve

from autoscaler.decide.settings import BadSetting
from autoscaler.sdk import PluginError, Point, Query
from autoscaler.sources.datadog import settings
from autoscaler.sources.datadog import source as datadog
from tests.support.fake_datadog import API_KEY, APP_KEY, FakeDatadog
from tests.support.fake_server import values

TEXT = "sum:hits{path:/a&from=0,é:#1} + 50%"
RANGE = Query(text=TEXT, start=40.7, end=100.7)
KEYS = {"dd_api_key": API_KEY, "dd_app_key": APP_KEY}


@pytest.fixture
def fake():
    fake = FakeDatadog()
    with fake.on_loopback() as fake.address:
        yield fake


@pytest.fixture
async def source(fake, kit):
    return datadog.connect(KEYS | {"endpoint": fake.address}, kit)


async def test_the_query_stays_text_and_times_are_seconds(fake, source):
    fake.series[TEXT] = [[0, 2.5]]
    [series] = await source.query(RANGE)
    assert series.points == (Point(90, 0), Point(100, 2.5))
    assert fake.requests[0].query == (("from", "40"), ("to", "100"), ("query", TEXT))


@pytest.mark.parametrize(
    ("series", "expected"),
    [([], []), ([[None, None]], []), ([[1, None]], [[1]]), ([[1], [], [2]], [[1], [2]])],
)
async def test_nulls_are_gaps_and_series_stay_apart(fake, source, series, expected):
    fake.series[TEXT] = series
    assert values(await source.query(RANGE)) == expected


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((200, {"status": "error", "error": "bad\n rule", "series": []}), "query: bad rule"),
        ((403, {"errors": ["Forbidden"]}), "Datadog at .* answered 403: .*Forbidden"),
        ((302, "", {"Location": "/api/v1/query"}), "redirects are not followed"),
        ((200, "<html>"), "did not answer in JSON"),
        ((200, {"series": [7]}), "sent no query result"),
        ((200, []), "sent no query result"),
    ],
)
async def test_a_failure_is_not_an_empty_result(fake, source, answer, message):
    fake.scripted.append(answer)
    with pytest.raises(PluginError, match=message):
        await source.query(RANGE)


async def test_the_environment_fills_in_keys_that_the_config_lacks(fake, kit):
    env = {"DD_API_KEY": "overridden", "DD_APP_KEY": APP_KEY + "\n"}
    fake.series[TEXT] = [[1]]
    source = datadog.connect(
        {"endpoint": fake.address, "dd_api_key": API_KEY}, evolve(kit, env=env)
    )
    assert values(await source.query(RANGE)) == [[1]]
    with pytest.raises(BadSetting, match="dd_app_key is required, unless DD_APP_KEY is set"):
        datadog.connect({"endpoint": fake.address, "dd_api_key": API_KEY}, kit)


@pytest.mark.parametrize("status", [200, 500])
async def test_an_echoed_key_is_masked(fake, source, status):
    fake.scripted.append((status, {"error": f"bad keys {API_KEY},{APP_KEY}"}))
    with pytest.raises(PluginError, match=r"bad keys \[redacted\],\[redacted\]"):
        await source.query(RANGE)
    assert API_KEY not in repr(source)


@pytest.mark.parametrize(
    ("config", "address"),
    [
        ({}, "https://api.datadoghq.com"),
        ({"site": "us3.datadoghq.com"}, "https://api.us3.datadoghq.com"),
        ({"site": "datadoghq.eu", "endpoint": "http://127.0.0.1:1/dd/"}, "http://127.0.0.1:1/dd"),
    ],
)
def test_where_it_connects(config, address):
    assert settings.parse(config).connection.address.base == address


@pytest.mark.parametrize("query", ["sum:hits{*}.as_count()", "sum:hits{*}.rollup(sum, 60)"])
@pytest.mark.parametrize("second", [0, 1, 12, 59])
async def test_a_steady_sum_is_steady_wherever_the_window_cuts_it(fake, source, query, second):
    fake.rates[query] = 1
    [found] = values(await source.query(Query(text=query, start=540 + second, end=600 + second)))
    assert set(found) == {60}
