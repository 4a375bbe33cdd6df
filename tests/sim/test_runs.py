"""What a simulated world does, and the scenarios that ship."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from autoscaler.config.problems import Problems
from autoscaler.sim.fuzz import services
from autoscaler.sim.load import Burst, Load, Ramp, Trace
from autoscaler.sim.run import simulate
from autoscaler.sim.scenario.reader import read_scenario
from autoscaler.sim.score import Score
from tests.sim import pools
from tests.sim.scenarios import actions, block, read, run, web
from tests.support.calls import watch_calls
from tests.support.world import file_policy

SHIPPED = Path(__file__).parents[2] / "conf/scenarios"
STEP = 'base = 200\nstep {\n at = "2m"\n to = 600\n}'


def shipped(path):
    problems = Problems()
    scenario = read_scenario(str(SHIPPED / path), problems)
    assert list(problems) == []
    return scenario


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted([*SHIPPED.glob("*.hcl"), *SHIPPED.glob("incidents/*.hcl")]), ids=lambda p: p.stem
)
def test_a_shipped_scenario_passes(path):
    outcome = simulate(shipped(path), 1)
    assert outcome.verdicts
    assert (outcome.violations, [v for v in outcome.verdicts if v.failures]) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("found").iterdir()), ids=lambda p: p.stem
)
def test_what_the_fuzzer_found_stays_fixed(path):
    assert simulate(read_scenario(str(path), Problems()), int(path.stem)).passed


@pytest.mark.slow
@pytest.mark.parametrize("first", range(1, 121, 20))
def test_a_fixed_batch_of_fuzz_seeds_is_clean(first):
    assert [
        seed
        for seed in range(first, first + 20)
        if not simulate(services.fuzzed(seed), seed).passed
    ] == []


@pytest.mark.slow
def test_a_seed_fixes_the_order_of_tasks_and_other_seeds_change_it(monkeypatch):
    seen = []
    watch_calls(monkeypatch, "began", lambda call: seen.append(call.query[:1]))
    scenario = shipped("incidents/lost-wakeup.hcl")

    def order(seed):
        seen.clear()
        assert simulate(scenario, seed).passed
        return "".join(seen)

    orders = [order(seed) for seed in range(20)]
    assert orders == [order(seed) for seed in range(20)]
    assert len(set(orders)) > 15


@pytest.mark.slow
@pytest.mark.parametrize(
    "what", [["-fuzz", "1"], [SHIPPED / "rough-afternoon.hcl"]], ids=["fuzz", "file"]
)
def test_a_seed_gives_the_same_bytes_in_any_process(tmp_path, what):
    def output(hash_seed):
        report = tmp_path / "report.html"
        command = [
            sys.executable,
            "-m",
            "autoscaler",
            "simulate",
            *what,
            "-seed=7",
            "-json",
            "-report",
            report,
        ]
        env = os.environ | {"PYTHONHASHSEED": hash_seed, "TZ": f"UTC+{hash_seed}"}
        return subprocess.check_output(command, env=env), report.read_bytes()

    first = output("1")
    assert first == output("2")
    assert any(entry["kind"] == "action" for entry in json.loads(first[0])["timeline"])


@pytest.mark.slow
def test_a_run_uses_no_thread_and_no_connection():
    script = f"""
import sys
from autoscaler.cli.main import run
def refuse(event, _):
    assert event not in ("socket.connect", "socket.bind", "socket.getaddrinfo")
    assert event != "_thread.start_new_thread"
sys.addaudithook(refuse)
sys.exit(run("autoscaler", ["simulate", "{SHIPPED}/rough-afternoon.hcl"], None))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_the_score_of_a_step():
    outcome, timeline = run(web(load=STEP))
    (scaled,) = (entry.time for entry in timeline)
    short = scaled + 10 - 120
    assert outcome.scores["web"].as_json() == pytest.approx(
        {
            "time_short_seconds": short,
            "instance_hours": (2 * scaled + 6 * (600 - scaled)) / 3600,
            "actions": 1,
            "under_provisioning_accuracy": short / 600 * 4 / 6,
            "under_provisioning_timeshare": short / 600,
            "over_provisioning_accuracy": 0,
            "over_provisioning_timeshare": 0,
            "jitter_per_hour": 0,
        },
        abs=1e-6,
    )


def test_the_score_of_a_surplus_over_no_demand():
    score = Score()
    for running in (3, 1):
        score.add(1800, needed=0, desired=running, running=running)
    figures = score.as_json()
    assert (figures["over_provisioning_accuracy"], figures["jitter_per_hour"]) == (2, 1)


def test_a_late_metric_delays_the_action_by_as_much():
    def reaction(delay):
        metric = f'metric "load" {{\n measures = "needed"\n delay = "{delay}"\n}}'
        return run(web(load=STEP, more=metric))[1][0].time

    assert reaction("90s") - reaction("0s") == pytest.approx(90)


@pytest.mark.parametrize(
    ("query", "target", "metric"),
    [
        ('source = "prometheus"\nquery = "q"', 50, 'measures = "load_per_instance"'),
        (
            'source = "prometheus"\nquery = "q"\nquery_window = "instant"',
            0.5,
            'measures = "utilization"\nscale = 0.01',
        ),
        ('query = "avg_cpu"', 50, 'measures = "utilization"'),
        ('query = "max_cpu-allocated"', 50, 'measures = "utilization"\nmax = 100'),
        ('query = "sum_memory"', 50e6, 'measures = "load_per_instance"\nscale = 1e6'),
        ('query = "avg_memory-allocated"', 50, 'measures = "utilization"'),
    ],
)
def test_the_loop_is_closed(query, target, metric):
    text = web(load="base = 380", cooldown="1m", more=f'metric "load" {{\n{metric}\n}}')
    text = text.replace('source = "prometheus"\n      query  = "load"', query)
    outcome, _ = run(text.replace('"pass-through" {}', f'"target-value" {{ target = {target} }}'))
    assert outcome.charts["web"][-1].running == 8


@pytest.mark.parametrize(
    ("kind", "keys", "logged"),
    [
        ("hang", {}, "timed out"),
        ("latency", {"delay": "8s"}, "timed out"),
        ("refuse", {"on": "nomad"}, "cannot connect"),
        ("cut", {"on": "status"}, "broke"),
        ("error", {"status": 429, "on": "scale"}, "answered 429"),
        ("error", {"status": 504, "on": "metrics"}, "answered 504"),
        ("nan", {}, "NaN"),
        ("empty", {}, "has no data"),
        ("plugin-raises", {"on": "strategy"}, "RuntimeError"),
        ("plugin-hangs", {"on": "configure", "plugin": "prometheus"}, "cannot configure"),
    ],
)
def test_a_fault_holds_the_policy_while_it_lasts(kind, keys, logged):
    outcome, timeline = run(web() + block(f'fault "{kind}"', lasts="3m", **keys))
    assert [entry for entry in timeline if entry.kind == "log" and logged in entry.text]
    assert [180 < entry.time < 240 for entry in timeline if entry.scaling] == [True]
    assert outcome.passed


def test_a_write_lands_though_its_reply_is_lost_or_its_sender_has_crashed():
    _, timeline = run(web() + block('fault "lost-reply"'))
    assert [entry.kind for entry in timeline] == ["fault", "action", "log"]
    slow = block('fault "latency"', on="scale", delay="15s")
    _, timeline = run(web() + slow + block('event "crash"', at="11s", down="1m"))
    assert [entry.kind for entry in timeline] == ["fault", "event", "action", "event"]


@pytest.mark.parametrize(("broken", "expected"), [("", [(2, 3), (3, 5)]), ("config", [(2, 3)])])
def test_an_edit_applies_unless_the_config_is_broken(broken, expected):
    reload = f'\nevent "reload" {{\n at = "2m"\n broken = "{broken}"{file_policy("web", high=9)}}}'
    outcome, timeline = run(web(high=3) + reload + block('event "restart"', at="5m"))
    assert (actions(timeline), outcome.passed) == (expected, True)


def test_a_dry_run_is_shown_and_changes_nothing():
    outcome, timeline = run(
        web(cooldown="1h").replace('Group = "app"', 'Group = "app"\ndry-run = true')
    )
    assert (actions(timeline), timeline[0].scaling.dry_run) == ([(2, 5)], True)
    assert outcome.charts["web"][-1].desired == 2


@pytest.mark.parametrize(
    ("keys", "failure"),
    [
        ({"at": "1m", "desired": 2}, None),
        ({"at": "10m", "running": ">= 6"}, None),
        ({"desired": "2..6", "actions": 1, "status_reads": 61, "instance_hours": "0.8..0.9"}, None),
        ({"until": "2m", "actions": 0, "time_short": "0s"}, None),
        ({"from": "1m", "desired": "<= 5"}, "desired was 6, and must be <= 5"),
        ({"at": "2m", "running": 6}, "running was 2, and must be 6"),
        ({"time_short": "<= 5s"}, "and must be <= 5s"),
        ({"logged": "scaled up"}, None),
        ({"from": "5m", "logged": "scaled up"}, 'did not log "scaled up"'),
    ],
)
def test_expectations(keys, failure):
    outcome, _ = run(web(load=STEP) + block('expect "it"', **keys))
    (verdict,) = outcome.verdicts
    assert [failure in each for each in verdict.failures] == ([True] if failure else [])
    assert outcome.passed == (failure is None)


@pytest.mark.parametrize(
    ("load", "values"),
    [
        (Load(base=10, ramps=[Ramp(100, 0, 30)]), {99: 10, 100: 30}),
        (Load(base=0, ramps=[Ramp(0, 100, 100), Ramp(50, 10, 0)]), {25: 25, 55: 25, 999: 0}),
        (Load(base=10, daily_swing=0.5, daily_peak=3600), {3600: 15, 46_800: 5}),
        (Load(bursts=[Burst(10, 5, 7, every=100)]), {9: 0, 10: 7, 15: 0, 114: 7}),
        (Load(base=1, trace=Trace(None, [0, 60], [1, 2]), trace_scale=10), {59: 11, 600: 21}),
    ],
)
def test_load_shapes(load, values):
    assert {time: load.at(time, 0, "") for time in values} == pytest.approx(values)


def test_noise_has_its_size_and_depends_only_on_seed_and_time():
    load = Load(base=100, noise=0.1)
    values = [load.at(60 * n, 0, "a") for n in range(2000)]
    assert 9 < (sum((value - 100) ** 2 for value in values) / 2000) ** 0.5 < 11
    assert load.at(61, 0, "a") == values[1] != load.at(61, 0, "b")


@pytest.mark.parametrize(
    ("driver", "keys"),
    [
        ("azure-vmss", 'resource_group = "r"\nvm_scale_set'),
        ("ibmcloud-ig", "instance_group_id"),
        ("exec", "group"),
    ],
)
def test_every_clouds_policy_can_be_rehearsed(driver, keys):
    policy = pools.policy().replace("aws-asg", driver).replace("aws_asg_name", keys)
    pools.Story(policy, pools.pool(3, 1), pools.expect("10m", desired=1))


def test_what_cannot_be_simulated_says_so():
    ibm = pools.policy().replace("aws-asg", "ibmcloud-ig").replace('node_class = "w"', "")
    assert "has to name its group and its pool" in str(read(ibm + pools.pool(3, 1))[1])

    binary = 'agent {\n target "aws-asg" { driver = "hcloud" }\n}'
    scenario, problems = read(f'duration = "1m"\n{binary}{pools.policy()}{pools.pool(3, 1)}')
    assert 'driver "hcloud" is not built in, and cannot run here' in str(problems)
    assert simulate(scenario, 1).passed


@pytest.mark.parametrize("agents", [1, 2])
@pytest.mark.parametrize(
    "event",
    [
        block('event "crash"', at="1m", down="1m"),
        block('event "restart"', at="1m", down="1m"),
        block('event "restart"', at="119s", down="1s"),
        block('event "crash"', at="1m", down="1h"),
        block('event "reload"', at="1m", times=2, every="1m"),
    ],
    ids=["crash", "restart", "quick-restart", "still-down", "reload"],
)
def test_a_run_ends_whatever_is_under_way_in_its_last_moment(event, agents):
    high_availability = "agent {\nhigh_availability { enabled = true }\n}\n"
    scenario, problems = read(
        "\n".join([f"agents = {agents}", web("2m"), high_availability, event])
    )
    assert scenario, problems

    def fail_if_stuck(time, world):
        world.timers.at(3600, lambda: pytest.fail("the run did not end"))

    for seed in range(1, 9):
        assert simulate(scenario, seed, progress=fail_if_stuck).passed
