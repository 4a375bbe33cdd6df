"""The parts of the differential test that need no peer and no server."""

import json

import pytest
from attrs import evolve

from autoscaler.config.validate import validate
from autoscaler.plugins.registry import BUILT_IN
from tests.bench.differential import exits, metrics, rules, scaling
from tests.bench.differential.cases import FAULTS, Case, Check, jobspec, write_policy_files
from tests.bench.differential.differences import Call, between, between_calls
from tests.bench.differential.generating import TWISTS, generate
from tests.bench.differential.reporting import explain, report

FIVE = Check(name="five", strategy="fixed-value", settings={"value": 5})
PLAIN = Case(name="plain", checks=(FIVE,), count=3, min=1, max=9)
UP = Call(5, "scaling up because fixed value is 5", {"nomad_policy_id": "its own"})
DOWN = Call(2, "scaling down because fixed value is 2")


def verdicts(case, ours, peer, twin=()):
    """The rule for each difference, or None."""
    found = between_calls([case], {case.name: ours, "twin": twin}, {case.name: peer})
    return [explain(difference, rules.CALLS) for difference in found]


def test_a_seed_decides_the_cases_and_each_has_every_twist():
    cases = generate(1, 300)
    assert cases == generate(1, 300) != generate(2, 300)
    assert {case.twist for case in cases} == {"", *TWISTS}
    assert {check.fault for case in cases for check in case.checks} == {"", *FAULTS}
    assert len({case.name for case in cases}) == len(cases) >= 300


def test_we_accept_every_generated_policy_but_those_meant_to_be_invalid(tmp_path):
    cases = generate(1, 100)
    write_policy_files(cases, tmp_path / "policies", 1000)
    (tmp_path / "agent.hcl").write_text(
        'apm "prometheus" {\ndriver = "prometheus"\nconfig = { address = "http://127.0.0.1:1" }\n}'
    )
    for case in (each for each in cases if each.origin == "jobspec"):
        (tmp_path / f"{case.name}.json").write_text(json.dumps({"Job": jobspec(case, 1000)}))
    running = {
        policy.target_config["Job"]: (policy.min, policy.max, len(policy.checks))
        for policy in validate([str(tmp_path)], BUILT_IN).policies
    }
    assert running == {
        case.name: (case.min, case.max, len(case.checks))
        for case in cases
        if case.enabled and case.twist != "bad setting"
    }


@pytest.mark.parametrize(
    "planted",
    [
        [],
        [UP, UP],
        [evolve(UP, count=6)],
        [evolve(UP, count=None)],
        [evolve(UP, message="scaling up")],
        [evolve(UP, meta={})],
        [evolve(UP, early=True)],
    ],
)
def test_a_planted_difference_in_calls_is_unexplained(planted):
    assert verdicts(PLAIN, [UP], [UP]) == []
    assert verdicts(PLAIN, planted, [UP]) == verdicts(PLAIN, [UP], planted) == [None]


def test_no_twist_excuses_a_wrong_count():
    cases = generate(1, 300)
    wrong = {case.name: [evolve(UP, count=99)] for case in cases}
    right = {case.name: [UP] for case in cases}
    for difference in between_calls(cases, wrong, right):
        assert explain(evolve(difference, untwisted=UP), rules.CALLS) is None, difference


@pytest.mark.parametrize(
    ("mode", "twin", "ours", "is_explained"),
    [
        ("", UP, UP, True),
        ("", UP, evolve(UP, count=6), False),
        ("", DOWN, DOWN, False),
        ("ignore", DOWN, DOWN, True),
        ("fail", UP, UP, False),
    ],
)
def test_a_failed_query_explains_only_what_the_error_mode_allows(mode, twin, ours, is_explained):
    faulty = Check(name="nan", strategy="pass-through", settings={}, fault="NaN", on_error=mode)
    case = evolve(PLAIN, checks=(FIVE, faulty), twist="fault", twin="twin")
    rule = "a failed query follows the error mode" if is_explained else None
    assert verdicts(case, [ours], [], [twin]) == [rule]


def test_lag_in_either_run_leaves_out_only_the_later_calls_of_that_case():
    ours = scaling.Seen(calls={"slow": [UP, DOWN], "quick": [UP, DOWN]})
    peer = scaling.Seen(lagged={"slow": 1})
    assert scaling.comparable(ours, peer) == {"slow": [UP], "quick": [UP, DOWN]}


@pytest.mark.parametrize(
    ("text", "unexplained"),
    [
        ('# TYPE calls counter\ncalls{id="b,c=\\"d\\""} 2\n', 0),
        ('# TYPE calls counter\ncalls{name="a"} 1\n', 1),
        ('# TYPE calls gauge\ncalls{id="a"} 1\n', 1),
        ('# TYPE calls_total counter\ncalls_total{id="a"} 1\n', 2),
    ],
)
def test_metrics_differ_by_name_type_and_label_keys(text, unexplained):
    peer = metrics.in_prometheus('# TYPE calls counter\ncalls{id="a"} 1\ngo_threads 9\n')
    differences = between(metrics.in_prometheus(text), peer)
    assert report("Metrics", 2, differences, rules.METRICS) == unexplained


def test_an_exit_rule_covers_one_pair_of_endings():
    def unexplained(start, ours):
        assert start in exits.STARTS
        differences = between({start: ours}, {start: "exits 1 on SIGHUP"})
        return report("Exit codes", 1, differences, rules.EXITS)

    assert unexplained("SIGHUP with a bad config", "exits 0 on SIGTERM") == 0
    assert unexplained("SIGHUP with a bad config", "does not stop") == 1
    assert unexplained("SIGHUP", "exits 0 on SIGTERM") == 1


def test_every_rule_quotes_the_migration_guide():
    page = rules.PAGE.read_text()
    assert rules.undocumented(page) == []
    assert rules.undocumented(page.replace("| 56 | 55 |", "| 56 | 56 |")) == ["no float error"]
