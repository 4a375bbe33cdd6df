import trio

from autoscaler.runtime.conditions import Conditions
from tests.support.events import capture_events, news


async def news_in_an_hour(tick):
    conditions = Conditions()
    with capture_events() as events:
        for number in range(360):
            tick(conditions, number)
            await trio.sleep(10)
    return news(events)


async def test_a_lasting_fault_is_repeated_every_ten_minutes_with_a_count(autojump_clock):
    lines = await news_in_an_hour(lambda conditions, _: conditions.report("k", "failed", "why"))
    assert [each.repeats for each in lines] == [0] + [59] * 5


async def test_a_cause_that_is_never_the_same_does_not_flood(autojump_clock):
    lines = await news_in_an_hour(
        lambda conditions, n: conditions.report("k", "failed", f"port {n}")
    )
    assert len(lines) == 18


async def test_a_flapping_fault_does_not_flood(autojump_clock):
    def flap(conditions, number):
        conditions.clear("k") if number % 2 else conditions.report("k", "failed", "why")

    assert [each.name for each in await news_in_an_hour(flap)] == [
        "condition.raised",
        "condition.cleared",
    ] * 6


async def test_a_fault_that_comes_back_to_stay_is_logged_again(autojump_clock):
    def relapse(conditions, number):
        conditions.report(
            "k", "failed", "why"
        ) if number == 0 or 1 < number < 9 else conditions.clear("k")

    assert [each.name for each in await news_in_an_hour(relapse)] == [
        "condition.raised",
        "condition.cleared",
    ] * 2
