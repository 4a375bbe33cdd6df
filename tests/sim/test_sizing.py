"""What the agent does with a task's scaling blocks, from advice to undoing a resize."""

import pytest

from autoscaler.sim.fuzz import services, sizes
from autoscaler.sim.run import simulate
from tests.sim import sizes as given
from tests.sim.scenarios import actions, run
from tests.sim.sizes import APPLY, agent, event, fault, job, scenario, step, story, use


def moves(text):
    return [each[1:] for each in story(text)[0]]


def test_a_task_that_reserves_ten_times_its_use_shrinks_and_grows_again():
    text = scenario(job(cpu=True), use(cpu=True, shape=step("5m", 400)), duration="70m")
    (_, small), *later = moves(text)
    assert 100 < small < 150
    assert later[-1][1] >= 400


@pytest.mark.parametrize(
    ("config", "policy", "lacks"),
    [((), APPLY, "dynamic_application_sizing"), ((APPLY,), "", "its policy")],
)
def test_it_only_advises_unless_both_say_apply(config, policy, lacks):
    resizes, timeline = story(scenario(job(policy=policy), use(), config=config, duration="3m"))
    (advice,) = (each for each in timeline if each.kind == "advice")
    assert (resizes, advice.size.before, lacks in advice.text) == ([], 1000, True)
    assert 100 < advice.size.after < 150


def test_a_reload_turns_applying_on():
    reload = f'\nevent "reload" {{\n at = "2m"{agent(APPLY)}\n}}'
    ((time, _, _),), _ = story(scenario(job(), use(), reload, config=(), duration="5m"))
    assert time >= 120


def test_enterprises_strategies_size_by_their_own_statistic():
    def advised(strategy):
        shape = 'burst {\nat = "10m"\nlasts = "10m"\nevery = "2h"\nadd = 300\n}'
        policy = f'check "use" {{\nstrategy "app-sizing-{strategy}\n}}'
        text = scenario(job(cpu=True, policy=policy), use(cpu=True, shape=shape), duration="2m")
        return run(text)[0].sizes["web/server cpu"].last.advice

    median, mean = advised('percentile" { percentile = 50 }'), advised('avg" {}')
    assert 100 <= median < mean < 400 <= advised('max" {}')


def test_it_stays_within_min_and_max():
    assert moves(scenario(job(limits="min = 256"), use(), duration="3m")) == [(1000, 256)]
    tight = job(reserves=110, limits="max = 130")
    assert moves(scenario(tight, use(shape=step("1m", 125)), duration="6m"))[-1][1] == 130


def test_it_stays_within_what_the_nodes_can_hold():
    pool = '\npool "nodes" {\ncount = 2\ncpu = 300\n}'
    grows = use(cpu=True).replace("base = 100", "base = 900")
    assert 100 < moves(scenario(job(cpu=True, reserves=100), grows, pool))[-1][1] <= 300


@pytest.mark.parametrize("crash", ["", event("crash", "30s", down="4m")], ids=["up", "kill -9"])
def test_a_resize_that_breaks_the_job_is_undone_and_not_tried_again(crash):
    shrink, undo = moves(given.BREAKS + crash)
    assert undo == shrink[::-1]


def test_a_deployment_that_is_failed_by_hand_is_undone():
    shrink, undo = moves(given.PLAIN + event("deployment", "25s", do="fail"))
    assert undo == shrink[::-1]


def test_what_nomad_reverts_itself_is_not_shrunk_again():
    text = scenario(job(cpu=True, update="auto_revert = true"), use(cpu=True), duration="15m")
    outcome, _ = run(text + event("deployment", "25s", do="fail"))
    size = outcome.sizes["web/server cpu"]
    assert (outcome.passed, size.score.resizes, size.last.reserved) == (True, 1, 1000)


@pytest.mark.parametrize("crash", ["", event("crash", "4m", down="3m")], ids=["up", "kill -9"])
def test_kills_after_a_shrink_put_the_old_size_back(crash):
    shrink, undo = moves(given.KILLED_LATER + crash)
    assert undo == shrink[::-1]


def test_a_task_that_is_killed_grows_until_it_is_not():
    expect = '\nexpect "it runs" {\nfrom = "25m"\nrunning = 2\nmemory { kills = 0 }\n}'
    text = scenario(job(reserves=120), use(shape=step("2m", 200)), expect, duration="30m")
    assert all(after > before for before, after in moves(text))


def test_it_waits_for_a_release_to_end():
    release = event("deploy", "10s", release="healthy", lasts="5m")
    resizes, _ = story(scenario(job(reserves=110), use(shape=step("20s", 109)), release))
    assert resizes[0][0] > 310


def test_it_resizes_nothing_after_a_failed_release():
    assert moves(given.AFTER_A_FAILED_RELEASE) == []


def test_someone_elses_failed_change_of_the_size_is_not_taken_for_its_own():
    release = f'\nevent "deploy" {{\nat = "3m"{job(reserves=200)}\n}}'
    shrink, undo = moves(given.BREAKS + release)
    assert undo == shrink[::-1]


def test_growth_to_min_that_nomad_reverts_is_not_made_again_and_again():
    below = job(reserves=120, limits="min = 200", update="auto_revert = true")
    peak = 'startup {\nlasts = "20s"\nadd = 150\n}'
    made = moves(scenario(below, use(shape=peak), duration="20m"))
    assert 0 < len(made) == len(set(made))


def test_a_resize_that_loses_to_the_tasks_other_resource_starts_no_cooldown():
    cpu = f'{{\nmemory = 1000\ncpu = 1000\n}}\nscaling "cpu" {{\npolicy {{ {APPLY} }}\n}}'
    both = job().replace("{ memory = 1000 }", cpu)
    uses = use().replace("history", "cpu { base = 100 }\nhistory")
    assert len(moves(scenario(both, uses, duration="4m"))) == 2


def test_it_waits_for_a_pause_to_end():
    ((time, _, _),), _ = story(given.PAUSED)
    assert time >= 370


def test_jobs_are_resized_one_after_another():
    times = [time for time, _, _ in story(given.THREE_JOBS)[0]]
    assert len(times) == 3
    assert min(times[1] - times[0], times[2] - times[1]) >= 60


def test_it_does_not_fight_a_count_policy_that_reads_the_same_share():
    resizes, timeline = story(given.BESIDE_A_SHARE)
    assert resizes == []
    assert [each for each in timeline if each.kind == "advice" and "default/web/app" in each.text]


def test_a_count_and_a_size_both_change_and_neither_undoes_the_other():
    end = '\nexpect "both" {\nat = "6m"\ndesired = 4\nmemory { reserved = "<= 150" }\n}'
    resizes, timeline = story(given.SLOW_WRITES + end)
    assert (len(resizes), actions(timeline)) == (1, [(2, 4)])


@pytest.mark.parametrize("kind", ["empty", "nan", "partial", "refuse"])
def test_without_sound_data_nothing_shrinks(kind):
    assert moves(scenario(job(), use(), fault(kind, on="metrics"), duration="6m")) == []


def test_too_little_history_shrinks_nothing():
    assert moves(scenario(job(), use(history="6h"), duration="3m")) == []


def test_what_it_has_learned_survives_a_restart():
    pause, crash = event("pause", "0s", lasts="3m"), event("crash", "2m")
    ((time, _, _),), _ = story(scenario(job(), use(), pause, crash, duration="5m"))
    assert time >= 180


def test_a_lost_reply_leads_to_one_resize():
    assert len(moves(given.PLAIN + fault("lost-reply", lasts="2m"))) == 1


def test_another_agent_undoes_what_the_first_has_broken():
    locks = 'agent {\nhigh_availability {\nenabled = true\nlock_ttl = "1m"\n}\n'
    both = "".join(
        event("crash", "90s", on_agent=n, down=down) for n, down in ((1, "1h"), (2, "0s"))
    )
    text = "agents = 2\n" + given.KILLED_LATER.replace("agent {\n", locks) + both
    shrink, undo = moves(text)
    assert undo == shrink[::-1]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 5, 8])
def test_a_fuzzed_scenario_is_clean(seed):
    assert simulate(services.fuzzed(seed, sizes.scenario_text), seed, scored=False).passed
