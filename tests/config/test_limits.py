import difflib
import json

import jmespath
import pytest

from autoscaler.config import limits
from autoscaler.config.files import parse_document
from autoscaler.config.jobspec import drafts_in, fetched_draft
from autoscaler.config.policy import parse_policy
from autoscaler.config.policy_files import policies_in
from autoscaler.config.problems import Place, Problems, suggest
from autoscaler.config.rules import Rules
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.sources.http import settings as http_settings
from autoscaler.sources.prometheus import expression
from tests.support.world import check, file_policy

OWNER = {"Namespace": "default", "Job": "web", "Group": "app"}


def with_checks(*checks, **keys):
    return {"check": [{f"c{number}": [each]} for number, each in enumerate(checks)]} | keys


def draft_of(policy, owner=OWNER, **fields):
    return fetched_draft("id", owner, {"Enabled": True, "Max": 9, "Policy": policy} | fields)


def errors(draft):
    return [problem.message for problem in parse_policy(draft, Rules(BUILT_IN)).problems.errors]


@pytest.fixture
def compared(monkeypatch):
    """The pairs of words that difflib was given."""
    pairs, closest = [], difflib.get_close_matches

    def record(word, names, **options):
        pairs.extend((word, name) for name in names)
        return closest(word, names, **options)

    monkeypatch.setattr(difflib, "get_close_matches", record)
    return pairs


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (
            with_checks(check("vector(0) # " + '\\"' * 2**17)),
            "query has 262,156 characters, and the limit is 16,384",
        ),
        (
            with_checks(check("load"), **{f"k{number}": 1 for number in range(20_000)}),
            "it has more than 5,000 values, which is the limit",
        ),
        (
            with_checks(check("load"), unused=[[]] * 20_000),
            "it has more than 5,000 values, which is the limit",
        ),
        (
            with_checks(*[check("x" * 16_000)] * 5),
            "its keys and values have more than 65,536 characters, which is the limit",
        ),
        (
            {"check": [{"n" * 1025: [check("load")]}]},
            f"a name that begins '{'n' * 20}' has 1,025 characters, and the limit is 1,024",
        ),
    ],
    ids=["string", "keys", "elements", "text", "name"],
)
def test_a_policy_past_a_limit_is_refused_and_not_kept(policy, message):
    draft = draft_of(policy)
    assert errors(draft) == [f"policy: {message}"]
    assert len(repr(draft)) < 2000


def test_a_jobs_name_has_a_limit_too():
    draft = draft_of(with_checks(check("load")), OWNER | {"Job": "j" * 100_000})
    assert "has 100,000 characters" in errors(draft)[0]
    assert len(draft.name + str(draft.body.place)) < 3000


def test_a_policy_that_is_too_large_can_still_be_switched_off():
    draft = draft_of(with_checks(check("x" * 20_000)), Enabled=False)
    assert parse_policy(draft, Rules(BUILT_IN)).switched_off


def test_the_most_checks_fit_with_every_block_and_long_queries():
    schedule = [{"start": "0 9 * * *", "end": "0 17 * * *", "timezone": "Europe/Paris"}]
    keys = {"group": "g", "on_error": "fail", "query_window": "5m", "fallback": [{"count": 1}]}
    each = check("x" * 400, "target-value", {"target": 1}, schedule=schedule, **keys)
    assert errors(draft_of(with_checks(*[each] * 100))) == []
    assert errors(draft_of(with_checks(check("x" * limits.LONGEST_STRING)))) == []


def test_files_and_jobspecs_have_the_same_limits_and_are_told_the_line():
    text = file_policy("web", "x" * 20_000)
    job = 'job "j" {\ngroup "g" {' + text.replace('scaling "web"', "scaling") + "}\n}"
    scaling = {"Max": 1, "Policy": with_checks(check("x" * 20_000))}
    api = json.dumps({"ID": "j", "TaskGroups": [{"Name": "g", "Scaling": scaling}]})
    drafts = [
        *policies_in(parse_document(text.encode(), "f.hcl")).drafts,
        *drafts_in(parse_document(job.encode(), "j.hcl"), Problems()),
        *drafts_in(parse_document(api.encode(), "j.json"), Problems()),
    ]
    found = [
        each for draft in drafts for each in parse_policy(draft, Rules(BUILT_IN)).problems.errors
    ]
    assert [str(each.place) for each in found] == ["f.hcl:10", "j.hcl:11", "j.json:1"]
    assert all("query has 20,000 characters" in each.message for each in found)


def test_thousands_of_unknown_keys_give_a_few_warnings_and_the_policy_runs(compared):
    policy = with_checks(check("load"), **{f"k{number}": 1 for number in range(4000)})
    parsed = parse_policy(draft_of(policy), Rules(BUILT_IN))
    assert parsed.policy
    assert len(parsed.problems.warnings) == limits.MOST_PROBLEMS + 1
    assert len({word for word, _ in compared}) == limits.MOST_PROBLEMS + 1


def test_checks_are_read_no_further_than_errors_are_shown(compared):
    schedules = ({"start": "* * * * *", "duration": "1m", "timezone": f"z{n}"} for n in range(100))
    found = errors(draft_of(with_checks(*(check("load", schedule=each) for each in schedules))))
    assert found[-1] == "there are more errors; only the first 20 are shown"
    assert len({word for word, _ in compared}) == limits.MOST_PROBLEMS + 1


def test_jmespath_has_a_limit_for_the_whole_policy():
    each = check("a" * 2048, source="http")
    assert errors(draft_of(with_checks(*[each] * 6))) == []
    assert errors(draft_of(with_checks(*[each] * 7))) == [
        "the queries of http sources have 14,336 characters in all, and the limit is 12,288"
    ]


def test_a_long_jmespath_query_does_not_stay_in_the_librarys_cache():
    http_settings.parse_query(query := "a" + ".a" * 500)
    assert query not in jmespath.parser.Parser._CACHE


def test_warnings_past_the_limit_hide_no_error():
    problems = Problems(limit=2)
    for number in range(9):
        problems.warn(Place("f"), f"warning {number}")
    problems.error(Place("f"), "error")
    assert [each.message for each in problems] == [
        *("warning 0", "warning 1", "there are more warnings; only the first 2 are shown"),
        "error",
    ]


def test_a_near_miss_is_found_among_many_names_by_comparing_a_few(compared):
    names = [f"worker-{number}" for number in range(900)] + ["frontend", "x" * 5000]
    assert suggest("fronted", names) == '; did you mean "frontend"?'
    assert suggest("x" * 4000, names[:-1]) == ""
    assert len(compared) == 20
    assert max(len(word + name) for word, name in compared) <= 128


@pytest.mark.parametrize("key", ["dry-rn", "dyr-run", "Dry_Rum", "dry-r", "dry-runn"])
def test_a_misspelt_dry_run_is_refused(key):
    assert "would really scale" in errors(draft_of(with_checks(check("load"), **{key: True})))[0]


@pytest.mark.parametrize("quote", "\"'`")
def test_a_promql_string_that_is_never_closed_ends_the_scan(quote):
    assert expression.parse(f"vector(0) + {quote}never closed") is None
