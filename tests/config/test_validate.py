import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.config.document import from_json
from autoscaler.config.jobspec import api_draft
from autoscaler.config.policy import parse_policy
from autoscaler.config.problems import Place
from autoscaler.config.rules import Rules
from autoscaler.config.validate import validate
from autoscaler.plugins.registry import BUILT_IN

POLICY = """\
scaling "web" {
  enabled = true
  min     = 1
  max     = 10
  policy {
    cooldown = "1m"
    check "cpu" {
      source = "prometheus"
      query  = "load"
      strategy "target-value" {
        target = 1000000
      }
    }
    target "nomad-target" {
      Job   = "web"
      Group = "app"
    }
  }
}
"""
JOB = (
    'job "web" {\n  group "app" {\n'
    + POLICY.replace('scaling "web"', "scaling").split('    target "nomad')[0]
    + '  }\n}\ntask "t" {\n env { A = "${NOMAD_PORT_http}" }\n x = file("y")\n}\n}\n}\n'
)
STRATEGY = 'strategy "target-value" {\n        target = 1000000'


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(*texts):
        names = [f"{'fgh'[n]}.{'json' if t[:1] == '{' else 'hcl'}" for n, t in enumerate(texts)]
        for name, text in zip(names, texts, strict=True):
            Path(name).write_text(text)
        return validate(names, BUILT_IN)

    return check


def messages(report):
    return [str(problem) for problem in report.problems]


def test_the_shipped_conf_is_clean():
    report = validate([str(Path(__file__).parents[2] / "conf")], BUILT_IN)
    assert messages(report) == []
    assert report.policies


def test_kinds_are_told_apart(check):
    report = check("log_json = true", POLICY, JOB)
    assert list(report.kinds.values()) == ["agent config", "policy file", "jobspec"]


def test_every_form_of_a_policy_reads_the_same(check):
    strategy = {"target-value": {"target": 1e6}}
    body = {
        "cooldown": "1m",
        "check": {"cpu": {"source": "prometheus", "query": "load", "strategy": strategy}},
    }
    target = {"target": {"nomad-target": {"Job": "web", "Group": '${"app"}'}}}
    as_json = {
        "scaling": {"web": {"enabled": "true", "min": "1", "max": 10, "policy": body | target}}
    }
    group = {"Name": "app", "Scaling": {"Min": 1, "Max": 10, "Enabled": None, "Policy": body}}
    forms = [
        POLICY,
        JOB,
        json.dumps(as_json),
        json.dumps({"Job": {"ID": "web", "TaskGroups": [group]}}),
    ]
    read = [check(form).policies[0] for form in forms]
    assert read[0].checks[0].strategy_config == {"target": "1000000"}
    essentials = [(p.min, p.max, p.cooldown_on_scale_up, p.checks, p.target_config) for p in read]
    assert essentials == [essentials[0]] * 4


def test_a_file_policys_id_depends_on_its_name_and_file_name_alone(check):
    assert check(POLICY).policies[0].id == check(POLICY.replace("10\n", "11\n")).policies[0].id
    # Users' dashboards hold these IDs.
    assert check(POLICY).policies[0].id == "b34fb25f-5d60-5792-afea-eb672f471d59"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "cooldown",
            "cooldwon",
            '6: error: scaling "web": unknown key "cooldwon"; did you mean "cooldown"?',
        ),
        ('"1m"', "60", '6: error: scaling "web": cooldown must be a duration'),
        ('"1m"', '"-1m"', '6: error: scaling "web": cooldown must not be negative'),
        ("min     = 1", "min = 11", '3: error: scaling "web": min (11) is greater than max (10)'),
        (
            "min     = 1",
            "max = 11",
            '4: error: scaling "web": max is set twice; the first is at f.hcl:3',
        ),
        ("  max     = 10\n", "", '1: error: scaling "web": max is required'),
        (
            "  enabled = true\n",
            "",
            '1: warning: scaling "web": the policy is not run: in a file, enabled',
        ),
        (
            'query  = "load"',
            'query = ""',
            '9: error: scaling "web" > check "cpu": query is required',
        ),
        ('source = "prometheus"', "", "query for nomad-apm (the default source)"),
        (
            '"prometheus"',
            '"promethues"',
            '8: warning: scaling "web" > check "cpu": the agent\'s config must define',
        ),
        ('"load"', '"load"\non_error = "ignroe"', 'did you mean "ignore"?'),
        ('"load"', '"load"\nquery_window_offset = "x"', "10: error:"),
        (
            "1000000",
            '"many"',
            '11: error: scaling "web" > check "cpu" > strategy "target-value": target must be a '
            "number",
        ),
        (
            "1000000",
            "1\nmax_scale_dwn = 1",
            'warning: scaling "web" > check "cpu" > strategy "target-value": unknown key '
            '"max_scale_dwn" has no effect; did you mean "max_scale_down"?',
        ),
        (
            '"target-value"',
            '"app-sizing-max"',
            'error: scaling "web" > check "cpu" > strategy "app-sizing-max": this strategy is for',
        ),
        (
            'Group = "app"',
            "",
            '14: error: scaling "web" > target "nomad-target": Group is required',
        ),
        (
            '"app"',
            '"app"\ndry_run = true',
            '17: error: scaling "web" > target "nomad-target": "dry_run" means nothing here',
        ),
        ('"app"', '"app"\ndry_run = false', "17: warning:"),
        (
            '"app"',
            '"app"\ndry-run = "yes"',
            '17: error: scaling "web" > target "nomad-target": dry-run must be true or false',
        ),
        (
            '"1m"',
            '"1m"\nevaluation_interval = "10ms"',
            '7: warning: scaling "web": evaluation_interval is raised',
        ),
        ('"1m"', '"1m"\nschedule { start = "0 9 * * *" }', "exactly one of end and duration"),
        (
            '"1m"',
            '"1m"\nschedule {\nstart = "@daily"\nduration = "1h"\n}',
            "8: error: scaling \"web\" > schedule: start '@daily' is not a valid cron",
        ),
        (
            STRATEGY,
            'query_window = "instant"\nstrategy "threshold" {\nlower_bound = 1\ndelta = 1',
            'error: scaling "web" > check "cpu" > strategy "threshold": within_bounds_trigger is '
            "5 by default",
        ),
        ('scaling "web"', 'scalling "web"', 'did you mean "scaling"?'),
        ('scaling "web"', "scaling", 'scaling must be a block of the form scaling "<name>"'),
    ],
)
def test_a_mistake_in_a_policy_gets_one_message(check, old, new, expected):
    (message,) = messages(check(POLICY.replace(old, new)))
    assert expected in message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            'nomad {\n adress = "x"\n}',
            'f.hcl:2: error: nomad: unknown key "adress"; did you mean "address"?',
        ),
        ('nomad { address = "s3cret@host:4646" }', "address must start with http://"),
        ('nomad { address = "http://u:s3cret@host:port" }', "address is not a valid URL"),
        ('nomad { token = "s3cret\\nx" }', "token has characters"),
        ("nomad { token = s3cret }", "nomad: token: there are no variables"),
        ("nomad {}\nnomad {}", "f.hcl:2: error: only one nomad block"),
        ("nomad = {}", "nomad must be a block"),
        ('nomad { ca_cert = "elsewhere.pem" }', "warning: nomad: ca_cert: there is no file"),
        ("http { bind_port = 70000 }", "at most 65535"),
        ('http { bind_address = "host:80" }', "with no port"),
        (
            'log_level = "wran"',
            "warning: log_level 'wran' is unknown, so info is used; did you mean \"warn\"?",
        ),
        ("high_availability {}", "warning: high_availability: enabled is not set here"),
        ('high_availability {\nenabled = true\nlock_ttl = "5s"\n}', "between 10s and 24h"),
        ('high_availability {\nenabled = true\nlock_path = "a b"\n}', "lock_path must be"),
        ('high_availability {\nenabled = true\nlock_namespace = "*"\n}', "one namespace"),
        ("high_availability {\nenabled = true\nshards = 65\n}", "at most 64"),
        (
            "high_availability {\nenabled = false\nshards = 2\n}",
            "warning: high_availability: shards",
        ),
        ('telemetry { statsd_address = "localhost" }', "must be a host and a port"),
        ('telemetry { circonus_api_token = "x" }', "Circonus is not supported"),
        ("policy_eval { workers = { cluster = -1 } }", "cluster must be at least 0"),
        ("policy_eval { delivery_limit = 0 }", "at least 1"),
        ('policy {\n source "files" {}\n}', 'did you mean "file"?'),
        ('apm "p" {}', 'error: apm "p": driver is required'),
        ('apm "p" { driver = "prometheus" }', 'error: apm "p": address is required'),
        (
            'apm "p" { driver = "custom" }',
            'warning: apm "p": there is no executable plugins/custom',
        ),
        (
            'apm "nomad-apm" {\n driver = "nomad-apm"\n config {}\n}',
            'f.hcl:3: error: apm "nomad-apm": config is an attribute, not a block',
        ),
        (
            'target "t" {\n driver = "nomad-target"\n config = {\n nomad_address = "x"\n}\n}',
            'f.hcl:4: error: target "t": nomad_address must start',
        ),
        (
            'dynamic_application_sizing { job_label = "a b" }',
            "error: dynamic_application_sizing: job_label must be the name of a Prometheus label",
        ),
    ],
)
def test_a_mistake_in_an_agent_config_gets_one_message(check, text, expected):
    (message,) = messages(check(text))
    assert expected in message
    assert "s3cret" not in message


def test_a_quoted_whole_number_may_have_a_point(check):
    assert messages(check(POLICY.replace("1000000", '"1.0"\nmax_scale_up = "2.0"'))) == []


def test_files_that_the_agent_would_get_nothing_from_are_warned_of(tmp_path):
    (tmp_path / "A.JSON").write_text('{"log_json": true}')
    (tmp_path / "b.hcl").write_text("# nothing")
    assert [problem.message for problem in validate([str(tmp_path)], BUILT_IN).problems] == [
        "the agent reads only *.hcl and *.json files",
        "the file is empty",
    ]


def test_the_number_of_checks_is_limited(check):
    many = "".join(f'check "{n}" {{}}\n' for n in range(100))
    (message,) = messages(check(POLICY.replace('check "cpu"', f'{many}check "cpu"')))
    assert message.endswith("there are 101 checks, and the limit is 100")


def test_every_problem_is_reported_in_one_pass(check):
    text = POLICY.replace("min ", "mni ").replace('"1m"', '"1"').replace("1000000", "nope")
    assert [problem.place.line for problem in check(text).problems.errors] == [3, 6, 11]


def test_plugins_are_checked_only_against_a_config_that_is_given(check):
    assert messages(check(POLICY)) == []
    (message,) = messages(check(POLICY, "log_json = true"))
    assert message.endswith('the agent\'s config has no apm "prometheus"')


def threshold(name, bounds, group=""):
    return f"""check "{name}" {{
      query = "avg_cpu"
      group = "{group}"
      strategy "threshold" {{\n{bounds}\nwithin_bounds_trigger = 1\n}}
    }}\n"""


@pytest.mark.parametrize(
    ("high", "low"),
    [("delta = 1", "delta = -1"), ("value = 9", "value = 1"), ("percentage = 5", "value = 1")],
)
@pytest.mark.parametrize(("groups", "warnings"), [(("", ""), 1), (("a", "b"), 1), (("a", "a"), 0)])
def test_a_veto_is_warned_of(check, high, low, groups, warnings):
    checks = threshold("high", f"lower_bound = 80\n{high}", groups[0]) + threshold(
        "low", f"upper_bound = 20\n{low}", groups[1]
    )
    found = messages(check(POLICY.replace('check "cpu"', f'{checks}check "cpu"')))
    assert len(found) == warnings
    assert all('check "high": it vetoes every scale-in by check "low"' in each for each in found)


def test_a_trigger_that_nomad_apm_cannot_reach_is_warned_of(check):
    never = threshold("t", "upper_bound = 1\ndelta = -1").replace("within_bounds_trigger = 1", "")
    (message,) = messages(check(JOB.replace('check "cpu"', f'{never}check "cpu"')))
    assert "warning" in message
    assert "is 5 by default, but nomad-apm gives one point" in message


def test_a_cluster_policy_on_nomad_apm_keeps_one_node(check):
    text = (
        POLICY.replace("min     = 1", "")
        .replace("prometheus", "nomad-apm")
        .replace("load", "avg_cpu")
    )
    assert check(text).policies[0].min == 1
    assert check(text.replace("enabled", 'type = "horizontal"\nenabled')).policies[0].min == 0


def test_in_a_jobspec_an_unknown_key_only_warns_unless_it_is_a_dry_run(check):
    assert len(check(JOB.replace("cooldown", "cooldwon")).policies) == 1
    report = check(JOB.replace('cooldown = "1m"', "dry-run = true"))
    assert report.policies == []
    assert 'put "dry-run" in the target block' in messages(report)[0]


def test_a_jobspecs_variables_are_used_where_they_are_known(check):
    head = (
        'variable "n" { default = 4 }\nvariable "t" { type = number }\nlocals {\n'
        " b = local.a + 1\n a = var.n * 2\n}\n"
    )
    assert check(head + JOB.replace("10\n", "local.b\n")).policies[0].max == 9
    (message,) = messages(check(head + JOB.replace("1000000", "var.t")))
    assert "warning" in message
    assert "target is not checked" in message


def test_a_jobspec_with_limits_only_is_fine_and_runs_nothing(check):
    report = check('job "a" {\n group "b" {\n scaling { max = 3 }\n }\n}')
    assert (messages(report), report.policies) == ([], [])


def test_two_policies_on_one_group_are_warned_of(check):
    (message,) = messages(check(POLICY, JOB))
    assert message == "g.hcl:3: warning: the policy at f.hcl:1 has the same target; they may fight"


def test_directories_are_searched_and_missing_paths_reported(tmp_path):
    (tmp_path / "a/.git").mkdir(parents=True)
    (tmp_path / "a/job.nomad").write_text(JOB)
    (tmp_path / "a/.git/x.hcl").write_text("{{{")
    report = validate([str(tmp_path), "nowhere.hcl"], BUILT_IN)
    assert len(report.policies) == 1
    assert messages(report) == ["nowhere.hcl: error: cannot read it: No such file or directory"]


KEYS = (
    "check target strategy schedule timeouts start end duration query source cooldown threshold "
    "target-value nomad-target Job dry-run lower_bound delta query_window on_error"
)
LEAVES = [None, True, -1, 0.5, 1e308, "", "1m", "avg_cpu", "instant", "* * * * *", "a/b"]
anything = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
)


@given(anything, anything, st.sampled_from(KEYS.split()))
def test_nothing_that_a_job_author_writes_raises(in_policy, in_check, key):
    one = {"query": "avg_cpu", "strategy": {"threshold": {"lower_bound": 1, "delta": 1}}}
    scaling = {"Max": 5, "Policy": {"check": {"c": one | {key: in_check}}, key: in_policy}}
    owner = {"Namespace": "n", "Job": "j", "Group": "g"}
    parsed = parse_policy(api_draft("id", owner, from_json(scaling, Place("job"))), Rules(BUILT_IN))
    assert (parsed.policy is None) == bool(parsed.problems.errors)


def test_a_file_of_comments_is_not_taken_for_an_agent_config(check):
    assert check(POLICY, "# retired").problems.errors == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            'apm "p" {\n driver = "prometheus"\n'
            'config = { address = "http://h", ca_cert = "x" }\n}',
            "no file x",
        ),
        ('policy {\n source "nomad" { enabled = false }\n}', "no policy source"),
        (f'nomad {{ ca_path = "{"x" * 5000}" }}', "no certificates"),
    ],
    ids=["plugin-certificate", "no-source", "long-path"],
)
def test_what_could_stop_the_agent_from_starting_is_a_warning(check, text, expected):
    (problem,) = check(text).problems
    assert (problem.is_error, expected in problem.message) == (False, True)


@pytest.mark.parametrize(
    ("keys", "timeouts", "seconds"),
    [
        ("", "", 1800),
        ('node_drain_deadline = "2h"', "", 8100),
        ('node_drain_deadline = "-1s"', "", 900),
        ('node_drain_deadline = "0"', "", 87_300),
        ('node_drain_deadline = "2h"', 'timeouts { scale = "1m" }', 60),
    ],
)
def test_a_binarys_scale_call_has_time_for_its_drain(check, keys, timeouts, seconds):
    policy = POLICY.replace('target "nomad-target" {', f'{timeouts}\ntarget "t" {{\n{keys}')
    config = 'target "t" { driver = "do-droplets" }\napm "prometheus" { driver = "theirs" }'
    (read,) = check(config, policy).policies
    assert read.deadline("scale") == seconds


def test_traps_of_external_plugins_get_warnings(check):
    config = """
        policy {\n timeouts { scale = "30s" }\n}
        target "t" { driver = "do-droplets" }
        strategy "cron" { driver = "cron" }
    """
    policy = POLICY.replace('target "nomad-target" {', 'target "t" {\nnode_class = "w"')
    report = check(config, policy.replace('query  = "load"', "").replace("target-value", "cron"))
    assert not report.problems.errors
    for text in ("scale is 30s, but a drain may take 15m", "without a query"):
        assert text in str(messages(report))
