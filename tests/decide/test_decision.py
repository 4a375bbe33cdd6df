import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.decide import votes
from autoscaler.decide.decision import Hold, decide
from autoscaler.decide.history import History, Write, cooldown_end, observe, wrote
from autoscaler.decide.policy import OnError
from autoscaler.decide.votes import Failure
from autoscaler.sdk import Direction, Event, Proposal, Status
from tests.support.builders import a_check, a_policy

UP, NONE, DOWN = Direction.UP, Direction.NONE, Direction.DOWN
NOW = 10_000.0
FIVE = Status(desired=5, running=5)


def vote(policy, status, direction, count, **check):
    proposal = Proposal(direction=direction, count=count, reason="because")
    return votes.cast(policy, a_check(**check), status, proposal, None)


def outcome(wishes, status=FIVE, history=None, **policy):
    """Each wish is a count, or a (count, group) pair."""
    policy = a_policy(**policy)
    pairs = [wish if isinstance(wish, tuple) else (wish, "") for wish in wishes]
    ballots = [
        vote(policy, status, Direction.between(status.running, n), n, group=g) for n, g in pairs
    ]
    decision = decide(policy, status, ballots, history or History(), NOW)
    return decision.action.count if decision.action else decision.hold


def write(ago, direction=UP, **details):
    return Write(**{"time": NOW - ago, "direction": direction, "count": 5, "before": 4} | details)


@pytest.mark.parametrize(
    ("wishes", "expected"),
    [
        ([6, 9, 5, 1], 9),
        ([2, 4], 4),
        ([2, 5], Hold.VETO),
        ([5], Hold.STEADY),
        ([(2, "a"), (5, "a")], 2),
        ([(2, "a"), (5, "b")], Hold.VETO),
        ([(2, "a"), (5, "a"), (3, "b"), (5, "b")], 3),
        ([(2, "a"), (7, "a")], 7),
        ([99], 20),
        ([0], 1),
        ([], Hold.SCHEDULE),
    ],
)
def test_choosing(wishes, expected):
    assert outcome(wishes) == expected


def test_a_limit_that_holds_the_count_is_named():
    assert outcome([9], max=5) == outcome([0], min=5) == Hold.BOUNDS


def test_a_down_from_running_never_raises_what_is_desired():
    assert outcome([8], Status(desired=5, running=10)) == Hold.CONVERGING


def test_below_min_skips_the_cooldown_and_above_max_waits_for_it():
    cooling = History(write=write(10))
    assert outcome([], history=cooling, min=7) == 7
    assert outcome([], history=cooling, max=3) == Hold.COOLDOWN
    assert outcome([9], max=3) == 3


def test_a_dry_run_below_min_is_recorded_once_a_cooldown():
    assert outcome([], min=7, dry_run=True) == 7
    rehearsed = History(write=write(10, count=7, dry_run=True))
    assert outcome([], history=rehearsed, min=7, dry_run=True) == Hold.COOLDOWN
    assert outcome([9], history=rehearsed) == 9


@pytest.mark.parametrize(
    ("waited", "running", "wish", "expected"),
    [
        (299, 8, 12, Hold.UNSETTLED),
        (300, 8, 12, 12),
        (9999, 8, 2, Hold.UNSETTLED),
        (299, 5, 2, Hold.UNSETTLED),
        (300, 5, 2, 5),
    ],
)
def test_an_unsettled_target(waited, running, wish, expected):
    status = Status(desired=8, running=running, settled=False)
    assert outcome([wish], status, observe(History(), status, NOW - waited)) == expected


@pytest.mark.parametrize(
    ("ours", "event", "left"),
    [
        (write(10, UP), None, 50),
        (write(10, DOWN), None, 290),
        (None, Event(time=NOW - 10, direction=UP), 50),
        (None, Event(time=NOW - 10), 290),
        (write(10, UP), Event(time=NOW - 9), 51),
        (write(200, UP), Event(time=NOW - 9), 291),
        (write(10, DOWN), Event(time=NOW - 3600, direction=DOWN), 290),
    ],
)
def test_the_cooldown_is_one_deadline(ours, event, left):
    status = Status(desired=5, running=5, last_event=event)
    history = observe(History(write=ours), status, NOW)
    assert cooldown_end(a_policy(), history, status) == NOW + left


def test_a_wrong_clock_costs_one_cooldown_at_most():
    status = Status(desired=5, running=5, last_event=Event(time=NOW + 86_400))
    history = observe(History(write=write(-86_400, DOWN)), status, NOW)
    history = observe(history, status, NOW + 200)
    assert cooldown_end(a_policy(), history, status) == NOW + 300


@pytest.mark.parametrize(("read_back", "cooling"), [(5, True), (4, False)])
def test_an_unanswered_write_cools_down_until_it_is_known_not_to_have_landed(read_back, cooling):
    status = Status(desired=read_back, running=4)
    history = wrote(History(), write(1), confirmed=False)
    assert cooldown_end(a_policy(), history, status) > NOW
    assert (cooldown_end(a_policy(), observe(history, status, NOW), status) > NOW) == cooling


counts = st.integers(0, 30)


@st.composite
def situations(draw):
    low, high = sorted([draw(counts), draw(counts)])
    policy = a_policy(min=low, max=high, dry_run=draw(st.booleans()))
    rarely = st.sampled_from([False] * 5 + [True])
    status = Status(
        desired=draw(st.integers(low, high) | counts),
        running=draw(counts),
        settled=not draw(rarely),
        stopped=draw(rarely),
    )
    ballots = []
    for number in range(draw(st.integers(0, 4))):
        check = {"name": str(number), "group": draw(st.sampled_from(["", "a", "b"]))}
        if draw(rarely):
            mode = draw(st.sampled_from(OnError))
            ballots.append(Failure(check=a_check(**check, on_error=mode), reason="down"))
        else:
            direction, count = draw(st.sampled_from(Direction)), draw(st.integers(-5, 40))
            ballots.append(vote(policy, status, direction, count, **check))
    history = History(
        write=write(draw(st.integers(0, 400)), DOWN) if draw(rarely) else None,
        unsettled_since=NOW - draw(st.integers(0, 600)),
    )
    return policy, status, ballots, history, NOW


@given(situations())
def test_an_action_is_within_bounds_and_goes_the_way_it_says(situation):
    policy, status, *_ = situation
    decision = decide(*situation)
    assert decision.reason
    assert (decision.action is None) != (decision.hold is None)
    if action := decision.action:
        assert policy.min <= action.count <= policy.max
        assert action.direction is Direction.between(status.desired, action.count) is not NONE
        assert not status.stopped
        assert action.dry_run == policy.dry_run


@given(situations())
def test_a_shrink_within_bounds_needs_a_vote_and_no_objection(situation):
    policy, status, ballots, history, _ = situation
    action = decide(*situation).action
    if action and action.direction is DOWN and status.desired <= policy.max:
        cast = [ballot for ballot in ballots if not isinstance(ballot, Failure)]
        assert all(b.check.on_error is OnError.IGNORE for b in ballots if b not in cast)
        assert action.count >= max(b.count for b in cast if b.direction is DOWN)
        assert not any(
            b.direction is UP or (b.direction, b.check.group) == (NONE, "") for b in cast
        )
        assert history.write is None or NOW - history.write.time >= policy.cooldown
        assert status.settled or action.count >= status.running


@given(situations())
def test_a_count_below_min_is_always_raised(situation):
    policy, status, *_ = situation
    if status.desired < policy.min and status.settled and not (status.stopped or policy.dry_run):
        assert decide(*situation).action.count == policy.min


@given(situations(), st.randoms())
def test_the_order_of_checks_does_not_change_the_count(situation, chance):
    policy, status, ballots, history, now = situation
    shuffled = chance.sample(ballots, len(ballots))
    one, other = decide(*situation), decide(policy, status, shuffled, history, now)
    assert (one.action and one.action.count) == (other.action and other.action.count)
