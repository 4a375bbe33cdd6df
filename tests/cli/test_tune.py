import json
from pathlib import Path

import pytest

from autoscaler.cli import main
from autoscaler.tune import subject
from tests.tune.cases import TARGET, check, in_a_job, job, scaling, scenario

CALM = 'base = 1500\nnoise { size = 0.05 }\nramp {\nat = "0s"\nover = "1h"\nto = 1000\n}\n'
OTHER = scaling(label='"api"', target=TARGET.replace('"web"', '"api"')) + (
    'service "api" {\ncapacity = 1\nload { base = 3 }\n}\n'
)
SIBLING = OTHER.replace('Job = "api"', 'Job = "web"').replace(
    "capacity", 'job = "web"\ngroup = "api"\ncapacity'
)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, text=None):
        Path("s.hcl").write_text(text or scenario(load=CALM))
        return main.run("autoscaler", line.split(), None), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("written", "wrap"), [(scaling(), str), (in_a_job("behavior {}"), job)], ids=["file", "jobspec"]
)
def test_the_printed_policy_validates_and_simulates_to_the_printed_score(run, written, wrap):
    before = scenario(wrap(written), load=CALM)
    code, out, err = run("tune s.hcl -shortage 5% -trials 30 -seed 4", before)
    assert (code, err) == (0, "")
    found = json.loads(run("tune s.hcl -shortage 5% -trials 30 -seed 4 -json", before)[1])
    assert out.endswith(f"\n\n{found['hcl']}")
    best = found["best"]
    assert best["settings"] != found["written"]["settings"]
    assert best["first"]["under_provisioning_timeshare"] <= 0.05
    row = next(line for line in out.splitlines() if line.split()[:1] == ["tuned"]).split()
    assert row[2:] == [f"{best['first']['instance_hours']:.1f}", str(best["first"]["actions"])]

    assert run("validate s.hcl", wrap(found["hcl"]))[0] == 0
    after = scenario(wrap(found["hcl"]), load=CALM)
    for part, text in (("whole", after), ("first", after.replace('"70m"', '"35m"'))):
        simulated = json.loads(run("simulate s.hcl -seed 4 -json", text)[1])["scores"]["web"]
        assert simulated == pytest.approx(best[part])
    for key in ("instance_hours", "time_short_seconds", "actions"):
        assert best["first"][key] + best["held_out"][key] == pytest.approx(best["whole"][key])


def test_it_says_when_nothing_meets_the_budget_and_prints_no_policy(run):
    code, out, _ = run(
        "tune s.hcl -trials 20 -report r.html", scenario(scaling(high=5), load=CALM, more="")
    )
    assert code == 1
    assert "Nothing that was tried meets the budget of 1%: the least short has 100.00%." in out
    assert "needs more than max, which is 5, for 100.00% of the time" in out
    assert "scaling" not in out
    assert "To paste" not in Path("r.html").read_text()


def test_it_says_when_the_held_out_part_misses_the_budget(run):
    rush = 'burst {\nat = "50m"\nlasts = "10m"\nadd = 5000\n}'
    code, out, _ = run("tune s.hcl -split 45m -trials 20", scenario(load=CALM + rush))
    assert code == 0
    assert "on the first 45m of 1h10m" in out
    assert "MISSES the budget of 1% on the held-out part" in out
    assert "used all its trials" in out
    chart = "".join(line.partition("|")[2] for line in out.splitlines())
    assert chart.count("*") == 1


@pytest.mark.parametrize("load", ["base = 0", "base = 1e12"])
def test_a_load_with_no_trade_off_still_gets_a_chart(run, load):
    code, out, err = run("tune s.hcl -shortage 0% -trials 9", scenario(scaling(low=0), load=load))
    assert (code, err) == (load != "base = 0", "")
    assert "*" in "".join(line.partition("|")[2] for line in out.splitlines())


def test_names_are_text_in_the_terminal_and_in_the_report(run):
    label = r'"</script><img src=x>\u001b[2J"'
    _, out, _ = run(
        "tune s.hcl -trials 9 -report r.html", scenario(scaling(label=label), load=CALM)
    )
    assert f"scaling {label} {{" in out
    assert "\x1b" not in out
    page = Path("r.html").read_text()
    assert (page.count("<img"), page.count("</script>")) == (0, 2)


def test_one_of_several_policies_is_named(run):
    code, out, _ = run("tune s.hcl -policy web -trials 3 -json", scenario(load=CALM) + OTHER)
    assert (code, json.loads(out)["policy"]) == (0, "web")


def with_a_sized_task(block, keys=""):
    task = (
        f'task "t" {{\nresources {{ memory = 64 }}\nscaling "mem" {{\npolicy {{ {keys} }}\n}}\n}}'
    )
    return job(block, task)


def test_the_groups_policy_is_tuned_beside_a_task_that_is_advised_on(run):
    text = scenario(with_a_sized_task(in_a_job()), load=CALM)
    code, out, _ = run("tune s.hcl -trials 3 -json", text)
    assert (code, json.loads(out)["policy"]) == (0, "default/web/web")


APPLIED = scenario(with_a_sized_task(in_a_job(), "apply = true"))
USES_MEMORY = 'task "t" {\nmemory { base = 9 }\n}'
REFUSED = [
    ("", scenario(with_a_sized_task(in_a_job()), more=USES_MEMORY), 'task "t" can be killed'),
    ("-policy default/web/web/t/mem", APPLIED, "sizes a task, and tune searches only for counts"),
    ("", scenario(with_a_sized_task("")), "policies all size tasks"),
    ("", APPLIED + "agent {\ndynamic_application_sizing { apply = true }\n}", "restarts the job"),
    ("", scenario() + 'fault "hang" {}', "the scenario has faults; tune replays only"),
    ("", scenario() + 'event "crash" { at = "1m" }', "the scenario has events"),
    ("", scenario() + 'pool "p" { count = 1 }', "the scenario has pools"),
    ("", scenario() + "agents = 2\nagent {\nhigh_availability { enabled = true }\n}", "high avail"),
    ("", scenario() + OTHER, 'give -policy one of "api", "web"'),
    ("-policy wep", scenario(), 'there is no policy "wep"'),
    ("-policy api", scenario() + OTHER, 'reads something other than a metric of service "api"'),
    ("-policy web", scenario(more='group = "web"') + SIBLING, 'policy "api" scales the same job'),
    ("", scenario(scaling(target=TARGET.replace("}", "dry-run = true\n}"))), "a dry run"),
    ("", scenario(scaling() + job("scaling { max = 20 }")), "jobspec's min and max"),
    ("", scenario(scaling(checks=check(keys="target = []"))), "s.hcl:"),
    ("-split 2d", scenario(), "leaves a part shorter than 10 evaluations"),
    ("-split 1%", scenario(), "leaves a part shorter than 10 evaluations"),
    ("-split half", scenario(), "-split must be a share such as 50%, or a duration"),
    ("-shortage 0.5", scenario(), "-shortage must be a percentage"),
    ("-trials 0", scenario(), "-trials must be a whole number"),
    ("-report s.hcl", scenario(), "must end in .html"),
    ("s.hcl", scenario(), "name one scenario"),
]


@pytest.mark.parametrize(("flags", "text", "error"), REFUSED, ids=[each[2] for each in REFUSED])
def test_what_cannot_be_tuned_is_refused(run, flags, text, error):
    code, out, err = run(f"tune s.hcl {flags}", text)
    assert (code, out) == (1, "")
    assert error in err


def test_a_strategy_that_cannot_be_driven_is_refused(run, monkeypatch):
    monkeypatch.delitem(subject.DRIVEN, "target-value")
    code, _, err = run("tune s.hcl")
    assert code == 1
    assert 'check "load" uses strategy "target-value", and tune drives ' in err


WAVY = scenario(load="base = 2000\ndaily { swing = 0.5 }\nnoise { size = 0.08 }", duration="12h")


def test_it_keeps_within_a_limit_on_actions_that_it_would_otherwise_pass(run):
    line = "tune s.hcl -shortage 5% -trials 30 -json"
    free, limited = (json.loads(run(line + more, WAVY)[1]) for more in ("", " -max-actions 24"))
    assert (limited["met"], limited["max_actions_per_day"]) == (True, 24)
    assert 4 * limited["best"]["first"]["actions"] <= 24 < 4 * free["best"]["first"]["actions"]
    assert limited["best"]["first"]["under_provisioning_timeshare"] <= 0.05
    assert all(4 * t["first"]["actions"] <= 24 for t in limited["trials"] if t["on_frontier"])


def test_it_says_when_nothing_meets_the_limit_on_actions(run):
    code, out, _ = run(
        "tune s.hcl -trials 20 -shortage 20% -max-actions 3", scenario(more="count = 1")
    )
    assert code == 1
    assert "meets both the budget of 20% and the limit of 3 actions a day" in out
    assert "the fewest is 41.2 a day" in out
    assert "scaling" not in out


def test_it_says_when_the_held_out_part_has_too_many_actions(run):
    rushes = 'base = 1500\nburst {\nat = "40m"\nlasts = "5m"\nadd = 900\nevery = "10m"\n}'
    code, out, _ = run("tune s.hcl -trials 20 -max-actions 100", scenario(load=rushes))
    assert code == 0
    assert "MISSES the limit of 100 actions a day on the held-out part" in out


def test_it_says_which_variable_to_change(run):
    policy = job(in_a_job(checks=check(keys="target = var.goal"), high="var.most"))
    Path("web.nomad.hcl").write_text(f"variables {{\ngoal = 20\nmost = 80\n}}\n{policy}")
    _, out, _ = run("tune s.hcl -trials 20", scenario('jobs = ["web.nomad.hcl"]', load=CALM))
    assert "\n  Set var.goal to " in out
    assert "max     = var.most\n" in out
