"""`rightsize` against stand-ins. tests/e2e/test_rightsize.py has its queries on real Prometheus."""

import json
import re
import time

import pytest

from autoscaler.cli import main
from autoscaler.config.hcl.writing import quoted
from tests.support.fake_job_reads import FakeJobReads, a_task, kill, live
from tests.support.fake_server import FakeServer

DAY, SECRET = 86_400, "hunter2-hunter2"


class Prometheus(FakeServer):
    """`use` has each job's MHz and MB, for its task "server", as numbers or functions of age."""

    def __init__(self):
        super().__init__()
        self.use, self.reserved, self.with_cache, self.more = {}, {}, set(), {}
        self.refuses = lambda text, seconds: False

    def answer(self, request):
        form, text = request.form, request.form["query"]
        start, end = (int(float(form.get(each) or form["time"])) for each in ("start", "end"))
        if self.refuses(text, end - start):
            return 422, {"status": "error", "error": f"too many samples for {SECRET}"}
        asked = re.search(r'(\w+)=~(".*?")[,}]', text)
        known = self.reserved if "allocated" in text else self.use
        result, times = [], range(start, end + 1, int(form.get("step", 1)))
        for job, both in known.items() if asked and asked[1] != "job" else ():
            is_wanted = re.fullmatch(json.loads(asked[2]), job)
            if is_wanted and ("unless" not in text or job in self.with_cache):
                value = both["memory" in text]
                pairs = [[t, str(value(end - t) if callable(value) else value)] for t in times]
                labels = {"namespace": "default", "task_group": "app", "task": "server"}
                result.append({"metric": labels | {asked[1]: job}, "values": pairs})
        return 200, {"status": "success", "data": {"result": result}, **self.more}


class Setup:
    def __init__(self, capsys):
        self.nomad, self.prometheus, self._capsys = FakeJobReads(), Prometheus(), capsys

    def add(self, job, *tasks, uses=(100, 100), **more):
        self.prometheus.use[job] = uses
        return self.nomad.add(job, *tasks, **more)

    def run(self, *flags, history=True):
        given = [f"-nomad-address={self.nomad_address}", "-for=2d", *flags]
        given += [f"-prometheus={self.prometheus_address}"] * history
        return main.run("autoscaler", ["rightsize", *given], None), *self._capsys.readouterr()

    def found(self, *flags, code=0, **options):
        """The findings, with the tasks by job and in their order."""
        exit_code, out, err = self.run("-json", *flags, **options)
        assert (exit_code, err) == (code, "")
        found = json.loads(out)
        return found | {"tasks": {each["job"]: each for each in found["tasks"]}}


@pytest.fixture
def setup(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = Setup(capsys)
    with made.nomad.on_loopback() as made.nomad_address, made.prometheus.on_loopback() as address:
        made.prometheus_address = address.replace("//", f"//me:{SECRET}@")
        yield made


def shrinks(task):
    return [each for each in ("cpu", "memory") if task[each]["advice"] < task[each]["reserved"]]


def test_tasks_at_risk_come_first_and_then_the_largest_savings(setup):
    setup.add("right", uses=(900, 880))
    setup.add("small")
    setup.add("many", running=3)
    setup.add("stopped", Stop=True)
    kill(setup.add("killed", uses=(900, 500))[0], time.time() - 600)
    found = setup.found()
    assert list(found["tasks"]) == ["killed", "many", "small", "right"]
    killed, many, *_ = found["tasks"].values()
    assert (killed["at_risk"], killed["kills"]) == (True, 1)
    assert 100 < many["memory"]["advice"] < 200
    assert many["memory"]["saving"] == 3 * (1000 - many["memory"]["advice"])
    freed, added = many["memory"]["saving"] / 3 * 4, killed["memory"]["advice"] - 1000
    assert found["totals"]["memory"] == {"reserved": 6000, "freed": freed, "added": added}
    assert {each.method for each in setup.nomad.requests} == {"GET"}
    out = setup.run("-limit=1")[1]
    assert re.search(r"killed/app/server +memory +1,000 MB +500 +500 +1,\d+ MB", out)
    for text in ("! at risk, 1 kill", "... and 3 more", "killed for want of memory", "3 of 4"):
        assert text in out


def test_many_jobs_take_few_requests(setup):
    for number in range(101):
        setup.add(f"job-{number}")
        setup.prometheus.reserved[f"job-{number}"] = 1000, 1000
    tasks = setup.found("-for=2h", "-das-evaluate-after=1h")["tasks"]
    assert sum(bool(shrinks(each)) for each in tasks.values()) == 101
    assert len(setup.prometheus.requests) == 1 + 2 * 5


def test_a_glance_says_so_shrinks_nothing_and_still_warns(setup):
    for job, stats in {
        "idle": live(5, RSS=10),
        "busy": live(5000, RSS=10),
        "full": live(5, RSS=990),
        "cached": live(5, Usage=990),
        "unmeasured": live(0, RSS=0),
    }.items():
        setup.nomad.stats[setup.add(job)[0]["ID"]] = stats
    setup.add("cut-off")
    found = setup.found("-das-evaluate-after=1s", history=False, code=1)
    tasks = found["tasks"]
    assert (found["basis"], tasks["idle"]["memory"]["peak"]) == ("glance", 10)
    assert (found["totals"]["to_change"], found["totals"]["at_risk"]) == (1, 1)
    assert list(tasks)[:2] == ["full", "idle"]
    assert tasks["unmeasured"]["cpu"]["peak"] is None
    assert "1 of 6 allocations" in found["gaps"][0]
    out = setup.run(history=False)[1]
    assert "only a glance" in out
    assert "publish_allocation_metrics" in out


def test_a_prometheus_without_the_series_gives_a_glance_and_says_what_to_set(setup):
    setup.nomad.stats[setup.nomad.add("web")[0]["ID"]] = live(5, RSS=10)
    found = setup.found()
    assert (found["basis"], found["tasks"]["web"]["memory"]["peak"]) == ("glance", 10)
    assert "prometheus_metrics = true" in found["notes"][0]


@pytest.mark.parametrize("more", [{"isPartial": True}, {"warnings": [f"no store {SECRET}"]}])
def test_a_partial_answer_is_said_and_shrinks_nothing_but_may_grow(setup, more):
    setup.add("web", uses=(100, 990))
    setup.prometheus.more = more
    found = setup.found(code=1)
    assert found["tasks"]["web"]["memory"]["advice"] > 1000
    assert shrinks(found["tasks"]["web"]) == []
    assert "the history of 1 task is incomplete: the server" in found["gaps"][0]
    assert SECRET not in str(found)


def test_a_range_that_is_too_large_is_read_in_parts_with_no_step_lost_or_doubled(setup):
    setup.add("web")
    setup.prometheus.refuses = lambda text, seconds: seconds > 1.5 * DAY
    assert shrinks(setup.found()["tasks"]["web"]) == ["cpu", "memory"]
    forms = (each.form for each in setup.prometheus.requests if "ticks" in each.form["query"])
    whole, *parts = (range(int(e["start"][:-4]), int(e["end"][:-4]) + 1, 300) for e in forms)
    assert [time for part in parts for time in part] == list(whole)


def test_a_prometheus_that_keeps_failing_is_left_alone(setup):
    for number in range(9):
        setup.add("web", namespace=f"team-{number}")
    setup.prometheus.refuses = lambda text, seconds: seconds > 0
    found = setup.found(code=1)
    assert found["totals"]["to_change"] == 0
    assert ["too many samples" in each for each in sorted(found["gaps"])] == [True, False]
    assert len(setup.prometheus.requests) < 9


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((401, f"wrong password {SECRET}"), "answered 401"),
        ((200, "<html>"), "did not answer in JSON"),
        ((200, {"status": "success", "data": {"result": [{"metric": 1}]}}), "no query result"),
    ],
)
def test_a_prometheus_that_cannot_be_asked_is_an_error(setup, reply, said):
    setup.prometheus.scripted = [reply]
    code, out, err = setup.run()
    assert (code, out) == (1, "")
    assert said in err
    assert SECRET not in err


@pytest.mark.parametrize("path", ["jobs", "allocations", "job/"])
def test_a_namespace_that_cannot_be_read_is_named_and_the_others_are_shown(setup, path):
    setup.add("web")
    setup.add("pay", namespace="secret")
    setup.nomad.refused = f"secret /v1/{path}"
    found = setup.found("-nomad-namespace=default", "-nomad-namespace=secret", code=1)
    assert list(found["tasks"]) == ["web"]
    assert re.search('cannot read .*namespace "secret".* the token needs', found["gaps"][0])


def test_memory_stays_while_its_kills_cannot_be_read(setup):
    setup.add("web")
    setup.nomad.refused = "oom_killed"
    assert shrinks(setup.found(code=1)["tasks"]["web"]) == ["cpu"]


def test_page_cache_makes_a_task_grow_only_after_a_kill(setup):
    setup.add("full", uses=(900, 999))
    setup.add("empty", uses=(900, 100))
    kill(setup.add("killed", uses=(900, 999))[0], time.time())
    setup.prometheus.with_cache = {"full", "empty", "killed"}
    found = setup.found()
    sizes = {job: each["memory"]["advice"] for job, each in found["tasks"].items()}
    assert sizes["empty"] < sizes["full"] == 1000 < sizes["killed"]
    assert found["totals"]["at_risk"] == 1
    assert "3 tasks has the page cache" in found["notes"][0]


def test_a_job_is_found_by_its_name_in_prometheus_unless_another_has_it_too(setup):
    setup.prometheus.use = {"Shop": (100, 100), "twin": (100, 100)}
    for job, name in {"shop-1": "Shop", "a": "twin", "b": "twin"}.items():
        setup.nomad.add(job, Name=name)
    assert [job for job, each in setup.found()["tasks"].items() if shrinks(each)] == ["shop-1"]
    assert "same name" in setup.found("a")["tasks"]["a"]["cpu"]["missing"]


def test_runs_count_as_their_parent(setup):
    setup.add("night", Type="batch", Periodic={"Enabled": True}, Name="Nightly", running=0)
    run = setup.nomad.add("night/periodic-17", Type="batch", ParentID="night", running=2)
    kill(run[0], time.time())
    (task,) = setup.found()["tasks"].values()
    assert (task["job"], task["allocations"], task["kills"]) == ("night", 2, 1)
    assert task["cpu"]["peak"] == 100
    assert 'parent_id=~"night"' in setup.prometheus.requests[1].form["query"]


def test_a_task_that_runs_before_the_others_frees_nothing_unlike_a_sidecar(setup):
    for job, is_sidecar in {"init": False, "proxy": True}.items():
        setup.add(job, a_task(Lifecycle={"Hook": "prestart", "Sidecar": is_sidecar}))
    init, proxy = map(setup.found()["tasks"].get, ("init", "proxy"))
    assert shrinks(init) == shrinks(proxy) == ["cpu", "memory"]
    assert init["memory"]["saving"] == 0 < proxy["memory"]["saving"]


def test_cores_are_advised_whole(setup):
    for job, running in {"runs": 1, "ran": 0, "unknown": 0}.items():
        setup.add(job, a_task(cores=8), uses=(2600, 880), running=running)
    setup.prometheus.reserved["ran"] = 16_000, 1000
    cpus = {job: each["cpu"] for job, each in setup.found()["tasks"].items()}
    assert {job: each["advice"] for job, each in cpus.items()} == {
        "runs": 2,
        "ran": 2,
        "unknown": 8,
    }
    assert [cpus["runs"][key] for key in ("unit", "peak", "saving")] == ["cores", 1.04, 15_000]
    assert "  cores  = 2    # was 8\n  memory = 1000\n}" in setup.run("runs", "-hcl")[1]


def test_memory_max_is_no_room_unless_nomad_grants_it(setup):
    setup.add("granted", a_task(memory_max=2000), uses=(900, 990))
    (allocation,) = setup.add("ignored", a_task(memory_max=2000), uses=(900, 990))
    allocation["AllocatedResources"]["Tasks"]["server"]["Memory"]["MemoryMaxMB"] = 0
    assert [job for job, each in setup.found()["tasks"].items() if each["at_risk"]] == ["ignored"]


def test_the_blocks_have_only_changes_and_keep_memory_max_valid(setup):
    setup.add("right", uses=(900, 880))
    kill(setup.add("killed", a_task(memory_max=1100), uses=(900, 880))[0], time.time())
    size = setup.found()["tasks"]["killed"]["memory"]["advice"]
    assert setup.run("-hcl")[1].splitlines() == [
        '# namespace "default", job "killed", group "app", task "server"',
        "resources {",
        "  cpu        = 1000",
        f"  memory     = {size} # was 1000",
        f"  memory_max = {size} # was 1100",
        "}",
    ]


def test_a_changed_reservation_is_read_at_every_step(setup, tmp_path):
    setup.add("steady")
    setup.add("raised")
    setup.prometheus.reserved = {
        "steady": (1000, 1000),
        "raised": (1000, lambda age: 1000 - age / 200),
    }
    assert setup.run("-report=out.html")[0] == 0
    forms = [each.form for each in setup.prometheus.requests if each.form.get("step") == "300"]
    (closer,) = (each["query"] for each in forms if "allocated" in each["query"])
    assert re.search('memory_allocated.*=~"raised"', closer)
    data = json.loads(re.search('id="data">(.*?)</', (tmp_path / "out.html").read_text())[1])
    assert sorted(len(set(each[0]["reserved"])) for each in data["tasks"]) == [1, 168]


def test_a_name_stays_text(setup, tmp_path):
    setup.add(name := '<b>"${x}\x1b[2J\nresources {')
    assert "\x1b" not in setup.run("-report=out.html")[1]
    assert '<b>"' not in (tmp_path / "out.html").read_text()
    comment, *block = setup.run("-hcl")[1].splitlines()
    assert (quoted(name) in comment, len(block)) == (True, 4)


def test_money_is_the_saved_share_of_a_node_with_half_for_each_resource(setup):
    setup.add("web", running=2)
    found = setup.found("-node-price=9", "-node-price=small=0.5", "-node-price=gpu=3")
    web = found["tasks"]["web"]
    nodes = (web["cpu"]["saving"] / 10_000 + web["memory"]["saving"] / 20_000) / 2
    assert found["totals"]["monthly_saving"] == pytest.approx(nodes * 0.5 * 730, abs=0.001)
    unpriced = setup.found("-node-price=gpu=3")
    assert unpriced["totals"]["monthly_saving"] is None
    assert "without a price" in unpriced["notes"][0]


def test_the_agents_config_gives_prometheus_its_settings_and_prices(setup, tmp_path):
    setup.add("web")
    apm = {"driver": "prometheus", "config": {"address": setup.prometheus_address}}
    config = {
        "apm": {"one": apm, "two": apm},
        "target": {
            "pool": {
                "driver": "exec",
                "config": {"command": "/bin/false", "instance_attribute": "unique.hostname"},
            }
        },
        "policy": {"dir": "policies"},
        "dynamic_application_sizing": {"memory_metric": "my_memory"},
    }
    (tmp_path / "agent.json").write_text(json.dumps(config))
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/pool.hcl").write_text("""scaling "pool" {
      enabled = true
      max     = 5
      policy {
        check "c" {
          source = "one"
          query  = "load"
          strategy "pass-through" {}
        }
        target "pool" {
          group      = "small"
          node_class = "small"
          node_price = 0.5
        }
      }
    }""")
    assert '-source one of "one", "two"' in setup.run("-config=agent.json", history=False)[2]
    totals = setup.found("-config=agent.json", "-source=two", history=False)["totals"]
    assert any("my_memory{" in each.form["query"] for each in setup.prometheus.requests)
    assert (
        totals["monthly_saving"] == setup.found("-node-price=0.5")["totals"]["monthly_saving"] > 0
    )


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("webb", 'there is no job "webb", or it is stopped; did you mean "web"?'),
        ("a b", "name one job"),
        ("-json -hcl", "not both"),
        ("-for=30d", "-for must be at most"),
        ("-node-price=nan", "-node-price must be"),
        ("-node-price=gpu=-1", "-node-price must be"),
        ("-report=web.hcl", "must end in .html"),
        ("-source=prom", 'no apm "prom"'),
        ("-prometheus=ftp://x", "address"),
    ],
)
def test_a_mistake_is_named(setup, flags, said):
    setup.add("web")
    code, out, err = setup.run(*flags.split(), history=False)
    assert (code, out) == (1, "")
    assert said in err
