"""The direct loop against the real agent in the simulator, and the HCL against its policy."""

import pytest
from attrs import evolve

from autoscaler.sim.run import simulate
from autoscaler.tune.hcl import as_hcl
from autoscaler.tune.replay import SampledLoad, replay
from tests.tune import cases
from tests.tune.cases import check, in_a_job, job, scaling, scenario

QUICK = 'cooldown = "30s"'
BEHAVIOR = """
behavior {
  scale_up {
    stabilization_window = "1m"
    select = "min"
    limit {
      count  = 3
      period = "8m"
    }
    limit {
      percent = 62.5
      period  = "1m"
    }
  }
  scale_down {
    stabilization_window = "4m"
    limit {
      count  = 2
      period = "3m"
    }
  }
}
"""
PANIC = 'behavior {\npanic {\nstable_window = "3m"\nthreshold = 1.3\n}\n}'
TO_ZERO = 'scale_to_zero {\nidle_period = "3m"\nactivation_threshold = 0.5\n}\n' + QUICK
RUSHES = 'burst {\nat = "10m"\nlasts = "9m"\nadd = 700\nevery = "25m"\n}'
HOURS = 'schedule {\nstart = "10 * * * *"\nduration = "35m"\ntimezone = "Europe/Paris"\n}'
HALVES = 'schedule {\nstart = "0 * * * *"\nend = "30 * * * *"\n}'
FALLBACK = "fallback {\nafter_failures = 2\ncount = 4\non_no_data = true\n}"
NOMAD = 'source = "nomad-apm"'
NO_DEPLOYMENTS = "update { max_parallel = 0 }"
SLOW_SIBLING = 'group "other" {\ncount = 2\nupdate { min_healthy_time = "150s" }\n}'
BANDS = check(
    "threshold", "lower_bound = 80\ndelta = 3\nwithin_bounds_trigger = 40", 'group = "g"'
) + check("threshold", "upper_bound = 60\npercentage = -20", 'group = "g"', name="low")

FLOORS = (
    'schedule {\nstart = "10 * * * *"\nduration = "20m"\nmin = 30\ntimezone = "Europe/Paris"\n}\n'
    'schedule {\nstart = "25 * * * *"\nend = "50 * * * *"\nmin = 22\n}\n'
)

CASES = {
    "scheduled mins": scenario(scaling(FLOORS + QUICK)),
    "scheduled mins and a behavior": scenario(job(in_a_job(FLOORS + BEHAVIOR))),
    "as most are written": scenario(startup="3m"),
    "cooldowns that end on a tick": scenario(scaling('cooldown = "2m"'), startup="1m"),
    "a deployment that ends on a tick": scenario(
        scaling('cooldown = "5s"', interval="10s"), startup="30s", duration="15m"
    ),
    "step limits and tight bounds": scenario(
        scaling(
            QUICK + '\ncooldown_on_scale_up = "270s"\ntimeouts { query = "3s" }',
            check(keys="target = 70\nmax_scale_up = 4\nmax_scale_down = 1\nthreshold = 0.05"),
            low=8,
            high=14,
        ),
        more="count = 30",
    ),
    "a late metric and an offset": scenario(
        scaling(QUICK, check(more='query_window_offset = "45s"\nquery_window = "instant"')),
        metric='measures = "utilization"\ndelay = "20s"\ninterval = "40s"\nmax = 100',
        startup="0s",
    ),
    "a jobspec with a slow sibling": scenario(job(in_a_job(QUICK), rest=SLOW_SIBLING)),
    "no deployments": scenario(
        job(in_a_job(QUICK, check("pass-through", "")), NO_DEPLOYMENTS),
        metric='measures = "needed"',
    ),
    "instances that start on a tick": scenario(
        job(in_a_job(QUICK, check() + check(keys="target = 90", name="b")), NO_DEPLOYMENTS),
        startup="3m",
    ),
    "behavior": scenario(scaling(BEHAVIOR)),
    "panic": scenario(job(in_a_job(PANIC, interval="30s")), duration="40m"),
    "to zero and back": scenario(
        scaling(TO_ZERO, check("pass-through", ""), low=0),
        metric='measures = "needed"',
        load=RUSHES,
    ),
    "a fallback at zero": scenario(scaling(QUICK, check(more=FALLBACK), low=0), load=RUSHES),
    "thresholds in a group": scenario(scaling(QUICK, BANDS)),
    "schedules": scenario(
        scaling(
            f'{HOURS}\n{QUICK}\non_check_error = "ignore"',
            check() + check("fixed-value", "value = 15", HALVES, name="floor"),
        )
    ),
    "cpu": scenario(job(in_a_job(QUICK, check(more=NOMAD, query='"avg_cpu-allocated"')))),
    "memory": scenario(job(in_a_job(QUICK, check(more=NOMAD, query='"avg_memory-allocated"')))),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_replay_acts_and_scores_as_the_simulator_does(tmp_path, name):
    seed = len(name)
    subject, entries = cases.subject(tmp_path, CASES[name], seed), []
    end = subject.scenario.duration
    outcome = simulate(subject.scenario, seed, entries.append)
    scalings = [each.scaling for each in entries if each.scaling]
    direct = replay(subject, SampledLoad(subject), subject.policy, end)
    assert len(scalings) >= 4
    assert direct.moves == [(each.time, each.before, each.count) for each in scalings]
    assert direct.score(0, end).as_json() == pytest.approx(outcome.scores["web"].as_json())


@pytest.mark.parametrize("seed", range(4))
def test_a_tick_sees_the_instances_that_start_on_it_in_any_task_order(tmp_path, seed):
    text = scenario(job(in_a_job(QUICK), NO_DEPLOYMENTS), startup="3m")
    subject, entries = cases.subject(tmp_path, text, seed), []
    simulate(subject.scenario, seed, entries.append)
    direct = replay(subject, SampledLoad(subject), subject.policy, subject.scenario.duration)
    scalings = [each.scaling for each in entries if each.scaling]
    assert direct.moves == [(each.time, each.before, each.count) for each in scalings]


@pytest.mark.parametrize("name", CASES)
def test_the_hcl_reads_back_as_the_same_policy(tmp_path, name):
    subject = cases.subject(tmp_path, CASES[name])
    text = as_hcl(subject, subject.policy)
    again = cases.read(tmp_path, scenario(job(text) if subject.policy.origin == "nomad" else text))
    assert again.setup.policies == [subject.policy]


@pytest.mark.parametrize(
    "written",
    [
        r'"a\"} \\ \n\r\t\u001b[2J \u202e é"',
        r'"$${var.x} %%{ if true } $ {x} $$ %% $$${y} \u0024\u0024{"',
        '<<EOT\nsum(rate(x{a="b"}[1m]))\n  / 2\nEOT',
    ],
)
def test_names_and_queries_stay_text(tmp_path, written):
    label = '"web"' if written.startswith("<") else written
    subject = cases.subject(tmp_path, scenario(scaling(checks=check(query=written), label=label)))
    text = as_hcl(subject, subject.policy)
    assert text.replace("\n", "").isprintable()
    assert cases.read(tmp_path, scenario(text)).setup.policies == [subject.policy]


def test_keys_without_effect_are_left_out_since_they_may_be_secrets(tmp_path):
    target = cases.TARGET.replace("}", 'nomad_token = "hunter2"\nsettle_timeout = "1m"\n}')
    keys = 'target = 70\napi_key = "hunter3"'
    subject = cases.subject(tmp_path, scenario(scaling(checks=check(keys=keys), target=target)))
    text = as_hcl(subject, subject.policy)
    assert "hunter" in repr(subject.policy)
    assert "hunter" not in text
    (again,) = cases.read(tmp_path, scenario(text)).setup.policies
    assert evolve(subject.policy, target_config=again.target_config, checks=again.checks) == again
