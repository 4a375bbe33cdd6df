"""The look-back and the report, on a decision log that an earlier agent has left."""

import contextlib
import re
import time
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from autoscaler.config.agent import DecisionLogSettings
from autoscaler.decide.reasoning import Step
from autoscaler.events.decision_log.entries import HOUR, Entry, Totals
from autoscaler.events.decision_log.writer import FileWriter
from tests.e2e import browsing
from tests.e2e.browsing import HTML, assert_fits_a_phone, open_policy, visit
from tests.e2e.conftest import Command
from tests.e2e.processes import eventually
from tests.e2e.servers import Nomad, jobspec
from tests.e2e.test_scaling import scaling

browser, page = browsing.browser, browsing.page
NAME = "default/web/app"
THEN = (time.time() // HOUR - 72) * HOUR


def utc(time, form="%Y-%m-%d %H:%M"):
    return datetime.fromtimestamp(time, UTC).strftime(form)


def leave_a_log(path, policy_id):
    """Three days ago "web" ran for 12 hours, less the seventh. Two days ago it flapped."""

    def scaled(at, before, count, reason, *steps):
        move = {"before": before, "count": count, "reason": reason, "steps": steps}
        return Entry(time=at, id=policy_id, name=NAME, kind="scaled", agent="earlier", **move)

    def hour(number, id=policy_id, name=NAME, **sums):
        counts = {"seconds": HOUR, "instance_seconds": 3.5 * HOUR, "low": 2, "peak": 7}
        return Totals(id=id, name=name, time=THEN + number * HOUR, **counts | sums)

    entries = [
        scaled(THEN - 5 * HOUR, 1, 2, "the morning"),
        scaled(THEN + 600, 2, 7, "the rush", Step("check", HTML), Step("result", "scale up")),
        *(scaled(THEN + 24 * HOUR + 60 * n, 2 + n % 2, 3 - n % 2, "a flap") for n in range(250)),
    ]
    hours = [hour(number) for number in range(12) if number != 6]
    hours += [hour(0, f"id{number}", f"p{number:03}") for number in range(998)]
    troubles = {"short_seconds": 1800, "blocked_seconds": 120, "failing_seconds": 45}
    hours.append(hour(0, "worst", HTML, actions=9, reversals=4, agreed=1, differed=2, **troubles))
    with contextlib.closing(FileWriter(path, DecisionLogSettings())) as writer:
        writer.write(entries, hours, time.time())


@pytest.fixture(scope="module")
def nomad(tmp_path_factory):
    with contextlib.closing(Nomad(tmp_path_factory.mktemp("nomad"))) as nomad:
        nomad.start_server()
        at_zero = scaling('strategy "fixed-value" { value = 0 }').replace("min = 1", "min = 0")
        nomad.run(jobspec("web", at_zero, count=0, batch=True))
        yield nomad


@pytest.fixture(scope="module")
def agent(nomad, installed, violations, tmp_path_factory):
    agent = Command(installed, directory := tmp_path_factory.mktemp("agent"))
    leave_a_log(directory / "log.db", nomad.call("GET", "/v1/scaling/policies")[0]["ID"])
    agent.start(f"-nomad-address={nomad.address}", "-decision-log-file=log.db", "-shadow")
    with contextlib.closing(agent.process):
        eventually(lambda: agent.request("GET", "/v1/policies?state=steady").json()["matched"])
        yield agent


def test_a_policy_looks_back_on_a_period_that_the_address_keeps(page, agent):
    open_policy(page, agent, NAME)
    past = page.locator(".history")
    expect(past.locator("h3 + .entries")).to_contain_text("a flap")
    past.get_by_role("button", name="7d").click()
    expect(past).to_contain_text("These are the newest 200.")
    expect(past).to_contain_text(re.compile("May be incomplete: .* are in no log"))
    past.get_by_role("button", name="Show older").click()
    expect(past).to_contain_text("1 → 2: the morning")

    moment = past.get_by_label("Around this moment")
    moment.fill("2026-02-31 09:00")
    moment.press("Enter")
    expect(past.get_by_role("alert")).to_contain_text("Type a moment in UTC")
    moment.fill(f"{utc(THEN + 6 * HOUR)} UTC")
    moment.press("Enter")
    past.get_by_role("button", name="24h").click()
    page.reload()
    expect(past.locator(".meta")).to_have_text(
        f"{utc(THEN - 6 * HOUR)} UTC to {utc(THEN + 18 * HOUR)} UTC"
    )
    assert past.locator("path.line.running").get_attribute("d").count("M") == 2
    past.locator("svg").focus()
    for presses, shown in ((30, "peak: 7mean: 3.5low: 2"), (20, "peak: no data")):
        for _ in range(presses):
            page.keyboard.press("ArrowRight")
        expect(past.locator(".tip")).to_contain_text(shown)

    rush = past.locator("details", has_text="2 → 7: the rush")
    expect(rush.locator("time")).to_have_text(f"{utc(THEN + 600)}:00 UTC")
    rush.locator("summary").click()
    expect(rush.locator(".steps")).to_contain_text(HTML)
    assert_fits_a_phone(page)
    with page.expect_response(re.compile("/v1/history")):
        page.evaluate("window.skew += 30e3")
    expect(rush.locator(".steps")).to_be_visible()


def test_the_history_is_not_polled_but_follows_a_change_at_once(page, agent, nomad):
    # Stopped clocks leave the 30 s out of it, however slow the machine is.
    page.add_init_script("Date.now = performance.now = () => 0")
    asked = []
    page.on("request", lambda request: "/v1/history" in request.url and asked.append(request))
    open_policy(page, agent, NAME)
    expect(page.locator(".history .entry", has_text="steady").first).to_be_visible()
    for _ in range(2):
        page.wait_for_event("response", lambda response: "/v1/policies/" in response.url)
    assert len(asked) == 1

    nomad.call("POST", "/v1/job/web/scale", {"Count": 4, "Target": {"Group": "app"}})
    expect(page.locator(".history .entry", has_text="0 → 4").first).to_be_visible()
    assert_fits_a_phone(page)


def test_the_report_puts_the_worst_of_a_thousand_first_and_links_to_them(page, agent):
    visit(page, agent)
    page.get_by_role("link", name="Report").click()
    rows = page.locator(".usage tbody tr")
    expect(page.get_by_text("The worst 100 of 1,000.")).to_be_visible()
    expect(rows).to_have_count(100)
    expect(page.get_by_text("it differs on")).to_contain_text("Shadow:")
    expect(rows.first.locator("td")).to_have_text(
        [
            *(f"{HTML}watched for 1h", "2 to 7", "3.5", "7", "50%"),
            *("30m", "2m", "45s", "9", "4", "1", "2", ""),
        ]
    )
    assert_fits_a_phone(page)
    page.get_by_role("button", name="Show more").click()
    expect(rows).to_have_count(1000)

    page.get_by_label("Around this moment").fill(utc(THEN - 48 * HOUR))
    page.keyboard.press("Enter")
    page.get_by_role("button", name="1h").click()
    expect(page.get_by_text("Nothing was found for this period")).to_be_visible()
    assert_fits_a_phone(page)
    page.get_by_role("button", name="Now").click()
    page.get_by_role("button", name="30d").click()
    rows.get_by_role("link", name=HTML).click()
    expect(page.get_by_text("There is no such policy")).to_be_visible()
    expect(page.get_by_role("button", name="30d")).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".history .chart")).to_be_visible()
    assert_fits_a_phone(page)
