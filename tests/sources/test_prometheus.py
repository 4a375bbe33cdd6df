import json

import pytest
from structlog.testing import capture_logs

from autoscaler.sdk import PluginError, Point, Query
from tests.support.clients import prometheus_source
from tests.support.wire import answer

TEXT = 'rate(x{a="b&c+d", e=~"é.*"}[1m])'
RANGE = Query(text=TEXT, start=40, end=100)


def reply(world, kind, result, **more):
    body = {"status": "success", "data": {"resultType": kind, "result": result}} | more
    world.wire.inject(answer(200, json.dumps(body)), lambda _: True)


@pytest.fixture
async def source(world):
    return prometheus_source(world)


async def test_a_range_and_an_instant_query(world, source):
    await source.query(RANGE)
    await source.query(Query(text=TEXT, start=100, end=100))
    assert [(request.path, request.form) for request in world.wire.requests] == [
        ("/api/v1/query_range", {"query": TEXT, "start": "40.000", "end": "100.000", "step": "1"}),
        ("/api/v1/query", {"query": TEXT, "time": "100.000"}),
    ]


@pytest.mark.parametrize(
    ("span", "step", "sent"), [(86_400, 60, "60"), (600, 7.5, "7.5"), (30 * 86_400, 60, "236")]
)
async def test_a_step_is_honoured_up_to_11000_points(world, source, span, step, sent):
    await source.query(Query(text=TEXT, start=0, end=span, step=step))
    assert world.wire.requests[0].form["step"] == sent


async def test_get_is_tried_where_post_is_not_allowed(world, source):
    world.metrics[TEXT] = 7
    world.wire.inject(answer(405), lambda request: request.method == "POST")
    assert (await source.query(RANGE))[0].points[-1] == Point(100, 7)


@pytest.mark.parametrize(
    ("kind", "result", "values"),
    [
        ("scalar", [1, "2.5"], [[2.5]]),
        ("vector", [{"value": [1, "1"]}, {"value": [1, "2"]}], [[1], [2]]),
        ("matrix", None, []),
    ],
)
async def test_result_types(world, source, kind, result, values):
    reply(world, kind, result)
    assert [[p.value for p in series.points] for series in await source.query(RANGE)] == values


async def test_a_string_result_is_an_error(world, source):
    reply(world, "string", [1, "7"])
    with pytest.raises(PluginError, match="not a number"):
        await source.query(RANGE)


async def test_a_warning_is_logged_once(world, source):
    reply(world, "matrix", [], warnings=["store is down"])
    with capture_logs() as logs:
        await source.query(RANGE)
        await source.query(RANGE)
    assert [line["warning"] for line in logs] == ["store is down"]


async def test_an_authorization_header_beats_basic_auth(world):
    source = prometheus_source(world, basic_auth_user="a", header_authorization="Bearer t")
    await source.query(RANGE)
    assert world.wire.requests[0].headers.get_list("Authorization") == ["Bearer t"]
