"""Each invariant holds for the agent that ships, and fails once the bug it guards against is in."""

import math

import pytest
import trio
from attrs import evolve

from autoscaler.agent import agent, loading
from autoscaler.decide import decision, readings, shaping, votes
from autoscaler.horizontal import action, evaluation
from autoscaler.net.connection_pools import Budget, Pools
from autoscaler.nomad import deployments, job_state, policy_watch
from autoscaler.nomad.target import NomadTarget
from autoscaler.runtime import controller as runtime_controller
from autoscaler.runtime import supervisor, writes
from autoscaler.sdk import PluginError, Point, Series
from autoscaler.sim.fuzz import services
from autoscaler.sim.run import simulate
from autoscaler.sim.world import World
from autoscaler.sources.prometheus import api as prometheus
from autoscaler.tasks import bugs
from tests.sim.scenarios import block, run, service, web
from tests.support.world import file_policy

API = file_policy("api", "api_load") + service("api")
STEP_DOWN = 'base = 500\nstep {\n at = "3m"\n to = 200\n}'
IN_JOBSPEC = """
duration = "15m"
job "web" {
  group "app" {
    scaling {
      max = 9
      policy {
        check "load" {
          source = "prometheus"
          query  = "load"
          strategy "pass-through" {}
        }
      }
    }
  }
}""" + service()
RELATIVE = web(load="base = 0", count=1, more='metric "load" { measures = "constant" }').replace(
    'strategy "pass-through" {}', 'strategy "threshold" {\nlower_bound = 0\ndelta = 1\n}'
)


def wrap(patch, owner, name, wrapper):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *args, **keys: wrapper(original, *args, **keys))


def no_deadline(patch):
    wrap(patch, runtime_controller, "bounded", lambda bounded, _, call: bounded(math.inf, call))


def one_lock_for_every_status(patch):
    lock = trio.Lock()

    async def locked(status, *args):
        async with lock:
            return await status(*args)

    wrap(patch, evaluation.Evaluator, "_status", locked)


def an_error_ends_the_process(patch):
    def fail(self, error):
        raise error

    patch.setattr(supervisor.SourceFeed, "failed", fail)
    patch.setattr(bugs, "log_caught", lambda errors: fail(None, errors))


def the_watch_gives_up(patch):
    async def for_ever(self):
        await trio.sleep_forever()

    patch.setattr(policy_watch.Backoff, "wait", for_ever)


def bounds_are_not_restored(patch):
    patch.setattr(decision, "_choose", lambda *_: decision._Held(decision.Hold.STEADY, ""))


def a_hung_call_cannot_be_cancelled(patch):
    async def shielded(bounded, seconds, call):
        with trio.CancelScope(shield=True):
            return await bounded(seconds, call)

    wrap(patch, runtime_controller, "bounded", shielded)


def a_stop_waits_for_writes(patch):
    patch.setattr(agent, "WRITE_GRACE", 60)


def a_bad_config_is_applied(patch):
    patch.setattr(loading.layers.Reader, "allow", lambda *_, **__: None)


def a_reload_keeps_the_old_config(patch):
    first = []

    def load(original, *args):
        first.append(original(*args))
        return first[0]

    wrap(patch, agent, "load", load)


def no_cap(patch):
    wrap(patch, votes, "cast", lambda cast, policy, *args: cast(evolve(policy, max=999), *args))


def an_up_may_lower_the_count(patch):
    def cast(original, policy, check, status, *args):
        return original(policy, check, evolve(status, desired=status.running), *args)

    wrap(patch, votes, "cast", cast)


def no_lock_on_the_target(patch):
    wrap(patch, writes.Writes, "turn", lambda turn, self, _, *args: turn(self, object(), *args))


def a_failed_write_is_sent_again(patch):
    async def twice(scale, *args):
        try:
            return await scale(*args)
        except PluginError:
            return await scale(*args)

    wrap(patch, NomadTarget, "scale", twice)


def no_data_is_zero(patch):
    def or_zero(read, answer, known, end, now):
        return read(answer or [Series(points=(Point(end, 0),))], known, end, now)

    wrap(patch, readings, "read", or_zero)


def partial_data_is_whole(patch):
    patch.setattr(prometheus, "_missing", lambda *_: "")


def an_old_reading_is_new(patch):
    patch.setattr(decision, "_wait_for_a_reading", lambda _, wanted, __: wanted)


def a_failed_release_is_scaled(patch):
    async def none(*_):
        return None

    patch.setattr(job_state, "earlier_release", none)


def a_parent_is_scaled(patch):
    patch.setattr(job_state, "_as_template_or_child", lambda _: "")


def any_deployment_is_ended(patch):
    a_failed_release_is_scaled(patch)
    patch.setattr(deployments.Blocker, "why_it_stays", lambda *_, **__: None)


def no_cooldown(patch):
    patch.setattr(decision, "cooldown_end", lambda *_: -math.inf)


def a_task_for_each_tick(patch):
    def leak(rest, *args):
        trio.lowlevel.current_task().child_nurseries[-1].start_soon(trio.sleep_forever)
        rest(*args)

    wrap(patch, action.Actor, "rest", leak)


def a_connection_for_each_call(patch):
    def use(original, self, route, _, call, **keys):
        return original(self, route, Budget(str(trio.current_time()), 1), call, **keys)

    wrap(patch, Pools, "use", use)


def limits_are_ignored(patch):
    patch.setattr(shaping, "_limited", lambda shaped, *_: shaped)


def windows_are_ignored(patch):
    patch.setattr(shaping, "_stabilized", lambda shaped, *_, **__: shaped)


def a_disabled_way_is_taken(patch):
    windows_are_ignored(patch)


def behaving(way, keys, **details):
    return web(**details).replace("policy {", f"policy {{\nbehavior {{\n{way} {{\n{keys}\n}}\n}}")


def fault(kind, **keys):
    return block(f'fault "{kind}"', **keys)


def event(kind, **keys):
    return block(f'event "{kind}"', **keys)


RELEASE = event("deploy", at="2m", release="healthy", preserve_counts="true")
HALF_BUSY = web(load="base = 280", count=8, more='metric "load" { measures = "utilization" }')
HALF_BUSY = HALF_BUSY.replace('"pass-through" {}', '"target-value" { target = 70 }')

PLANTED = [
    (no_deadline, web() + fault("hang", on="status"), "deadlines", "a status call has outlasted"),
    (
        one_lock_for_every_status,
        web().replace("policy {", 'policy {\nevaluation_interval = "40s"')
        + API
        + fault("hang", on="status", service="web"),
        "isolation",
        '"api" has had no tick',
    ),
    (an_error_ends_the_process, web() + fault("refuse", lasts="1m"), "isolation", "the agent died"),
    (
        the_watch_gives_up,
        IN_JOBSPEC + fault("refuse", lasts="1m"),
        "convergence",
        "is not evaluated",
    ),
    (bounds_are_not_restored, web("15m", count=0), "convergence", "stays outside its limits"),
    (
        a_hung_call_cannot_be_cancelled,
        web().replace("policy {", 'policy {\ntimeouts { status = "5m" }')
        + fault("hang", on="status")
        + event("reload", at="1m"),
        "reload",
        "did not end in time",
    ),
    (
        a_stop_waits_for_writes,
        web() + fault("hang", on="scale") + event("restart", at="11s"),
        "reload",
        "did not stop in time",
    ),
    (
        a_bad_config_is_applied,
        web() + event("reload", at="1m", broken="config"),
        "reload",
        "had to refuse",
    ),
    (
        a_reload_keeps_the_old_config,
        web() + event("reload", at="1m"),
        "reload",
        "still uses a config",
    ),
    (no_cap, web(high=3), "bounds", "no policy allows 5"),
    (
        an_up_may_lower_the_count,
        RELATIVE.replace('"10s"', '"5m"')
        + 'job "web" {\n type = "batch"\n group "app" {}\n}'.join("\n\n")
        + event("scale", at="30s", count=10),
        "bounds",
        "on a decision to go up",
    ),
    (
        no_lock_on_the_target,
        web() + file_policy("web", name="rival") + fault("latency", on="scale", delay="15s"),
        "one-write",
        "are in flight",
    ),
    (a_failed_write_is_sent_again, web() + fault("lost-reply"), "one-write", "without a read back"),
    (
        no_data_is_zero,
        web(count=5) + fault("empty", at="3m", lasts="10s"),
        "missing-data",
        "was shrunk",
    ),
    (partial_data_is_whole, web(count=5) + fault("partial", at="3m"), "missing-data", "was shrunk"),
    (an_old_reading_is_new, HALF_BUSY + fault("stale"), "stale-data", "twice on one reading"),
    (
        a_failed_release_is_scaled,
        web(load=STEP_DOWN) + RELEASE + event("deployment", at="125s", do="fail"),
        "releases",
        "resumed the halted release",
    ),
    (
        a_parent_is_scaled,
        web() + '\njob "web" {\n type = "batch"\n parameterized {}\n group "app" {}\n}',
        "releases",
        "is periodic or parameterized",
    ),
    (any_deployment_is_ended, web(load=STEP_DOWN) + RELEASE, "releases", "not its own was ended"),
    (no_cooldown, web(cooldown="5m", load=STEP_DOWN), "cooldown", "within its cooldown"),
    (
        limits_are_ignored,
        behaving("scale_up", 'limit {\ncount = 1\nperiod = "1m"\n}'),
        "behavior",
        "faster than its limits allow",
    ),
    (windows_are_ignored, behaving("scale_down", "", count=9), "behavior", "window had filled"),
    (a_disabled_way_is_taken, behaving("scale_up", "disabled = true"), "behavior", "is disabled"),
    (a_task_for_each_tick, web("20m"), "resources", "tasks"),
    (a_connection_for_each_call, web(), "resources", "connections to Nomad"),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "text", "invariant", "message"), PLANTED, ids=[row[0].__name__ for row in PLANTED]
)
def test_a_planted_bug_is_caught(monkeypatch, plant, text, invariant, message):
    assert run(text)[0].violations == []
    plant(monkeypatch)
    outcome, _ = run(text)
    assert not outcome.passed
    assert [
        each for each in outcome.violations if each.invariant == invariant and message in each.text
    ]


# A change to the fuzzer's scenarios can move these: plant the bug and fuzz to find another.
SEED_THAT_FINDS = {
    no_deadline: 9,
    the_watch_gives_up: 9,
    no_cap: 37,
    a_failed_write_is_sent_again: 135,
    no_lock_on_the_target: 135,
    no_cooldown: 1,
    no_data_is_zero: 7,
    limits_are_ignored: 12,
    windows_are_ignored: 37,
    partial_data_is_whole: 73,
    an_old_reading_is_new: 337,
    a_failed_release_is_scaled: 27,
    any_deployment_is_ended: 8,
}


@pytest.mark.slow
@pytest.mark.parametrize("plant", SEED_THAT_FINDS)
def test_a_fuzzed_scenario_finds_a_planted_bug(monkeypatch, plant):
    seed = SEED_THAT_FINDS[plant]
    assert simulate(services.fuzzed(seed), seed, scored=False).passed
    plant(monkeypatch)
    assert not simulate(services.fuzzed(seed), seed, scored=False).passed


@pytest.mark.parametrize("seed", [900203, 902454])
def test_a_count_that_is_sent_again_is_no_shrink_within_a_window(seed):
    assert simulate(services.fuzzed(seed), seed, scored=False).passed


NARROW_JOB = '\njob "web" {\n group "app" {\n scaling {\n min = 4\n max = 9\n }\n }\n}'
PATIENT = 'policy {\ntimeouts { query = "10m" }'


@pytest.mark.parametrize(
    "text",
    [
        web("20m", high=3, count=5) + NARROW_JOB,
        web("20m").replace("policy {", PATIENT) + fault("hang", at="1m", lasts="15s", on="metrics"),
        web()
        + file_policy("api").replace("policy {", PATIENT)
        + service("api", more="")
        + fault("hang", on="metrics", service="web"),
    ],
    ids=["limits-that-nomad-refuses", "a-long-deadline", "a-shared-query"],
)
def test_an_odd_policy_is_no_violation(text):
    assert run(text)[0].violations == []


def test_a_bug_in_the_simulator_is_not_a_passing_run(monkeypatch):
    monkeypatch.setattr(World, "_classify", lambda *_: 1 / 0)
    with pytest.RaisesGroup(ZeroDivisionError, flatten_subgroups=True):
        run(web())
