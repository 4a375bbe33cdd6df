"""Several of the agent that ships, on the simulated Nomad's locks."""

import math
from collections import Counter

import pytest

from autoscaler.ha import lock, shards
from autoscaler.runtime.leases import SETTLES_WITHIN, Lease, shard_of
from autoscaler.sim.fuzz import agents as fuzz_agents
from autoscaler.sim.fuzz import services
from autoscaler.sim.nomad.variables import SimVariables
from autoscaler.sim.run import simulate
from tests.sim.pools import Story, event, expect, fault, policy, pool, work
from tests.sim.scenarios import block, run, service
from tests.sim.test_checkers import wrap
from tests.support.calls import watch_calls
from tests.support.world import file_policy

pytestmark = pytest.mark.slow

FAILOVER = 2 * 60 + 30
RISING = "base = 100\n" + block("ramp", at="0s", over="15m", to=1900)

JOBSPEC = """
job "web" {
  group "app" {
    scaling {
      max = 20
      policy {
        check "load" {
          source = "prometheus"
          query  = "web_load"
          strategy "pass-through" {}
        }
      }
    }
  }
}"""


def agents(count=2, shards=1):
    locking = block("high_availability", enabled="true", shards=shards)
    return f"\nagents = {count}\nagent {{{locking}\n}}"


def jobs(count, cooldown="1s"):
    names = [f"job{number}" for number in range(count)]
    return "".join(
        file_policy(n, f"{n}_load", cooldown=cooldown) + service(n, RISING) for n in names
    )


def leads(story):
    """When each agent began to lead."""
    return [(entry.time, int(entry.text.split("agent=")[1][0])) for entry in story.said("leading")]


@pytest.fixture
def calls(monkeypatch):
    seen = []
    watch_calls(monkeypatch, "began", seen.append)
    return seen


def test_a_standby_takes_over_within_two_seconds_of_a_clean_stop():
    story = Story(agents(), jobs(1), event("restart", "100s", down="1h"))
    (_, first), (time, second) = leads(story)
    assert (first, second, 100 <= time < 102) == (1, 2, True)


def test_a_standby_that_may_only_write_the_lock_is_as_quick(monkeypatch):
    wrap(
        monkeypatch,
        SimVariables,
        "answer",
        lambda answer, self, request, _: answer(self, request, "write"),
    )
    story = Story(agents(), jobs(1), event("restart", "100s", down="1h"))
    assert 100 <= leads(story)[1][0] < 102


def test_after_a_crash_the_standby_leads_once_nomad_frees_the_lock():
    story = Story(agents(), jobs(1), event("crash", "90s", down="1h"))
    # The last renewal was at 80 s.
    assert leads(story)[1] == (pytest.approx(80 + FAILOVER, abs=1), 2)


@pytest.mark.parametrize("kind", ["hang", "refuse", "error"])
def test_a_leader_that_is_cut_off_from_the_lock_stops_one_ttl_after_its_last_renewal(calls, kind):
    story = Story(agents(), jobs(1), fault(kind, on="lock", on_agent=1, at="90s", lasts="10m"))
    own = [
        call.started
        for call in calls
        if call.kind in ("status", "scale") and call.request.sender == 1
    ]
    assert 130 < max(own) < 141
    assert story.said("lost the lease; standing by")
    assert story.said("standing by")[-1].time < 700


def test_a_lease_that_lapsed_is_taken_up_again_if_the_lock_is_still_ours():
    story = Story(agents(), jobs(1), fault("refuse", on="lock", at="90s", lasts="70s"))
    assert leads(story)[1] == (pytest.approx(161, abs=1), 1)


def test_a_lock_whose_grant_was_lost_is_not_left_to_expire():
    story = Story(agents(), jobs(1), fault("lost-reply", on="lock", lasts="0.1s"))
    assert leads(story)[0][0] < 2


def test_reloads_keep_the_lock(calls):
    story = Story(
        agents(), jobs(1), event("reload", "1m", times=50), event("reload", "3m", broken="config")
    )
    assert len(leads(story)) == 1
    assert [c.started for c in calls if c.request and "lock-release" in c.request.params] == [900]


def test_a_lock_is_not_released_under_a_write_that_may_still_land():
    story = Story(
        agents(),
        jobs(1),
        fault("latency", on="scale", delay="15s"),
        event("restart", "11s", down="1h"),
    )
    assert leads(story)[1][0] == pytest.approx(FAILOVER, abs=1)


def test_a_lock_is_not_released_soon_after_a_write_that_got_no_answer():
    story = Story(
        agents(),
        jobs(1),
        fault("lost-reply", on="scale", lasts="15s"),
        event("restart", "18s", down="1h"),
    )
    assert leads(story)[1][0] == pytest.approx(FAILOVER, abs=1)
    assert story.said("stopped with locks left to expire")


def test_a_shard_whose_writes_go_unanswered_stays_and_its_policies_go_on(calls):
    story = Story(
        agents(2, 2),
        jobs(6),
        event("crash", "0s", on_agent=2, down="15s"),
        fault("hang", on="scale", lasts="15s"),
        duration="70s",
    )
    joined = min(time for time, agent in leads(story) if agent == 2)
    assert story.said("unknown outcome")[2].time + SETTLES_WITHIN <= joined < 70
    assert len({c.service for c in calls if c.kind == "status" and 35 < c.started < 50}) == 6


def test_a_clean_stop_frees_many_shards_on_a_slow_nomad():
    story = Story(
        agents(2, 64),
        jobs(1),
        fault("latency", on="lock", delay="0.1s"),
        event("restart", "100s", on_agent=2, down="1h"),
        duration="110s",
    )
    assert f"shards={','.join(map(str, range(64)))}," in story.said("leading")[-1].text


def test_an_agent_that_has_no_policies_because_it_cannot_read_them_leaves_the_lock():
    story = Story(
        agents(),
        JOBSPEC + service("web", RISING),
        fault("error", on="policies", on_agent=1, lasts="1m"),
        event("crash", "0s", on_agent=2, down="20s"),
        duration="2m",
    )
    assert leads(story) == [(pytest.approx(20, abs=1), 2)]


def test_a_member_that_takes_no_shards_is_offered_them_ever_more_rarely(monkeypatch):
    members = []

    async def only_the_first(take, self, first):
        members.append(self)
        if self is members[0]:
            await take(self, first)

    wrap(monkeypatch, shards.Shards, "_take_free", only_the_first)
    text = f'duration = "6m"{agents(2, 2)}{jobs(1)}{event("crash", "0s", on_agent=2, down="10s")}'
    offers = [e.time for e in run(text)[1] if "shards=0," in e.text and "0,1" not in e.text]
    assert [round(time / 60) for time in offers] == [0, 1, 5]


def test_the_new_leader_keeps_a_cooldown():
    story = Story(agents(), jobs(1, "5m"), event("restart", "1m", down="1h"))
    first, second, *_ = (entry.time for entry in story.timeline if entry.scaling)
    assert 300 <= second - first < 320


def test_the_new_leader_keeps_the_cooldown_of_a_cloud_that_has_no_history():
    Story(
        agents(),
        policy(cooldown="10m"),
        pool(1, {"0s": 3, "2m": 1}),
        event("restart", "3m", down="1h"),
        expect("1m", until="10m", desired=3),
        expect("12m", desired=1),
    )


@pytest.mark.parametrize("kind", ["crash", "restart"])
def test_the_new_leader_finishes_a_scale_in(kind):
    Story(
        agents(),
        policy(),
        pool(3, 2),
        work("job", count=3, memory=3000, type="batch", lasts="2m"),
        event(kind, "1m", down="1h"),
        expect(drains=1, terminations=1),
        expect("6m", desired=2, ineligible=0),
    )


def test_eight_shards_are_shared_evenly_as_agents_go_and_come(calls):
    names = [f"job{number}" for number in range(24)]
    Story(
        agents(3, 8),
        "".join(file_policy(n, f"{n}_load") + service(n, "base = 200") for n in names),
        event("crash", "2m", on_agent=2, down="5m"),
        event("restart", "9m", on_agent=1, down="1h"),
        duration="11m",
    )
    shard = {name: shard_of(f"group 'app' of job '{name}' in 'default'", 8) for name in names}
    assert len(set(shard.values())) == 8
    for start, shares in [(60, [2, 3, 3]), (300, [4, 4]), (430, [2, 3, 3]), (543, [4, 4])]:
        reads = [c for c in calls if c.kind == "status" and start <= c.started < start + 50]
        assert Counter(call.service for call in reads) == dict.fromkeys(names, 5)
        held = Counter(agent for agent, _ in {(c.request.sender, shard[c.service]) for c in reads})
        assert sorted(held.values()) == shares


def test_shards_meant_for_an_agent_that_died_as_it_joined_are_taken_back(calls):
    story = Story(
        agents(2, 4),
        jobs(1),
        event("crash", "0s", on_agent=2, down="1m"),
        fault("latency", on="lock", on_agent=2, at="1m", delay="1s"),
        event("crash", "65.5s", on_agent=2, down="1h"),
        duration="140s",
    )
    held = [
        entry.text.split("shards=")[1].split(", ")[0]
        for entry in story.said("leading")
        if entry.time > 60
    ]
    assert (held[0], held[-1]) == ("0,1", "0,1,2,3")


@pytest.mark.parametrize(("theirs", "ours"), [(4, 8), (4, 1), (1, 4)])
def test_agents_that_disagree_on_shards_say_so_and_never_act_together(calls, theirs, ours):
    story = Story(
        agents(2, theirs),
        jobs(6),
        event("restart", "1m", on_agent=2, shards=ours),
        event("restart", "5m", on_agent=1, down="1h"),
    )
    senders = [(call.started, call.request.sender) for call in calls if call.kind == "status"]
    assert {agent for time, agent in senders if 65 < time < 300} == {1}
    assert {agent for time, agent in senders if time > 300} == {2}
    assert story.said("agents disagree on high_availability.shards")


def test_the_shard_of_a_target_never_changes():
    targets = ("group 'app' of job 'web' in 'default'", "aws-asg/eu-west-1/workers")
    assert [shard_of(target, 64) for target in targets] == [51, 34]


def the_lease_counts_from_the_answer(patch):
    wrap(
        patch,
        lock.Lock,
        "_hold",
        lambda hold, self, sent, ttl: hold(self, lock._Sent.now(self.locking, sent.lock_id), ttl),
    )


def the_lease_has_no_deadline(patch):
    wrap(patch, Lease, "extend", lambda extend, self, until: extend(self, math.inf))


def shards_ignore_the_main_lock(patch):
    async def joined(self):
        self._main._hold(lock._Sent.now(self.locking, "none"), math.inf)
        return True

    patch.setattr(shards.Shards, "_join", joined)


def a_lapsed_lock_is_released(patch):
    patch.setattr(lock.Lock, "held", True)


SLOW_THEN_CUT = fault("latency", on="lock", delay="9s", lasts="90s") + fault(
    "refuse", on="lock", at="90s"
)
LATE_STOP = (
    fault("refuse", on="lock", on_agent=1, at="10s", lasts="125s")
    + event("restart", "135s", on_agent=1, down="1h")
    + fault("hang", on="lock", on_agent=2, at="149s", lasts="1m")
)
BUSY = (
    file_policy("web").replace("policy {", 'policy {\nevaluation_interval = "1s"')
    + service(
        load="base = 100\n" + block("burst", at="0s", lasts="2s", add=100, every="4s"),
        more='metric "load" {\nmeasures = "needed"\ninterval = "1s"\n}',
    )
    + '\njob "web" {\ntype = "batch"\ngroup "app" {}\n}'
)


@pytest.mark.parametrize(
    ("plant", "text", "message"),
    [
        (the_lease_counts_from_the_answer, agents() + SLOW_THEN_CUT, "without the lease"),
        (
            the_lease_has_no_deadline,
            agents() + fault("hang", on="lock", on_agent=1, at="10s"),
            "without the lease",
        ),
        (
            shards_ignore_the_main_lock,
            agents(2, 2) + event("restart", "10s", on_agent=2, shards=3),
            "without the lease",
        ),
        (
            a_lapsed_lock_is_released,
            agents(3) + LATE_STOP + fault("refuse", on="lock", on_agent=3, at="130s", lasts="10s"),
            "two agents hold",
        ),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_bug_is_caught(monkeypatch, plant, text, message):
    text = f'duration = "5m"{BUSY}{text}'
    assert run(text)[0].violations == []
    plant(monkeypatch)
    assert [
        each
        for each in run(text)[0].violations
        if each.invariant == "lease" and message in each.text
    ]


def passes(seed):
    return simulate(services.fuzzed(seed, fuzz_agents.scenario_text), seed).passed


@pytest.mark.parametrize("first", [1, 21])
def test_a_fixed_batch_of_fuzz_seeds_is_clean(first):
    assert [seed for seed in range(first, first + 20) if not passes(seed)] == []


def test_a_job_that_is_read_to_confirm_a_policy_has_that_deadline():
    assert passes(800319)


def test_a_count_that_is_asked_for_again_starts_the_cooldown_of_a_scale_up():
    assert passes(801076)


def test_a_clean_seed_finds_a_planted_bug(monkeypatch):
    the_lease_has_no_deadline(monkeypatch)
    assert not passes(1)
