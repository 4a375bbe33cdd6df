"""The printed block keeps what the user computes, and says what to change for the rest."""

import pytest
from attrs import evolve

from autoscaler.tune.hcl import as_hcl
from autoscaler.tune.variables import changes_for
from tests.tune import cases
from tests.tune.cases import check, in_a_job, job, scenario

DECLARED = """
variables {
  most   = 80
  target = 70
  wait   = "2m"
  token  = "hunter2"
  window = "1m"
  dry    = false
  peak   = 1
  errors = "ignore"
  step   = 4
}
locals {
  goal  = var.target
  fixed = 35
}
"""
QUERY = '<<-EOT\n    up{token="${var.token}",\n      n="${"${local.fixed}"}"}\n    EOT'
EVERYTHING = in_a_job(
    "cooldown = var.wait\non_check_error = var.errors\n"
    'schedule {\nstart = "0 9 * * *"\nduration = var.wait\nmin = var.peak\n}\n'
    'behavior {\nscale_up {\nlimit {\ncount = var.step\nperiod = "1m"\n}\n}\n}\n'
    'target "nomad-target" { dry-run = var.dry }',
    check(keys="target = local.goal", more="query_window = var.window", query=QUERY),
    high="max(\n  var.most, # é\n  10\n)",
)


def subject_of(tmp_path, block, declared=DECLARED):
    (tmp_path / "web.nomad.hcl").write_text(declared + job(block))
    return cases.subject(tmp_path, scenario('jobs = ["web.nomad.hcl"]'))


def with_strategy(policy, **config):
    return evolve(policy, checks=(evolve(policy.checks[0], strategy_config=config),))


def test_what_is_unchanged_still_follows_its_variables(tmp_path):
    subject = subject_of(tmp_path, EVERYTHING)
    text = as_hcl(subject, subject.policy)
    assert "hunter2" not in text
    assert changes_for(subject, subject.policy) == []
    others = DECLARED
    for old, new in {
        "80": "60",
        "70": "50",
        "2m": "7m",
        "1m": "3m",
        "= 1\n": "= 9\n",
        "= 4": "= 2",
        "ignore": "fail",
        "false": "true",
    }.items():
        others = others.replace(old, new)

    def policies(block):
        (tmp_path / "web.nomad.hcl").write_text(others + job(block))
        return cases.read(tmp_path, scenario('jobs = ["web.nomad.hcl"]')).setup.policies

    assert policies(text) == policies(EVERYTHING) != [subject.policy]


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ("var.target", "Set var.target to 63"),
        ("local.fixed", "Set local.fixed to 63"),
        ("local.goal", "Change var.target so that local.goal is 63"),
        (
            'var["target"] - local.fixed',
            'Change var.target or local.fixed so that var["target"] - local.fixed is 63',
        ),
    ],
)
def test_a_changed_value_names_what_to_change(tmp_path, written, advice):
    subject = subject_of(tmp_path, in_a_job(checks=check(keys=f"target = {written}")))
    tuned = with_strategy(subject.policy, target="63")
    assert list(map(str, changes_for(subject, tuned))) == [f'{advice}, for check "load" > target.']
    text = as_hcl(subject, tuned)
    assert f"target = 63 # was {written}\n" in text
    assert subject_of(tmp_path, text).policy == tuned


def test_a_variable_that_another_setting_needs_is_not_to_be_changed(tmp_path):
    subject = subject_of(tmp_path, in_a_job("cooldown = var.wait\ncooldown_on_scale_up = var.wait"))
    (change,) = changes_for(subject, evolve(subject.policy, cooldown=30))
    assert str(change) == (
        'Give cooldown a variable of its own, set to "30s": '
        "var.wait also decides cooldown_on_scale_up."
    )
    assert change.as_json() == {
        "setting": "cooldown",
        "expression": "var.wait",
        "variables": ["var.wait"],
        "value_hcl": '"30s"',
        "conflicts": ["cooldown_on_scale_up"],
    }
    both = changes_for(subject, evolve(subject.policy, cooldown=30, cooldown_on_scale_up=30))
    assert [each.conflicts for each in both] == [[], []]


def test_a_limit_that_is_lifted_is_named(tmp_path):
    keys = "target = 70\nmax_scale_up = var.step"
    subject = subject_of(tmp_path, in_a_job(checks=check(keys=keys)))
    tuned = with_strategy(subject.policy, target="70")
    assert "# no max_scale_up; was var.step\n" in as_hcl(subject, tuned)
    (change,) = changes_for(subject, tuned)
    assert str(change) == 'Leave check "load" > max_scale_up out; it was var.step.'


def test_an_expression_cannot_steer_the_terminal(tmp_path):
    subject = subject_of(tmp_path, in_a_job(checks=check(query='"\x1b[2J${var.step}"')))
    assert r'"\u001b[2J4"' in as_hcl(subject, subject.policy)


def test_the_targets_own_options_are_kept(tmp_path):
    subject = subject_of(
        tmp_path, in_a_job('target "nomad-target" { end_own_deployments = false }')
    )
    assert subject_of(tmp_path, as_hcl(subject, subject.policy)).policy == subject.policy


def test_a_deep_branch_that_is_never_evaluated_is_kept(tmp_path):
    query = 'true ? "load" : ' + " + ".join(["var.step"] * 1500)
    subject = subject_of(tmp_path, in_a_job(checks=check(query=query)))
    assert query in as_hcl(subject, subject.policy)
