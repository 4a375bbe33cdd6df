"""One function for each parser of ours, which fails only if the parser has a bug.

Each takes any bytes. `run.py` drives them with atheris, and tests/config/test_fuzz_targets.py
with hypothesis.
"""

import contextlib
import itertools
import json
import math
import re
import warnings
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from autoscaler.config.files import parse_document
from autoscaler.config.jobspec import drafts_in, fetched_draft, is_jobspec
from autoscaler.config.nomad_query import parse_query
from autoscaler.config.policy import parse_policy
from autoscaler.config.policy_files import policies_in
from autoscaler.config.problems import Problems, UnreadableFile
from autoscaler.config.rules import Rules
from autoscaler.config.variables import JobspecVariables
from autoscaler.decide.cron import Cron
from autoscaler.decide.schedule import Schedule
from autoscaler.nodes.drain_marks import Mark
from autoscaler.nodes.placement.matching import Matcher
from autoscaler.nodes.placement.work import work_of
from autoscaler.nomad.jobspec_api import Constraint, GroupSpec, JobSpec
from autoscaler.nomad.node_api import Node
from autoscaler.nomad.pauses import as_items, from_items
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.sdk import PluginError
from autoscaler.sources.http import settings as http_settings
from autoscaler.sources.http.selecting import select
from autoscaler.sources.influxdb import influxql
from autoscaler.sources.prometheus import expression, union
from autoscaler.sources.prometheus.promql import sample_times
from autoscaler.text.duration import format_duration, parse_duration

# In the hour that New York's clocks repeat.
NOW = datetime(2027, 11, 7, 6, 30, tzinfo=UTC)
OWNER = {"Namespace": "default", "Job": "web", "Group": "app"}
REPLY = {"a": [{"n": 1, "s": "x"}, {"n": 2.5, "s": None}], "b": {"c": "7", "d": [[1], [True]]}}


def _text(data):
    return data.decode(errors="replace")


def _items(data):
    return dict(line.partition("=")[::2] for line in _text(data).split("\n"))


def duration(data):
    try:
        seconds = parse_duration(_text(data))
    except ValueError:
        return
    if abs(seconds) < 9e9:  # The very longest round up past the limit.
        assert math.isclose(parse_duration(format_duration(seconds)), seconds)


def cron(data):
    try:
        parsed = Cron.parse(_text(data))
    except ValueError:
        return
    assert parsed.latest(NOW) <= NOW
    forever = Schedule(_text(data), duration=math.inf, timezone=ZoneInfo("America/New_York"))
    assert forever.is_open(NOW.timestamp())


def nomad_query(data):
    for target in (OWNER, {"node_class": "big", "node_cpu": "1"}):
        with contextlib.suppress(PluginError):
            parse_query(_text(data), target)


def promql(data):
    sample_times(_text(data))


def promql_union(data):
    if not (found := expression.parse(_text(data))):
        return
    # Each of the others has one string changed, and so may be merged with it.
    members, strings = [found], found.strings
    for at, value in enumerate(strings[:4]):
        members.append(found._replace(strings=(*strings[:at], f"{value}.", *strings[at + 1 :])))
    text = union.union(members).text
    assert len(text.encode()) <= sum(map(union.size, members))
    for number, line in enumerate(text.split("\nor\n")):
        code = re.sub(r'"(?:[^"\\]|\\.)*"', "", line.lstrip("(").rstrip(")") + ")")
        depths = list(itertools.accumulate((each == "(") - (each == ")") for each in code))
        assert 0 not in depths[len("label_replace") : -1], "it left its call"
        assert not set(code) & set("#'`\"\n")
        assert line.rstrip(")").endswith(f', "{union.TAG}", "{number}", "", ""')


def http_query(data):
    # jmespath warns of a literal without its quotes. Outside tests, Python hides such warnings.
    quiet = warnings.catch_warnings(action="ignore", category=PendingDeprecationWarning)
    with quiet, contextlib.suppress(PluginError):
        select(http_settings.parse_query(_text(data)).expression, REPLY, 2000)


def other_queries(data):
    for driver in ("cloudwatch", "datadog", "influxdb", "instana"):
        with contextlib.suppress(PluginError):
            BUILT_IN.sources[driver].check_query(_text(data), instant=False)
    influxql.plan(_text(data), 1.8e9)


def _check(draft):
    parsed = parse_policy(draft, Rules(BUILT_IN))
    "".join(map(str, parsed.problems)).encode()
    if policy := parsed.policy:
        assert not parsed.problems.errors
        assert 0 <= policy.min <= policy.max
        for each in (policy, *policy.checks):
            each.is_active(NOW.timestamp())


def _document(data, name):
    try:
        document = parse_document(data, name, JobspecVariables())
        found = is_jobspec(document)
        drafts = drafts_in(document, Problems()) if found else policies_in(document).drafts
    except UnreadableFile:
        return
    for draft in drafts:
        _check(draft)


def hcl_document(data):
    _document(data, "f.hcl")


def json_document(data):
    _document(data, "f.json")


def nomad_policy(data):
    try:
        policy = json.loads(_text(data))
        # Go writes no half of a surrogate pair.
        json.dumps(policy, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return
    _check(fetched_draft("id", OWNER, {"Enabled": True, "Min": 0, "Max": 9, "Policy": policy}))


def pause(data):
    found = from_items(_items(data))
    str(found)
    assert from_items(as_items(found, "name")).only == found.only


def mark(data):
    if found := Mark.from_meta(_items(data)):
        assert Mark.from_meta(found.as_meta()) == found
        format_duration(found.deadline + found.grace)


def constraint(data):
    left, operand, right, value, *_ = *_text(data).split("\n"), "", "", ""
    node = Node(id="n", status="ready", scheduling_eligibility="eligible", meta={"m": value})
    group = GroupSpec(name="g", constraints=(Constraint(left=left, operand=operand, right=right),))
    for datacenters in (("*",), (right,)):
        work_of(JobSpec(id="j", datacenters=datacenters), group, Matcher([node]), ())


_FILE = """
scaling "web" {
  enabled = true
  max     = 2 * (3 + 1) % 9 # A comment.
  policy {
    cooldown = "${true ? 1 : 2}m"
    check "a" {
      source = "prometheus"
      query  = <<-E
        %{ for k, v in { a = 1.5e1 } ~}${k}$${v}%{ endfor }%{ if !false }x%{ else }y%{ endif }
      E
      group = jsonencode({ for x in [{ n = "\\u00e9" }][*].n : x => [x, null]... if x != "" })
      strategy "target-value" { target = [7].0 }
    }
    target "aws-asg" {
      aws_asg_name = "g"
      node_class   = "big" /* Another. */
    }
  }
}
"""
_JOB = """
variable "n" { default = 3 }
variable "s" {
  type    = set(object({ a = map(number) }))
  default = [{ a = { b = "1" } }]
}
locals {
  most = max(var.n, length(local.names), try(lookup({}, "a", 1), 2), floor(pow(2, 0.5)))
  names = concat(formatlist("%-3s%5.1f%[1]v", split(",", "a,b"), 1), range(2), sort(keys({})))
  text = regex_replace(join("", flatten([substr("abc", 1, 1), indent(1, "")])), "(b)", "$1")
}
job "j" {
  dynamic "meta" {
    for_each = var.s
    content { a = element(values(merge(meta.value.a, jsondecode("{}"))), 0) }
  }
  group "g" {
    count = 2
    scaling {
      max = local.most
      policy {
        check "a" {
          query = "avg_cpu"
          strategy "pass-through" {}
        }
      }
    }
  }
}
"""
_SCHEDULE = [{"start": "0 9 * * 1-5", "duration": "8h", "timezone": "Europe/Paris"}]
_STRATEGIES = {
    "threshold": {"lower_bound": 1, "upper_bound": 2.5, "delta": -1, "within_bounds_trigger": 1},
    "adaptive": {"capacity": 10, "shortage": "1%", "startup": "2m"},
    "target-value": {"target": 70, "threshold": 0.1, "max_scale_up": 2},
}
_POLICIES = [
    {
        "evaluation_interval": "10s",
        "schedule": _SCHEDULE,
        "timeouts": [{"query": "5s"}],
        "scale_to_zero": [{"idle_period": "5m"}],
        "behavior": [{"scale_up": [{"limit": [{"percent": 50, "period": "1m"}]}], "panic": [{}]}],
        "check": [
            {"a": [{"query": "sum_cpu", "fallback": {"count": 1}, "strategy": {name: keys}}]}
        ],
    }
    for name, keys in _STRATEGIES.items()
]
_TARGET = {"target": {"nomad-target": OWNER}}
_GROUP = {"Name": "g", "Scaling": {"Max": 1, "Policy": _POLICIES[1]}}
_MARK = Mark(agent="a", policy="p", group="g", instance="i", aim=1, deadline=900.0, grace=60.0)


class Target(NamedTuple):
    run: Callable[[bytes], None]
    samples: list[str]
    """Good inputs, for a fuzzer to start from."""


TARGETS = {
    each.run.__name__: each
    for each in [
        Target(duration, ["1h30m", "-.5s", "0", "2562047h47m16.8s", "10\u00b5s"]),
        Target(cron, ["*/5 1-3,7 15W,L jan-MARCH ?", "0 0 LW 2 MON#5,FRIL", "0 1 * * SAT-SUN/2"]),
        Target(
            nomad_query,
            ["avg_cpu", "taskgroup_sum_memory/g/j@n", "nodes_needed/node_class=a%2Cb,node_cpu=1"],
        ),
        Target(promql, ['sum by (a) (rate(b{c="d\\"",e=\'f\'}[1m] @ end())) # `g`']),
        Target(
            promql_union,
            [
                'sum by (a) (rate(b{c="d\\"",e=\'f\'}[1m] offset -5s)) > bool 1e3 # `g`',
                "max(a{b=`c`}) / quantile(0.5, deriv((d{b='c',e!~'f'} ^ -2)[1h30m:10s]))",
                "a * on (b) group_left (c) timestamp(d) or vector(time())",
            ],
        ),
        Target(
            http_query,
            [
                "/a/b%20c?d=e sum(a[?n > `1`].n)",
                "max_by(a, &n).n || to_number(b.c)",
                "{x: b.d[][::-1], y: sort(keys(@)), z: contains(a[0].s, 'x')} | ceil(avg(*[0]))",
            ],
        ),
        Target(
            other_queries,
            [
                "/* a */ SELECT \"b\" / 2 FROM c WHERE d =~ /e/ AND f = 'g'; -- h",
                '{"plugin": "host", "metrics": ["cpu"], "rollup": 5}',
            ],
        ),
        Target(hcl_document, [_FILE, _JOB]),
        Target(
            json_document,
            [
                json.dumps(
                    {"scaling": {"a": {"max": "${1 + 2}", "policy": _POLICIES[0] | _TARGET}}}
                ),
                json.dumps({"ID": "j", "TaskGroups": [_GROUP]}),
            ],
        ),
        Target(nomad_policy, [json.dumps(each) for each in _POLICIES]),
        Target(
            pause,
            ["format=1\nonly=scale-in\nsince=0001-01-01T00:00+01:00\nuntil=9999-12-31T23:59:59.9Z"],
        ),
        Target(mark, ["\n".join(map("=".join, _MARK.as_meta().items()))]),
        Target(
            constraint,
            [
                "${meta.m}\nregexp\n^(a|b).*c+$\nabc",
                "${meta.m}\n>=\n1e3\n7",
                "a,b\nset_contains\na",
            ],
        ),
    ]
}
