"""The checkers judge by the limits in force, which a schedule may have raised."""

import pytest
from attrs import evolve

from autoscaler.decide.policy import Policy
from autoscaler.runtime.controller import PolicyRun
from tests.sim.scenarios import actions, block, run, web

FLOOR = block("schedule", start="5 * * * *", duration="10m", min=12)
ONE_A_MINUTE = "behavior {\nscale_up {" + block("limit", count=1, period="1m") + "\n}\n}"
RISE = 'base = 200\nstep {\nat = "4m"\nto = 300\n}'


def scheduled(policy="", more="", **options):
    text = web("25m", load=RISE, **options)
    return text.replace("policy {", f"policy {{{FLOOR}\n{policy}\n") + more


def blocked(until):
    """A deployment keeps the count below the raised min, during which no query is sent."""
    return block('event "deploy"', at="290s", lasts=until)


CASES = {
    "a rate limit": scheduled(ONE_A_MINUTE),
    "growth disabled": scheduled("behavior {\nscale_up { disabled = true }\n}"),
    "a cooldown": scheduled(cooldown="10m"),
    "a failing source": scheduled(more=block('fault "refuse"', on="metrics", at="2m", lasts="6m")),
    "a series that stands still": scheduled(more=block('fault "stale"', at="241s", lasts="4m")),
    "writes that fail": scheduled(more=block('fault "error"', on="scale", at="290s", lasts="3m")),
    "slow writes": scheduled(ONE_A_MINUTE, block('fault "latency"', on="scale", delay="15s")),
    "a deployment": scheduled(more=blocked("4m")),
}


@pytest.mark.parametrize("name", CASES)
def test_going_to_a_scheduled_min_is_no_violation(name):
    outcome, timeline = run(CASES[name])
    assert 12 in [count for _, count in actions(timeline)]
    assert outcome.violations == []


@pytest.fixture
def forgetful(monkeypatch):
    monkeypatch.setattr(PolicyRun, "in_force", lambda self: self.policy)


def violated(text):
    return {each.invariant for each in run(text)[0].violations}


def test_a_write_below_the_scheduled_min_is_one(forgetful):
    assert "bounds" in violated(scheduled().replace('"4m"', '"8m"'))


def test_staying_below_the_scheduled_min_is_one(forgetful):
    assert violated(scheduled().replace('"10m"', '"50m"')) == {"convergence"}


def test_a_schedule_that_is_closed_excuses_nothing(monkeypatch):
    in_force = Policy.in_force

    def opens_early(self):
        return evolve(in_force(self.policy, self.runtime.now() + 180))

    monkeypatch.setattr(PolicyRun, "in_force", opens_early)
    assert "behavior" in violated(scheduled(ONE_A_MINUTE))
