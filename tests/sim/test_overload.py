"""Hundreds of policies that share the agent's connections, and the checkers that watch them."""

import re

import pytest
import trio

from autoscaler.net.connection_pools import Pools
from autoscaler.sim.fuzz import crowd as fuzz_crowd
from autoscaler.sim.fuzz import services
from autoscaler.sim.run import simulate
from autoscaler.sources.prometheus.source import Prometheus
from autoscaler.tasks.limiter import Limiter
from tests.sim.scenarios import block, run, service, web
from tests.sim.test_checkers import wrap
from tests.support.world import file_policy

pytestmark = pytest.mark.slow


def crowd(name, copies):
    """Policies at 10 s, each at the count that it needs."""
    more = f'copies = {copies}\nmetric "load" {{ measures = "needed" }}'
    return file_policy(name, f"{name}_load") + service(name, "base = 200", more)


def on_metrics(kind, **keys):
    return block(f'fault "{kind}"', on="metrics", **keys)


AFTER_A_HANG = (
    'duration = "70s"'
    + crowd("web", 200)
    + on_metrics("latency", delay="1s")
    + on_metrics("hang", at="10s", lasts="30s")
)
BESIDE_HANGS = (
    'duration = "40s"'
    + crowd("web", 200)
    + crowd("hung", 200)
    + on_metrics("latency", delay="0.7s")
    + on_metrics("hang", service="hung")
)
BESIDE_STALLS = (
    'duration = "40s"'
    + crowd("web", 20)
    + crowd("stalled", 100)
    + on_metrics("latency", delay="50ms")
    + on_metrics("stall", service="stalled")
)
ACROSS_A_RELOAD = (
    'duration = "60s"'
    + crowd("web", 20)
    + crowd("hung", 60)
    + on_metrics("hang", service="hung")
    + block('event "reload"', at="40s")
)
# Fewer than 50 jobs, so that each status is read on every tick.
BESIDE_HUNG_READS = (
    'duration = "150s"'
    + crowd("web", 10)
    + crowd("hung", 30)
    + block('fault "hang"', on="status", service="hung", at="10s")
    + block('event "reload"', at="120s")
)
# The healthy ones hang once too, and must then be told from those that go on hanging.
AFTER_AN_OUTAGE_BESIDE_HUNG_READS = (
    'duration = "130s"'
    + crowd("web", 15)
    + crowd("hung", 30)
    + block('fault "hang"', on="status", service="hung")
    + block('fault "hang"', on="nomad", at="70s", lasts="20s")
)


def queries_in_three_fixed_pools(patch):
    """Those that hung queue for 8 connections with their deadlines running, and so hang again."""
    pools = {"prompt": trio.Semaphore(24), "slow": trio.Semaphore(24), "hung": trio.Semaphore(8)}
    last_time = {}

    async def use(original, self, route, budget, call, *, about, **keys):
        if not budget.name.startswith("apm"):
            return await original(self, route, budget, call, about=about, **keys)
        async with pools[last_time.get(about, "prompt")]:
            sent, how = trio.current_time(), "hung"
            try:
                reply = await original(self, route, budget, call, about="", **keys)
                how = "slow"
                return reply
            finally:
                if trio.current_time() - sent >= 0.5:
                    last_time[about] = how
                elif how != "hung":
                    last_time.pop(about, None)

    wrap(patch, Pools, "use", use)


def hung_calls_are_not_told_apart(patch):
    wrap(patch, Limiter, "acquire", lambda acquire, self, about="": acquire(self))


def a_reload_forgets_which_calls_hang(patch):
    patch.setattr(Limiter, "is_unused", lambda self: self._histories.clear())


def a_read_that_hung_is_never_sent_again(patch):
    def has_room(original, self, slot):
        return not self._history(slot.key).hung and original(self, slot)

    wrap(patch, Limiter, "_has_room", has_room)


def broken(text):
    return {violation.invariant for violation in run(text)[0].violations}


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(AFTER_A_HANG, id="after-a-hang"),
        pytest.param(BESIDE_HANGS, id="beside-hangs"),
        pytest.param(BESIDE_STALLS, id="beside-stalls"),
        pytest.param(ACROSS_A_RELOAD, id="across-a-reload"),
        pytest.param(BESIDE_HUNG_READS, id="beside-hung-reads"),
        pytest.param(AFTER_AN_OUTAGE_BESIDE_HUNG_READS, id="after-an-outage"),
    ],
)
def test_healthy_policies_are_answered_on_time(text):
    assert run(text)[0].violations == []


@pytest.mark.parametrize(
    ("plant", "text", "invariants"),
    [
        (queries_in_three_fixed_pools, AFTER_A_HANG, {"convergence", "isolation"}),
        (queries_in_three_fixed_pools, BESIDE_STALLS, {"isolation"}),
        (hung_calls_are_not_told_apart, BESIDE_HUNG_READS, {"isolation"}),
        (a_reload_forgets_which_calls_hang, BESIDE_HUNG_READS, {"isolation"}),
    ],
    ids=["stuck-after-a-hang", "late-beside-stalls", "late-beside-reads", "late-after-a-reload"],
)
def test_a_planted_overload_is_caught(monkeypatch, plant, text, invariants):
    plant(monkeypatch)
    assert broken(text) == invariants


def test_having_hung_excuses_no_read_once_faults_have_stopped(monkeypatch):
    a_read_that_hung_is_never_sent_again(monkeypatch)
    hang = block('fault "hang"', on="status", at="10s", lasts="20s")
    assert "convergence" in broken('duration = "60s"' + crowd("web", 20) + hang)


@pytest.mark.parametrize(("delay", "invariants"), [("3s", {"convergence"}), ("4s", set())])
def test_only_a_latency_of_over_half_the_deadline_excuses_a_query(monkeypatch, delay, invariants):
    async def hasty(query, *args):
        with trio.move_on_after(2):
            return await query(*args)
        return []

    wrap(monkeypatch, Prometheus, "query", hasty)
    assert broken(web("1m") + on_metrics("latency", delay=delay)) == invariants


def test_queries_that_wait_for_their_own_policys_others_are_not_late():
    names, more = [f"c{number}" for number in range(9)], ""
    for name in names:
        keys = f'source = "prometheus"\nquery = "{name}"\nstrategy "pass-through" {{}}'
        more += f'check "{name}" {{\n{keys}\n}}\n'
    metrics = (f'metric "{name}" {{ measures = "needed" }}' for name in ["load", *names])
    text = web("1m", more="\n".join(metrics)).replace('check "load"', f'{more}check "load"')
    assert broken(text + on_metrics("latency", delay="1.5s")) == set()


def fuzzed_crowd(seed):
    return simulate(services.fuzzed(seed, fuzz_crowd.scenario_text), seed, scored=False)


def test_a_few_fuzzed_crowds_are_clean():
    assert [seed for seed in (1, 2, 5, 7, 9, 10) if not fuzzed_crowd(seed).passed] == []


def test_the_last_connection_may_hang_in_the_last_moment_of_a_fault():
    assert fuzzed_crowd(800601).passed


def test_very_slow_reads_keep_to_their_half_however_often_they_are_shed():
    assert fuzzed_crowd(801395).passed


def test_a_clean_seed_finds_that_an_overload_does_not_end(monkeypatch):
    queries_in_three_fixed_pools(monkeypatch)
    assert any(each.invariant == "convergence" for each in fuzzed_crowd(5).violations)


def test_fuzzed_crowds_have_from_50_to_500_policies():
    texts = map(fuzz_crowd.scenario_text, range(1000))
    sizes = [sum(map(int, re.findall(r"copies = (\d+)", text))) for text in texts]
    assert (min(sizes), max(sizes)) == (50, 500)
