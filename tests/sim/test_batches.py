"""Queries that share a request, and the checkers that hold them to isolation."""

import json

import pytest

from autoscaler.sim.unions import Unions
from autoscaler.sources import batching
from autoscaler.sources.prometheus import expression, union
from autoscaler.sources.prometheus.sender import PromqlSender
from tests.sim.scenarios import block, run, service
from tests.sim.test_checkers import wrap
from tests.support.calls import watch_calls
from tests.support.world import file_policy

QUERIES = [
    "load + 0 * 2",
    "7 # a scalar",
    'sum(rate(hits{job="a",code=~"2.."}[1m]))',
    'sum(rate(hits{job="b.c|d",code=~"2.."}[1m]))',
    "sum(rate(hits{job='e\"\\\\',code=~'2..'}[1m]))",
    'used{job="a"} / size{job="a"}',
    'used{job="b"} / size{job="b"}',
    'absent(\nup{job="a"})',
]


def test_each_query_of_a_union_is_found_with_the_labels_that_lead_back_to_it():
    unions, joined = Unions(), union.union([expression.parse(each) for each in QUERIES])
    for query in QUERIES:
        assert unions.members(query) == ((query, "{}"),)
    found = {
        query: joined.owners(json.loads(labels)) for query, labels in unions.members(joined.text)
    }
    assert found == {query: [place] for place, query in enumerate(QUERIES)}
    assert joined.text.count("label_replace") == 5


def crowd(name, copies, count):
    """Their queries can be merged, and each is at the count that it needs."""
    more = f'copies = {copies}\nmetric "load" {{ measures = "needed" }}'
    query = f'load{{job=\\"{name}\\"}}'
    return file_policy(name, query) + service(name, f"base = {count * 100}", more, count)


def beside(kind, **keys):
    fault = block(f'fault "{kind}"', service="odd", at="20s", **keys)
    return 'duration = "55s"' + crowd("web", 28, 2) + crowd("odd", 4, 5) + fault


@pytest.fixture
def requests(monkeypatch):
    """The calls of each request that the source got."""
    found = []

    def note(call):
        if call.kind == "query":
            if not call.place:
                found.append([])
            found[-1].append(call)

    watch_calls(monkeypatch, "began", note)
    return found


def neighbours(requests):
    """The healthy services' calls that shared a request with a struck one."""
    struck = (r for r in requests if any(c.service.startswith("odd") and c.started > 20 for c in r))
    return [call for calls in struck for call in calls if call.service.startswith("web")]


@pytest.mark.parametrize(
    ("kind", "keys", "status", "has_data"),
    [
        ("hang", {"on": "metrics"}, None, False),
        ("error", {"on": "metrics"}, 500, False),
        ("partial", {}, 200, False),
        ("nan", {}, 200, True),
        ("empty", {}, 200, True),
    ],
)
def test_what_a_fault_on_one_query_does_to_its_batch(requests, kind, keys, status, has_data):
    outcome, timeline = run(beside(kind, **keys))
    assert {(each.status, each.has_data) for each in neighbours(requests)} == {(status, has_data)}
    assert outcome.violations == []
    assert not [each for each in timeline if each.scaling]


def test_a_batch_whose_connection_is_cut_is_retried_once_and_alone(requests):
    assert run(beside("cut", on="metrics"))[0].violations == []
    calls, cut = [call for each in requests for call in each], neighbours(requests)
    assert cut
    for first in cut:
        same = (
            each for each in calls if (each.query, each.started) == (first.query, first.started)
        )
        assert [(each.place, each.status) for each in same] == [(first.place, None), (None, 200)]


def test_a_scenario_can_turn_batching_off(requests):
    source = 'apm "prometheus" {\ndriver = "prometheus"\nconfig = { batch_queries = false }\n}'
    assert run(f"{beside('nan')}\nagent {{\n{source}\n}}")[0].passed
    assert {len(calls) for calls in requests} == {1}


def a_failed_batch_is_not_retried(patch):
    async def send(original, self, batch):
        await original(self, batch)
        batch.answers = batch.answers or [[] for _ in batch.queries]

    wrap(patch, batching.Batcher, "_send", send)


def a_query_that_hangs_stays_in_batches(patch):
    def join(original, self, query, standing, gathering):
        standing.speed, standing.sits_out = 0.25, 0
        return original(self, query, standing, gathering)

    wrap(patch, batching.Batcher, "_join", join)


def a_query_gets_its_neighbours_series(patch):
    async def together(original, self, queries):
        answers = await original(self, queries)
        return [each or next(filter(None, answers), []) for each in answers]

    wrap(patch, PromqlSender, "together", together)


@pytest.mark.parametrize(
    ("plant", "text", "invariant", "message"),
    [
        (a_failed_batch_is_not_retried, beside("hang", on="metrics"), "isolation", "was lost"),
        (a_failed_batch_is_not_retried, beside("partial"), "isolation", "was lost"),
        (a_query_that_hangs_stays_in_batches, beside("hang", on="metrics"), "isolation", "keeps"),
        (a_query_gets_its_neighbours_series, beside("empty"), "missing-data", "had no data"),
    ],
    ids=["lost-to-a-hang", "lost-to-a-warning", "batched-again", "another's-series"],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, text, invariant, message):
    plant(monkeypatch)
    violations = run(text)[0].violations
    assert [each for each in violations if each.invariant == invariant and message in each.text]
