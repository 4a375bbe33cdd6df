"""A query has the same answer in a batch as alone, on real Prometheus and real VictoriaMetrics.

`PROMQL_SEEDS=1000 pytest -s tests/e2e/test_batched_promql.py` tries more, and prints the counts.
"""

import contextlib
import math
import os
import random
from collections import Counter

import httpx
import pytest
import trio
from attrs import evolve

from autoscaler.net.connection_pools import Pools
from autoscaler.sdk import PluginError, Query
from autoscaler.sources.prometheus import source as prometheus
from autoscaler.sources.prometheus.api import QueryApi
from autoscaler.sources.prometheus.expression import quoted
from autoscaler.sources.prometheus.sender import KnownQueries, PromqlSender
from autoscaler.sources.prometheus.union import union
from tests.e2e.processes import eventually
from tests.e2e.promql_cases import JOBS, NOW, queries, stored
from tests.e2e.servers import Prometheus
from tests.e2e.tsdb_block import write_block
from tests.e2e.victoria_metrics import VictoriaMetrics
from tests.support.fake_server import driver_kit

SEEDS = int(os.environ.get("PROMQL_SEEDS", "60"))


@pytest.fixture(scope="module", params=["prometheus", "victoria"])
def address(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    if request.param == "victoria":
        with contextlib.closing(VictoriaMetrics(directory)) as server:
            server.backfill(stored())
            yield server.address
    else:
        write_block(directory / "tsdb", stored())
        with contextlib.closing(Prometheus(directory, None)) as server:
            url, form = f"{server.address}/api/v1/query", {"query": "load", "time": NOW}
            eventually(lambda: httpx.get(url, params=form).raise_for_status())
            yield server.address


@pytest.fixture
async def connect(address):
    pools = Pools()
    # With its cache, VictoriaMetrics moves a range to a multiple of the step.
    yield lambda search="?nocache=1", **keys: prometheus.connect(
        {"address": address + search} | keys, driver_kit(pools)
    )
    await pools.close_idle()


@pytest.fixture
def sent(monkeypatch):
    """The text and step of each request."""
    found, send = [], QueryApi._send

    async def recorded(self, query, step, *rest, **keys):
        found.append((query.text, step))
        return await send(self, query, step, *rest, **keys)

    monkeypatch.setattr(QueryApi, "_send", recorded)
    return found


def asked(seed):
    chance = random.Random(seed)
    end = NOW + chance.randint(-30, 30) + chance.choice([0, 0.25])
    window, is_sparse = chance.choice([(0, False), (20, False), (60, False), (60, True)])
    query = Query(text="", start=end - window, end=end, newest_only=is_sparse)
    return [evolve(query, text=text) for text in queries(seed)]


def agree(ours, theirs):
    """Each is a list of series, in any order. Sums may differ by the order of their terms."""

    def is_close(a, b):
        return repr(a) == repr(b) or math.isclose(a, b, rel_tol=1e-12, abs_tol=1e-12)

    def is_same(a, b):
        pairs = zip(a, b, strict=True)
        return len(a) == len(b) and all(s == t and is_close(x, y) for (s, x), (t, y) in pairs)

    left = list(theirs)
    for series in ours:
        if (at := next((n for n, each in enumerate(left) if is_same(series, each)), None)) is None:
            return False
        del left[at]
    return not left


def points(answer):
    return [[(time, float(value)) for time, value in each.pairs] for each in answer]


def traits(answer):
    values = [value for series in answer for _, value in series]
    found = {
        "empty": not answer,
        "several series": len(answer) > 1,
        "uneven series": len(set(map(len, answer))) > 1,
        "not finite": not all(map(math.isfinite, values)),
    }
    return [name for name, holds in found.items() if holds]


async def sometimes_gives(sender, query, answer):
    """VictoriaMetrics takes series in no fixed order, which shows in `stdvar` or `or on ()`."""
    for _ in range(100):
        if agree(answer, points(await sender.alone(query))):
            return True
    return False


async def test_generated_queries_have_the_same_answer_together_as_alone(connect):
    sender, counts, wrong = PromqlSender(connect().api, KnownQueries()), Counter(), []
    for seed in range(SEEDS):
        batch, alone = [], []
        for query in asked(seed):
            counts["queries"] += 1
            try:
                answer = points(await sender.alone(query))
            except PluginError:
                counts["failed alone"] += 1
                # A new query can join a batch before it has been tried alone.
                if sender.seat(query):
                    counts["failed together"] += 1
                    with contextlib.suppress(PluginError):
                        found = await sender.together([query, evolve(query, text="vector(1)")])
                        wrong.append((seed, "fails alone", query.text, str(found)[:150], ""))
                continue
            if sender.seat(query) is None:
                counts["sent alone"] += 1
            else:
                batch.append(query)
                alone.append(answer)
        together = await sender.together(batch)
        expressions = [sender.known.of(each.text).expression for each in batch]
        text = union(expressions).text
        for query, expression, ours, theirs in zip(
            batch, expressions, together, alone, strict=True
        ):
            how = "joined" if f"label_replace({expression.text()}, " in text else "merged"
            counts.update([how, *traits(theirs), *[f"{how} with data"] * bool(theirs)])
            if agree(points(ours), theirs):
                continue
            if await sometimes_gives(sender, query, points(ours)):
                counts["varies alone"] += 1
            else:
                wrong.append((seed, how, query.text, str(points(ours))[:150], str(theirs)[:150]))
        assert not wrong, "\n".join(map(repr, wrong))
    print(dict(counts))
    assert counts["varies alone"] <= counts["queries"] / 1000
    least = {"merged with data": 0.15, "joined with data": 0.15, "sent alone": 0.03}
    least |= {"failed alone": 0.02, "empty": 0.1, "several series": 0.1}
    least |= {"uneven series": 0.005, "not finite": 0.01}
    assert not [name for name, share in least.items() if counts[name] < share * counts["queries"]]


async def outcomes(source, all_queries):
    """Each one's series, or None if it fails."""
    found = [None] * len(all_queries)

    async def ask(place, query):
        with contextlib.suppress(PluginError):
            found[place] = [each.points for each in await source.query(query)]

    async with trio.open_nursery() as nursery:
        for each in enumerate(all_queries):
            nursery.start_soon(ask, *each)
    return found


async def test_the_source_gives_the_same_with_batching_on_and_off(connect, sent, mock_clock):
    # So that no answer counts as late on a busy machine.
    mock_clock.rate = 0.1
    texts = [text for seed in range(1000, 1004) for text in queries(seed)]
    wanted = [Query(text=text, start=NOW - 20, end=NOW) for text in texts]
    source, expected = connect(), await outcomes(connect(batch_queries="false"), wanted)
    assert None in expected
    for _ in range(4):
        sent.clear()
        for query, ours, theirs in zip(
            wanted, await outcomes(source, wanted), expected, strict=True
        ):
            assert ours is theirs is None or agree(ours, theirs), query.text
    alone = {text for text, _ in sent}
    assert sum(text not in alone for text in texts) > len(texts) / 2


async def test_any_two_values_are_told_apart(connect):
    """A server may turn a short list of values into a prefix, a class or a case-blind match."""
    sender = PromqlSender(connect().api, KnownQueries())
    each_job = [Query(text=f"quota{{job={quoted(job)}}}", start=NOW, end=NOW) for job in JOBS]
    for start, size in [(n, size) for n in range(len(JOBS)) for size in (2, 3)] + [(0, len(JOBS))]:
        answers = await sender.together(each_job[start : start + size])
        found = [[series.labels["job"] for series in answer] for answer in answers]
        assert found == [[job] for job in JOBS[start : start + size]]


async def test_the_newest_point_is_the_same_at_the_sparse_step(connect, sent, request):
    """But VictoriaMetrics repeats a series' first sample for one step, whatever that is."""
    is_victoria = request.node.callspec.params["address"] == "victoria"
    source, compared, wrong = connect(batch_queries="false"), 0, []
    for seed in range(SEEDS // 8):
        for query in asked(seed):
            if is_victoria and "brief" in query.text:
                continue
            query = evolve(query, start=query.end - 60, newest_only=True)
            with contextlib.suppress(PluginError):
                dense = await source.query(query)
                if source._known.of(query.text).is_steady:
                    sparse = await source.query(query)
                    compared += sent[-1][1] == 10
                    if not agree([s.points[-1:] for s in sparse], [s.points for s in dense]):
                        wrong.append((seed, query.text, str(sparse)[-150:], dense))
    print({"compared": compared})
    assert not wrong, "\n".join(map(repr, wrong[:25]))
    assert compared > SEEDS


@pytest.mark.parametrize("window", [60, 300, 600, 3600])
async def test_a_steady_query_takes_one_request_whatever_its_window(connect, sent, window):
    source = connect("")
    for end in range(NOW + 3, NOW + 60, 10):
        sent.clear()
        query = Query(text="sum(load)", start=end - window, end=end, newest_only=True)
        [series] = await source.query(query)
        assert series.points[-1].time == end
    assert len(sent) == 1
