import json

import pytest
from attrs import evolve

from autoscaler.decide.settings import BadSetting
from autoscaler.sdk import PluginError, Point, Query
from autoscaler.sources.instana import source as instana
from tests.support.fake_instana import TOKEN, FakeInstana
from tests.support.fake_server import values


def query(**fields):
    text = json.dumps(fields or {"plugin": "host", "metrics": ["cpu", "load"]})
    return Query(text=text, start=40.5, end=100.5)


@pytest.fixture
def fake():
    fake = FakeInstana()
    with fake.on_loopback() as fake.address:
        yield fake


@pytest.fixture
async def source(fake, kit):
    return instana.connect({"endpoint": f" {fake.address}/ ", "api_token": f" {TOKEN}\n"}, kit)


async def test_only_known_fields_are_sent_and_the_window_is_the_checks(fake, source):
    fake.snapshots = {"a": {"cpu": [0, 0.5, 0.1]}, "b": {"cpu": [9]}}
    known = {"metrics": ["cpu"], "query": 'entity.zone:"é"', "rollup": 5}
    [series] = await source.query(
        query(**known, Plugin="host", snapshotIDs=["a"], timeFrame={"to": 1}, other=True)
    )
    assert series.points == (Point(90.5, 0), Point(95.5, 0.5))  # The last rollup has just begun.
    frame = {"windowSize": 60_000, "to": 100_500}
    assert fake.requests[0].json() == known | {
        "plugin": "host",
        "snapshotIds": ["a"],
        "timeFrame": frame,
    }


async def test_empty_fields_are_left_out(fake, source):
    await source.query(query(plugin="host", metrics=["cpu"], snapshotIds=[], rollup=0, query=None))
    assert fake.requests[0].json().keys() == {"plugin", "metrics", "timeFrame"}


async def test_a_null_is_a_gap_and_each_metric_of_each_entity_is_a_series(fake, source):
    fake.snapshots = {"a": {"cpu": [3, None], "load": [4]}, "b": {"cpu": [None], "load": [5]}}
    assert values(await source.query(query())) == [[3], [4], [5]]


async def test_the_token_may_come_from_the_environment(fake, kit):
    config = {"endpoint": fake.address}
    with pytest.raises(BadSetting, match="api_token is required, unless INSTANA_API_TOKEN"):
        instana.connect(config, kit)
    kit = evolve(kit, env={"INSTANA_API_TOKEN": TOKEN})
    assert await instana.connect(config, kit).query(query()) == []
    with pytest.raises(PluginError, match="answered 401"):
        await instana.connect(config | {"api_token": "wrong"}, kit).query(query())


async def test_an_echoed_token_is_masked(fake, source):
    fake.scripted.append((502, f"Authorization: apiToken {TOKEN}"))
    with pytest.raises(PluginError, match=r"apiToken \[redacted\]$"):
        await source.query(query())


async def test_the_endpoints_own_parameters_are_kept(fake, kit):
    config = {"endpoint": f"{fake.address}?offline=true", "api_token": TOKEN}
    await instana.connect(config, kit).query(query())
    assert fake.requests[0].params == {"offline": "true"}
