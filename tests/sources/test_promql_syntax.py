"""The warning for PromQL, and what is kept from its parser."""

import time

import promql_parser
import pytest

from autoscaler.config.files import parse_document
from autoscaler.config.policy import parse_policy
from autoscaler.config.policy_files import policies_in
from autoscaler.config.rules import Rules
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.sources.prometheus.syntax import MOST_OPERATORS, doubt_about
from tests.tune.cases import check, scaling


@pytest.mark.parametrize(
    "query",
    [
        'sum by (job) (rate(http_total{code=~"5..", path!~"/a|/b"}[5m] offset 1h)) / 1e30',
        "max_over_time(job:inf:nan[1h:30s]) # it's a \"comment ((",
        '{"dotted.name", "dotted.label"="x"}',
        "holt_winters(x[5m], 0.1, 0.1)",
        "double_exponential_smoothing(x[300], 0.1, 0.1)",
        r'x{a=~`\d+\."`, b=`c:\dir`}',
        r'x{a=~"\\Qa.b\\E", b=~"\\w{1000}"}',
        'x{a="' + "(" * 1000 + '[1e30]"}',
        '{a=~".+"}',
    ],
)
def test_what_prometheus_takes_gets_no_warning(query):
    assert doubt_about(query) is None


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("sum(x", "unclosed left parenthesis"),
        ("rate(x)", "expected type matrix in call to function 'rate'"),
        ("range_avg(x)", "unknown function with name 'range_avg'"),
        ('{a=~".*"}', "at least one non-empty matcher"),
        ('x{a=~"hunter2("}', "invalid regular expression: missing )"),
        ("x{a=`b}", "unterminated"),
        *((f"x{each}", "duration out of range") for each in ("[1e30]", "[5m:1e300]", "[1e30:1m]")),
        *((f"x offset {each}", "duration out of range") for each in ("-1e+30", "Inf", "NaN")),
    ],
)
def test_a_warning_has_the_cause_and_admits_that_the_server_may_differ(query, cause, capfd):
    warning = doubt_about(query)
    assert cause in warning
    assert "MetricsQL or needs a newer Prometheus" in warning
    assert "hunter2" not in warning
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("before", "after"), [("(", ")"), ("-", ""), ("x+", ""), ("x or ", ""), ("abs(", ")")]
)
def test_depth_is_parsed_up_to_a_limit_and_then_refused(before, after):
    assert doubt_about(before * MOST_OPERATORS + "x" + after * MOST_OPERATORS) is None
    assert "is not checked" in doubt_about(before * 3000 + "x" + after * 3000)


def test_regular_expressions_do_not_take_the_parsers_minutes():
    started = time.process_time()
    assert doubt_about("x{" + "".join(rf'a=~"\\w{{{n}}}",' for n in range(1000)) + "}") is None
    assert time.process_time() - started < 5


def test_a_panic_that_was_not_foreseen_is_a_warning(monkeypatch):
    parse = promql_parser.parse
    monkeypatch.setattr(promql_parser, "parse", lambda _: parse("x[1e30]"))
    assert "the parser gave up" in doubt_about("x")


def test_the_agents_rules_never_reach_the_parser():
    text = scaling(checks=check(query='"sum("'))
    (draft,) = policies_in(parse_document(text.encode(), "p.hcl")).drafts
    assert list(parse_policy(draft, Rules(BUILT_IN)).problems) == []
    assert len(parse_policy(draft, Rules(BUILT_IN, parses_queries=True)).problems.warnings) == 1
