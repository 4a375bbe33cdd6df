"""The decision log: what it holds, that it lasts, and that no fault of its file reaches scaling."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import trio

from autoscaler.config.agent import AgentConfig, DecisionLogSettings, HttpSettings
from autoscaler.decide.reasoning import Step
from autoscaler.events.decision_log import location, schema
from autoscaler.events.decision_log.entries import HOUR, Entry, Totals
from autoscaler.events.decision_log.reader import reading
from autoscaler.events.decision_log.writer import FileWriter
from autoscaler.tasks.threads import inline
from tests.support.wire import answer, cut
from tests.support.world import EPOCH, check, is_write, policy, to_prometheus

CPU = check("cpu", "target-value", {"target": 70})
DAY = 24 * HOUR
FORMAT_1 = Path(__file__).with_name("decision_log_1.sql")


def file_of(world):
    return world.directory / "state/decisions-127.0.0.1-8080.db"


async def history(world, query="policy=web"):
    return (await world.get(f"/v1/history?{query}")).json()


def outline(entries):
    return [(each["kind"], each["state"], each["count"]) for each in reversed(entries)]


async def scaled_twice(world, **options):
    world.metrics["cpu"] = 70
    job = world.nomad.register("web", policy(CPU), count=2)
    await world.start(**options)
    await trio.sleep(30)
    world.metrics["cpu"] = 140
    await trio.sleep(75)
    world.metrics["cpu"] = 70
    await trio.sleep(120)
    assert world.nomad.counts(job) == [4, 8]
    return job


async def test_what_was_done_and_why_outlasts_a_restart(world):
    job = await scaled_twice(world, durable=True)
    await world.stop()
    world.nomad.forget_events(job)
    await world.start(durable=True)
    await trio.sleep(10)
    found = await history(world)
    assert outline(found["entries"]) == [
        ("held", "steady", 2),
        ("scaled", None, 4),
        ("held", "cooldown", 4),
        ("scaled", None, 8),
        ("held", "cooldown", 8),
        ("held", "steady", 8),
        ("held", "steady", 8),
    ]
    assert [step["text"] for step in found["entries"][-2]["steps"]] == [
        "2 desired, 2 running; min is 1 and max is 20",
        '"cpu" reads 140, and by target-value [target 70] votes up to 4 (factor is 2.000000)',
        'check "cpu" is the only vote, so 4 is wanted',
        "it is over",
        "scale up from 2 to 4",
    ]
    of_the_agent = [
        each["reason"] for each in (await history(world, ""))["entries"] if not each["id"]
    ]
    assert [each.split(",")[0] for each in of_the_agent] == ["started", "stopped", "started"]
    assert file_of(world).stat().st_mode & 0o777 == 0o600

    later = await history(world, f"policy=web&since={EPOCH + 200}&until={EPOCH + 210}")
    assert later["entries"] == []
    assert outline(later["earlier"]) == [("scaled", None, 8), ("held", "steady", 8)]


async def test_with_no_file_nomads_events_still_say_what_was_read_and_aimed_at(world):
    await scaled_twice(world)
    line = world.logged("scaled up")[0]
    assert (line["check"], line["check_value"], line["check_target"]) == ("cpu", 140, "70")
    assert [e["agent"] for e in (await history(world))["entries"] if e["kind"] == "scaled"] == [
        "host-1"
    ] * 2
    await world.stop()
    await world.start()
    await trio.sleep(1)
    for query in ("policy=web", ""):
        found = await history(world, query)
        actions = [each for each in found["entries"] if each["kind"] == "scaled"]
        assert [(e["before"], e["count"], e["agent"]) for e in actions] == [(4, 8, ""), (2, 4, "")]
        assert actions[0]["steps"][0]["text"] == '"cpu" read 140, and its target was 70'
        assert "keeps no file" in found["gaps"][0]


async def test_the_report_adds_up_the_hours_and_puts_the_worst_first(world):
    world.metrics.update(two=2, nine=9, flaps=lambda: 3 + world.now() // 600 % 2)
    world.nomad.register("fine", policy("two"), count=2)
    world.nomad.register("short", policy("nine"), count=4, high=4)
    world.nomad.register("flaps", policy("flaps"), count=3)
    world.nomad.register("blocked", policy("two"), deploying=True)
    await world.start(durable=True)
    await trio.sleep(HOUR / 2)
    world.nomad.finish_deployment(world.nomad.register("blocked", policy("two"), deploying=True))
    await trio.sleep(1.5 * HOUR - 1)
    rows = (await world.get("/v1/report")).json()["policies"]
    assert [each["name"].split("/")[1] for each in rows] == ["short", "flaps", "blocked", "fine"]
    short, flaps, blocked, fine = rows
    near = lambda value: pytest.approx(value, rel=0.02)  # noqa: E731
    assert (short["short_seconds"], short["instance_hours"]) == (near(2 * HOUR), near(8))
    assert (flaps["instance_hours"], flaps["fixed_instance_hours"]) == (near(7), near(8))
    assert (flaps["actions"], flaps["reversals"], flaps["low"], flaps["peak"]) == (11, 10, 3, 4)
    assert (blocked["blocked_seconds"], fine["blocked_seconds"]) == (near(HOUR / 2), 0)
    hours = (await history(world, "policy=flaps"))["hours"]
    assert [each["time"] - EPOCH for each in hours] == [0, HOUR]


async def test_the_time_in_which_no_agent_ran_is_not_counted(world):
    world.metrics["two"] = 2
    world.nomad.register("web", policy("two"), count=2)
    for _ in range(2):
        await world.start(durable=True)
        await trio.sleep(600)
        (row,) = (await world.get("/v1/report")).json()["policies"]
        await world.stop()
        await trio.sleep(3000)
    assert row["seconds"] == 1180


async def test_an_outage_does_not_read_as_a_quiet_night(world):
    await scaled_twice(world, durable=True)
    await trio.sleep_until(HOUR + 1800)
    await world.stop()
    await trio.sleep_until(5 * HOUR)
    await world.start(durable=True)
    await trio.sleep(HOUR)

    async def gaps(route, since, until):
        query = f"since={EPOCH + since * HOUR}&until={EPOCH + until * HOUR}"
        return [
            each.partition(" are in")[0]
            for each in (await world.get(f"{route}?{query}")).json()["gaps"]
        ]

    for route in ("/v1/history", "/v1/report"):
        assert await gaps(route, 0, 0.5) == await gaps(route, 5.1, 6) == []
        assert await gaps(route, 0, 6) == [
            "3h30m between 2027-01-15 09:00 UTC and 2027-01-15 13:00 UTC"
        ]
        assert await gaps(route, 3.2, 3.3) == [
            "1h between 2027-01-15 11:00 UTC and 2027-01-15 12:00 UTC"
        ]


async def test_no_instance_hours_are_made_up_while_the_count_is_unknown(world):
    world.metrics["ten"] = 10
    hour = [{"start": "0 8 * * *", "duration": "1h"}]
    world.nomad.register("web", policy("ten", schedule=hour), count=10)
    await world.start(durable=True)
    await trio.sleep(3 * HOUR)
    (row,) = (await world.get("/v1/report")).json()["policies"]
    assert row["instance_hours"] == 10


async def test_a_write_whose_answer_was_lost_is_recorded_once_it_is_read_back(world):
    world.metrics["load"] = 3
    world.nomad.register("web", policy("load"))
    world.wire.inject(cut, is_write)
    await world.start(durable=True)
    await trio.sleep(200)
    moves = [
        each
        for each in outline((await history(world))["entries"])
        if each[0] in ("failed", "scaled")
    ]
    assert moves == [("failed", "unknown", 3), ("scaled", None, 3)]
    assert (await world.get("/v1/report")).json()["policies"][0]["actions"] == 1


async def test_a_state_that_flaps_is_recorded_once_a_minute_and_ends_true(world):
    world.metrics["load"] = lambda: 9 if world.now() // 10 % 2 or world.now() > EPOCH + 600 else 1
    world.nomad.register("web", policy("load"), high=1)
    await world.start(durable=True)
    await trio.sleep(700)
    held = [each for each in (await history(world))["entries"] if each["kind"] == "held"]
    assert (len(held) <= 12, held[0]["state"]) == (True, "bounds")


async def test_it_holds_conditions_and_no_secret(world):
    secret = "s3cret-0123456789abcdef"
    world.nomad.register("web", policy("load"))
    world.wire.inject(answer(500, f"bad token {secret}"), to_prometheus)
    await world.start(f'nomad {{ token = "{secret}" }}', durable=True)
    await trio.sleep(100)
    await world.stop()
    with reading(file_of(world)) as file:
        entries = file.entries(None, 0, 2 * EPOCH, 100)
    assert {"condition", "held", "alert"} <= {
        e.kind for e in entries if e.name == "default/web/app"
    }
    assert ("bad token" in repr(entries), secret in repr(entries)) == (True, False)


def damage(path):
    path.write_bytes(b"no database " * 1000)
    return lambda: None


def lock(path):
    db = sqlite3.connect(path, isolation_level=None)
    db.execute("BEGIN EXCLUSIVE")
    return db.close


def share(path):
    (other := FileWriter(path, DecisionLogSettings())).write([], [], EPOCH)
    return other.close


def date_ahead(path):
    share(path)()
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    return path.unlink


def put_a_directory_there(path):
    path.mkdir()
    return path.rmdir


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (damage, "moved to decisions-127.0.0.1-8080.db.damaged"),
        pytest.param(lock, "locked", marks=pytest.mark.slow),
        (share, "another agent writes to it"),
        (date_ahead, "it has format 2"),
        (put_a_directory_there, "unable to open"),
    ],
)
async def test_a_bad_file_costs_one_warning_and_loses_nothing_once_mended(world, spoil, cause):
    file_of(world).parent.mkdir()
    mend = spoil(file_of(world))
    world.metrics["load"] = 3
    job = world.nomad.register("web", policy("load"))
    await world.start(durable=True)
    await trio.sleep(15 if spoil is lock else 1500)
    assert (world.nomad.counts(job), world.nomad.writes[0][0] < 10) == ([3], True)
    (warning,) = world.complaints()
    assert cause in warning["error"]
    assert ("scaled", None, 3) in outline((await history(world, "scope=local"))["entries"])
    mend()
    await trio.sleep(11)
    with reading(file_of(world)) as file:
        assert [e.count for e in file.entries(None, 0, 2 * EPOCH, 100) if e.kind == "scaled"] == [3]
    assert len(world.complaints()) == 1


async def test_a_full_disk_costs_one_warning(world):
    world.metrics["load"] = lambda: 3 + world.now() // 20 % 2
    jobs = [world.nomad.register(f"web{n}", policy("load", cooldown="1s")) for n in range(5)]
    writer = (await world.start(durable=True), await trio.sleep(1))[0].state.keeper.writer
    open_it = FileWriter._open

    class Full(FileWriter):
        __slots__ = ()

        def _open(self):
            # SQLite's own way to run out of space, with the error that a full disk gives.
            (db := open_it(self)).execute("PRAGMA max_page_count = 1")
            return db

    writer.__class__ = Full
    await trio.sleep(1500)
    (warning,) = world.complaints()
    assert "disk is full" in warning["error"]
    assert "decision log" in (await world.get("/v1/policies")).json()["agent"]["problems"][0]
    writer.__class__ = FileWriter
    await trio.sleep(20)
    (row, *_) = (await world.get("/v1/report")).json()["policies"]
    assert row["actions"] == len(world.nomad.counts(jobs[0])) > 70


async def test_a_disk_that_hangs_holds_up_neither_scaling_nor_a_stop(world):
    async def run_blocking(function):
        if world.agent.state.keeper:
            await trio.sleep_forever()
        return await inline(function)

    await scaled_twice(world, durable=True, run_blocking=run_blocking)
    assert ["does not answer" in each["error"] for each in world.complaints()] == [True]
    with trio.fail_after(10):
        assert ("scaled", None, 8) in outline((await history(world))["entries"])
    with trio.fail_after(1):
        await world.stop()


async def test_a_file_that_is_deleted_is_begun_again(world):
    await world.start(durable=True)
    await trio.sleep(5)
    for each in file_of(world).parent.iterdir():
        each.unlink()
    await world.agent.reload()
    assert [each["reason"] for each in (await history(world, ""))["entries"]] == ["reloaded"]


def entry(time, kind, name="web"):
    return Entry(time=time, id=name, name=name, kind=kind, reason=f"{time:<300}")


def test_the_old_go_by_age_and_under_pressure_holds_go_before_actions(tmp_path):
    path, settings = tmp_path / "log.db", DecisionLogSettings(retention=10 * DAY, max_size_mb=1)
    with closing(FileWriter(path, settings)) as writer:
        writer.write([entry(EPOCH, "scaled", "gone")], [], EPOCH)
        for hour in range(20 * 24):
            now = EPOCH + hour * HOUR
            noise = [entry(now + each, "held", "noisy") for each in range(60)]
            totals = Totals(id="web", name="web", time=now, seconds=HOUR)
            writer.write([entry(now, "scaled"), *noise], [totals], now)
    assert path.stat().st_size <= 2**20
    with reading(path) as file:
        assert {each.name for each in file.policies()} == {"web", "noisy"}
        assert len(file.entries(["web"], 0, now, 5000)) == 10 * 24 + 1
        assert len(file.entries(["noisy"], now - DAY, now + HOUR, 5000)) == 25 * 60
        assert file.totals(0, 2 * now)[0].seconds == (10 * 24 + 2) * HOUR


def test_a_lower_limit_shrinks_the_file_and_keeps_the_newest(tmp_path):
    with closing(FileWriter(path := tmp_path / "log.db", DecisionLogSettings())) as writer:
        writer.write([entry(EPOCH + each, "scaled") for each in range(20_000)], [], EPOCH)
    with closing(FileWriter(path, DecisionLogSettings(max_size_mb=1))) as writer:
        writer.write([entry(2 * EPOCH, "scaled", "lone \ud800")], [], EPOCH)
    assert 2**19 < path.stat().st_size <= 2**20
    with reading(path) as file:
        assert [each.time for each in file.entries(None, 0, 3 * EPOCH, 2)] == [
            2 * EPOCH,
            EPOCH + 19_999,
        ]


def test_another_programs_database_is_left_alone(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "theirs.db")) as db:
        db.execute("CREATE TABLE accounts (id)")
    before = path.read_bytes()
    writer = FileWriter(path, DecisionLogSettings())
    with closing(writer), pytest.raises(schema.Unusable, match="other program"):
        writer.write([], [], EPOCH)
    assert path.read_bytes() == before


def test_a_file_of_format_1_opens_whole_and_takes_more(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "log.db")) as db:
        db.executescript(FORMAT_1.read_text())
    with closing(FileWriter(path, DecisionLogSettings())) as writer:
        writer.write([entry(EPOCH + 9, "held")], [], EPOCH)
    with reading(path) as file:
        _, stored = file.entries(["web"], 0, 2 * EPOCH, 10)
        (totals,) = file.totals(0, 2 * EPOCH)
    assert (stored.kind, stored.before, stored.count, stored.agent) == ("scaled", 2, 4, "host-1")
    assert stored.steps == (
        Step("check", '"cpu" reads 140, and by target-value [target 70] votes up to 4'),
        Step("pin", "the count is pinned to 4"),
    )
    assert (totals.seconds, totals.instance_seconds, totals.peak, totals.missed) == (60, 180, 4, 1)


@pytest.mark.parametrize(
    ("env", "path"),
    [
        ({"HOME": "/home/ops"}, "/home/ops/.local/state/autoscaler/decisions-__1-9000.db"),
        ({"XDG_STATE_HOME": "/state"}, "/state/autoscaler/decisions-__1-9000.db"),
        ({"STATE_DIRECTORY": "/var/lib/a:/var/lib/b"}, "/var/lib/a/decisions-__1-9000.db"),
        (
            {
                "STATE_DIRECTORY": "/var/lib/nomad",
                "NOMAD_ALLOC_DIR": "/alloc",
                "NOMAD_TASK_NAME": "a",
            },
            "/alloc/data/autoscaler/decisions-a.db",
        ),
    ],
)
def test_where_it_is_by_default(env, path):
    config = AgentConfig(http=HttpSettings(bind_address="::1", bind_port=9000))
    assert location.file_in(location.state_directory(env), config, env) == Path(path)
