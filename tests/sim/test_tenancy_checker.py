"""The agent that ships keeps a jobspec in its namespace, and the checker sees it if it does not."""

import pytest
from attrs import evolve

from autoscaler.config.agent import Policies
from autoscaler.config.tenancy import Tenant
from autoscaler.sim.run import simulate
from tests.sim import pools
from tests.sim.scenarios import read, service


def job_that_aims(at, name, query):
    return f"""
job "thief" {{
  namespace = "guest"
  group "app" {{
    scaling {{
      max = 9
      policy {{
        check "{name}" {{\n{pools.WANTED.format(query)}\n}}
        {at}
      }}
    }}
  }}
}}"""


AT_A_JOB = job_that_aims(
    'target "nomad-target" {\n Namespace = "default"\n Job = "web"\n}', "load", "load"
) + service("web")
AT_A_POOL = job_that_aims(
    'target "aws-asg" {\n aws_asg_name = "w"\n node_class = "w"\n}', "size", "w"
) + pools.pool(2, 5)
AT_ANOTHER_NOMAD = job_that_aims('target "far" {}', "load", "load") + service("thief")
FAR = 'target "far" {\n driver = "nomad-target"\n config = { nomad_address = "http://far" }\n}'
each_aim = pytest.mark.parametrize(
    ("text", "grant"),
    [(AT_A_JOB, 'scale_namespaces = ["default"]'), (AT_A_POOL, 'targets = ["aws-asg"]')],
    ids=["job", "pool"],
)


def scenario_of(text, grant="", plugins=""):
    policy = f'policy {{\nsource "nomad" {{\nnamespace "guest" {{ {grant} }}\n}}\n}}'
    return read(f'duration = "3m"\nagent {{\n{policy}\n{plugins}\n}}{text}')


def actions_and_trespasses(scenario):
    outcome = simulate(scenario, 1)
    actions = sum(score.actions for score in outcome.scores.values())
    return actions, [each.text for each in outcome.violations]


@each_aim
def test_a_scenario_needs_the_grant_that_the_agent_would(text, grant):
    assert any(grant in problem for problem in scenario_of(text)[1])
    assert actions_and_trespasses(scenario_of(text, grant)[0]) == (1, [])


def test_a_scenario_knows_that_a_target_is_set_to_another_nomad():
    grant = 'targets = ["far"]'
    assert any(grant in problem for problem in scenario_of(AT_ANOTHER_NOMAD, "", FAR)[1])
    assert actions_and_trespasses(scenario_of(AT_ANOTHER_NOMAD, grant, FAR)[0]) == (1, [])


@each_aim
def test_an_agent_that_lets_a_jobspec_out_is_caught(monkeypatch, text, grant):
    # A scenario refuses an invalid policy, so the grant is taken away once it has been read.
    granted = scenario_of(text, grant)[0]
    config = evolve(granted.setup.config, policy=Policies())
    scenario = evolve(granted, setup=evolve(granted.setup, config=config, policies=[]))
    assert actions_and_trespasses(scenario) == (0, [])

    monkeypatch.setattr(Tenant, "check_target", lambda *_: None)
    for planted in (scenario, scenario_of(text)[0]):
        violations = simulate(planted, 1).violations
        assert any(each.invariant == "tenants" and '"thief"' in each.text for each in violations)
