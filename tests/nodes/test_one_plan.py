"""Several groups that could run the same work, under the agent that ships."""

import attrs
import pytest

from autoscaler.decide.pause import Pause
from autoscaler.nomad.pauses import as_items
from autoscaler.sim.nomad.fleet import Fleet
from autoscaler.sim.pool import LivePool
from autoscaler.sim.world import PAUSES
from tests.sim.pools import NODES_NEEDED, Story, event, expect, fault, policy, pool, work
from tests.sim.scenarios import block
from tests.sim.test_checkers import wrap

RENDER = {"type": "batch", "count": 8, "cpu": 1900, "memory": 1900, "at": "1m", "lasts": "60m"}


def group(name, size, price=None, *, cloud=None, high=20, low=0, count=0, **keys):
    keys = {"node_class": name, "node_cpu": size, "node_memory": size} | keys
    keys |= {} if price is None else {"node_price": price}
    text = policy(name, check=NODES_NEEDED, high=high, low=low, cooldown="5m", **keys)
    return text + pool(count, name=name, cpu=size, memory=size, **{"startup": "2m"} | (cloud or {}))


def spot(**keys):
    return group("spot", 4000, 0.06, **keys)


def ondemand(**keys):
    return group("ondemand", 16000, 0.77, **keys)


def having(text, more):
    """With more in its last block."""
    return f"{text.rstrip()[:-1]}\n{more}\n}}"


def paced(text, period):
    limit = f'limit {{\ncount = 1\nperiod = "{period}"\n}}'
    return text.replace('check "size"', f'behavior {{\nscale_up {{\n{limit}\n}}\n}}\ncheck "size"')


def orders(story):
    """Each group's counts in turn."""
    found = {}
    for each in story.steps("scale.done"):
        found.setdefault(each.policy.name, []).append(each.action.count)
    return found


def when(story, name, count):
    steps = story.steps("scale.done")
    return next(e.time for e in steps if (e.policy.name, e.action.count) == (name, count))


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_work_is_bought_once_from_the_cheapest(seed):
    parts = spot(), ondemand(), group("large", 32000, 2.1), work("render", **RENDER)
    assert orders(Story(*parts, seed=seed)) == {"spot": [4]}


def test_the_status_says_which_group_takes_the_work():
    def look(status):
        (listed,) = (each for each in status.board.listed() if each.name == "ondemand")
        return status.board.detail(listed).node_plan

    story = Story(spot(), ondemand(), work("render", **RENDER), duration="2m", look=look)
    (job,) = story.seen.jobs
    assert (job.blocked, job.nodes) == (8, 0)
    assert job.left_out.startswith("8 go to spot: ")


@pytest.mark.parametrize(("cpu", "warnings"), [(1000, 0), (9000, 0), (99_000, 2)])
def test_only_work_that_no_group_takes_is_warned_of(cpu, warnings):
    story = Story(spot(), ondemand(), work("job", cpu=cpu), duration="1m")
    assert len(story.said("blocked work is left out")) == warnings


def test_a_priority_beats_the_price():
    story = Story(spot(), ondemand(node_priority=1), work("render", **RENDER))
    assert orders(story) == {"ondemand": [1]}


def test_what_a_max_leaves_goes_to_the_next():
    story = Story(spot(high=2), group("other", 4000, 0.1), work("render", **RENDER))
    assert orders(story) == {"spot": [2], "other": [2]}


def test_nothing_is_bought_for_work_that_a_min_is_about_to_make_room_for():
    parts = spot(), ondemand(low=1), work("render", **RENDER | {"at": "0s"})
    assert orders(Story(*parts, duration="4m")) == {"ondemand": [1]}


@pytest.mark.parametrize("at", ["119s", "120s"])
def test_nor_for_work_that_comes_as_a_scheduled_min_begins(at):
    window = block("schedule", start="2 0 * * *", duration="1h", min=1)
    raised = ondemand(interval="1m").replace('check "size"', f'{window}\ncheck "size"')
    story = Story(spot(interval="1m"), raised, work("render", **RENDER | {"at": at}), duration="5m")
    assert orders(story) == {"ondemand": [1]}


def test_a_min_that_cannot_be_ordered_does_not_keep_the_work():
    parts = spot(), ondemand(low=1, cloud={"quota": 0}), work("render", **RENDER | {"at": "0s"})
    assert when(Story(*parts, duration="3m"), "spot", 4) <= 90


@pytest.fixture
def weighted(monkeypatch):
    """Each instance of the Spot group counts as four."""
    describe = LivePool.describe

    def in_units(self):
        found, weight = describe(self), 4 if self.spec.name == "spot" else 1
        instances = tuple(attrs.evolve(each, weight=weight) for each in found.instances)
        return attrs.evolve(found, size=found.size * weight, instances=instances)

    monkeypatch.setattr(LivePool, "describe", in_units)


@pytest.mark.usefixtures("weighted")
def test_a_count_of_nodes_is_not_taken_for_a_weighted_size():
    story = Story(spot(count=3), ondemand(), work("render", **RENDER | {"at": "0s"}), duration="1m")
    assert not story.steps("drain.began")
    assert orders(story) == {"ondemand": [1]}
    assert story.said("the group's instances have weights")


@pytest.mark.usefixtures("weighted")
def test_an_idle_group_with_weights_is_still_emptied():
    assert Story(spot(count=2), duration="1m").left("spot") == []


def test_groups_with_one_node_class_are_told_apart():
    both = {"node_class": "batch"}
    story = Story(spot(**both), ondemand(**both), work("render", **RENDER))
    assert orders(story) == {"spot": [4]}


@pytest.mark.parametrize(
    "upset",
    [
        event("reload", "65s", times=20, every="7s"),
        event("crash", "80s", down="1s"),
        event("crash", "150s", down="20s"),
    ],
)
def test_nothing_is_bought_twice_across_a_reload_or_a_crash(upset):
    story = Story(spot(), ondemand(), work("render", **RENDER), upset)
    assert orders(story) == {"spot": [4]}


def test_out_of_capacity_it_withdraws_and_falls_back_within_a_minute():
    story = Story(spot(cloud={"quota": 0}), ondemand(), work("render", **RENDER))
    assert orders(story) == {"spot": [4, 0], "ondemand": [1]}
    refused = when(story, "spot", 4)
    assert max(when(story, "spot", 0), when(story, "ondemand", 1)) - refused <= 60


def test_beside_machines_that_the_cloud_could_end_a_refused_order_stands():
    parts = spot(cloud={"quota": 1}, launch_timeout="3m"), group("other", 4000, 0.1)
    said = expect("1m", pool="spot", logged="an order is not withdrawn")
    story = Story(*parts, work("render", **RENDER), said, duration="10m")
    assert orders(story) == {"spot": [4], "other": [3]}
    assert when(story, "other", 3) - when(story, "spot", 4) <= 60


def test_beside_protected_machines_it_is_withdrawn_within_a_minute():
    cloud = {"quota": 1, "protects_instances": "true"}
    parts = spot(count=1, cloud=cloud), ondemand(), work("web", cpu=3500, memory=3500)
    story = Story(*parts, work("render", **RENDER), duration="4m")
    assert orders(story) == {"spot": [5, 1], "ondemand": [1]}
    assert when(story, "spot", 1) - when(story, "spot", 5) <= 60


@pytest.mark.parametrize("protects", ["true", "false"])
def test_capacity_that_returns_as_the_size_is_lowered_ends_no_busy_machine(monkeypatch, protects):
    def resize(original, live, size, asked):
        if size < live.size:
            live.change(attrs.evolve(live.cloud, quota=None))
        return original(live, size, asked)

    wrap(monkeypatch, LivePool, "resize", resize)
    cloud = {"quota": 2, "protects_instances": protects}
    parts = spot(count=2, cloud=cloud, launch_timeout="2m"), ondemand(), work("render", **RENDER)
    story = Story(*parts, work("web", count=2, cpu=3500, memory=3500), duration="10m")
    assert story.left("spot")[:2] == ["spot-1", "spot-2"]


def test_a_group_shrinks_beside_an_order_that_stands():
    web = work("web", count=3, cpu=3500, memory=3500, lasts="8m")
    parts = spot(count=2, cloud={"out_of_capacity": "true"}, launch_timeout="3m"), web
    Story(*parts, expect("18m", pool="spot", desired=0, running=0), duration="20m")


def test_while_all_are_out_of_capacity_all_keep_an_order_in():
    parts = spot(cloud={"quota": 0}), ondemand(cloud={"quota": 0}), work("render", **RENDER)
    story = Story(*parts, event("cloud", "20m", pool="ondemand", quota=9), duration="25m")
    assert orders(story) == {"spot": [4, 0, 4, 0], "ondemand": [1]}


def test_a_refused_resize_is_passed_over_at_once():
    refused = fault("error", status=403, on="scale", pool="spot", at="55s", lasts="10m")
    story = Story(spot(), ondemand(), work("render", **RENDER), refused, duration="4m")
    assert when(story, "ondemand", 1) <= 60 + 30


def test_a_group_that_orders_slowly_does_not_keep_all_the_work():
    parts = paced(spot(), "1m"), ondemand(), work("render", **RENDER | {"count": 40})
    story = Story(*parts, duration="4m")
    assert orders(story) == {"spot": [1, 2], "ondemand": [5]}


def test_an_order_stands_until_another_group_has_placed_its_own():
    parts = spot(cloud={"quota": 0}), paced(group("other", 4000, 0.2), "60m")
    story = Story(*parts, work("render", **RENDER), duration="12m")
    assert orders(story) == {"spot": [4, 3], "other": [1]}


def test_a_refusal_that_lasts_counts_as_one_failure():
    more = work("render", **RENDER | {"every": "4m"})
    parts = spot(count=1, low=1, cloud={"quota": 1}), ondemand(), more
    story = Story(*parts, event("cloud", "7m30s", pool="spot", quota=99), duration="14m")
    assert orders(story)["spot"] == [4, 8]


def test_a_group_does_not_give_up_on_work_that_another_was_given():
    zone = block("constraint", attribute="attr.platform.aws.placement.availability-zone", value="b")
    both = having(
        group("other", 4000, 0.2, count=2, low=2), 'zones = ["a", "b"]\nrebalances = false'
    )
    one = having(spot(cloud={"never_join": 99}, launch_timeout="7m"), 'zones = ["b"]')
    jobs = (
        having(work(n, cpu=3500, memory=3500, at=at), zone) for n, at in (("a", "0s"), ("b", "1m"))
    )
    story = Story(both, one, *jobs, duration="10m")
    assert when(story, "other", 3) - when(story, "spot", 1) <= 450


def test_nodes_that_die_young_pass_the_work_on():
    parts = spot(cloud={"dies_after": "30s"}), ondemand()
    story = Story(*parts, work("render", **RENDER | {"type": "service"}), duration="8m")
    assert orders(story) == {"spot": [4], "ondemand": [1]}


def test_nodes_that_never_get_ready_pass_the_work_on(monkeypatch):
    register = Fleet._register

    def unready(cluster, node):
        node.status = "initializing" if node.name.startswith("spot") else node.status
        register(cluster, node)

    monkeypatch.setattr(Fleet, "_register", unready)
    story = Story(spot(launch_timeout="5m"), ondemand(), work("render", **RENDER))
    assert 420 <= when(story, "ondemand", 1) - when(story, "spot", 4) <= 450


@pytest.mark.parametrize("down", [[], [fault("error", on="cloud", pool="spot", at="30s")]])
def test_an_empty_node_that_the_work_cannot_use_does_not_keep_it(down):
    def zoned(text, zone):
        return having(text, f'zones = ["{zone}"]\ncsi_plugins = ["ebs"]')

    db = work("db", cpu=1000, memory=1000, at="1m", csi_volume="v", csi_zone="b")
    story = Story(
        zoned(spot(count=1, low=1), "a"), zoned(ondemand(), "b"), db, *down, duration="4m"
    )
    assert when(story, "ondemand", 1) <= 60 + 90


def test_instances_that_were_written_off_do_not_hide_a_later_order():
    stuck = spot(
        count=1, cloud={"never_join": 4, "termination_suspended": True}, launch_timeout="5m"
    )
    jobs = work("web", cpu=3500, memory=3500), work("later", **RENDER | {"at": "25m"})
    story = Story(stuck, ondemand(), work("render", **RENDER), *jobs, duration="29m")
    assert orders(story) == {"spot": [5, 5], "ondemand": [1]}


def test_a_cloud_that_says_nothing_is_given_its_launch_timeout():
    parts = spot(cloud={"never_join": 99}, launch_timeout="5m"), ondemand()
    story = Story(*parts, work("render", **RENDER))
    assert 300 <= when(story, "ondemand", 1) - when(story, "spot", 4) <= 330


def test_it_is_tried_again_with_backoff_and_gets_new_work_once_it_delivers():
    more = work("render", **RENDER | {"every": "4m", "lasts": "200m"})
    back = event("cloud", "20m", pool="spot", quota=100)
    story = Story(spot(cloud={"quota": 0}, high=40), ondemand(), more, back, duration="55m")
    steps = story.steps("scale.done")
    grew = [(e.policy.name, e.time // 60) for e in steps if e.action.direction == "up"]
    tries = [minute for name, minute in grew if name == "spot"]
    assert tries[:4] == [1, 9, 21, 25]
    assert max(minute for name, minute in grew if name == "ondemand") < 21


def test_with_no_other_group_the_order_stands():
    story = Story(spot(cloud={"quota": 0}), work("render", **RENDER), duration="30m")
    assert orders(story) == {"spot": [4]}


@pytest.mark.parametrize("calls", ["cloud", "scale"])
@pytest.mark.parametrize("kind", ["hang", "error"])
def test_a_group_whose_cloud_is_down_holds_up_no_other(kind, calls):
    down = fault(kind, on=calls, pool="spot", at="30s", lasts="14m")
    story = Story(spot(), ondemand(), work("render", **RENDER), down)
    assert when(story, "ondemand", 1) <= 60 + 100


def test_nor_does_one_that_has_never_been_read():
    down = fault("error", on="cloud", pool="spot", at="0s")
    story = Story(spot(), ondemand(), work("render", **RENDER), down, duration="90s")
    assert when(story, "ondemand", 1) <= 60 + 5


def test_nor_is_such_a_group_given_the_nodes_of_another_with_its_class():
    both, down = {"node_class": "batch"}, fault("error", on="cloud", pool="ondemand", at="0s")
    web = work("web", count=2, cpu=1500, memory=1500, at="2s")
    gone = work("gone", count=2, cpu=2400, memory=2400, lasts="1m")
    story = Story(spot(count=2, **both), ondemand(**both), web, gone, down, duration="3m")
    assert len(story.left("spot")) == 1


def test_a_paused_group_and_a_dry_run_take_nothing_from_the_others():
    def meddle(time, world):
        if time == 5:
            world.nomad.variables.put(("default", f"{PAUSES}/file/spot"), as_items(Pause(), "spot"))

    free = group("free", 4000, 0, **{"dry-run": "true"})
    story = Story(spot(), free, ondemand(), work("render", **RENDER), meddle=meddle)
    assert (when(story, "ondemand", 1) <= 70, "spot" in orders(story)) == (True, False)
