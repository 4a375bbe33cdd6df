"""`rightsize` and the queries for a task's use, on real Prometheus, real Nomad and Chromium."""

import contextlib
import json
import time

import httpx
import pytest
from playwright.sync_api import expect

from autoscaler.cli import main
from autoscaler.config.agent import ApplicationSizing
from autoscaler.decide.sizing.values import Resource, TaskKey
from autoscaler.nomad import memory_kills
from autoscaler.vertical import usage_queries
from tests.e2e.backfill import DAY, allocation, backfill, metrics_port
from tests.e2e.browsing import HTML, assert_fits_a_phone, browser, page  # noqa: F401
from tests.e2e.processes import eventually
from tests.e2e.servers import Prometheus, jobspec
from tests.support.fake_job_reads import FakeJobReads, kill

CPU, MEMORY = Resource
DEFAULTS = ApplicationSizing()
ODD = ("a.c", "abc", 'a"} or up{x="', "a\\", "a|abc", "(a\n", "é $1 😀", HTML)
USES = {
    "web": (30, 300),
    "web/periodic-1": (7, 70),
    "honoured": (4, 40),
    "nomad": (None, None),
    "night": (9, 90),
    "docker": (1, 55),
    "no-rss": (1, 900),
    **{name: (number, 10 * number) for number, name in enumerate(ODD, 1)},
}
"""What each job's busiest allocation uses in `history`."""


def key(job):
    return TaskKey("default", job, "app", "server")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    now = int(time.time()) // 300 * 300

    def ran(job, cpu, memory, labels=None, **more):
        more = {"reserves": (1000, 1000), "since": 2 * DAY + 30, "now": now} | more
        return allocation(key(job), cpu=cpu, memory=memory, labels=labels, **more)

    series = [
        *ran("web", lambda time: 20 + time // 60 % 5 * 5, lambda time: 300 - time // 60 % 5 * 50),
        *ran("web", 10, 100, {"alloc_id": "calm"}),
        *ran("web", 999, 999, {"alloc_id": "stopped"}, until=300, reserves=(5000, 5000)),
        *ran("web", 999, 999, {"namespace": "other"}),
        *ran("web/periodic-1", 7, 70),
        *ran("honoured", 4, 40, {"exported_job": None, "job": "honoured"}),
        *ran("night/periodic-1", 8, 90, {"parent_id": "night"}),
        *ran("night/periodic-2", 9, 80, {"parent_id": "night"}),
        *ran("docker", 1, 50, usage=900, mapped_file=5),
        *ran("no-rss", 1, 0, usage=900),
        *(each for name in ODD for each in ran(name, *USES[name])),
    ]
    backfill(directory := tmp_path_factory.mktemp("history"), series)
    with contextlib.closing(Prometheus(directory, None)) as prometheus, httpx.Client() as client:
        eventually(lambda: prometheus.query("1"))

        def at_its_end(text):
            form = {"query": text, "time": now}
            reply = client.post(f"{prometheus.address}/api/v1/query", data=form).raise_for_status()
            return [float(each["value"][1]) for each in reply.json()["data"]["result"]]

        prometheus.at_its_end = at_its_end
        yield prometheus


def rightsize(capsys, *flags):
    code = main.run("autoscaler", ["rightsize", "-json", *flags], None)
    out, err = capsys.readouterr()
    assert code == 0, out + err
    return json.loads(out)


def test_a_tasks_query_gives_its_own_busiest_allocation_and_no_other(history):
    for job, both in USES.items():
        found = [history.at_its_end(usage_queries.use(e, DEFAULTS, key(job))) for e in Resource]
        assert found == [[each] * (each is not None) for each in both], job
    for each in Resource:
        assert history.at_its_end(usage_queries.reserved(each, DEFAULTS, key("web"))) == [1000]


def test_page_cache_counts_only_for_want_of_rss_or_on_request(history):
    for job, has in {"docker": False, "web": False, "no-rss": True}.items():
        assert (
            bool(history.at_its_end(usage_queries.has_page_cache(DEFAULTS, key(job), DAY))) == has
        )
    own = ApplicationSizing(memory_metric="nomad_client_allocs_memory_usage")
    assert history.at_its_end(usage_queries.use(MEMORY, own, key("docker"))) == [900]


def test_the_queries_for_many_jobs_agree_and_the_page_shows_them(history, capsys, tmp_path, page):  # noqa: F811
    nomad, report = FakeJobReads(), tmp_path / "sizes.html"
    for job in USES.keys() - {"abc", "web"}:
        nomad.add(job, Periodic=job == "night", Type="batch" if job == "night" else "service")
    kill(nomad.add("web")[0], time.time() - 3600)
    with nomad.on_loopback() as address:
        flags = f"-nomad-address={address}", f"-prometheus={history.address}", "-for=1d"
        tasks = rightsize(capsys, *flags, f"-report={report}", "-node-price=1")["tasks"]
        tasks += rightsize(capsys, *flags, "honoured")["tasks"]
    peaks = {each["job"]: (each["cpu"]["peak"], each["memory"]["peak"]) for each in tasks}
    assert peaks == {job: USES[job] for job in USES.keys() - {"abc"}} | {"web": (999, 999)}

    page.goto(report.as_uri())
    first = page.locator("details").first
    expect(first).to_contain_text("at risk, 1 kill")
    expect(first.locator("figure svg")).to_have_count(2)
    assert first.locator("path.mark.violation").first.get_attribute("d")
    page.get_by_role("searchbox").fill("<IMG")
    expect(shown := page.locator("details:visible")).to_have_count(1)
    shown.get_by_text(f"{HTML}/app/server").click()
    expect(shown.locator("figure svg")).to_have_count(2)
    assert_fits_a_phone(page)


def test_a_task_that_reserves_ten_times_its_use_is_reported(start_nomad, capsys, tmp_path):
    nomad = start_nomad(client=False, acls=True)
    node, past = nomad.start_client(), TaskKey("default", "Shop", "app", "sleep")
    large = jobspec("web").replace("= 10\n", "= 500\n").replace("= 32\n", "= 1000\n")
    nomad.run(large.replace("{", '{\nname = "Shop"', 1))
    short = jobspec("night", batch=True).replace('"900"', '"5"')
    nomad.run(short.replace("{", "{\nparameterized {}", 1))
    backfill(tmp_path, allocation(past, cpu=50, memory=100, reserves=(500, 1000)))
    token = nomad.token('namespace "default" { capabilities = ["list-jobs", "read-job"] }')
    flags = f"-nomad-address={nomad.address}", f"-nomad-token={token}"
    with contextlib.closing(Prometheus(tmp_path, metrics_port(nomad, node))) as prometheus:
        nomad.settles_at("web", 1)
        found = rightsize(capsys, *flags, f"-prometheus={eventually(lambda: up(prometheus))}")
        web, night = found["tasks"]
        assert 100 < web["memory"]["advice"] < 200
        assert 50 < web["cpu"]["advice"] < 100
        assert (web["allocations"], web["memory"]["confidence"]) == (1, "high")
        assert (night["job"], night["memory"]["advice"]) == ("night", 32)
        assert "the token may not see all work" in found["notes"][0]

        # What Nomad itself exports, for a job's run, which has no made-up past.
        nomad.call("PUT", "/v1/job/night/dispatch", {})

        def live(query, resource):
            text = query(resource, DEFAULTS, past._replace(job="night"))
            return float(eventually(lambda: prometheus.query(text))[0]["value"][1])

        assert 0.1 < live(usage_queries.use, MEMORY) < 32
        assert live(usage_queries.use, CPU) >= 0
        assert [live(usage_queries.reserved, each) for each in Resource] == [10, 32]

    (web,) = rightsize(capsys, *flags, "default/web")["tasks"]
    assert (0 < web["memory"]["peak"] < 32, web["memory"]["advice"]) == (True, 1000)

    # raw_exec reports no kill, so the filter is tried on an exit that was none.
    def matching(text):
        return nomad.call("GET", memory_kills.PATH, filter=text)

    (run,) = eventually(lambda: matching(memory_kills.FILTER.replace('"true"', '"false"')))
    assert memory_kills.parent_of(run["JobID"], run["JobType"]) == "night"
    assert matching(memory_kills.FILTER) == []


def up(prometheus):
    return prometheus.query("up == 1") and prometheus.address
