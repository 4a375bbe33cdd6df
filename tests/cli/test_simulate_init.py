"""`simulate -init` writes a scenario that runs at once, and in which every policy acts."""

import json
from pathlib import Path

import pytest

from autoscaler.cli import main
from tests.tune.cases import TARGET, check, in_a_job, job, scaling

NOMAD = 'source = "nomad-apm"'
NIGHTS = 'schedule {\nstart = "0 22 * * 6"\nduration = "3h"\ntimezone = "Asia/Tokyo"\n}'
API = TARGET.replace('"web"', '"api"')


def band(name, keys):
    return check("threshold", keys, 'group = "g"', name)


def nodes(checks, name="batch", low=1, more=""):
    keys = f'aws_asg_name = "{name}"\nnode_class = "{name}"\n{more}'
    target = f'target "aws-asg" {{\n{keys}\n}}'
    text = scaling("", checks, low=low, high=8, label=f'"{name}"', target=target)
    return text.replace("horizontal", "cluster")


ALLOCATED = check(more=NOMAD, query='"percentage-allocated_memory"')
CASES = {
    "a target": job(in_a_job(checks=check(keys="target = 0.25"))),
    "a wide range": job(in_a_job(low=40, high=9000)),
    "a narrow range": job(in_a_job(low=1, high=2)),
    "from zero": job(in_a_job("behavior {}", check("pass-through", ""), low=0)),
    "adaptive": job(in_a_job(checks=check("adaptive", "capacity = 7"))),
    "cpu and memory": job(
        in_a_job(
            checks=check(more=NOMAD, query='"avg_cpu"')
            + check(more=NOMAD, query='"max_cpu"', keys="target = 90", name="most")
            + check(more=NOMAD, query='"avg_memory-allocated"', name="memory")
        )
    ),
    "thresholds": scaling(
        checks=band("up", "lower_bound = 700\nupper_bound = 1000\ndelta = 2")
        + band("down", "upper_bound = 300\ndelta = -1")
    ),
    "two checks with one name": scaling(checks=check() + check(query=r'"a{b=\"$${c}\"}"')),
    "a long cooldown": scaling('cooldown = "1h"'),
    "a schedule": scaling(NIGHTS),
    "two services": scaling() + scaling(checks=check(query='"b"'), label='"api"', target=API),
    "allocated nodes": nodes(ALLOCATED),
    "needed nodes": nodes(
        check("pass-through", "", NOMAD, query='"nodes_needed"'),
        low=0,
        more="node_cpu = 8000\nnode_memory = 32000",
    ),
    "nodes on a metric": nodes(check()),
    "a service and two node groups": scaling() + nodes(ALLOCATED) + nodes(ALLOCATED, "gpu"),
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, text=None):
        if text is not None:
            Path("web.nomad.hcl").write_text(text)
        return main.run("autoscaler", ["simulate", *line.split()], None), *capsys.readouterr()

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_every_policy_grows_and_shrinks(run, name):
    code, out, warnings = run("-init web.nomad.hcl", CASES[name])
    assert code == 0, warnings
    assert "  autoscaler simulate web.scenario.hcl\n" in out
    code, out, err = run("web.scenario.hcl -json")
    assert (code, err) == (0, warnings)
    moves = {}
    for each in json.loads(out)["timeline"]:
        if each["kind"] == "action":
            moves.setdefault(each["service"], set()).add(each["to"] > each["from"])
    assert list(moves.values()) == [{True, False}] * CASES[name].count("scaling ")


def test_the_commented_blocks_work_as_they_are(run):
    run("-init web.nomad.hcl", scaling())
    text = Path("web.scenario.hcl").read_text()
    head, _, tail = text.partition("# To fail")
    blocks = [line[2:] for line in tail.splitlines()[1:] if not line.startswith("# To")]
    Path("web.scenario.hcl").write_text(head + "\n".join(blocks))
    found = json.loads(run("web.scenario.hcl -json")[1])
    assert len(found["expectations"]) == 1
    assert "fault" in {each["kind"] for each in found["timeline"]}


def test_it_overwrites_nothing(run):
    Path("web.scenario.hcl").write_text("mine")
    Path("link.hcl").symlink_to("nowhere.hcl")
    for save in ("", "-save web.nomad.hcl", "-save link.hcl"):
        code, _, err = run(f"-init web.nomad.hcl {save}", scaling())
        assert (code, "exists already" in err) == (1, True)
    assert Path("web.scenario.hcl").read_text() == "mine"
    assert Path("web.nomad.hcl").read_text() == scaling()
    assert not Path("nowhere.hcl").exists()


def test_it_names_the_file_from_where_it_is_saved_and_keeps_variables_out(run):
    Path("deep").mkdir()
    text = 'variable "q" {}\n' + job(in_a_job(checks=check(query="var.q")))
    code, out, _ = run("-init web.nomad.hcl -save deep/s.hcl -var q=hunter2", text)
    assert (code, "with the same -var" in out) == (0, True)
    assert "hunter2" not in out + Path("deep/s.hcl").read_text()
    assert run("deep/s.hcl -var q=hunter2")[0] == 0


def test_a_plugin_with_its_own_name_needs_the_config(run):
    text = scaling(checks=check("mine"))
    code, _, err = run("-init web.nomad.hcl", text)
    assert (code, "name that with -config" in err) == (1, True)
    Path("agent.hcl").write_text(
        'strategy "mine" { driver = "target-value" }\napm "prometheus" { driver = "prometheus" }'
    )
    assert run("-init web.nomad.hcl -config agent.hcl")[0] == 0
    assert json.loads(run("web.scenario.hcl -json")[1])["scores"]["web"]["actions"] > 1


@pytest.mark.parametrize(
    ("flags", "text", "said"),
    [
        ("", 'log_level = "info"', "web.nomad.hcl: error: this is neither a jobspec nor a policy"),
        ("", job(""), "it has no enabled policy"),
        ("", scaling().replace("enabled = true", ""), "enabled defaults to false"),
        ("", scaling(low=9, high=3), "web.nomad.hcl:4: error"),
        ("-var x=1", job(in_a_job()), "no jobspec has a variable 'x'"),
        ("-save s.json", scaling(), "cannot end in .json"),
        ("-save gone/s.hcl", scaling(), "there is no directory gone"),
        ("-fuzz 1", scaling(), "-init runs nothing"),
    ],
)
def test_it_writes_nothing_if_it_could_not_run(run, flags, text, said):
    code, _, err = run(f"-init web.nomad.hcl {flags}", text)
    assert (code, said in err) == (1, True), err
    assert [each.name for each in Path().iterdir()] == ["web.nomad.hcl"]
