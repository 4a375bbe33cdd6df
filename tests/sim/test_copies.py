"""`copies` makes many services of one."""

import pytest

from tests.sim.scenarios import block, read, run, service, web
from tests.sim.test_checkers import IN_JOBSPEC
from tests.support.calls import watch_calls
from tests.support.world import file_policy

NAMES = ["web", "web-2", "web-3"]
IN_A_FILE, IN_A_JOB = web("2m"), IN_JOBSPEC.replace('"15m"', '"2m"')
BY_NOMAD = IN_A_FILE.replace('source = "prometheus"\n      query  = "load"', 'query = "avg_cpu"')


def copied(text, copies=3):
    return text.replace("capacity", f"copies = {copies}\ncapacity", 1)


def counts(timeline):
    scalings = [entry.scaling for entry in timeline if entry.scaling]
    return {name: [s.count for s in scalings if s.service == name] for name in NAMES}


@pytest.mark.parametrize("text", [IN_A_FILE, IN_A_JOB, BY_NOMAD], ids=["file", "job", "nomad-apm"])
def test_each_copy_is_scaled_by_a_policy_of_its_own(text):
    outcome, timeline = run(copied(text))
    assert (counts(timeline), outcome.passed) == ({name: [5] for name in NAMES}, True)
    assert list(outcome.scores) == NAMES


@pytest.mark.parametrize("text", [IN_A_FILE, IN_A_JOB], ids=["file", "job"])
def test_each_copy_asks_a_query_of_its_own(monkeypatch, text):
    asked = {}

    def note(call):
        if call.kind == "query":
            asked[call.query] = call.service

    watch_calls(monkeypatch, "began", note)
    run(copied(text))
    assert sorted(asked.values()) == NAMES


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        (block('fault "hang"', on="metrics", service="web"), []),
        (block('event "scale"', at="1m", count=9), [5, 5]),
        (block('event "deploy"', at="1m", count=9), [5, 5]),
        (f'\nevent "reload" {{\nat = "1m"{file_policy("web", high=3)}}}', [5, 3]),
    ],
    ids=["fault", "scale", "deploy", "edit"],
)
def test_what_happens_to_a_service_happens_to_its_copies(more, expected):
    outcome, timeline = run(copied(IN_A_FILE) + more)
    assert (counts(timeline), outcome.passed) == (dict.fromkeys(NAMES, expected), True)


def test_an_expectation_is_judged_for_each_copy():
    outcome, _ = run(copied(IN_A_FILE) + block('expect "it"', at="2m", desired=4))
    assert [v.name for v in outcome.verdicts if v.failures] == ["it", "it (web-2)", "it (web-3)"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (copied(IN_A_FILE, 0), "copies must be at least 1"),
        (copied(IN_A_FILE, 10**9), "over 10,000 services"),
        (copied(IN_A_FILE) + file_policy("web-3", "other") + service("web-3"), '"web-3" has the'),
        (copied(IN_A_JOB.replace('group "app"', 'group "db" {}\ngroup "app"')), "with one group"),
        (copied(BY_NOMAD.replace("avg_cpu", "taskgroup_avg_cpu/app/web@default")), "names its job"),
    ],
    ids=["none", "too-many", "name-taken", "two-groups", "long-form"],
)
def test_what_cannot_be_copied_says_why(text, problem):
    scenario, problems = read(text)
    assert scenario is None
    assert [each for each in problems if problem in each and each.startswith("test.hcl:")]
