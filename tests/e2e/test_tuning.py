"""The installed `trace` against real Prometheus, and `tune` on its file, in real Chromium."""

import contextlib
import json

import pytest
from playwright.sync_api import expect

from autoscaler.sim.scenario.traces import TraceOptions, read_trace
from tests.e2e.processes import eventually
from tests.e2e.servers import Prometheus
from tests.e2e.test_dashboard import HTML, browser, fits_the_screen, page  # noqa: F401
from tests.tune.cases import check, in_a_job, job, scaling, scenario

# It has a value at any time in the past, apart from the first ten minutes of each hour.
WAVE = "vector(1500 + time() % 3600 / 6) > 1599"


def test_from_a_query_to_a_report(agent, page, tmp_path):  # noqa: F811
    with contextlib.closing(Prometheus(tmp_path, agent.port)) as prometheus:
        source = {"driver": "prometheus", "config": {"address": prometheus.address}}
        (tmp_path / "agent.json").write_text(json.dumps({"apm": {"prometheus": source}}))
        eventually(lambda: prometheus.query("vector(1)"))
        command = ("trace", "-config=agent.json", "-out=load.csv")
        two = agent.run(*command, 'vector(1) or label_replace(vector(2), "a", "b", "", "")')
        broken = agent.run(*command, "sum(")
        done = agent.run(*command, "-for=14d", WAVE)
    assert "the query gives 2 series" in two.stderr
    assert "parse error" in broken.stderr
    assert (two.returncode, broken.returncode, done.returncode) == (1, 1, 0)
    assert "No data for 3,360 of 20,160 steps" in done.stdout
    trace = read_trace(str(tmp_path / "load.csv"), TraceOptions())
    assert list(trace.values) == [1500 + (trace.start + at) % 3600 / 6 for at in trace.offsets]

    policy = scaling(label=json.dumps(HTML))
    text = scenario(policy, load='trace { file = "load.csv" }', duration="12h")
    (tmp_path / "s.hcl").write_text(text)
    assert agent.run("tune", "s.hcl", "-trials=20", "-report=r.html").returncode == 0
    page.goto((tmp_path / "r.html").as_uri())
    expect(page.locator("h1")).to_contain_text(HTML)
    expect(page.locator("circle.best")).to_have_count(1)
    expect(page.locator("#held-out path.line.running")).to_have_count(2)
    page.set_viewport_size({"width": 375, "height": 700})
    eventually(lambda: fits_the_screen(page))


def open_report(agent, page, tmp_path, *command):  # noqa: F811
    """The policy as written runs several times as many instances as the tuned one."""
    policy = job(in_a_job(checks=check(keys="target = var.goal", name="load")))
    (tmp_path / "web.nomad.hcl").write_text(f"variables {{ goal = 15 }}\n{policy}")
    (tmp_path / "s.hcl").write_text(scenario('jobs = ["web.nomad.hcl"]', duration="12h"))
    done = agent.run(*command, "s.hcl", "-report=r.html")
    assert done.returncode == 0, done.stderr
    page.goto((tmp_path / "r.html").as_uri())
    return done.stdout


TUNE = ("tune", "-trials=20", "-shortage=30%", "-max-actions=500")
IS_CUT = "(all) => all.filter((each) => each.scrollWidth > each.clientWidth).length"


def test_both_runs_have_one_scale(agent, page, tmp_path):  # noqa: F811
    open_report(agent, page, tmp_path, *TUNE)
    written, tuned = (each.locator("svg text") for each in page.locator("#held-out figure").all())
    assert "80" in written.all_text_contents()
    assert tuned.all_text_contents() == written.all_text_contents()


@pytest.mark.parametrize("has_clipboard", [True, False])
def test_the_button_copies_the_block(agent, page, tmp_path, has_clipboard):  # noqa: F811
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    printed = open_report(agent, page, tmp_path, *TUNE)
    expect(page.locator("#paste li")).to_contain_text("Set var.goal to")
    page.evaluate("window.board = navigator.clipboard; board.writeText('')")
    if not has_clipboard:
        page.evaluate("delete Navigator.prototype.clipboard")
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("status")).to_have_text("Copied")
    copied = page.evaluate("board.readText()")
    assert copied.strip() == printed[printed.index("scaling {") :].strip()


def test_the_tables_are_whole_on_a_phone(agent, page, tmp_path):  # noqa: F811
    page.set_viewport_size({"width": 390, "height": 800})
    open_report(agent, page, tmp_path, *TUNE)
    expect(page.locator(".scores th").last).to_have_text("A day")
    assert page.locator(".pair .scroll, .pair td").evaluate_all(IS_CUT) == 0
    assert fits_the_screen(page)


def test_a_simulations_timeline_has_the_whole_width_of_a_phone(agent, page, tmp_path):  # noqa: F811
    page.set_viewport_size({"width": 390, "height": 800})
    open_report(agent, page, tmp_path, "simulate")
    assert page.locator("#timeline td:last-child").first.bounding_box()["width"] > 300
    assert fits_the_screen(page)
