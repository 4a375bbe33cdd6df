"""Releases and the life of allocations, as scenarios describe them."""

import re

import pytest

from tests.sim.scenarios import actions, block, read, run, service, web

MORE_AT_5M = 'base = 200\nstep {\n at = "5m"\n to = 500\n}'
BY_CPU = """
duration = "10m"
job "web" {
  group "app" {
    scaling {
      min = 1
      max = 9
      policy {
        cooldown = "20s"
        check "load" {
          query = "avg_cpu-allocated"
          strategy "target-value" { target = 70 }
        }
      }
    }
    restart { delay = "3m" }
    task "app" {}
    task "proxy" {
      lifecycle {
        hook    = "prestart"
        sidecar = true
      }
    }
  }
}"""
USE = 'metric "load" { measures = "utilization" }\n'


def event(kind, at, **keys):
    return block(f'event "{kind}"', at=at, **keys)


CRASHING = event("deploy", "1m", release="crashing", count=2)


def updated(**keys):
    return f'\njob "web" {{\ngroup "app" {{{block("update", **keys)}\n}}\n}}'


def scaled(text):
    """Each action's minute and new count, and the timeline's text."""
    outcome, timeline = run(text)
    assert outcome.passed
    found = [(int(each.time // 60), each.scaling.count) for each in timeline if each.scaling]
    return found, "\n".join(each.text for each in timeline)


def test_a_release_that_crashes_is_held_until_it_is_reverted():
    story = CRASHING + event("deployment", "8m", do="revert")
    found, said = scaled(web(load=MORE_AT_5M) + updated(progress_deadline="2m") + story)
    assert (found, "a release has failed" in said) == ([(8, 5)], True)


def test_auto_revert_leaves_nothing_to_hold():
    job = updated(progress_deadline="2m", auto_revert="true")
    found, said = scaled(web(load=MORE_AT_5M) + job + CRASHING)
    assert (found, "a release has failed" in said) == ([(5, 5)], False)


def test_canaries_block_a_change_until_they_are_promoted():
    story = event("deploy", "1m", release="healthy", count=2) + event(
        "deployment", "7m", do="promote"
    )
    story += block('expect "it says why"', logged="waits for its canaries to be promoted")
    assert scaled(web(load=MORE_AT_5M) + updated(canary=1) + story)[0] == [(7, 5)]


@pytest.mark.parametrize(("keeps", "expected"), [("false", [(0, 5), (2, 5)]), ("true", [(0, 5)])])
def test_a_count_that_a_deploy_resets_returns_within_the_cooldown(keeps, expected):
    story = event("deploy", "2m", release="healthy", count=1, preserve_counts=keeps)
    assert scaled(web(cooldown="1h") + story)[0] == expected


def test_a_scale_out_that_cannot_be_placed_does_not_block_the_next_change():
    load = 'base = 900\nstep {\n at = "2m"\n to = 300\n}'
    text = web(load=load, more='room = 4\nmetric "load" { measures = "needed" }')
    text += block('expect "it says why"', logged="waits for the placement of 5")
    assert scaled(text)[0] == [(0, 9), (2, 3)]


def test_crashed_tasks_beside_live_sidecars_are_not_idle():
    load = 'base = 210\nstep {\n at = "65s"\n to = 10\n}'
    story = event("task-crash", "1m", count=2)
    found, said = scaled(BY_CPU + service(load=load, more=USE, count=3) + story)
    assert (found, "task 'app' is down" in said) == ([(5, 1)], True)


@pytest.mark.parametrize(("warmup", "grows"), [("1m", False), ("0s", True)])
def test_cpu_that_is_burnt_at_the_start_grows_nothing(warmup, grows):
    text = BY_CPU.replace("query =", f'warmup = "{warmup}"\nquery =')
    burning = USE + block("warmup", lasts="50s", cpu=200)
    text += service(load="base = 10", more=burning, count=1)
    _, timeline = run(text + event("deploy", "1m", release="healthy"))
    assert bool(actions(timeline)) == grows


def test_allocations_that_stop_slowly_do_not_count():
    slow = f'{USE}shutdown = "5m"'
    assert scaled(BY_CPU + service(load="base = 210", more=slow, count=6))[0] == [(0, 3)]


@pytest.mark.parametrize(("measures", "warns"), [("utilization", True), ("load", False)])
def test_adaptive_on_a_figure_for_each_instance_gets_a_warning(measures, warns):
    text = web(more=f'metric "load" {{ measures = "{measures}" }}')
    _, problems = read(text.replace('"pass-through" {}', '"adaptive" { capacity = 100 }'))
    assert ["adaptive needs the total load" in each for each in problems] == [True] * warns


def test_the_advice_names_no_version_that_has_itself_failed():
    story = event("deploy", "1m", release="healthy", count=6) + event(
        "deployment", "65s", do="fail"
    )
    story += event("deploy", "2m", release="crashing", count=6)
    _, said = scaled(web(load="base = 600") + updated(progress_deadline="2m") + story)
    assert set(re.findall(r"job revert \S+ web (\d+)", said)) == {"1"}
    assert "version 3 of the job has failed" in said
