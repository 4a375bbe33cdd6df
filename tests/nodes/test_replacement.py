"""Consolidation, replacement and headroom, under the agent that ships."""

import pytest

from autoscaler.nodes.placement.layout import Layout
from autoscaler.nodes.summaries import GroupSummary
from tests.nodes.test_one_plan import group, having, ondemand, orders, spot, when
from tests.sim.pools import Story, event, expect, work
from tests.sim.scenarios import block
from tests.sim.test_checkers import wrap

pytestmark = pytest.mark.slow

EAGER = {"node_consolidate": "true", "node_move_cost": "0s"}
WEB = work("web", count=8, cpu=1900, memory=1900)
HEADROOM = {"node_headroom": 3, "node_headroom_cpu": 1500, "node_headroom_memory": 1500}
PAUSED = 'behavior {\nscale_down {\ndisabled = true\n}\n}\ncheck "size"'


def at_rest(since, **counts):
    return [
        expect(since, pool=name, desired=count, running=count, blocked=0).replace("from", name, 1)
        for name, count in counts.items()
    ]


def plan_of(name):
    def look(status):
        found = (each for each in status.board.listed() if each.name == name)
        return status.board.store.states[next(found).id].of(GroupSummary).plan

    return look


def test_by_default_working_nodes_are_not_replaced():
    story = Story(
        spot(), ondemand(count=1), WEB, event("cloud", "1m", pool="ondemand", template="b")
    )
    assert orders(story) == {}


def test_work_moves_to_cheaper_nodes_once_they_are_all_ready():
    story = Story(spot(), ondemand(count=1, **EAGER), WEB, *at_rest("5m", spot=4, ondemand=0))
    assert orders(story) == {"spot": [4], "ondemand": [0]}
    assert story.steps("drain.began")[0].time >= when(story, "spot", 4) + 120


@pytest.mark.parametrize("at", ["3s", "12s", "70s", "124s", "131s", "136s", "141s", "150s"])
def test_a_replacement_survives_a_crash_at_any_step(at):
    parts = spot(), ondemand(count=1, **EAGER), WEB, event("crash", at, down="2s")
    story = Story(*parts, *at_rest("7m", spot=4, ondemand=0), duration="9m")
    assert story.left("spot") == ["spot-1", "spot-2", "spot-3", "spot-4"]
    assert not story.steps("drain.put_back")


def test_a_move_waits_until_the_work_has_run_for_long_enough_to_pay():
    # The work is worth 0.228 an hour and the move saves 0.53, so it pays after 0.43 of 20 minutes.
    keys = {"node_consolidate": "true", "node_move_cost": "20m"}
    web = work("web", count=8, cpu=1900, memory=1900, at="1s")
    story = Story(spot(), ondemand(count=1, **keys), web, duration="10m")
    assert 516 <= when(story, "spot", 4) <= 540


def test_a_small_saving_moves_nothing():
    story = Story(group("other", 16000, 0.7), ondemand(count=1, **EAGER), WEB, duration="5m")
    assert orders(story) == {}


def test_it_falls_back_and_moves_back():
    parts = spot(cloud={"out_of_capacity": "true"}, **EAGER), ondemand(**EAGER), WEB
    back = event("cloud", "12m", pool="spot", out_of_capacity="false")
    story = Story(*parts, back, *at_rest("35m", spot=4, ondemand=0), duration="45m")
    assert orders(story)["ondemand"] == [1, 0]
    assert story.nodes("drain.began") == ["ondemand-1"]


def test_a_priority_moves_work_back_without_prices():
    parts = group("spot", 4000, node_priority=1), group("ondemand", 16000, count=1, **EAGER), WEB
    Story(*parts, *at_rest("5m", spot=4, ondemand=0), duration="6m")


def test_work_never_moves_to_a_lower_priority():
    story = Story(spot(), ondemand(count=1, node_priority=1, **EAGER), WEB, duration="5m")
    assert orders(story) == {}


def test_a_node_goes_when_its_work_fits_on_another_group():
    jobs = work("a", node_class="ondemand", cpu=9000), work("b", cpu=1000, memory=1000)
    story = Story(spot(count=1, **EAGER), ondemand(count=1), *jobs, duration="5m")
    assert orders(story) == {"spot": [0]}


def test_no_work_is_moved_to_a_group_that_is_above_its_max():
    leaving = work("leaving", count=4, cpu=3900, node_class="spot", lasts="70s")
    groups = spot(count=4, high=1, interval="1m"), ondemand(count=1, **EAGER)
    story = Story(*groups, leaving, work("web", count=4, cpu=1900, memory=1900), duration="4m")
    assert (story.left("spot"), story.left("ondemand")) == (["spot-1"], ["ondemand-1"])


def test_two_nodes_give_way_to_one_that_costs_less_than_both():
    small, large = group("small", 4000, 0.2, count=2, **EAGER), group("large", 6000, 0.25, **EAGER)
    web = work("web", count=2, cpu=2500, memory=2500)
    story = Story(small, large, web, *at_rest("12m", small=0, large=1), duration="30m")
    assert story.left("large") == ["large-1"]


def test_a_node_with_batch_work_is_not_consolidated():
    batch = work("job", type="batch", lasts="10m")
    story = Story(spot(), ondemand(count=1, **EAGER), WEB, batch)
    assert when(story, "spot", 4) >= 600


@pytest.mark.parametrize(
    "dear",
    [
        ondemand(count=1, low=1, **EAGER),
        ondemand(count=1, **EAGER).replace('check "size"', PAUSED),
        ondemand(count=1, cloud={"termination_suspended": "true"}, **EAGER),
        ondemand(
            count=1,
            **EAGER,
            **HEADROOM
            | {"node_headroom": 1, "node_headroom_cpu": 500, "node_headroom_memory": 500},
        ),
    ],
    ids=["min", "behavior", "cloud", "headroom"],
)
def test_nothing_is_bought_for_a_node_that_may_not_go(dear):
    assert orders(Story(spot(), dear, WEB, duration="3m")) == {}


def test_a_replacement_that_does_not_help_is_tried_ever_less_often(monkeypatch):
    def remove(original, layout, node, onto, **keys):
        return (
            "a need that shows late" if layout.work[node] else original(layout, node, onto, **keys)
        )

    wrap(monkeypatch, Layout, "remove", remove)
    story = Story(spot(), ondemand(count=1, **EAGER), WEB, duration="60m")
    grew = [e.time // 60 for e in story.steps("scale.done") if e.action.direction == "up"]
    assert grew == [0, 12, 34]


def test_nodes_are_not_kept_for_a_group_that_never_shrinks():
    veto = 'check "veto" {\nstrategy "fixed-value" { value = 1 }\n}\ncheck "size"'
    dear = ondemand(count=1, **EAGER).replace('check "size"', veto)
    story = Story(spot(), dear, WEB, duration="40m")
    assert orders(story) == {"spot": [4, 0]}


@pytest.mark.parametrize("low", [0, 3])
@pytest.mark.parametrize("zones", ["", 'zones = ["a", "b", "c"]'], ids=["plain", "zones"])
def test_nodes_of_an_old_template_are_replaced_one_by_one(low, zones):
    w = having(group("w", 4000, count=3, low=low, node_replace_outdated="true"), zones)
    parts = w, work("web", count=3, cpu=3000), event("cloud", "1m", template="v2")
    served = expect("1s", blocked=0, running="3..6")
    story = Story(*parts, served, *at_rest("40m", w=3), duration="45m")
    assert not {"w-1", "w-2", "w-3"} & set(story.left())
    assert not story.steps("drain.put_back")


def test_an_idle_node_at_min_is_replaced_for_its_age():
    w = group("w", 4000, low=1, node_max_age="20m")
    story = Story(w, expect("3m", running="1..2"), duration="35m")
    assert (orders(story), story.left()) == ({"w": [1, 2, 1]}, ["w-2"])
    assert 22 * 60 <= when(story, "w", 2) <= 23 * 60


def test_at_max_the_status_says_why_an_old_node_stays():
    w = group("w", 4000, count=1, high=1, node_max_age="1h")
    story = Story(w, work("web"), duration="2m", look=plan_of("w"))
    (node,) = story.seen.nodes
    assert node.reason == "it is older than 1h, but max leaves no room for another node"


def test_old_nodes_that_cannot_be_replaced_still_go_when_they_are_spare():
    w = group("w", 4000, count=3, high=3, node_max_age="1h", cloud={"out_of_capacity": "true"})
    Story(w, work("web"), expect("10m", running=1))


def test_an_old_node_waits_for_its_batch_work_and_is_not_put_back():
    w = group("w", 4000, count=1, node_replace_outdated="true")
    jobs = work("web"), work("job", type="batch", lasts="40m")
    story = Story(w, *jobs, event("cloud", "1m", template="v2"), duration="45m")
    assert (story.left(), story.steps("drain.put_back")) == (["w-2"], [])


def test_headroom_is_bought_kept_and_made_up_for():
    jobs = work("web", count=3, cpu=1500, memory=1500, at="10m", lasts="10m")
    steps = expect("3m", until="10m", running=2), expect("13m", until="20m", running=3)
    parts = group("w", 4000, **HEADROOM), jobs, expect(blocked=0), *steps
    assert orders(Story(*parts, duration="40m")) == {"w": [2, 3, 2]}


def test_no_work_is_moved_into_the_headroom():
    roomy = spot(count=2, **HEADROOM)
    web = work("web", node_class="ondemand", cpu=100, lasts="1m"), work("big", cpu=5000, lasts="1m")
    late = work("late", cpu=3000, memory=3000, at="2m")
    story = Story(roomy, ondemand(count=1, **EAGER), *web, late, duration="30m")
    assert orders(story) == {"ondemand": [0], "spot": [3]}


def test_headroom_that_no_node_could_hold_orders_nothing():
    keys = HEADROOM | {"node_headroom_cpu": 9000}
    story = Story(group("w", 4000, **keys), duration="2m", look=plan_of("w"))
    assert (orders(story), story.seen.group.reason[:19]) == ({}, "no headroom is kept")


def test_a_well_used_node_is_emptied_only_once_work_has_stopped_coming():
    jobs = work("a", cpu=3900, memory=3900), work("b", cpu=100, memory=100, node_class="ondemand")
    story = Story(spot(count=1, **EAGER), ondemand(count=1, low=1), *jobs, duration="65m")
    assert 3600 <= when(story, "spot", 0) <= 3630


@pytest.mark.parametrize(("keys", "bought"), [({}, "small"), (EAGER, "large")])
def test_groups_that_consolidate_buy_room_for_what_is_likely_to_follow(keys, bought):
    groups = group("small", 4000, 0.1, **keys), group("large", 8000, 0.19, **keys)
    jobs = (work(n, cpu=4000, memory=4000, at=at) for n, at in (("a", "0s"), ("b", "5m")))
    story = Story(*groups, *jobs, duration="6m")
    assert [e.policy.name for e in story.steps("scale.done")] == ["small", bought]


def test_headroom_is_not_ordered_again_when_new_nodes_are_too_small_for_it():
    keys = HEADROOM | {"node_cpu": 4096, "node_memory": 4096, "node_headroom_cpu": 4000}
    assert orders(Story(group("w", 3800, **keys), duration="12m")) == {"w": [3, 1]}


def test_old_nodes_are_replaced_though_the_headroom_is_in_pieces():
    keys = {"node_headroom": 2, "node_headroom_cpu": 1000, "node_headroom_memory": 1000}
    w = group("w", 4000, count=2, node_replace_outdated="true", **keys)
    sizes = enumerate([(2000, 200), (200, 2000), (700, 700)])
    jobs = (work(f"j{n}", cpu=c, memory=m, distinct_hosts=True, count=2) for n, (c, m) in sizes)
    story = Story(w, *jobs, event("cloud", "1m", template="v2"), duration="20m")
    assert not {"w-1", "w-2"} & set(story.left())


def test_the_backoff_holds_though_a_node_boots_between_two_ticks():
    w = group("w", 4000, count=1, node_replace_outdated="true", interval="5m")
    zone = block("constraint", attribute="attr.platform.aws.placement.availability-zone", value="a")
    parts = having(w, 'zones = ["a", "b"]'), having(work("db"), zone)
    story = Story(*parts, event("cloud", "1m", template="v2"), duration="80m")
    assert 1 < sum(e.action.direction == "up" for e in story.steps("scale.done")) <= 4


def test_orders_that_are_refused_do_not_put_off_moving_back():
    slow = {"interval": "2m"}
    parts = spot(cloud={"out_of_capacity": "true"}, **slow), ondemand(count=1, **EAGER, **slow), WEB
    back = event("cloud", "100m", pool="spot", out_of_capacity="false")
    assert Story(*parts, back, duration="145m").left("ondemand") == []


def test_cheap_nodes_are_not_emptied_onto_a_dear_one_that_could_go_itself():
    jobs = work("a", cpu=3000, memory=3000, count=2), work("b", cpu=3000, count=2, at="1m")
    parts = spot(cloud={"quota": 2}, **EAGER), ondemand(**EAGER)
    story = Story(*parts, *jobs, event("cloud", "4m", pool="spot", quota=99))
    assert story.nodes("drain.began") == ["ondemand-1"]


@pytest.mark.parametrize("prices", [(0.06, None), (None, 0.77)])
def test_a_priority_counts_though_one_group_has_no_price(prices):
    cheap = group("spot", 4000, prices[0], node_priority=1)
    story = Story(cheap, group("ondemand", 16000, prices[1], count=1, **EAGER), WEB, duration="1m")
    assert orders(story) == {"spot": [4]}


@pytest.mark.parametrize(
    ("cheap", "web", "reason"),
    [
        (spot(high=3), WEB, "spot would cost less, but its max leaves no room"),
        (group("spot", 4000), WEB, "it cannot be compared with spot, as one of them has no price"),
        (spot(), having(WEB, block("migrate", max_parallel=0)), "has max_parallel = 0"),
    ],
    ids=["max", "price", "migrate"],
)
def test_the_status_says_why_work_does_not_move(cheap, web, reason):
    story = Story(cheap, ondemand(count=1, **EAGER), web, duration="1m", look=plan_of("ondemand"))
    assert (orders(story), story.seen.nodes[0].reason.endswith(reason)) == ({}, True)


def test_idle_nodes_that_a_min_keeps_are_used_first():
    story = Story(spot(low=3), ondemand(count=1, **EAGER), WEB, duration="8m")
    assert (max(orders(story)["spot"]), story.left("ondemand")) == (4, [])


def test_old_nodes_with_batch_work_hold_up_no_other_group():
    w = group("w", 4000, count=3, node_replace_outdated="true")
    jobs = work("job", type="batch", lasts="10h", count=3, cpu=3900, node_class="w"), WEB
    parts = w, spot(), ondemand(count=1, node_consolidate="true", node_move_cost="5m")
    story = Story(*parts, *jobs, event("cloud", "1m", pool="w", template="v2"), duration="4m")
    assert orders(story)["spot"] == [4]
