"""Fuzzed pools, with a pause thrown in among the faults."""

import random

import pytest

from autoscaler.sim.fuzz import pools, services
from autoscaler.sim.run import simulate

KEYS = [("default", f"nomad-autoscaler/pauses/file/{name}") for name in ("blue", "green")]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 11))
def test_a_pause_at_any_time_breaks_no_invariant_and_its_end_brings_convergence(seed):
    chance = random.Random(seed)
    begins = chance.uniform(0, chance.choice((45, 120, 300)))
    ends = chance.uniform(begins, pools.STORM) if seed % 2 else float("inf")

    def meddle(time, world):
        variables = world.nomad.variables
        for key in KEYS:
            if begins <= time < ends and key not in variables.stored:
                variables.put(key, {"format": "1"})
            elif time >= ends and key in variables.stored:
                variables._touch(variables.stored.pop(key))

    outcome = simulate(services.fuzzed(seed, pools.scenario_text), seed, lambda _: None, meddle)
    assert outcome.violations == []
    assert outcome.passed or not seed % 2
