"""What a jobspec's policy may scale and read, and the config that grants it more."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.config import layers
from autoscaler.config.agent import Grant
from autoscaler.config.agent_lint import lint_agent
from autoscaler.config.files import parse_document
from autoscaler.config.jobspec import fetched_draft
from autoscaler.config.origins import Binary, Installed
from autoscaler.config.policy import job_policy_name, parse_policy
from autoscaler.config.problems import Problems
from autoscaler.config.rules import Rules
from autoscaler.config.validate import validate
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.runtime.pauses import pause_key
from tests.support.world import check, file_policy, policy

OWNER = {"Namespace": "guest", "Job": "web", "Group": "app"}
ASG = {"aws_asg_name": "workers", "node_class": "w"}


def plugin(kind, name, driver, config=""):
    return f'{kind} "{name}" {{\n driver = "{driver}"\n config = {{ {config} }}\n}}\n'


PLUGINS = "".join(
    [
        plugin("apm", "prometheus", "prometheus", 'address = "http://127.0.0.1:9090"'),
        plugin("apm", "far", "nomad-apm", 'nomad_region = "far"'),
        plugin("apm", "near", "nomad-apm", 'nomad_token = "another"'),
        plugin("target", "far", "nomad-target", 'nomad_address = "http://127.0.0.1:1"'),
        plugin("target", "unsure", "nomad-target", "nomad_config_inherit = false"),
        plugin("target", "near", "nomad-target", 'nomad_token = "another"'),
        plugin("target", "aws-asg", "aws-asg"),
        plugin("target", "script", "exec", 'command = "true", instance_attribute = "id"'),
        plugin("target", "go", "nomad-target"),
        plugin("target", "python", "installed"),
    ]
)
ORIGINS = {
    ("target", "go"): Binary("plugins/nomad-target"),
    ("target", "python"): Installed(factory=object, is_cloud=False),
}


def source(text):
    return f'policy {{\n source "nomad" {{\n{text}\n}}\n}}\n'


def merged(*texts, problems=None):
    layer, found = {}, Problems() if problems is None else problems
    for text in texts:
        document = parse_document(text.encode(), "a.json" if text[:1] == "{" else "a.hcl")
        layer = layers.merge(layer, layers.from_document(document, found))
    assert problems is not None or not found.errors
    return layers.build(layer)


def errors(written, *configs, owner=OWNER, kind="horizontal"):
    rules = Rules.of(merged(PLUGINS, *configs).config, BUILT_IN, ORIGINS)
    scaling = {"Type": kind, "Min": 1, "Max": 9, "Policy": written}
    parsed = parse_policy(fetched_draft("id", owner, scaling), rules)
    assert (parsed.policy is None) == bool(parsed.problems.errors)
    return [each.message for each in parsed.problems.errors]


def aimed(target="nomad-target", by="load", **config):
    return policy(by, target=[{target: [config]}])


def by_nomad(query, name="nomad-apm"):
    return check(query, source=name)


SCALE, READ = 'scale_namespaces = ["prod"]', 'read_namespaces = ["prod"]'
NODES = "read_nodes = true"
WAYS_OUT = [
    (aimed(Namespace="prod"), [SCALE]),
    (aimed(Namespace="prod", **{"dry-run": "true"}), [SCALE]),
    (aimed("near", Namespace="prod"), [SCALE]),
    (aimed(Namespace=""), ['scale_namespaces = ["default"]']),
    (aimed(Namespace="Guest"), ['scale_namespaces = ["Guest"]']),
    (aimed(Namespace="guest&namespace=prod"), ['scale_namespaces = ["guest&namespace=prod"]']),
    (aimed("far"), ['targets = ["far"]']),
    (aimed("unsure"), ['targets = ["unsure"]']),
    (aimed("far", Namespace="prod"), ['targets = ["far"]', SCALE]),
    (aimed("go"), ['targets = ["go"]']),
    (aimed("go", Namespace="prod"), ['targets = ["go"]', SCALE]),
    (aimed("python"), ['targets = ["python"]']),
    (aimed("aws-asg", **ASG), ['targets = ["aws-asg"]']),
    (aimed("script", group="g", node_class="w"), ['targets = ["script"]']),
    (aimed(by=by_nomad("avg_cpu"), Namespace="prod"), [SCALE, READ]),
    (aimed("python", by_nomad("avg_cpu"), Namespace="prod"), ['targets = ["python"]', READ]),
    (aimed(by=by_nomad("nodes_needed"), node_class="w"), [NODES]),
    (policy(by_nomad("taskgroup_avg_cpu/app/web@prod")), [READ]),
    (policy(by_nomad(" taskgroup_avg_cpu/app/web@guest@prod ", "near")), [READ]),
    (policy(by_nomad("avg_cpu", "far")), ['sources = ["far"]']),
    (policy(by_nomad("node_percentage-allocated_cpu/node_class=w")), [NODES]),
    (policy(by_nomad("blocked_cpu/node_pool=default")), [NODES]),
]


@pytest.mark.parametrize(("written", "settings"), WAYS_OUT)
def test_each_way_out_is_refused_with_the_config_that_allows_it(written, settings):
    named = [re.search(r'namespace "guest" \{ (.*) \}', each) for each in errors(written)]
    assert [each[1] for each in named] == settings
    grants = "\n".join(each[0] for each in named)
    assert errors(written, source(grants)) == []
    assert errors(written, source(grants.replace('namespace "guest"', 'namespace "*"'))) == []
    assert errors(written, source(grants.replace('namespace "guest"', 'namespace "prod"')))
    assert errors(written, source(re.sub(r"\[.*\]", '["*"]', grants))) == []


@pytest.mark.parametrize(
    "written",
    [
        policy("load"),
        aimed(Job="other", Namespace="guest"),
        aimed("near", by_nomad("avg_cpu", "near")),
        aimed(namespace="prod", nomad_address="http://127.0.0.1:1"),
        policy(by_nomad("taskgroup_avg_cpu/app/other@prod@guest")),
    ],
)
def test_its_own_namespace_needs_no_grant(written):
    assert errors(written) == []


def test_a_cluster_policy_and_a_tasks_policy_are_bound_too():
    assert "targets" in errors(aimed("aws-asg", **ASG), kind="cluster")[0]
    assert SCALE in errors(aimed(Namespace="prod"), owner=OWNER | {"Task": "t"})[0]


def test_a_plugin_with_the_default_name_is_judged_by_its_config():
    far = [plugin(k, f"nomad-{k}", f"nomad-{k}", 'nomad_region = "x"') for k in ("target", "apm")]
    first, second = errors(policy(by_nomad("avg_cpu")), *far)
    assert ('targets = ["nomad-target"]' in first, 'sources = ["nomad-apm"]' in second) == (1, 1)
    assert errors(policy(by_nomad("avg_cpu")), *far, 'nomad { region = "x" }') == []


@pytest.mark.parametrize(
    "written", [aimed(Namespace="*"), policy(by_nomad("taskgroup_avg_cpu/app/web@*"))]
)
def test_no_grant_lets_a_policy_aim_at_every_namespace_at_once(written):
    everything = source('namespace "*" {\n scale_namespaces = "*"\n read_namespaces = "*"\n}')
    assert "must name one namespace" in errors(written, everything)[0]


@pytest.mark.parametrize(
    "written", [aimed(Namespace="prod"), aimed(Job="other"), aimed("far"), aimed("aws-asg", **ASG)]
)
def test_own_job_only_beats_every_grant(written):
    everything = source('namespace "*" {\n scale_namespaces = "*"\n targets = "*"\n}')
    assert errors(written, everything) == []
    (error,) = errors(written, everything, source("own_job_only = true"))
    assert "own_job_only is set" in error


def test_the_suggested_list_keeps_what_was_granted():
    (error,) = errors(aimed(Namespace="prod"), source('namespace "guest" { scale_namespaces="a" }'))
    assert 'scale_namespaces = ["a", "prod"]' in error


def test_a_later_file_replaces_a_grants_keys_one_by_one():
    first = source(f'namespace "a" {{\n{SCALE}\n{READ}\n{NODES}\n}}\nnamespace "b" {{ {NODES} }}')
    later = {"a": {"scale_namespaces": [], "read_nodes": False, "targets": ["t"]}}
    in_json = json.dumps({"policy": {"source": {"nomad": {"namespace": later}}}})
    assert merged(first, in_json).config.policy.source.nomad.namespace == {
        "a": Grant(read_namespaces=("prod",), targets=("t",)),
        "b": Grant(read_nodes=True),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (source('namespace "team-*" {}'), "neither a whole name"),
        (source('namespace "a" { targets = [""] }'), "neither a whole name"),
        (source('namespace "a" { scale_namespace = ["b"] }'), 'did you mean "scale_namespaces"'),
        (source('namespace "a" { targets = ["aws-sag"] }'), 'did you mean "aws-asg"'),
        (source(f'own_job_only = true\nnamespace "a" {{ {SCALE} }}'), "has no effect"),
        (source('namespace "a" {}').replace("nomad", "file"), 'unknown block "namespace"'),
    ],
)
def test_a_grant_that_cannot_work_is_reported(text, message):
    problems = Problems()
    agent = merged(PLUGINS, text, problems=problems)
    lint_agent(agent, Rules.of(agent.config, BUILT_IN, ORIGINS), problems)
    assert [each for each in problems if message in each.message]


def test_validate_refuses_a_jobspec_only_when_it_has_the_agents_config(tmp_path):
    in_a_file = file_policy("web", target='Namespace = "prod"')
    in_a_job = in_a_file.replace('scaling "web"', 'job "j" {\ngroup "g" {\nscaling') + "}\n}"
    agent = plugin("apm", "prometheus", "prometheus", 'address = "http://127.0.0.1:9090"')
    unknown = 'variable "ns" {}\n' + in_a_job.replace('job "j" {', 'job "j" {\nnamespace = var.ns')
    files = {"file": in_a_file, "job": in_a_job, "unknown": unknown, "agent": agent}
    for name, text in files.items():
        (tmp_path / f"{name}.hcl").write_text(text)

    def problems(*names):
        report = validate([str(tmp_path / f"{name}.hcl") for name in names], BUILT_IN)
        return [(each.is_error, SCALE in each.message) for each in report.problems]

    assert problems("job") == [(False, True)]
    assert problems("job", "agent") == [(True, True)]
    assert problems("file", "agent") == []
    assert problems("unknown", "agent") == [(False, False)] * 2


@given(st.lists(st.text("ab/~2F.", min_size=1, max_size=50), min_size=2, max_size=2))
def test_no_name_puts_a_pause_below_another_namespace(names):
    owner = {"Namespace": "a", "Job": names[0], "Group": names[1]}
    assert re.match(r"nomad/a(/|~2F)", pause_key("nomad", job_policy_name(owner)))
