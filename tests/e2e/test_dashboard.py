"""The dashboard of the installed agent, and the simulation's report, in real Chromium."""

import contextlib
import json
import os
import pty
import re
import signal
from pathlib import Path

from playwright.sync_api import expect

from tests.e2e import browsing
from tests.e2e.browsing import HTML, assert_fits_a_phone, visit
from tests.e2e.processes import Process, eventually, free_port
from tests.e2e.servers import jobspec
from tests.e2e.test_plugins import file_policy, write
from tests.e2e.test_scaling import scaling

browser, page = browsing.browser, browsing.page
UNREAD = "The agent cannot read the policies"


def background(page):
    return page.evaluate("getComputedStyle(document.body).backgroundColor")


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_it_follows_a_job_named_with_html_by_keyboard(page, agent, start_nomad, tmp_path):
    nomad, number = start_nomad(), tmp_path / "number"
    number.write_text("2")
    source = {"driver": "exec", "args": [str(number)], "config": {"command": "cat"}}
    write(tmp_path / "agent.json", {"apm": {"file": source}})
    agent.start("-config=agent.json", f"-nomad-address={nomad.address}")
    visit(page, agent)
    expect(page.get_by_text("No policies yet")).to_be_visible()

    name = HTML.replace(" ", "\t")  # Nomad takes no spaces.
    check = f'source = "file"\nquery = {json.dumps(HTML)}\nstrategy "pass-through" {{}}'
    nomad.run(jobspec(json.dumps(name)[1:-1], scaling(check).replace('"load"', json.dumps(HTML))))
    nomad.run(
        jobspec("broken", scaling(f"source = {json.dumps(HTML)}\n" + check.partition("\n")[2]))
    )
    links = page.locator(".policies a")
    expect(links).to_have_text(["default/broken/app", f"default/{name}/app"])
    expect(page.locator("tr.error")).to_contain_text(HTML)
    expect(page).to_have_title("(1) Autoscaler")

    page.keyboard.press("/")
    page.keyboard.type("<b>")
    expect(links).to_have_count(1)
    page.keyboard.press("ArrowDown")
    expect(page.locator(".count")).to_contain_text("2 of 2")
    number.write_text("3")
    expect(page.locator(".count")).to_contain_text("3 of 3")
    page.keyboard.press("Enter")

    expect(page.locator("h1")).to_contain_text(name)
    expect(page.locator(".steps")).to_contain_text(f'"{HTML}" reads 3')
    expect(page.get_by_text("2 → 3: scaling up because metric is 3")).to_be_visible()
    assert page.locator("path.mark.up").first.get_attribute("d").count("M") == 2
    page.locator(".split .chart svg").last.focus()
    for _ in range(101):
        page.keyboard.press("ArrowRight")
    expect(page.locator(".split .tip").last).to_contain_text("metric: 3")
    number.write_text(HTML)
    expect(page.locator(".banner.error")).to_contain_text(HTML)
    assert page.locator("main img, main b:text-is('x')").count() == 0

    page.set_viewport_size({"width": 360, "height": 700})
    eventually(lambda: fits_the_screen(page))
    page.keyboard.press("Escape")
    expect(page.get_by_label("Search policies")).to_have_value("<b>")
    expect(links).to_have_count(1)
    assert fits_the_screen(page)

    links.click()
    nomad.call("DELETE", f"/v1/job/{name.replace(chr(9), '%09')}", purge="true")
    expect(page.get_by_text("There is no such policy")).to_be_visible()


def test_it_asks_for_the_token_and_says_when_the_agent_is_gone(page, agent, black_hole):
    flags = (f"-nomad-address={black_hole}", "-http-api-token=open-sesame")
    agent.start(*flags)
    visit(page, agent)
    for token, shown in (("wrong", "That token was refused."), ("open-sesame", UNREAD)):
        expect(page.get_by_label("Token")).to_be_visible()
        assert_fits_a_phone(page)
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text(shown)).to_be_visible()
    assert "sesame" not in page.url

    agent.stop()
    expect(page.get_by_text("The agent does not answer.")).to_be_visible()
    agent.process.close()
    agent.start(*flags, "-shadow")
    expect(page.get_by_text("This agent is a shadow.")).to_be_visible()

    light = background(page)
    page.emulate_media(color_scheme="dark")
    assert background(page) != light
    page.get_by_role("button", name="Theme: auto").press("Enter")
    page.reload()
    expect(page.get_by_text(UNREAD)).to_be_visible()
    assert background(page) == light


def test_ten_thousand_policies_are_paged_with_trouble_first(page, agent, black_hole, tmp_path):
    target = {"nomad-target": {"Job": "j", "Group": "g", "dry-run": "true"}}
    policy = file_policy("p", 1, 5, target)["scaling"]["p"]
    policy["policy"]["evaluation_interval"] = "200000h"
    many = {f"p{number:05}": policy for number in range(9999)} | {"zz": policy | {"max": "x"}}
    write(tmp_path / "policies/all.json", {"scaling": many})
    agent.start(f"-nomad-address={black_hole}", "-policy-dir=policies", "-log-level=error")
    visit(page, agent)
    links = page.locator(".policies a")

    expect(page.get_by_text("1 to 50 of 10,000")).to_be_visible()
    expect(links.first).to_have_text("zz")
    assert page.locator("main *").count() < 1000
    page.get_by_role("button", name="Next").click()
    expect(links.first).to_have_text("p00049")
    page.get_by_label("Search policies").fill("p0999")
    expect(links).to_have_count(9)
    page.get_by_role("button", name="Failing").click()
    expect(page.get_by_text("No policy matches")).to_be_visible()


def test_the_arrows_work_on_a_fresh_page_and_after_escape(page, agent, black_hole, tmp_path):
    write(tmp_path / "policies/all.json", {"scaling": {name: {"max": "x"} for name in "abc"}})
    agent.start(f"-nomad-address={black_hole}", "-policy-dir=policies")
    visit(page, agent)
    links = page.locator(".policies a")
    expect(links).to_have_text(["a", "b", "c"])

    for number in range(2):
        page.keyboard.press("ArrowDown")
        expect(links.nth(number)).to_be_focused(timeout=10_000)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("b invalid")
    page.keyboard.press("Escape")
    expect(links.nth(1)).to_be_focused(timeout=10_000)
    page.keyboard.press("ArrowDown")
    expect(links.nth(2)).to_be_focused(timeout=10_000)


def test_the_demo_serves_it_at_the_address_that_it_prints(page, agent, tmp_path):
    arguments = [agent.scripts / "autoscaler", "demo", "-speed=10", f"-port={free_port()}"]
    # A shell's background job inherits an ignored SIGINT, which a terminal's does not.
    arguments = ["env", "--default-signal=INT", *arguments]
    with contextlib.closing(Process(arguments, tmp_path / "demo.log", env=agent.env)) as demo:
        page.goto(eventually(lambda: re.search(r"http://\S+/ui", demo.output()))[0])
        page.get_by_role("link", name="default/shop/app").click()
        expect(page.locator(".steps")).to_contain_text("by target-value [target 70")
        demo.popen.send_signal(signal.SIGINT)
        assert demo.popen.wait(60) == 130


def test_the_demo_looks_back_and_says_how_long_ago_it_ended(page, agent, tmp_path):
    arguments = [agent.scripts / "autoscaler", "demo", "-speed=1000", f"-port={agent.port}"]
    # Only at a terminal does it stay after the end.
    ours, theirs = pty.openpty()
    options = {"env": agent.env, "stdin": theirs, "stdout": theirs}
    with (
        os.fdopen(ours, errors="replace") as terminal,
        contextlib.closing(Process(arguments, tmp_path / "demo.log", **options)),
    ):
        os.close(theirs)
        assert any("until you press Enter" in line for line in terminal)
        eventually(lambda: int(agent.request("GET", "/v1/policies").headers["Age"]) >= 5)
        visit(page, agent)
        expect(page.get_by_text("the demo has ended")).to_be_visible()
        assert re.fullmatch(r"Updated ([5-9]|\d\d)s ago", page.locator("#link").inner_text())
        assert_fits_a_phone(page)

        page.get_by_role("link", name="Report").click()
        expect(page.locator(".usage a")).to_have_text(["default/shop/app", "mailer"])
        assert_fits_a_phone(page)
        page.get_by_role("link", name="default/shop/app").click()
        page.locator("summary", has_text="scaling up").first.click()
        expect(page.locator("details .steps")).to_contain_text("by target-value [target 70")
        expect(page.locator(".history .chart")).to_be_visible()
        assert "just now" not in page.locator(".figures").inner_text()
        assert_fits_a_phone(page)


def test_the_report_draws_with_the_same_code(page, agent, tmp_path):
    scenario = Path(__file__).parents[2] / "conf/scenarios/rough-afternoon.hcl"
    assert agent.run("simulate", scenario, "-report=report.html").returncode == 0
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".chart")).to_have_count(2)
    page.locator(".chart svg").last.hover()
    expect(page.locator(".tip").last).to_contain_text(re.compile(r"running: \d"))
    page.mouse.move(0, 0)
    page.locator(".chart svg").first.tap()
    expect(page.locator(".tip").first).to_contain_text(re.compile(r"load: \d"))
    assert "NaN" not in page.locator("main").inner_html()
