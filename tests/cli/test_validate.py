"""`validate` as a gate in CI."""

import io
import json
import sys
from pathlib import Path

import pytest

from autoscaler.cli import main
from tests.tune.cases import check, in_a_job, job, scaling, scenario

BROKEN_QUERY = scaling(checks=check(query='"sum(rate(x[5m])"'))
AS_JSON = {
    "enabled": True,
    "max": 3,
    "policy": {
        "check": {"c": {"query": "avg_cpu", "strategy": {"target-value": {"target": 70}}}},
        "target": {"nomad-target": {"Job": "web", "Group": "web"}},
    },
    "min": 1,
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, stdin=b"", **files):
        for name, text in files.items():
            Path(name.replace("_", ".")).write_text(text)
        data = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        code = main.run("autoscaler", ["validate", *line.split()], None)
        out, err = capsys.readouterr()
        assert err == ""
        return code, json.loads(out) if "-json" in line else out

    return run


def test_strict_fails_on_a_warning_and_says_why(run):
    assert run("p.hcl", p_hcl=BROKEN_QUERY)[0] == 0
    code, out = run("-strict p.hcl")
    assert code == 1
    assert out.endswith("0 errors, 1 warning. With -strict, a warning fails.\n")
    assert run("-strict p.hcl", p_hcl=scaling())[0] == 0


def test_json_has_every_problem_even_of_files_that_cannot_be_read(run):
    code, found = run("-json a.hcl b.hcl gone.hcl", a_hcl=BROKEN_QUERY, b_hcl="\nx = {\n")
    assert (code, found["passed"], found["errors"], found["warnings"]) == (1, False, 2, 1)
    assert [(p["file"], p["line"], p["severity"]) for p in found["problems"]] == [
        ("a.hcl", 11, "warning"),
        ("b.hcl", 2, "error"),
        ("gone.hcl", None, "error"),
    ]
    assert found["problems"][2]["message"] == "cannot read it: No such file or directory"
    assert found["checked"][0] == {"file": "a.hcl", "kind": "policy file"}
    assert [run(f"-json {flag} a.hcl")[1]["passed"] for flag in ("", "-strict")] == [True, False]


def test_json_has_a_var_file_that_cannot_be_read(run):
    code, found = run("-json -var-file gone.hcl a.hcl", a_hcl=scaling())
    assert (code, [each["file"] for each in found["problems"]]) == (1, ["gone.hcl"])


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (scaling(), "policy file"),
        (job(in_a_job()), "jobspec"),
        (scenario(), "scenario"),
        ('log_level = "info"', "agent config"),
        ('{"nomad": {"region": "eu"}}', "agent config"),
        (json.dumps({"scaling": {"web": AS_JSON}}), "policy file"),
        ("// a\n/* b */ " + json.dumps({"scaling": {"web": AS_JSON}}), "policy file"),
        (json.dumps({"Job": {"ID": "web", "TaskGroups": []}}), "jobspec"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_standard_input_may_be_any_kind_in_either_syntax(run, text, kind, encoding):
    code, found = run("-strict -json -", text.encode(encoding))
    assert (code, found["checked"]) == (0, [{"file": "<stdin>", "kind": kind}])


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (" \n", "<stdin>: error: it is empty"),
        ('{\n"a": }', "<stdin>:2: error: invalid JSON"),
        (b"\n\xff", "<stdin>:2: error: this is not UTF-8"),
        (b"#" * (4 * 2**20 + 1), "<stdin>: error: it is larger than 4 MiB"),
    ],
    ids=["empty", "json", "bytes", "large"],
)
def test_bad_standard_input_fails(run, data, said):
    code, out = run("-", data)
    assert (code, out[: len(said)]) == (1, said)


def test_standard_input_is_checked_against_the_configs_beside_it(run):
    code, out = run("agent.hcl -", scaling(), agent_hcl='log_level = "info"')
    assert code == 1
    assert '<stdin>:10: error: scaling "web" > check "load": the agent\'s config has no apm' in out


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("prod_hcl", "min = 1\nmax = 5"),
        ("prod_hcl", 'image = "web:1"\nsizes = { web = 3 }'),
        ("prod_hcl", 'log_level = "info"\nmax = 5\nservice = "web"\njob = "web"'),
        ("prod_vars_hcl", 'log_level = "loud"'),
        ("prod_json", '{"max": 5}'),
    ],
)
def test_a_file_of_variables_is_skipped(run, name, text):
    code, out = run("-strict .", web_hcl=scaling(), **{name: text})
    assert (code, out.splitlines()) == (
        0,
        [
            f"{name.replace('_', '.')}: skipped: a file of variables",
            "Checked 1 policy file: 0 errors, 0 warnings.",
        ],
    )


def test_a_file_that_is_given_as_a_var_file_is_one(run):
    jobspec = 'variable "log_level" {}\n' + job(in_a_job())
    assert run(".", web_hcl=jobspec, prod_hcl="log_level = [1]")[0] == 1
    assert run("-strict -var-file ./prod.hcl .")[0] == 0


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a_hcl", "max = 5\npolicy {}", "syntax from 2020"),
        ("a_json", '{"max": 5, "policy": {}}', "syntax from 2020"),
        ("a_hcl", 'log_levl = "info"', 'did you mean "log_level"'),
        ("a_json", '{"scalng": {"web": {}}}', "scalng"),
        ("agent_vars_json", '{"http": {"bind_port": "abc"}}', "bind_port"),
        ("prod_hcl", "max = 5", "nothing is checked"),
    ],
)
def test_a_mistake_is_not_taken_for_variables(run, name, text, said):
    code, out = run("-strict .", **{name: text})
    assert code == 1
    assert said in out


def test_an_error_message_on_standard_input_does_not_pass(run):
    assert run("-", '{"error": "permission denied"}')[0] == 1


def test_promql_is_judged_by_the_driver_and_can_be_switched_off(run):
    code, out = run("p.hcl", p_hcl=BROKEN_QUERY)
    where = 'p.hcl:11: warning: scaling "web" > check "load"'
    assert out.startswith(f"{where}: query does not parse as PromQL: unclosed left parenthesis;")
    assert run("-strict -promql=false p.hcl")[0] == code == 0

    renamed = BROKEN_QUERY.replace('"prometheus"', '"metrics"')
    config = 'apm "metrics" {\ndriver = "%s"\nconfig = { address = "http://127.0.0.1:1" }\n}'
    assert "PromQL" in run("a.hcl p.hcl", a_hcl=config % "prometheus", p_hcl=renamed)[1]
    assert "PromQL" not in run("a.hcl p.hcl", a_hcl=config % "influxdb")[1]
