"""The longest durations and the largest numbers that a policy can hold harm nothing."""

import pytest
import trio

from tests.support.world import check, policy

LONGEST, SHORTEST, LARGEST = "2562047h", "1ns", 10**18 - 1
STEPS = ("status", "query", "strategy", "scale")


def spans(span):
    schedule = [{"start": "* * * * *", "duration": span}]
    for strategy, config in [("pass-through", {}), ("adaptive", {"capacity": 1})]:
        for key in ("query_window", "query_window_offset"):
            yield policy(check("load", strategy, config, **{key: span}))
        yield policy(check("load", strategy, config), evaluation_interval=span)
    yield policy("load", cooldown=span, cooldown_on_scale_up=span, schedule=schedule)
    yield policy("load", timeouts=[dict.fromkeys(STEPS, span)])
    yield policy("load", target=[{"nomad-target": [{"settle_timeout": span}]}])


def numbers(number):
    yield policy(check("load", "target-value", {"target": number, "threshold": number}))
    yield policy(check("load", "adaptive", {"capacity": number}))
    band = {"lower_bound": -number, "upper_bound": 1e308, "within_bounds_trigger": 1}
    yield policy(check("load", "threshold", band | {"percentage": number}))


def counts():
    way = [{"stabilization_window": "24h", "limit": [{"count": LARGEST, "period": SHORTEST}]}]
    panic = [{"window": SHORTEST, "stable_window": SHORTEST}]
    yield policy("huge", behavior=[{"scale_up": way, "scale_down": way}])
    yield policy("huge", behavior=[{"panic": panic}])
    yield policy(check("none", fallback=[{"count": LARGEST, "on_no_data": True}]))
    yield policy(check("load", "fixed-value", {"value": LARGEST}))
    yield policy(check("huge", "adaptive", {"capacity": 5e-308, "startup": SHORTEST}))


@pytest.mark.parametrize(
    "policies",
    [[*spans(LONGEST)], [*spans(SHORTEST)], [*numbers(1e308), *numbers(5e-308)], [*counts()]],
    ids=["longest", "shortest", "numbers", "counts"],
)
async def test_extreme_values_break_neither_the_agent_nor_its_routes(world, monkeypatch, policies):
    monkeypatch.setattr("autoscaler.sim.nomad.server.JOB_MAX_COUNT", LARGEST)
    world.metrics.update(load=5, huge=1e308)
    for number, each in enumerate(policies):
        world.nomad.register(f"job-{number:02}", each, high=LARGEST, running=10)
    plain = world.nomad.register("plain", policy("load"))
    await world.start()
    await trio.sleep(45)
    assert world.nomad.counts(plain) == [5]
    assert not world.complaints("is invalid")
    for number in range(len(policies)):
        assert await world.shown(f"job-{number:02}")
    assert not world.complaints("Error")
