import json

import pytest

from autoscaler.config.problems import Problems
from autoscaler.sim.run import simulate
from autoscaler.sim.scenario.reader import read_scenario
from tests.sim.scenarios import actions, block, read, run, service, web
from tests.support.world import file_policy

REAL_CONFIG = """
nomad {
  address = "https://nomad.invalid:4646"
  token   = "s3cret"
  ca_cert = "/elsewhere/ca.pem"
}
high_availability { enabled = true }
policy {
  dir              = "/elsewhere"
  default_cooldown = "7m"
}
apm "dd" {
  driver = "datadog"
  config = { dd_api_key = "s3cret" }
}
"""
REAL_JOB = """
variable "most" { default = 4 }
job "web" {
  namespace = "shop"
  update { min_healthy_time = "1m" }
  group "app" {
    count = 2
    scaling {
      max = var.most
      policy {
        check "load" {
          source = "dd"
          query  = "avg:load{*}"
          strategy "pass-through" {}
        }
      }
    }
    task "server" {
      env { PORT = "${NOMAD_PORT_http}" }
      resources { cpu = parseint("1", 10) }
    }
  }
  group "other" {}
}
"""


def test_a_users_own_files_work_unedited(tmp_path):
    (tmp_path / "agent.hcl").write_text(REAL_CONFIG)
    (tmp_path / "web.nomad").write_text(REAL_JOB)
    (tmp_path / "s.hcl").write_text(
        'duration = "5m"\nconfig = "agent.hcl"\njobs = ["web.nomad"]' + service(count=3)
    )
    problems, timeline = Problems(), []
    scenario = read_scenario(str(tmp_path / "s.hcl"), problems)
    assert list(problems) == []
    assert [(p.min, p.max, p.cooldown) for p in scenario.setup.policies] == [(2, 4, 420)]
    assert (
        "s3cret"
        not in str(scenario.setup.config.apm["dd"].config) + scenario.setup.config.nomad.token
    )
    assert simulate(scenario, 1, timeline.append).passed
    assert [(entry.scaling.before, entry.scaling.count) for entry in timeline] == [(3, 4)]


def test_a_scenario_in_json_with_a_directory_of_policies(tmp_path):
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/web.hcl").write_text(file_policy("web"))
    spec = {"capacity": "100", "load": {"base": 250}, "metric": {"load": {"measures": "needed"}}}
    (tmp_path / "s.json").write_text(
        json.dumps({"duration": "1m", "policies": "policies", "service": {"web": spec}})
    )
    scenario = read_scenario(str(tmp_path / "s.json"), Problems())
    assert simulate(scenario, 1).charts["web"][0].running == 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (file_policy("web"), "this is not a scenario"),
        ("version = 2\n" + web(), "test.hcl:1: error: version 2 needs a newer release"),
        (web().replace('duration = "10m"', ""), "a duration of at most 400 days is required"),
        (web("9999h"), "at most 400 days"),
        ('start = "yesterday"\n' + web(), "start must be a time like"),
        ('jobs = ["nowhere.hcl"]\n' + web(), "test.hcl:1: error: nowhere.hcl: cannot read it"),
        (web(high=-1), 'test.hcl:5: error: scaling "web": max must be at least 0'),
        (web(more=""), 'say what check "load" measures: metric "load" { measures = '),
        (web(more='metric "load" { measures = "utilisation" }'), 'did you mean "utilization"?'),
        (web(load="base = -1"), "load: base must be between 0"),
        (web(load='step { at = "1m" }'), "load > step: to is required"),
        (web(load='trace { file = "nowhere.csv" }'), "nowhere.csv: error: cannot read it"),
        (web().replace('service "web"', 'service "webb"'), 'job "webb"; did you mean "web"?'),
        (web() + '\njob "web" {\n group "real" {}\n}', 'the jobspec of "web" has no group "app"'),
        (
            web() + '\nevent "deploy" {\n at = "1m"\n job "web" {\n group "x" {}\n }\n}',
            "drops the group",
        ),
        (
            web(more='metric "load" { measures = "load" }\nmetric "load" { measures = "needed" }'),
            "differently",
        ),
        (web() + service(), "has the same name"),
        (web() + block('fault "hnag"'), 'did you mean "hang"?'),
        (web() + block('fault "latency"'), "delay is required"),
        (web() + block('fault "hang"', service="api"), 'service must be "web"'),
        (web() + block('event "crash"', at="1h"), "at is after the scenario's end, at 10m"),
        (web() + block('event "scale"', at="1m"), "count is required"),
        (web() + block('expect "x"'), "it expects nothing"),
        (web() + block('expect "x"', desired="< 3"), 'desired must be like "2", "<= 5"'),
        (web() + block('expect "x"', desired="nan"), "desired must be like"),
        (web() + block('expect "x"', at="1m", actions=1), "use from and until"),
    ],
    ids=lambda value: "" if "\n" in value else value[:40],
)
def test_a_mistake_gets_one_placed_error(text, expected):
    scenario, problems = read(text)
    (problem,) = problems
    assert (scenario, expected in problem) == (None, True)


def test_a_jobspec_value_that_only_nomad_knows_is_an_error():
    job = REAL_JOB.partition("\n")[2].partition("\n")[2]
    scenario, problems = read(f'duration = "1m"\n{job}{service()}')
    assert scenario is None
    assert any("test.hcl:8: error: max: var.most is not declared" in each for each in problems)


def test_a_policy_without_a_service_gets_a_warning():
    scenario, (problem,) = read(web() + file_policy("api", "other"))
    assert 'warning: policy "api" gets no load' in problem
    timeline = []
    assert simulate(scenario, 1, timeline.append).passed
    assert [entry.kind for entry in timeline] == ["log", "action"]


def test_a_deploy_resets_the_count_to_the_jobspecs_own():
    job = '\njob "web" {\n group "app" { count = 1 }\n}'
    outcome, timeline = run(web(count=5) + job + block('event "deploy"', at="2m"))
    assert (actions(timeline), outcome.passed) == ([(1, 5)], True)


def test_a_deployed_policy_may_name_a_new_source():
    plain = 'duration = "10m"\njob "web" {\n group "app" {}\n}' + service()
    deploy = f'\nevent "deploy" {{\n at = "1m"\n{REAL_JOB.replace("var.most", "4")}}}'
    deploy = deploy.replace('namespace = "shop"', "").replace('variable "most" { default = 4 }', "")
    outcome, timeline = run(plain + deploy)
    assert (actions(timeline), outcome.passed) == ([(2, 4)], True)


@pytest.mark.parametrize(
    ("start", "duration", "loads"),
    [
        ("2025-03-01T00:10:00Z", 1200, [2, 3]),
        ("2025-02-28T23:50:00Z", 2400, [1, 1]),
        ("2020-01-01", 1800, [1, 2]),
    ],
)
def test_a_trace_plays_by_its_dates_if_they_overlap_the_run(tmp_path, start, duration, loads):
    (tmp_path / "t.csv").write_text("".join(f"2025-03-01 00:{n}0,{n + 1}\n" for n in range(3)))
    text = web(load=f'trace {{ file = "{tmp_path}/t.csv" }}').replace(
        'duration = "10m"', f'start = "{start}"'
    )
    scenario, problems = read(text)
    assert (problems, scenario.duration) == ([], duration)
    assert [scenario.services["web"].load.at(time, 0, "") for time in (0, 600)] == loads
