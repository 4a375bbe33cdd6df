import pytest
import trio
from structlog.contextvars import bound_contextvars, merge_contextvars
from structlog.testing import capture_logs

from autoscaler.events.log.lines import write_line
from autoscaler.runtime.conditions import Conditions
from autoscaler.runtime.events import subscribed
from autoscaler.runtime.tick_scheduler import TickScheduler
from autoscaler.runtime.ticks import Ticks
from tests.support.events import capture_events, news


async def test_each_wakes_when_it_is_due_whoever_else_hangs_or_leaves(nursery, autojump_clock):
    scheduler, woken = TickScheduler(nursery, Conditions()), []

    async def sleep(due, patience):
        with trio.move_on_after(patience):
            await scheduler.sleep_until(due)
            woken.append((due, trio.current_time()))
            await trio.sleep_forever()

    for due, patience in [(1, 9), (2, 1.5), (3, 9), (3, 2.5)] * 50:
        nursery.start_soon(sleep, due, patience)
    await trio.sleep(4)
    assert woken == [(1, 1)] * 50 + [(3, 3)] * 50


async def test_a_backlog_is_worked_off_oldest_first_and_a_few_at_a_time(nursery, autojump_clock):
    scheduler, began, busy, busiest = TickScheduler(nursery, Conditions()), [], 0, 0

    async def tick(due):
        nonlocal busy, busiest
        await scheduler.sleep_until(due)
        began.append(due)
        busy += 1
        busiest = max(busiest, busy)
        await trio.lowlevel.checkpoint()
        busy -= 1

    for due in list(range(1, 6)) * 200:
        nursery.start_soon(tick, due)
    await trio.sleep(0.5)
    autojump_clock.jump(10)  # As when the process gets no CPU.
    await trio.sleep(1)
    # The first for each time has a timer of its own.
    assert sorted(began[:5]) == [1, 2, 3, 4, 5]
    assert began[5:] == sorted(list(range(1, 6)) * 199)
    assert busiest <= 20


async def test_a_lasting_lack_of_cpu_is_told_and_slow_queries_are_not_taken_for_one(
    nursery, autojump_clock
):
    conditions, cpu, query = Conditions(), 0, 15
    scheduler = TickScheduler(nursery, conditions)

    async def tick_forever(due):
        ticks = Ticks(10, due)
        while True:
            await scheduler.sleep_until(ticks.due)
            ticks.begin()
            autojump_clock.jump(cpu)
            await trio.sleep(query)

    async def told_after(seconds):
        await trio.sleep(seconds)
        return [each.message for each in conditions.standing(60)]

    for due in list(range(10)) * 40:
        nursery.start_soon(tick_forever, due)
    assert await told_after(200) == []
    cpu, query = 0.04, 0
    assert await told_after(50) == []
    assert await told_after(100) == [LATE]
    cpu = 0.01
    assert await told_after(25) == [LATE]
    assert await told_after(25) == []


async def work(clock, conditions, seconds, *, load, policies=400):
    """Run policies that together need `load` of a core, under new scheduler, as after a reload."""

    async def tick_forever(due):
        ticks = Ticks(10, due)
        while True:
            await scheduler.sleep_until(ticks.due)
            ticks.begin()
            clock.jump(10 * load / policies)

    async with trio.open_nursery() as nursery:
        scheduler, start = TickScheduler(nursery, conditions), trio.current_time()
        for number in range(policies):
            with bound_contextvars(policy=number):
                nursery.start_soon(tick_forever, start + 1 + number * 80 // policies / 8)
        await trio.sleep(seconds)
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("policies", [10, 400])
async def test_lateness_is_told_of_the_agent_and_of_no_one_policy(autojump_clock, policies):
    with (
        bound_contextvars(agent=1),
        subscribed([write_line]),
        capture_logs(processors=[merge_contextvars]) as logs,
    ):
        await work(autojump_clock, Conditions(), 150, load=1.6, policies=policies)
    told = [line for line in logs if line["log_level"] == "warning"]
    assert [(line["agent"], "policy" in line) for line in told] == [(1, False)]


LATE = "evaluations begin late"


def said(events):
    return [(each.name, each.message) for each in news(events)]


@pytest.mark.slow
@pytest.mark.parametrize(("load", "policies"), [(1.05, 400), (1.5, 400), (2, 10)])
async def test_an_overload_is_told_once_and_recovers_only_when_it_ends(
    autojump_clock, load, policies
):
    conditions = Conditions()
    with capture_events() as events:
        await work(autojump_clock, conditions, 300, load=load, policies=policies)
        for _ in range(4):
            await work(autojump_clock, conditions, 60, load=load, policies=policies)
        assert said(events) == [("condition.raised", LATE)]
        await work(autojump_clock, conditions, 45, load=0.5, policies=policies)
    assert said(events) == [("condition.raised", LATE), ("condition.cleared", LATE)]


@pytest.mark.parametrize("policies", [1, 3])
async def test_two_stalls_an_hour_apart_are_no_lasting_lack(nursery, autojump_clock, policies):
    async def tick_hourly():
        for due in (10, 3610):
            await scheduler.sleep_until(due)

    with capture_events() as events:
        scheduler = TickScheduler(nursery, Conditions())
        for _ in range(policies):
            nursery.start_soon(tick_hourly)
        for due in (10, 3610):
            await trio.sleep_until(due - 1)
            autojump_clock.jump(5)
        await trio.sleep(1)
    assert said(events) == []


def fleet(interval=10):
    return [Ticks.first(str(number), interval) for number in range(1000)]


async def evaluate(every, seconds):
    for ticks in every:
        ticks.begin()
    await trio.sleep(seconds)
    for ticks in every:
        ticks.evaluated()


def slots_among(every, policies):
    for ticks in every:
        ticks.gather(policies)
    return len({ticks.due % ticks.interval for ticks in every})


@pytest.mark.parametrize(
    ("policies", "interval", "slow", "quick"),
    [
        (29, 10, 80, 80),
        (30, 10, 10, 4),
        (1000, 10, 10, 4),
        (1001, 10, 20, 10),
        (10_000, 10, 80, 40),
        (10_001, 10, 80, 80),
        (100, 60, 60, 24),
        (100, 12, 12, 12),
        (100, 2.5, 10, 5),
    ],
)
async def test_ticks_gather_in_wide_slots_while_they_are_quick(
    autojump_clock, policies, interval, slow, quick
):
    every = fleet(interval)
    for seconds, slots in [(0.1, slow), (0.1, slow), (0.1, quick), (0.3, slow), (0.1, slow)]:
        await evaluate(every, seconds)
        assert slots_among(every, policies) == slots


async def test_ticks_spread_again_whichever_way_the_fleet_changes(autojump_clock):
    every = fleet()
    own = [ticks.due for ticks in every]
    for _ in range(3):
        await evaluate(every, 0)
    for policies, slots in [(1000, 4), (1001, 10), (1000, 4), (20_000, 80), (30, 4), (29, 80)]:
        assert slots_among(every, policies) == slots
        assert all(0 <= due - ticks.due < 2.5 for due, ticks in zip(own, every, strict=True))


async def test_an_overdue_first_tick_is_not_followed_at_once_by_the_second(autojump_clock):
    await trio.sleep(30)
    for number in range(100):
        ticks = Ticks.first(str(number), 10, waited=25)
        assert ticks.due < 30
        ticks.begin()
        assert 35 <= ticks.due < 45


@pytest.mark.parametrize(("until", "all_began"), [(10, True), (0, False)])
async def test_work_that_can_wait_lets_due_ticks_begin(nursery, autojump_clock, until, all_began):
    scheduler, began, first = TickScheduler(nursery, Conditions()), [], trio.Event()

    async def tick():
        await scheduler.sleep_until(1)
        began.append(1)
        if len(began) == 20:
            first.set()

    for _ in range(200):
        nursery.start_soon(tick)
    await first.wait()
    await scheduler.let_ticks_begin(until)
    assert (len(began) == 200) is all_began
