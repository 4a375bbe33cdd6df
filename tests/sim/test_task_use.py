"""A scenario's tasks: their use and kills, and how a run reports their sizes."""

import json
from pathlib import Path

import pytest

from autoscaler.cli import main
from autoscaler.config.problems import Problems
from autoscaler.decide.sizing.values import STEP
from autoscaler.sim.scenario.reader import read_scenario
from tests.sim.scenarios import block, read, run
from tests.sim.sizes import BREAKS, START_UP_PEAK, event, job, scenario, step, use
from tests.sim.unattended import ask, play, seen

OFF = job(reserves=200, limits="enabled = false")
IN_A_FILE = """
scaling "web" {
  enabled = true
  type    = "vertical_mem"
  policy {
    target "app-sizing-nomad" {
      Job   = "web"
      Group = "app"
      Task  = "server"
    }
  }
}"""


def measured(world, *minutes):
    (task,) = world.sizes.uses.values()
    found = (task.step(world.scenario.start + 60 * each) for each in minutes)
    return [each and each.use for each in found]


def test_a_task_above_its_limit_is_killed_and_its_use_is_capped():
    outcome, world = play(text := OFF + use(shape=step("6m", 300)))
    assert measured(world, 5, 10) == [100, 200]
    score = outcome.sizes["web/server memory"].score
    assert score.kills > 2
    assert score.above > 0
    first, *_ = seen(text, lambda world: ask(world, "/v1/job/web/allocations"), at=365)
    assert first["TaskStates"]["server"]["Events"][0]["Details"]["oom_killed"] == "true"


def test_memory_max_is_the_limit_if_there_is_one():
    roomy = OFF.replace("{ memory = 200 }", "{\nmemory = 200\nmemory_max = 400\n}")
    outcome, world = play(roomy + use(shape=step("6m", 300)))
    score = outcome.sizes["web/server memory"].score
    assert (measured(world, 10), score.kills, score.above) == ([300], 0, 240)
    assert score.slack == pytest.approx(0.5 * 6 / 10)


@pytest.mark.parametrize(
    "change",
    [
        use(shape=START_UP_PEAK) + event("deploy", "1m", release="healthy"),
        use() + '\nevent "deploy" {\nat = "1m"\nuse { memory = 2.5 }\n}',
    ],
    ids=["a start-up peak", "a release that uses more"],
)
def test_a_deployment_whose_tasks_are_killed_fails(change):
    latest = seen(OFF + change, lambda world: ask(world, "/v1/job/web/deployment"), at=300)
    assert latest["Status"] == "failed"


def test_history_has_what_repeats_and_begins_when_it_says():
    shape = block("burst", at="10m", lasts="4m", every="1h", add=50) + step("1m", 120)
    _, world = play(OFF + use(shape=shape, history="2h"), duration="5s")
    assert measured(world, -130, -105, -60, -45) == [None, 150, 100, 150]


def test_use_can_follow_the_load_on_each_instance():
    load = "capacity = 100\nload { base = 60 }"
    _, world = play(OFF + use(shape="per_load = 2", more=load) + event("scale", "5m", count=4))
    assert measured(world, -5, 10) == [160, 130]


def test_a_trace_gives_the_history_first(tmp_path):
    rows = (f"{1735689600 + int(n * STEP)},{n}" for n in range(24))
    (tmp_path / "use.csv").write_text("\n".join(["time,mb", *rows]))
    (path := tmp_path / "s.hcl").write_text(
        OFF + use(shape='trace { file = "use.csv" }', history="1h")
    )
    found = read_scenario(str(path), Problems())
    shape = next(iter(found.services["web"].tasks[0].uses.values())).shape
    assert (found.start, found.duration) == (1735689600 + 3600, 3600)
    assert [shape.with_history(time, 0, "") for time in (-3600, 0)] == [100, 112]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (job() + use().replace('"server"', '"sever"'), 'did you mean "server"'),
        (IN_A_FILE + use(), "needs its job's jobspec"),
        (job() + use(cpu=True), 'needs task "server" { memory { base = 100 } }'),
        (job() + use(shape="per_load = 1"), "needs the service to have a load"),
        (job() + use(shape="startup { add = 1 }"), "lasts"),
        (job() + use() + '\nexpect "e" {\ncpu { resizes = 0 }\n}', "has no cpu block"),
        (job() + use() + '\nexpect "e" {\nat = "1m"\nmemory { kills = 0 }\n}', "span of time"),
    ],
)
def test_a_mistake_is_named(text, problem):
    (found,) = read(scenario(text))[1]
    assert problem in found


def test_an_expectation_of_a_size_can_fail():
    keys = 'reserved = 100\nslack = "<= 0.4"\ntime_above = ">= 1m"\nkills = 0'
    text = scenario(OFF, use(), f'\nexpect "e" {{\nmemory {{\n{keys}\n}}\n}}', duration="2m")
    assert run(text)[0].verdicts[0].failures == (
        "memory reserved was 200, and must be 100",
        "memory slack was 0.5, and must be <= 0.4",
        "memory time_above was 0s, and must be >= 1m",
    )


@pytest.fixture
def simulate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def simulate(text, line):
        Path("web.hcl").write_text(text)
        code, (out, err) = (
            main.run("autoscaler", ["simulate", *line.split()], None),
            capsys.readouterr(),
        )
        assert (code, err) == (0, "")
        return out

    return simulate


def test_the_json_and_the_report_have_the_sizes(simulate):
    found = json.loads(simulate(BREAKS, "web.hcl -json -report r.html"))
    size = found["sizes"]["web/server memory"]
    assert (found["scores"], size["resizes"], size["undone"], size["unit"]) == ({}, 2, 1, "MB")
    told = [(each["kind"], each["from"]) for each in found["timeline"] if "size" in each]
    assert [kind for kind, _ in told[:3]] == ["action", "kill", "action"]
    assert told[0][1] == size["reserved"] == 1000
    assert "<h2>web/server memory</h2>" in Path("r.html").read_text()


@pytest.mark.parametrize("text", [job(), IN_A_FILE], ids=["a jobspec", "a policy file"])
def test_a_first_scenario_gets_advice(simulate, text):
    simulate(text, "-init web.hcl")
    (size,) = json.loads(simulate(text, "web.scenario.hcl -json"))["sizes"].values()
    assert size["advice"] < size["reserved"] / 2
