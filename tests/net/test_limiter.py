import math

import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler.tasks import limiter as limiters
from autoscaler.tasks.limiter import Limiter, Overloaded


async def call(limiter, about, takes, deadline=7.5):
    with trio.move_on_after(deadline):
        try:
            with await limiter.acquire(about):
                await trio.sleep(takes)
        except Overloaded:
            return "shed"
        return "answered"
    return "timed out"


async def test_a_call_waits_for_half_of_its_time(autojump_clock, nursery):
    limiter = Limiter(1, "slots", "; add some")
    with await limiter.acquire(), trio.move_on_after(8):
        with pytest.raises(Overloaded, match="all 1 slots are in use; add some"):
            await limiter.acquire("new")
        assert trio.current_time() == 4


async def test_a_call_that_needs_more_than_half_waits_less(autojump_clock):
    limiter = Limiter(1, "slots")
    await call(limiter, "slow", 4)
    with await limiter.acquire():
        assert await call(limiter, "slow", 4) == "shed"
    assert trio.current_time() == 4 + 2.5


async def test_a_call_that_finds_a_free_slot_is_not_turned_away_twice(autojump_clock):
    limiter = Limiter(1, "slots")
    await call(limiter, "was slow", 100, deadline=120)
    assert [await call(limiter, "was slow", 1) for _ in range(2)] == ["shed", "answered"]


async def test_a_call_that_keeps_hanging_is_tried_each_time(autojump_clock):
    limiter = Limiter(2, "slots")
    assert {await call(limiter, "hangs", math.inf) for _ in range(20)} == {"timed out"}


async def test_a_reload_does_not_clear_a_hang(autojump_clock, nursery):
    limiter = Limiter(2, "slots")
    for about in "ab":
        await call(limiter, about, math.inf)
        async with trio.open_nursery() as generation:
            generation.start_soon(call, limiter, about, math.inf)
            await trio.sleep(0.1)
            generation.cancel_scope.cancel()
    for about in "ab":
        nursery.start_soon(call, limiter, about, math.inf)
    await trio.sleep(1)
    assert limiter.in_use == 1


async def test_one_that_an_outage_caught_passes_those_that_have_long_hung(autojump_clock, nursery):
    limiter, others = Limiter(2, "slots"), [f"hangs {number}" for number in range(20)]
    for about in others:
        await call(limiter, about, math.inf)
    await call(limiter, "caught", 0)
    await call(limiter, "caught", math.inf)
    nursery.start_soon(call, limiter, others.pop(), math.inf)
    await trio.sleep(5)
    for about in others:
        nursery.start_soon(call, limiter, about, math.inf)
    await trio.testing.wait_all_tasks_blocked()
    assert await call(limiter, "caught", 0) == "answered"


@pytest.mark.parametrize("ahead", ["removed", "rare", "crowded out"])
async def test_a_call_that_gets_no_turn_does_not_block_the_line(autojump_clock, nursery, ahead):
    limiter = Limiter(10, "slots")

    async def tick(about, takes, first, every=10, last=1000):
        for time in range(first, last, every):
            await trio.sleep_until(time + (0.5 if about.startswith("slow") else 0))
            await call(limiter, about, takes(time))

    for number in range(5):
        nursery.start_soon(tick, f"hangs {number}", lambda time: math.inf, 0)
        if ahead == "crowded out":
            nursery.start_soon(tick, f"slow {number}", lambda time: 4.5 if time > 150 else 0.1, 101)
    every, last = {"removed": (300, 330), "rare": (300, 1000), "crowded out": (10, 1000)}[ahead]
    nursery.start_soon(tick, "ahead", lambda time: math.inf, 22, every, last)
    nursery.start_soon(tick, "caught", lambda time: math.inf if time == 331 else 0.05, 1)
    await trio.sleep(420)
    assert limiter.unanswered_for("caught") < 10


async def test_calls_that_are_no_longer_made_are_forgotten(autojump_clock, monkeypatch):
    monkeypatch.setattr(limiters, "_MOST_REMEMBERED", 3)
    limiter = Limiter(1, "slots")
    for about in "abcd":
        await call(limiter, about, 1)
    assert [limiter.expected_seconds(about) for about in "abcd"] == [0, 1, 1, 1]
    assert not limiter.is_unused()
    await trio.sleep(3601)
    assert limiter.is_unused()


@pytest.mark.slow
@settings(max_examples=60)
@given(
    size=st.integers(1, 6),
    takes=st.sampled_from([0.01, 0.4, 1, 3, 5, 7]),
    faults=st.lists(
        st.tuples(st.sampled_from([0, 2, 7.4, 20, math.inf]), st.sampled_from([0.3, 7.5, 30])),
        max_size=6,
    ),
    chance=st.randoms(),
)
def test_whatever_came_before_a_load_that_fits_is_all_answered(size, takes, faults, chance):
    """The policies tick every 10 s, evenly spread, and need 70% of the slots at most."""
    policies = max(min(int(0.7 * size * 10 / takes), 30), 1)

    async def tick_through(limiter, number, results):
        await trio.sleep(10 * number / policies)
        for lasts, deadline in [*faults, *[(takes, 7.5)] * 8]:
            next_tick = trio.current_time() + 10
            struck = lasts == takes or chance.random() < 0.8
            results[number] = await call(limiter, str(number), lasts if struck else takes, deadline)
            assert limiter.in_use <= size
            await trio.sleep((next_tick - trio.current_time()) % 10)
        while len(done) < policies:
            done.add(number)
            results[number] = await call(limiter, str(number), takes)
            await trio.sleep(10 - takes)

    async def main():
        limiter, results = Limiter(size, "slots"), {}
        async with trio.open_nursery() as nursery:
            for number in range(policies):
                nursery.start_soon(tick_through, limiter, number, results)
        assert set(results.values()) == {"answered"}
        assert limiter.in_use == 0

    done = set()
    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
