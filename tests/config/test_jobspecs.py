"""A jobspec's variables and functions. tests/contract/test_jobspecs.py has Nomad's own answers."""

import re

import pytest

from autoscaler.cli import simulate as simulate_command
from autoscaler.cli import validate as validate_command
from autoscaler.cli.oneshot.policy_lookup import in_file
from autoscaler.cli.options import invoke
from autoscaler.config.validate import validate
from autoscaler.config.variables import JobspecVariables
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.sdk import PluginError

JOB = """job "web" {
  namespace = "default"
  group "app" {
    count = 1
    scaling {
      max = 10
      policy {
        cooldown = "1m"
        check "load" {
          source = "prometheus"
          query  = "load"
          strategy "target-value" { target = 70 }
        }
      }
    }
  }
}
"""
SCENARIO = """
duration = "1m"
jobs     = "job.hcl"
service "web" {
  capacity = 10
  load { base = 5 }
  metric "load" { measures = "load" }
}
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.hcl").write_text(SCENARIO)
    return (tmp_path / "job.hcl").write_text


def main(arguments):
    name, *rest = arguments
    module = {"simulate": simulate_command, "validate": validate_command}[name]
    return invoke(module.command, name, rest, None)


def said(*paths):
    return [str(each) for each in validate(["job.hcl", *paths], BUILT_IN).problems]


@pytest.mark.parametrize("unknown", ["var.x", "uuidv4()", 'try(file("absent"), 1)'])
@pytest.mark.parametrize(
    "old", ['"default"', "1\n", "10", '"1m"', '"prometheus"', '"load"\n', "70"]
)
def test_no_command_makes_up_a_value_that_only_nomad_knows(write, capsys, old, unknown):
    write(JOB.replace(f"= {old}", f"= {unknown}\n") + 'variable "x" {}')
    cause = unknown.removeprefix("try(").partition("(")[0]
    report = validate(["job.hcl"], BUILT_IN)
    assert (report.policies, report.problems.errors) == ([], [])
    (warning,) = report.problems.warnings
    assert cause in warning.message
    with pytest.raises(PluginError, match=f"^{warning.place}: .*{cause}"):
        in_file("job.hcl", JobspecVariables())
    assert main(["simulate", "s.hcl"]) == 1
    assert f"{warning.place}: error" in capsys.readouterr().err


def test_groups_that_only_nomad_can_expand_are_not_passed_over(write):
    groups = 'dynamic "group" {\n for_each = var.x\n labels = ["b"]\n content {}\n}\n  group "app"'
    write(JOB.replace('group "app"', groups) + 'variable "x" {}')
    assert said() == [
        'job.hcl:3: warning: job "web": group is not checked: var.x is not set; '
        "give -var or -var-file"
    ]
    with pytest.raises(PluginError, match=r"var\.x is not set"):
        in_file("job.hcl", JobspecVariables())


def test_what_no_policy_needs_may_stay_unknown(write):
    write(JOB.replace("count = 1", "meta { run = uuidv4() }"))
    assert said() == []
    assert main(["simulate", "s.hcl"]) == 0


def test_a_simulation_makes_up_no_resources(write, capsys):
    write(JOB.replace("count = 1", 'task "t" {\nresources { cpu = var.x }\n}') + 'variable "x" {}')
    assert main(["simulate", "s.hcl"]) == 1
    assert "cpu: var.x is not set" in capsys.readouterr().err
    assert main(["simulate", "-var", "x=200", "s.hcl"]) == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            ["-var=most=3", "-var=mots=4"],
            "no jobspec has a variable 'mots'; did you mean \"most\"?",
        ),
        (["-var=most=s3cret"], "-var: error: var.most: a number is needed"),
        (["-var=most"], "-var takes NAME=VALUE"),
        (["-var-file=absent.hcl"], "absent.hcl: cannot read it"),
        (["-var-file=job.hcl"], 'job.hcl:1: a file of variables has only lines of "name = value"'),
    ],
)
@pytest.mark.parametrize("command", ["validate job.hcl", "validate s.hcl", "simulate s.hcl"])
def test_a_bad_variable_is_refused_with_its_cause(write, capsys, command, flags, message):
    write(JOB.replace("10", "var.most") + 'variable "most" { default = 2 }')
    name, path = command.split()
    assert main([name, *flags, path]) == 1
    printed = "".join(capsys.readouterr())
    assert message in printed
    assert "s3cret" not in printed
    assert printed.count("error: ") == 1


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("locals {\n a = local.b\n b = local.a\n}", "needs itself"),
        ("locals { a = 1 }\nlocals { a = 2 }", "local.a is set twice"),
        ('variable "a" {}\nvariables { a = 1 }', "declared twice"),
        ('variable "a" { type = "string" }', "this is no type"),
        ("locals { a = [for x in range(999) : [for y in range(999) : x]] }", "too much"),
    ],
)
def test_a_declaration_that_nomad_refuses_is_an_error(write, more, message):
    write(JOB + more)
    (problem,) = said()
    assert message in problem


def test_a_dynamic_check_is_an_error_since_nomad_does_not_expand_it(write):
    write(JOB.replace('cooldown = "1m"', 'dynamic "check" {\n for_each = [1]\n content {}\n}'))
    (message,) = said()
    assert message.startswith("job.hcl:8: error: Nomad expands no dynamic block in a policy")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("parameterized {}", "a parameterized job is never scaled"),
        ('periodic { cron = "@daily" }', "a periodic job is never scaled"),
        ('type = "batch"', "scaled only until some of its work has finished"),
    ],
)
def test_validate_says_which_jobs_are_left_alone(write, line, message):
    write(JOB.replace('namespace = "default"', line))
    (warning,) = said()
    assert warning.startswith("job.hcl:2: warning")
    assert message in warning


def banded(query, source, *bands):
    checks = (
        f'check "{number}" {{\n group = "g"\n source = "{source}"\n query = "{query}"\n'
        f'strategy "threshold" {{\n{band.replace(", ", chr(10))}\n}}\n}}\n'
        for number, band in enumerate(bands)
    )
    return JOB[: JOB.index('check "load"')] + "".join(checks) + "}\n}\n}\n}"


ONE = "within_bounds_trigger = 1"
HIGH = f"{ONE}, delta = 1, lower_bound = 80"
CPU = ("avg_cpu-allocated", "nomad-apm")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (banded("q", "prometheus", "lower_bound = 0, delta = 1"), "warning: .*lower_bound is 0"),
        (banded("q", "prometheus", "lower_bound = 0, upper_bound = 5, delta = 1"), None),
        (banded(*CPU, f"{HIGH}, upper_bound = 100"), "warning: .*upper_bound is 100"),
        (banded(*CPU, f"{HIGH}, upper_bound = 90", HIGH.replace("80", "90")), None),
        (banded(*CPU, HIGH).replace("max =", "min = 0\nmax ="), "warning: min is 0"),
        (
            banded("taskgroup_avg_cpu/b/c@default", "nomad-apm", HIGH).replace(
                "count = 1", "count = 0"
            ),
            None,
        ),
        (banded("q", "cloudwatch", "lower_bound = 9, delta = 1"), "warning: .*within_bounds_trig"),
        (banded("q", "cloudwatch", HIGH), None),
        (JOB.replace('"prometheus"', "2"), "error: .*source must be the name"),
    ],
)
def test_traps(write, text, expected):
    write(text)
    if expected is None:
        assert said() == []
    else:
        (message,) = said()
        assert re.search(expected, message)


def test_cloudwatchs_points_are_counted_with_the_sources_period(write, tmp_path):
    write(banded("q", "cloudwatch", "lower_bound = 9, delta = 1"))
    config = 'config = { period = "10s", aws_region = "us-east-1" }'
    (tmp_path / "a.hcl").write_text(f'apm "cloudwatch" {{\n driver = "cloudwatch"\n {config}\n}}')
    assert said("a.hcl") == []
