"""A task's scaling blocks, in a jobspec, in Nomad's JSON and in a policy file."""

import json
from pathlib import Path

import pytest

from autoscaler.config.jobspec import fetched_task_draft
from autoscaler.config.validate import validate
from autoscaler.decide.policy import NO_MAX
from autoscaler.decide.sizing.values import TaskKey
from autoscaler.plugins.registry import BUILT_IN

CONFIG = 'apm "metrics" {\n driver = "prometheus"\n config = { address = "http://127.0.0.1:1" }\n}'
TASK = {"Namespace": "default", "Job": "web", "Group": "app", "Task": "server"}
FILE = """scaling "sized" {
  enabled = true
  type    = "vertical_mem"
  policy {
    target "app-sizing-nomad" {
      Job   = "web"
      Group = "app"
      Task  = "server"
    }
  }
}"""


def job(blocks):
    return f'job "web" {{\ngroup "app" {{\ncount = 3\ntask "server" {{\n{blocks}\n}}\n}}\n}}'


def memory(policy):
    return job(f'scaling "mem" {{\npolicy {{\n{policy}\n}}\n}}')


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(text, config=CONFIG):
        name = "job.json" if text[0] == "{" else "job.hcl"
        Path(name).write_text(text)
        Path("agent.hcl").write_text(config)
        report = validate(["agent.hcl", name], BUILT_IN)
        return report.policies, [str(each) for each in report.problems]

    return check


def test_an_empty_block_advises_by_our_strategy_with_no_limits(check):
    (cpu, mem), problems = check(job('scaling "cpu" {}\nscaling "mem" {}'))
    assert problems == []
    assert (cpu.name, mem.name) == ("default/web/app/server/cpu", "default/web/app/server/mem")
    assert (mem.min, mem.max, mem.applies, mem.interval) == (0, NO_MAX, False, 60)
    assert mem.target_config == TASK | {"Resource": "MemoryMB"}
    assert [(each.source, each.strategy) for each in mem.checks] == [("metrics", "app-sizing")]


def test_a_block_as_written_for_enterprise_keeps_its_strategy_and_does_not_apply(check):
    keys = 'cooldown = "24h"\nevaluation_interval = "2h"\n'
    strategy = 'check "95pct" {\nstrategy "app-sizing-percentile" {\npercentile = "95"\n}\n}'
    (policy,), problems = check(memory(keys + strategy))
    assert (problems, policy.cooldown, policy.interval, policy.applies) == ([], 86_400, 7200, False)
    assert policy.checks[0].strategy_config == {"percentile": "95"}


def test_nomads_json_has_minus_one_for_no_max(check):
    scaling = {"Type": "vertical_cpu", "Min": 50, "Max": -1, "Policy": {"apply": True}}
    groups = [{"Name": "app", "Tasks": [{"Name": "server", "ScalingPolicies": [scaling]}]}]
    (policy,), problems = check(json.dumps({"Job": {"ID": "web", "TaskGroups": groups}}))
    assert (problems, policy.min, policy.max, policy.applies) == ([], 50, NO_MAX, True)


def test_a_file_names_its_task_and_the_type_gives_the_resource(check):
    (policy,), problems = check(FILE)
    assert (problems, policy.target_config) == ([], TASK | {"Resource": "MemoryMB"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (job('scaling "disk" {}'), 'is labelled "cpu" or "mem"'),
        (job('scaling "mem" {\nmin = 9\nmax = 3\n}'), "min"),
        (memory('check "a" {}\ncheck "b" {}'), "one check at most"),
        (memory('check "a" { source = "nomad-apm" }'), "source must be one of metrics"),
        (memory('check "a" {\nstrategy "threshold" {}\n}'), "sized by one of app-sizing"),
        (
            memory('check "a" {\nstrategy "app-sizing-percentile" { percentile = 0.95 }\n}'),
            "percentile must be from 1 to 100, not 0.95",
        ),
        (memory("apply = true\ndry-run = true"), "so this would really scale"),
        (memory('apply = "maybe"'), "apply"),
        (memory('target "app-sizing-nomad" { Namespace = "other" }'), "scale_namespaces"),
        (memory('target "app-sizing-nomad" { Resource = "CPU" }'), 'Resource must be "MemoryMB"'),
        (memory('target "nomad-target" {}'), 'sized by the built-in target "app-sizing-nomad"'),
        (FILE.replace('Task  = "server"', ""), "Task is required"),
    ],
)
def test_a_mistake_gets_one_error_and_no_policy(check, text, expected):
    policies, (problem,) = check(text)
    assert not policies
    assert " error: " in problem
    assert expected in problem


def test_without_prometheus_a_block_is_a_warning_that_says_what_it_lacks(check):
    policies, (problem,) = check(job('scaling "mem" {}'), config='log_level = "info"')
    assert not policies
    assert "warning" in problem
    assert "read from Prometheus" in problem


def test_a_policy_is_the_same_in_whatever_order_nomad_writes_its_keys():
    keys = [("apply", True), ("cooldown", "1h")]
    first, second = (
        fetched_task_draft(TaskKey(*TASK.values()), {"Type": "vertical_mem", "Policy": dict(each)})
        for each in (keys, keys[::-1])
    )
    assert first == second
