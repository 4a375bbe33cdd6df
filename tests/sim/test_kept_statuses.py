"""What `isolation` asks of an agent that follows the event stream, and so reads few statuses."""

import pytest

from autoscaler.nomad import status_cache
from autoscaler.sim.fuzz import services
from autoscaler.sim.run import simulate


@pytest.mark.parametrize("seed", [500051, 500070, 500081])
def test_a_status_that_a_dead_agent_kept_does_not_show_that_the_next_has_the_policy(
    monkeypatch, seed
):
    """In each, the agent restarts while a fault keeps it from fetching a policy."""
    monkeypatch.setattr(status_cache, "FEWEST_JOBS", 1)
    scenario = services.fuzzed(
        seed, lambda seed: services.scenario_text(seed, share_with_releases=0)
    )
    assert simulate(scenario, seed, scored=False).passed
