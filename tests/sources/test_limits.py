"""What a query may bring, for each source that reads JSON on the event loop."""

import pytest

from autoscaler.net.connection_pools import Pools
from autoscaler.sdk import PluginError, Query
from autoscaler.sources.datadog import source as datadog
from autoscaler.sources.influxdb import source as influxdb
from autoscaler.sources.instana import source as instana
from autoscaler.sources.prometheus import source as prometheus
from tests.support.fake_server import FakeServer, driver_kit

ADDRESS = "http://127.0.0.1:8126"
CONFIG = {"address": ADDRESS, "endpoint": ADDRESS} | dict.fromkeys(
    ("db", "dd_api_key", "dd_app_key", "api_token"), "dummy"
)
REPLIES = {
    datadog: lambda series: {"series": [{"pointlist": each} for each in series]},
    instana: lambda series: {"items": [{"metrics": {"m": each}} for each in series]},
    influxdb: lambda series: {
        "results": [{"series": [{"columns": ["time", "v"], "values": each}]} for each in series]
    },
    prometheus: lambda series: {
        "status": "success",
        "data": {"resultType": "matrix", "result": [{"values": each} for each in series]},
    },
}
EACH = pytest.mark.parametrize("driver", REPLIES, ids=lambda driver: driver.__name__)


async def ask(world, driver, *answers):
    world.wire.servers[ADDRESS] = fake = FakeServer(world.now)
    fake.scripted += answers
    source = driver.connect(CONFIG, driver_kit(Pools(world.wire.connect), now=world.now))
    text = '{"plugin": "p", "metrics": ["m"]}' if driver is instana else "SELECT v FROM m"
    return await source.query(Query(text=text, start=1_756_800, end=1_843_200))


@pytest.mark.slow
@EACH
async def test_a_point_for_each_second_of_a_day_is_read(world, driver):
    day = [[1800000000.125, "-0.0000012345678901234567"]] * 86_401
    [series] = await ask(world, driver, (200, REPLIES[driver]([day])))
    assert len(series.points) == 86_401


@pytest.mark.slow
@EACH
@pytest.mark.parametrize(
    ("series", "points", "message"),
    [(1, 100_001, "100,000 points"), (2, 50_001, "100,000 points"), (1001, 1, "1,000 series")],
)
async def test_too_many_points_or_series(world, driver, series, points, message):
    with pytest.raises(PluginError, match=f"more than {message}"):
        await ask(world, driver, (200, REPLIES[driver]([[[1, 1]] * points] * series)))


@pytest.mark.parametrize(
    ("driver", "before", "mib"),
    [
        (datadog, [], 4),
        (instana, [], 4),
        (influxdb, [], 4),
        (prometheus, [], 8),
        (prometheus, [(405, "")], 8),
    ],
)
async def test_a_reply_that_is_too_large(world, driver, before, mib):
    with pytest.raises(PluginError, match=f"larger than {mib} MiB"):
        await ask(world, driver, *before, (200, " " * mib * 2**20 + "{}"))


@EACH
@pytest.mark.parametrize("reply", ["0," * 900_000, ("[ " * 9 + "]" * 9 + ",") * 90_000], ids=len)
async def test_a_reply_full_of_tiny_values_is_refused_undecoded(world, driver, reply):
    with pytest.raises(PluginError, match=r"more than (419,430|838,860) values"):
        await ask(world, driver, (200, f"[{reply}0]"))
