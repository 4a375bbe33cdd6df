import json
from html.parser import HTMLParser
from pathlib import Path

import pytest

from autoscaler.cli import main, terminal
from autoscaler.decide import decision
from tests.sim.scenarios import block, web

HOSTILE = "</script><img src=x>\\u001b[2J<!--"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, scenario=None):
        Path("s.hcl").write_text(scenario or web())
        return main.run("autoscaler", line.split(), None), *capsys.readouterr()

    return run


def test_text_has_the_actions_their_reasons_and_the_score(run):
    code, out, err = run("simulate s.hcl")
    assert (code, err) == (0, "")
    assert "action  web 2 -> 5: scaling up because metric is 5\n" in out
    assert "  actions            1\n" in out
    assert out.endswith("ok      every invariant held\n")


def test_json_and_a_failed_expectation(run):
    code, out, _ = run(
        "simulate s.hcl -json -seed 3", web() + block('expect "few"', desired="<= 4")
    )
    result = json.loads(out)
    assert (code, result["passed"], result["seed"], result["violations"]) == (1, False, 3, [])
    assert result["expectations"] == [
        {"name": "few", "passed": False, "failures": ["desired was 5, and must be <= 4"]}
    ]
    (action,) = result["timeline"]
    assert (action["service"], action["from"], action["to"], action["dry_run"]) == (
        "web",
        2,
        5,
        False,
    )
    assert result["scores"]["web"]["actions"] == 1


def test_names_stay_text_in_the_report_and_the_terminal(run):
    text = (web() + block(f'expect "{HOSTILE}"', actions=1)).replace('"web"', f'"{HOSTILE}"')
    code, out, _ = run("simulate s.hcl -report r.html", text)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(Path("r.html").read_text())
    name = HOSTILE.replace("\\u001b", "\x1b")
    assert (code, "\x1b" in out) == (0, False)
    assert [tag for tag, _ in tags if tag in ("script", "img", "link")] == ["script", "script"]
    assert not any({"src", "href"} & attributes.keys() for _, attributes in tags)
    assert name in texts
    (service,) = json.loads(next(each for each in texts if each.startswith("[{")))
    assert (service["name"], service["marks"][0]["kind"], service["moments"][-1][1:]) == (
        name,
        "up",
        [500, 5, 5, 5],
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("simulate", "name one scenario file"),
        ("simulate s.hcl -fuzz 2", "name one scenario file"),
        ("simulate s.hcl -seed x", "-seed must be a whole number"),
        ("simulate -fuzz 1 -crowd -pools", "exclude each other"),
        ("simulate -fuzz 0", "-fuzz must be a whole number, at least 1"),
        ("simulate -fuzz 2 -report r.html", "-report needs one run"),
        ("simulate s.hcl -report s.hcl", "must end in .html"),
        ("simulate s.hcl -report no/r.html", "cannot write no/r.html"),
        ("simulate -fuzz 1 -save s.hcl", "cannot write s.hcl: File exists"),
        ("simulate nowhere.hcl", "nowhere.hcl: error: cannot read it"),
    ],
)
def test_mistakes_are_refused_before_the_run(run, line, message):
    code, out, err = run(line)
    assert (code, out, message in err) == (1, "", True)
    assert Path("s.hcl").read_text() == web()


@pytest.mark.slow
def test_a_fuzz_failure_prints_a_command_that_replays_it(run, monkeypatch):
    assert run("simulate -fuzz 3")[:2] == (0, "Seeds 1 to 3: 3 clean, 0 not.\n")
    monkeypatch.setattr(decision, "cooldown_end", lambda *_: 0)
    code, out, _ = run("simulate -fuzz 3")
    failure, replay = out.splitlines()[:2]
    assert code == 1
    code, replayed, _ = run(replay.partition("autoscaler ")[2] + " -save found.hcl")
    assert (code, failure.partition(": ")[2] in replayed) == (1, True)
    from_file = run(f"simulate found.hcl -seed {replay.split()[-1]}")[1]
    assert from_file.partition("\n")[2] == replayed.partition("\n")[2]


def test_a_fuzzed_crowd_is_saved_as_a_file_that_plays_the_same(run):
    code, fuzzed, _ = run("simulate -fuzz 1 -crowd -seed 7 -save crowd.hcl")
    assert (code, "many-2" in fuzzed) == (0, True)
    assert run("simulate crowd.hcl -seed 7")[1].partition("\n")[2] == fuzzed.partition("\n")[2]


def test_a_long_run_shows_a_progress_bar_on_a_terminal(run, monkeypatch):
    monkeypatch.setattr(terminal, "_SHOW_AFTER", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    _, out, err = run("simulate s.hcl -json")
    assert err.startswith("\r[")
    assert json.loads(out)["passed"]


def test_validate_knows_a_scenario(run):
    assert run("validate s.hcl")[:2] == (0, "Checked 1 scenario: 0 errors, 0 warnings.\n")
    assert run("validate s.hcl", web(more=""))[0] == 1
