"""`status` names each way in which a policy can be held, in its table and in depth."""

import cattrs
import pytest
import trio

from autoscaler.api.status import terminal_text
from autoscaler.api.status.views import One, Page
from tests.sim.pools import Story, pool, work
from tests.sim.pools import policy as pool_policy
from tests.support.wire import answer, hang
from tests.support.world import check, file_policy, is_write, policy, query_of, status_of

NIGHT = {"schedule": [{"start": "0 3 * * *", "duration": "1h"}]}


async def printed(world):
    """The policy's row of the table, and its page, as the command prints them."""
    page = cattrs.structure((await world.get("/v1/policies")).json(), Page)
    one = cattrs.structure((await world.get(f"/v1/policies/{page.policies[0].id}")).json(), One)
    row = list(terminal_text.table(page.agent, page.policies, None))[-1]
    return row, "\n".join(terminal_text.in_depth(one.agent, one.policy, None)), one.policy


def cooldown(world):
    world.nomad.scale(world.nomad.register("web", policy("up", cooldown="10m")), 3)


def veto(world):
    world.nomad.register("web", policy("down", "same"), count=3)


def schedule(world):
    world.nomad.register("web", policy("up", **NIGHT))


def schedule_of_every_check(world):
    world.nomad.register("web", policy(check("up", **NIGHT)))


def deployment(world):
    world.nomad.register("web", policy("up"), deploying=True)


def failed_check(world):
    world.nomad.register("web", policy("down", "broken"), count=3)
    world.wire.inject(answer(500, "out of memory"), query_of("broken"))


def at_max(world):
    world.nomad.register("web", policy("up"), count=4, high=4)


def at_min(world):
    world.nomad.register("web", policy("down"), count=2, low=2)


def pause(world):
    world.nomad.register("web", policy("up"))
    world.pause("nomad/default/web/app", by="ops", reason="a migration")


def pause_of_one_way(world):
    world.nomad.register("web", policy("down"), count=3)
    world.pause("nomad/default/web/app", only="scale-in")


def standby(world):
    world.nomad.register("web", policy("up"))
    lock = world.nomad.variables.put(("default", "nomad-autoscaler/lock"), {})
    assert lock.status_code == 200
    world.nomad.variables.stored["default", "nomad-autoscaler/lock"].lock = "another agent's"
    return "high_availability { enabled = true }"


def stopped(world):
    world.nomad.stop(world.nomad.register("web"))
    world.policy_file("web", file_policy("web", "up"))


def converging(world):
    by_ratio = check("same", "target-value", {"target": 1})
    world.nomad.register("web", policy(by_ratio), count=9, running=2)


def nothing_runs(world):
    world.nomad.register("web", policy("same"), count=3, running=0)


def pauses_unread(world):
    world.nomad.register("web", policy("up"))
    world.wire.inject(answer(500), lambda request: request.path.startswith("/v1/var"))


def no_status(world):
    world.wire.inject(hang, status_of(world.nomad.register("web", policy("up"))))


def missing_job(world):
    world.policy_file("web", file_policy("gone"))


def refused_write(world):
    world.nomad.register("web", policy("up"))
    world.wire.inject(answer(403, "Permission denied"), is_write)


def no_workers(world):
    world.nomad.register("web", policy("up"))
    return "policy_eval { workers = { horizontal = 0 } }"


def invalid(world):
    world.nomad.register("web", policy(check("up", "target-value")))


def broken_file(world):
    world.policy_file("web", "scaling {{")


def disabled_job(world):
    world.nomad.register("web", policy("up"), enabled=False)


def disabled_file(world):
    world.policy_file("web", file_policy("web").replace("enabled = true", ""))


def only_limits(world):
    world.nomad.register("web", {})


def stabilizing(world):
    world.nomad.register("web", policy("down", behavior=[{}]), count=3)


def one_way(world):
    world.nomad.register("web", policy("up", behavior=[{"scale_up": [{"disabled": True}]}]))


def idle(world):
    zero = [{"activation_threshold": 2}]
    world.nomad.register("web", policy("down", scale_to_zero=zero), count=0, low=0)


def steady(world):
    world.nomad.register("web", policy("same"), count=3)


@pytest.mark.parametrize(
    ("arrange", "state", "severity", "why"),
    [
        (cooldown, "cooldown", "ok", "6 is wanted, but the cooldown has 10m left"),
        (veto, "veto", "ok", 'check "down" wants 1, but check "same" votes none and shares no gr'),
        (schedule, "schedule", "off", "the policy is outside its schedule"),
        (schedule_of_every_check, "schedule", "off", "every check is outside its schedule"),
        (deployment, "blocked", "warning", "of version 0, which a release began, is in progress"),
        (failed_check, "failed-check", "error", 'wants 1, but check "broken" failed'),
        (at_max, "bounds", "warning", 'check "up" wants 6, but max is 4'),
        (at_min, "bounds", "ok", 'check "down" wants 1, but min is 2'),
        (pause, "paused", "warning", "6 is wanted, but scaling is paused by ops (a migration)"),
        (pause_of_one_way, "paused", "warning", "1 is wanted, but scale-in is paused"),
        (stabilizing, "stabilizing", "ok", "1 is wanted, but its 5m window has had only"),
        (one_way, "one-way", "ok", "6 is wanted, but scale_up is disabled"),
        (idle, "idle", "ok", "1 is wanted, but no check is above its activation threshold"),
        (standby, "standby", "off", "the lock is held by"),
        (stopped, "stopped", "off", "the target is stopped"),
        (converging, "converging", "ok", "9 are already desired while 2 run"),
        (nothing_runs, "converging", "ok", "3 are desired while 0 run"),
        (pauses_unread, "blocked", "warning", "has yet to read its pauses"),
        (no_status, "no-status", "error", "timed out after 7.5s"),
        (missing_job, "no-status", "error", "of job 'gone' in 'default' does not exist"),
        (refused_write, "scale-failed", "error", "Permission denied"),
        (no_workers, "blocked", "warning", "policy_eval.workers has horizontal = 0"),
        (invalid, "invalid", "error", "target is required"),
        (broken_file, "invalid", "error", "unexpected"),
        (disabled_job, "disabled", "off", "enabled = false"),
        (disabled_file, "disabled", "warning", "enabled defaults to false"),
        (only_limits, "disabled", "off", "has no policy"),
        (steady, "steady", "ok", "wants no change"),
    ],
)
async def test_status_names_what_holds_a_policy(world, arrange, state, severity, why):
    world.metrics.update(up=6, down=1, same=3)
    await world.start(arrange(world) or "")
    await trio.sleep(40)
    row, page, detail = await printed(world)

    assert (detail.state, detail.severity) == (state, severity)
    assert f"  {state}  " in row
    assert why in row
    assert f"{state}: " in page
    assert why in page
    assert world.nomad.writes == []


async def test_a_count_that_stays_unmet_becomes_a_warning(world):
    world.metrics["same"] = 3
    job = world.nomad.register("web", policy("same"), count=3)
    await world.start()
    seen = []
    for running, seconds in ((3, 400), (0, 280), (1, 40), (3, 20), (2, 20)):
        world.nomad.set_room(job, running)
        await trio.sleep(seconds)
        shown = await world.shown("web")
        seen.append((shown["state"], shown["severity"], shown["note"]))
    long = "3 are desired while 1 run, and the two have differed for over 5m"
    steady, converging = ("steady", "ok", None), ("converging", "ok", None)
    assert seen == [steady, converging, ("converging", "warning", long), steady, converging]


async def test_what_is_wanted_is_unknown_while_a_failed_check_holds_it(world):
    world.metrics["down"] = 1
    failed_check(world)
    await world.start()
    await trio.sleep(20)
    shown = await world.shown("web")
    assert (shown["state"], shown["desired"], shown["wanted"]) == ("failed-check", 3, None)


async def test_the_note_names_the_check_that_has_no_data(world):
    world.nomad.register("web", policy("queue"))
    await world.start()
    await trio.sleep(900)
    shown = await world.shown("web")
    assert shown["note"].startswith('check "queue" has no data: ')
    assert shown["troubles"][0]["message"] == 'check "queue" has no data'


async def test_no_action_comes_before_the_first_sample(world):
    world.metrics["load"] = 3
    jobs = [world.nomad.register(f"job-{number}-", policy("load")) for number in range(20)]
    await world.start()
    await trio.sleep(30)
    for job in jobs:
        shown = await world.shown(job.id)
        assert 0 <= shown["history"][-1]["time"] - shown["samples"]["times"][0] < 1


def shrinking(*parts, **keys):
    story = Story(
        pool_policy(**keys),
        pool(3, {"0s": 2, "2m": 1}),
        *parts,
        duration="4m",
        look=lambda status: [status.board.detail(each) for each in status.board.listed()],
    )
    (detail,) = story.seen
    return detail, "\n".join(terminal_text.explanation(detail, None))


def test_status_names_the_batch_work_that_a_drain_waits_for():
    detail, page = shrinking(work("long", type="batch", count=3, memory=3000, node_class="w"))

    assert (detail.state, detail.severity) == ("blocked", "ok")
    assert "1 is wanted, but the next node has to wait for the drains that are under way" in page
    why = "it was among the least busy that could go, though it had batch work"
    assert f'draining  w-3 on w-3: {why}; batch job "long" is still running' in page


def test_status_names_an_unsettled_pool_and_its_drains():
    slow = work("slow", count=3, memory=3000, shutdown="10m", node_class="w")
    detail, page = shrinking(slow, node_drain_check_fit=False)

    assert detail.state == "unsettled"
    assert "1 is wanted, but the target has not settled: node w-" in page
    (drain,) = detail.drains
    assert (drain.stage, drain.deadline > detail.evaluated_at) == ("draining", True)
    assert f"draining  {drain.node} on {drain.instance}" in page


async def test_each_step_from_the_metrics_to_the_count_is_told(world):
    world.metrics.update(cpu=140, memory=20, queue=[])
    by_ratio = check("cpu", "target-value", {"target": 70, "api_key": "hunter2"})
    checks = (by_ratio, check("memory", group="g"), "queue", check("night", **NIGHT))
    world.nomad.register("web", policy(*checks, evaluation_interval="1m"), count=4, high=7)
    world.metrics["memory"] = 2
    await world.start()
    while not world.nomad.writes:  # noqa: ASYNC110
        await trio.sleep(1)
    shown = await world.shown("web")

    assert [(step["stage"], step["text"]) for step in shown["steps"]] == [
        ("status", "4 desired, 4 running; min is 1 and max is 7"),
        (
            "check",
            '"cpu" reads 140, and by target-value [target 70] votes up to 8 '
            "(factor is 2.000000), which max makes 7",
        ),
        (
            "check",
            '"memory" in group "g" reads 2, and by pass-through votes down to 2 (metric is 2)',
        ),
        ("check", '"queue" has no data, so it votes none'),
        ("votes", 'check "cpu" asks for the most, so 7 is wanted'),
        ("cooldown", "it is over"),
        ("result", "scale up from 4 to 7"),
    ]
    votes = [(each["name"], each["value"], each["vote"], each["count"]) for each in shown["checks"]]
    assert votes == [
        ("cpu", 140, "up", 7),
        ("memory", 2, "down", 2),
        ("queue", None, "none", 4),
        ("night", None, "skipped", None),
    ]
    assert (shown["state"], shown["desired"], 59 <= shown["cooldown_left"] <= 60) == (
        "scaling",
        7,
        True,
    )


@pytest.mark.parametrize("edit", ["scaling {{", file_policy("web", high=0)])
async def test_a_broken_edit_shows_beside_the_last_good_version(world, edit):
    world.metrics["load"] = 1
    world.nomad.register("web")
    world.policy_file("web", file_policy("web"))
    await world.start()
    world.policy_file("web", edit)
    await world.agent.reload()
    await trio.sleep(10)
    row, page, detail = await printed(world)

    assert (detail.state, detail.severity, detail.max) == ("steady", "error", 20)
    assert "its last good version runs; " in row
    assert "web.hcl:" in detail.errors[0]
    assert detail.errors[0] in page


@pytest.mark.slow
async def test_the_history_has_actions_others_changes_and_holds_and_stays_bounded(world):
    world.metrics["load"] = 3
    job = world.nomad.register("web", policy("load"))
    await world.start()
    await trio.sleep(30)
    world.nomad.scale(job, 8)
    await trio.sleep(90)
    moves = [
        (e["kind"], e["state"], e["before"], e["count"])
        for e in (await world.shown("web"))["history"]
    ]
    assert moves == [
        ("scaled", None, 8, 3),
        ("held", "cooldown", None, None),
        ("observed", None, 3, 8),
        ("scaled", None, 1, 3),
    ]

    world.metrics["load"] = lambda: 2 + int(trio.current_time()) // 70 % 2
    await trio.sleep(30_000)
    shown = await world.shown("web")
    assert 180 < len(shown["history"]) <= 270
    assert 2160 <= len(shown["samples"]["times"]) <= 2376
    assert (
        set(shown["samples"]["metrics"][0]["values"]) == set(shown["samples"]["desired"]) == {2, 3}
    )


async def test_an_edit_keeps_the_samples_of_the_checks_that_stay(world):
    world.metrics.update(a=1, b=0.1, c=1e300)
    world.nomad.register("web", policy("a", "b"))
    await world.start()
    await trio.sleep(20)
    world.nomad.register("web", policy("c", "b"), high=1)
    await trio.sleep(10)
    samples = (await world.shown("web"))["samples"]
    assert samples["desired"] == [1, 1, 1]
    assert samples["metrics"] == [
        {"check": "c", "values": [None] * 3},
        {"check": "b", "values": [0.1] * 3},
    ]


async def test_status_names_the_limit_that_an_earlier_step_has_used_up(world):
    world.metrics["load"] = 6
    slowly = [{"scale_up": [{"limit": [{"count": 1, "period": "10m"}]}]}]
    job = world.nomad.register("web", policy("load", behavior=slowly))
    await world.start()
    await trio.sleep(60)
    row, _, shown = await printed(world)
    assert (job.desired, shown.state) == (2, "rate-limited")
    assert "6 is wanted, but scale_up allows 1 in 10m" in row


async def test_status_names_a_panic(world):
    world.metrics["load"] = 5
    world.nomad.register("web", policy("load", behavior=[{"panic": [{}]}]))
    await world.start()
    await trio.sleep(15)
    world.metrics["load"] = 2
    await trio.sleep(20)
    row, _, shown = await printed(world)
    assert (shown.state, "2 is wanted, but it panics for" in row) == ("panic", True)
