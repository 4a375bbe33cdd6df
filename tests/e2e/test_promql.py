"""The `prometheus` source against real Prometheus and real VictoriaMetrics."""

import contextlib
import math
import time

import httpx
import pytest
from structlog.testing import capture_logs

from autoscaler.net.connection_pools import Pools
from autoscaler.sdk import Query
from autoscaler.sources.prometheus import source as prometheus
from tests.e2e.processes import eventually
from tests.e2e.servers import Prometheus
from tests.e2e.victoria_metrics import VictoriaMetrics
from tests.support.fake_server import driver_kit, values


def has(server, name):
    def found():
        reply = httpx.get(f"{server.address}/api/v1/query", params={"query": name, "nocache": 1})
        return reply.raise_for_status().json()["data"]["result"]

    eventually(found)


@pytest.fixture(scope="module")
def victoria(tmp_path_factory):
    """`live` has samples into the future, so that it lasts for as long as the tests do."""
    with contextlib.closing(VictoriaMetrics(tmp_path_factory.mktemp("victoria"))) as server:
        now = int(time.time())
        server.write('live{tenant="a"} 35', range(now - 600, now + 1800, 10))
        server.write('live{tenant="b"} 1', range(now - 600, now + 1800, 10))
        server.write("ended 35", range(now - 600, now - 19, 10))
        server.ended = now - 20
        for name in ('live{tenant="a"}', 'live{tenant="b"}', "last_over_time(ended[1h])"):
            has(server, name)
        yield server


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    # With a time of its own a sample gets no staleness marker, as with remote write.
    ended = int(time.time()) - 20
    gauges = {'live{tenant="a"}': 35, 'live{tenant="b"}': 1, "ended": f"35 {ended}000"}
    directory = tmp_path_factory.mktemp("prometheus")
    with contextlib.closing(Prometheus(directory, None, gauges=gauges)) as server:
        server.ended = ended
        has(server, "live offset 2s")
        yield server


@pytest.fixture(params=["real", "victoria"])
def server(request):
    return request.getfixturevalue(request.param)


@contextlib.asynccontextmanager
async def source_of(address):
    pools = Pools()
    try:
        yield prometheus.connect({"address": address}, driver_kit(pools))
    finally:
        await pools.close_idle()


def last(text, seconds, end=None):
    end = end or time.time()
    return Query(text=text, start=end - seconds, end=end)


@pytest.mark.parametrize("window", [20, 60, 4 * 3600])
async def test_any_window_has_data_up_to_its_end(server, window):
    async with source_of(server.address) as source:
        [series] = await source.query(query := last("sum(live)", window))
    assert (series.points[-1].value, series.missing) == (36, "")
    assert query.end - series.points[-1].time <= 2


async def test_victoriametrics_says_why_a_short_window_is_widened(victoria):
    with capture_logs() as logs:
        async with source_of(victoria.address) as source:
            await source.query(last("sum(live)", 20))
    assert ["latencyOffset" in each["warning"] for each in logs] == [True]


async def test_an_addresss_parameters_reach_the_server(victoria):
    async with source_of(f"{victoria.address}?extra_label=tenant=b") as source:
        [found] = values(await source.query(last("sum(live)", 60)))
    assert set(found) == {1}


@pytest.mark.parametrize("text", ["ended", "avg by (x) (ended) / 2", "max_over_time(ended[5m])"])
async def test_a_sample_that_is_repeated_is_known_to_be_old(server, text):
    query = last(text, 60, server.ended + 10)
    async with source_of(server.address) as source:
        assert await source.query(query)
        assert await source.repeats_until(query, server.ended + 5) == math.inf


@pytest.mark.parametrize("text", ["sum(live)", 'max_over_time(live{tenant="a"}[5m])', "vector(1)"])
async def test_a_steady_series_is_known_to_be_new(server, text):
    query = last(text, 60)
    async with source_of(server.address) as source:
        assert await source.repeats_until(query, query.end - 100) < query.end
