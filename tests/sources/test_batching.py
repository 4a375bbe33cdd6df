"""The batcher, with a sender that misbehaves on request."""

import gc
import math
import random
import statistics

import pytest
import trio

from autoscaler.sdk import PluginError, Query, Refused
from autoscaler.sources.batching import Batcher, BatchMemory, Gathering, Seat
from autoscaler.sources.recent import Recent

GATHERING = Gathering(seconds=0.02, fewest_queries=3)
NAMES = [f"q{number}" for number in range(16)]
CULPRIT = NAMES[5]

# For its mock clock.
pytestmark = pytest.mark.usefixtures("world")


class Server:
    """A query's answer is its text. `fault` may wait, raise, or return other answers by text."""

    def __init__(self):
        self.requests, self.seats, self.fault = [], {}, takes(0.01)

    def seat(self, query):
        return self.seats.get(query.text, Seat("all", 0.001))

    async def alone(self, query):
        return (await self.together([query]))[0]

    async def together(self, queries):
        self.requests.append(texts := [each.text for each in queries])
        others = await self.fault(texts) or {}
        return [others.get(each, each) for each in texts]

    def is_ordinary(self, answer):
        return answer not in ("huge", "partial")


class Rig:
    """Policies that ask at the same moment, every ten seconds."""

    def __init__(self, gathering=GATHERING, memory=None):
        self.server, self.memory = Server(), memory or BatchMemory()
        self.batcher = Batcher(self.server, gathering, self.memory, random.Random(0))
        self.answers, self.took = {}, {}

    async def ask(self, text, deadline=10, scope=None, **keys):
        began, self.answers[text] = trio.current_time(), "no answer"
        with scope or trio.move_on_after(deadline):
            try:
                query = Query(text=text, start=began - 60, end=began, **keys)
                self.answers[text] = await self.batcher.ask(query)
            except PluginError:
                self.answers[text] = "error"
        self.took[text] = trio.current_time() - began

    async def tick(self, names=NAMES, times=1, **keys):
        """The sizes of the last tick's requests, largest first."""
        for _ in range(times):
            self.server.requests.clear()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(trio.sleep, 10)
                for name in names:
                    nursery.start_soon(lambda name=name: self.ask(name, **keys))
                    # Trio would start them in an order of its own.
                    await trio.sleep(1e-5)
        return sorted(map(len, self.server.requests), reverse=True)

    def requests_with(self, text):
        return [len(each) for each in self.server.requests if text in each]

    def were_answered(self, names=NAMES):
        return all(self.answers[name] == name for name in names)


def takes(seconds, each=0):
    async def fault(texts):
        await trio.sleep(seconds + each * len(texts))

    return fault


def with_culprit(fault):
    return lambda texts: fault(texts) if CULPRIT in texts else takes(0.01)(texts)


async def fail(texts):
    raise PluginError("it failed")


async def refuse(texts):
    raise Refused("no connection")


async def be_huge(texts):
    return {CULPRIT: "huge"}


async def be_too_huge(texts):
    return await (fail if len(texts) > 1 else be_huge)(texts)


async def be_partial(texts):
    return {CULPRIT: None if len(texts) > 1 else "partial"}


async def fail_in_company(texts):
    if len(texts) > 1:
        await fail(texts)


@pytest.fixture
async def rig():
    """Its batches have grown to hold all the queries."""
    rig = Rig()
    assert await rig.tick(times=4) == [16]
    return rig


async def test_a_new_query_goes_alone_once_and_batches_start_small_and_grow():
    rig = Rig()
    assert [await rig.tick() for _ in range(4)] == [[1] * 16, [4] * 4, [8] * 2, [16]]
    assert rig.were_answered()
    assert await rig.tick([*NAMES, "new"]) == [16, 1]
    assert await rig.tick([*NAMES, "new"]) == [17]


async def test_a_batch_has_a_largest_size():
    assert await Rig().tick([str(n) for n in range(300)], times=8) == [256, 44]


@pytest.mark.parametrize(
    ("gathering", "names", "keys"),
    [(None, NAMES, {}), (GATHERING, NAMES[:2], {}), (GATHERING, NAMES, {"step": 60})],
    ids=["turned off", "too few", "history"],
)
async def test_when_nobody_waits(gathering, names, keys):
    rig = Rig(gathering)
    assert await rig.tick(names, times=3, **keys) == [1] * len(names)
    assert max(rig.took.values()) == pytest.approx(0.01)


async def test_a_query_that_meets_nobody_is_sent_as_it_is(rig):
    rig.server.alone, rig.server.together = Server().alone, None
    await rig.tick(["q0"])
    assert rig.were_answered()


async def test_seats_decide_who_goes_together(rig):
    rig.server.seats = {"q0": None, "q1": Seat("other", 0.1), "q2": Seat("other", 0.1)}
    rig.server.seats |= dict.fromkeys(NAMES[3:9], Seat("large", 0.3))
    assert await rig.tick() == [7, 3, 3, 2, 1]
    assert rig.were_answered()


async def test_a_query_with_no_time_to_ask_again_goes_alone(rig):
    assert await rig.tick(deadline=2) == [1] * 16
    rig.server.fault = lambda texts: takes(math.inf if len(texts) > 1 else 0.25)(texts)
    assert await rig.tick(deadline=2.6) == [16] + [1] * 16
    assert rig.were_answered()


async def test_slow_queries_do_not_hold_up_quick_ones():
    rig, slow = Rig(), set(NAMES[::4])
    rig.server.fault = lambda texts: takes(0.9 if slow & set(texts) else 0.01)(texts)
    assert await rig.tick(times=5) == [12, 4]
    assert {name for name, took in rig.took.items() if took > 0.1} == slow


@pytest.mark.parametrize("after", [0.01, 0.1], ids=["gathering", "sent"])
@pytest.mark.parametrize("who", ["q0", "q1"], ids=["leader", "follower"])
async def test_a_cancelled_caller_leaves_at_once_and_harms_nobody(rig, who, after):
    rig.server.fault = takes(0.2)
    rig.server.requests.clear()
    async with trio.open_nursery() as nursery:
        scope = trio.CancelScope()
        for name in NAMES:
            nursery.start_soon(rig.ask, name, 10, scope if name == who else None)
            await trio.sleep(1e-5)
        await trio.sleep(after)
        scope.cancel()
    assert (rig.answers[who], rig.took[who]) == ("no answer", pytest.approx(after, abs=0.001))
    assert rig.were_answered(set(NAMES) - {who})
    assert max(rig.took.values()) < after + 0.22
    if who == "q1":
        assert len(rig.server.requests) == 1
    assert await rig.tick() == [16]


@pytest.mark.parametrize(
    ("fault", "its_answer"),
    [
        (takes(math.inf), "no answer"),
        (takes(1.5), CULPRIT),
        (takes(3), CULPRIT),
        (fail, "error"),
        (be_huge, "huge"),
        (be_too_huge, "huge"),
        (be_partial, "partial"),
    ],
    ids=["hangs", "late", "slow", "fails", "huge", "too huge", "partial"],
)
async def test_a_culprit_costs_its_neighbours_one_retry_and_then_goes_alone(rig, fault, its_answer):
    rig.server.fault, others = with_culprit(fault), set(NAMES) - {CULPRIT}
    await rig.tick()
    assert rig.were_answered(others)
    assert rig.answers[CULPRIT] == its_answer
    assert all(rig.requests_with(name) in ([16], [16, 1]) for name in NAMES)
    assert max(rig.took[name] for name in others) < 2.5
    for _ in range(4):
        sizes = await rig.tick()
        assert rig.requests_with(CULPRIT) == [1]
        assert all(rig.took[name] < 0.1 for name in others)
    assert sizes == [15, 1]
    rig.server.fault = takes(0.01)
    assert await rig.tick(times=2) == [16]


@pytest.mark.parametrize("how", ["in company", "every other tick", "one tick in four"])
async def test_a_culprit_that_passes_alone_comes_to_sit_out(rig, how):
    others, spoiled, requests = set(NAMES) - {CULPRIT}, [], []
    for tick in range(300):
        period = {"every other tick": 2, "one tick in four": 4}.get(how, 1)
        fault = fail_in_company if how == "in company" else fail
        rig.server.fault = with_culprit(fault if tick % period == 0 else takes(0.01))
        requests.append(len(await rig.tick()))
        assert rig.were_answered(others)
        assert all(len(rig.requests_with(name)) <= 2 for name in NAMES)
        spoiled.append(len(rig.requests_with(CULPRIT)) == 2)
    assert spoiled[0]
    assert sum(spoiled[100:]) <= 8
    assert sum(requests[200:]) / 100 < 5


async def test_a_rare_failure_is_forgiven(rig):
    for _ in range(10):
        rig.server.fault = fail_in_company
        await rig.tick()
        rig.server.fault = takes(0.01)
        assert await rig.tick() == [8, 8]
        assert await rig.tick(times=8) == [16]


@pytest.mark.parametrize(("each", "largest"), [(0.02, 32), (0.1, 8), (0.2, 4), (0.45, 2), (0.9, 1)])
async def test_batches_fit_a_server_that_works_through_them_in_turn(each, largest):
    rig, names = Rig(), [str(n) for n in range(64)]
    rig.server.fault = takes(0, each)
    for _ in range(25):
        seen = await rig.tick(names)
        assert rig.were_answered(names)
    assert statistics.median(seen) == largest
    assert max(rig.took.values()) < each + 1


@pytest.mark.parametrize(("seconds", "deadline", "size"), [(1, 10, 4), (3.6, 10, 1), (3.6, 30, 4)])
async def test_a_slow_source_answers_every_tick_with_no_retry(seconds, deadline, size):
    rig = Rig()
    rig.server.fault = takes(seconds - 0.001)
    for _ in range(6):
        sizes = await rig.tick(deadline=deadline)
        assert rig.were_answered()
        assert sum(sizes) == 16
    assert set(sizes) == {size}


async def test_a_source_that_turns_slow_still_answers_every_tick(rig):
    rig.server.fault = takes(3.6)
    assert await rig.tick() == [16] + [1] * 16
    assert rig.were_answered()
    assert await rig.tick() == [1] * 16
    assert rig.were_answered()


@pytest.mark.parametrize("fault", [fail, takes(math.inf)], ids=["errors", "silence"])
async def test_an_outage_costs_one_batch_and_ends_with_the_first_tick(rig, fault):
    rig.server.fault = fault
    assert await rig.tick() == [16] + [1] * 16
    assert await rig.tick(times=20) == [1] * 16
    rig.server.fault = takes(0.01)
    await rig.tick()
    assert rig.were_answered()
    assert await rig.tick(times=2) == [16]


async def test_a_refusal_is_held_against_no_query(rig):
    rig.server.fault = refuse
    await rig.tick(times=20)
    assert set(rig.answers.values()) == {"error"}
    rig.server.fault = takes(0.01)
    assert await rig.tick() == [16]


async def test_a_new_batcher_goes_on_from_the_memory(rig):
    rig.server.fault = with_culprit(be_huge)
    await rig.tick()
    assert await Rig(memory=rig.memory).tick() == [15, 1]


@pytest.mark.parametrize("fault", [takes(0.01), takes(math.inf), fail, refuse])
async def test_nothing_is_left_for_the_cycle_collector(rig, fault):
    rig.server.fault = fault
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        await rig.tick()
        gc.collect()
        assert not [each for each in gc.garbage if isinstance(each, Query | PluginError)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


async def test_policies_that_share_one_text_share_a_request_and_are_struck_once_each():
    rig = Rig()

    async def tick():
        rig.server.requests.clear()
        async with trio.open_nursery() as nursery:
            for job in NAMES:
                nursery.start_soon(lambda job=job: rig.ask("load", target={"Job": job}))
        return len(rig.server.requests)

    assert [await tick() for _ in range(4)] == [16, 4, 2, 1]
    rig.server.fault = lambda texts: (fail if len(texts) > 1 else takes(0.01))(texts)
    assert await tick() == 17
    rig.server.fault = takes(0.01)
    assert await tick() == 2


async def test_a_query_that_hangs_leaves_batches_that_wait_long_for_the_rate_limit(rig):
    async def wait_turn(name, unanswered_for):
        await trio.sleep(5.5)

    rig.batcher = Batcher(rig.server, GATHERING, rig.memory, random.Random(0), wait_turn)
    rig.server.fault = with_culprit(takes(math.inf))
    await rig.tick(times=8, deadline=7.5)
    assert rig.requests_with(CULPRIT) == [1]
    assert rig.were_answered(set(NAMES) - {CULPRIT})


async def test_under_a_rate_limit_a_hurried_query_joins_no_batch_of_patient_ones():
    async def wait_turn(name, unanswered_for):
        await trio.lowlevel.checkpoint()

    rig = Rig()
    rig.batcher = Batcher(rig.server, GATHERING, rig.memory, random.Random(0), wait_turn)
    assert await rig.tick(times=5, deadline=30) == [16]
    rig.server.requests.clear()
    async with trio.open_nursery() as nursery:
        for name in NAMES:
            nursery.start_soon(rig.ask, name, 4 if name == CULPRIT else 30)
    assert sorted(map(len, rig.server.requests)) == [1, 15]


async def test_large_values_that_keep_coming_push_old_ones_out_early():
    known = Recent()
    for number in range(1000):
        known.get(number, object, weight=1000)
    assert 100 <= len(known) <= 200


def many(prefix, count=60):
    return [f"{prefix}{number}" for number in range(count)]


@pytest.mark.parametrize("seconds", [0.01, 0.9])
async def test_after_many_sound_new_queries_the_next_go_together_but_not_with_older_ones(seconds):
    rig = Rig()
    rig.server.fault = takes(seconds)
    assert set(await rig.tick(many("old"))) == {1}
    await rig.tick([*many("old"), *NAMES])
    assert rig.were_answered()
    with_new = [each for each in rig.server.requests if set(each) & set(NAMES)]
    assert [len(each) for each in with_new] == [4] * 4
    assert {name for each in with_new for name in each} == set(NAMES)


@pytest.mark.parametrize("hangs", [False, True])
async def test_a_bad_new_query_costs_the_new_ones_one_retry_and_the_next_go_alone(hangs):
    async def fault(texts):
        await trio.sleep(math.inf if hangs and CULPRIT in texts else 0.01)
        if CULPRIT in texts:
            raise PluginError("it is bad")

    rig = Rig()
    await rig.tick(many("old"))
    rig.server.fault = fault
    await rig.tick()
    assert rig.were_answered([each for each in NAMES if each != CULPRIT])
    assert rig.requests_with(NAMES[4]) == rig.requests_with(CULPRIT) == [4, 1]
    await rig.tick([*NAMES, *many("later", 8)])
    assert rig.requests_with(CULPRIT) == rig.requests_with("later0") == [1]


@pytest.mark.parametrize("seconds", [0.9, 1.5])
async def test_a_slow_new_query_is_soon_timed_alone_and_slows_no_other(seconds):
    async def fault(texts):
        await trio.sleep(seconds if CULPRIT in texts else 0.01)

    rig = Rig()
    await rig.tick(many("old"))
    rig.server.fault = fault
    await rig.tick([*many("old"), *NAMES], times=3)
    assert [name for name, took in rig.took.items() if took > 0.1] == [CULPRIT]


@pytest.mark.parametrize(("seconds", "answer"), [(0.01, "huge"), (1.5, CULPRIT)])
async def test_after_a_huge_or_late_answer_to_a_new_query_the_next_go_alone(seconds, answer):
    async def fault(texts):
        await trio.sleep(seconds if CULPRIT in texts else 0.01)
        return {CULPRIT: answer}

    rig = Rig()
    await rig.tick(many("old"))
    rig.server.fault = fault
    assert await rig.tick() == [4] * 4
    assert await rig.tick(many("later", 8)) == [1] * 8
