"""How the dashboard shows each state of a policy, and its own age. One agent serves them all."""

import contextlib
import json
import re
import signal
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.e2e import browsing
from tests.e2e.browsing import assert_fits_a_phone, open_policy, visit
from tests.e2e.conftest import Command
from tests.e2e.processes import eventually
from tests.e2e.servers import Nomad, jobspec
from tests.e2e.test_scaling import scaling

browser, page = browsing.browser, browsing.page
# Painted on a canvas, since a computed colour may be in any notation, and translucent.
CONTRASTS = """() => {
  const pen = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const luminance = (...layers) => {
    for (pen.fillStyle of layers) pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const tones = [...document.styleSheets[0].cssRules]
    .filter((rule) => rule.style?.getPropertyValue("--tone"))
    .flatMap((rule) => rule.selectorText.split(", ").filter((each) => /^\\.\\w+$/.test(each)));
  const grounds = [document.body, document.querySelector("section")];
  return grounds.flatMap((ground) => tones.map((tone) => {
    const style = getComputedStyle(tag(ground, tone.slice(1), "x"));
    const behind = [getComputedStyle(ground).backgroundColor, style.backgroundColor];
    const ratio = luminance(...behind) / luminance(...behind, style.color);
    return [tone, Math.max(ratio, 1 / ratio)];
  }));
}"""


def fixed(value):
    return f'strategy "fixed-value" {{ value = {value} }}'


def reading(value, bound):
    strategy = f'strategy "threshold" {{\nupper_bound = {bound}\ndelta = 1\n}}'
    return f'source = "n{value}"\nquery = "q"\n{strategy}'


READINGS = {"100.4": 100.2, "100.2000004": 100.2, "0.0000015": 0}


@pytest.fixture(scope="module")
def nomad(tmp_path_factory):
    with contextlib.closing(Nomad(tmp_path_factory.mktemp("nomad"))) as nomad:
        nomad.start_server()
        nomad.start_client()
        yield nomad


@pytest.fixture(scope="module")
def agent(nomad, installed, violations, tmp_path_factory):
    agent = Command(installed, directory := tmp_path_factory.mktemp("agent"))
    agent.env |= {"NOMAD_ADDR": nomad.address, "XDG_STATE_HOME": str(directory)}
    agent.env["AUTOSCALER_ADDR"] = f"http://127.0.0.1:{agent.port}"
    sources = {}
    for value in (*READINGS, "nonsense"):
        (number := directory / f"n{value}").write_text(value)
        sources[number.name] = {
            "driver": "exec",
            "args": [str(number)],
            "config": {"command": "cat"},
        }
    (directory / "agent.json").write_text(json.dumps({"apm": sources}))
    for name in ("web", "queue", "cron", "sale", "launch"):
        nomad.run(jobspec(name, scaling(fixed(1))))
    for value, bound in READINGS.items():
        nomad.run(jobspec(f"reads-{value}", scaling(reading(value, bound))))
    nomad.run(jobspec("typo", scaling('strategy "target-valeu" {}')))
    nomad.run(jobspec("blind", scaling(reading("nonsense", 1))))
    nomad.run(jobspec("full", scaling(fixed(9), high=1)))
    # It is never placed, so its deployment never ends.
    nomad.run(jobspec("stuck", scaling(fixed(2))).replace("memory = 32", "memory = 99999"))
    agent.start("-config=agent.json")
    with contextlib.closing(agent.process):
        eventually(lambda: agent.request("GET", "/v1/policies").json()["matched"] == 12)
        yield agent


def order(agent, *arguments):
    done = agent.run(*arguments)
    assert done.returncode == 0, done.stderr


def policy(agent, job):
    return agent.request("GET", f"/v1/policies?q=default/{job}/app").json()["policies"][0]


def utc(time):
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"


@pytest.mark.parametrize(
    ("job", "state", "why"),
    [
        ("typo", "invalid", "target-valeu"),
        ("blind", "failed-check", "nonsense"),
        ("full", "bounds", "9"),
        ("stuck", "blocked", "deployment"),
    ],
)
def test_a_policy_in_trouble_says_why_and_fits_a_phone(page, agent, job, state, why):
    open_policy(page, agent, f"default/{job}/app")
    expect(page.locator("h1 .tag")).to_have_text(state)
    expect(page.locator(".lead, #view .banner").filter(has_text=why).first).to_be_visible()
    expect(page.locator(".history .meta")).to_be_visible()
    assert_fits_a_phone(page)


def test_a_stopped_job_is_called_stopped(page, agent, nomad):
    open_policy(page, agent, "default/cron/app")
    nomad.call("DELETE", "/v1/job/cron")
    expect(page.locator("h1 .tag")).to_have_text("stopped")
    expect(page.locator(".lead")).to_contain_text("job is stopped")
    assert_fits_a_phone(page)


def test_a_pause_ends_in_utc_and_a_search_names_the_filter_that_hides_it(page, agent):
    order(agent, "pause", "queue", "-for=2h", "-reason=a migration")
    open_policy(page, agent, "default/queue/app")
    expect(page.locator("h1 .tag")).to_have_text("paused")
    until = utc(policy(agent, "queue")["pause"]["until"])
    expect(page.locator(".banner.warning")).to_contain_text(f"until {until}: a migration")
    expect(page.locator(".entry", has_text="a migration").first).to_be_visible()
    # A chart's axis names the zone once, for all its times.
    text = page.locator("main :not(svg *)").evaluate_all(
        "all => all.flatMap(e => [...e.childNodes]).map(node => node.nodeValue ?? '').join('|')"
    )
    assert re.findall(r"\d\d:\d\d(?::\d\d)?+(?! UTC)", text) == []
    assert_fits_a_phone(page)

    visit(page, agent, "#/?severity=error")
    for words in ("paused", "app queue"):
        page.get_by_label("Search policies").fill(words)
        expect(page.get_by_text("No policy matches under “Failing”")).to_be_visible()
        expect(page.get_by_text("The filter “Failing” hides 1 match.")).to_be_visible()
    assert_fits_a_phone(page)
    page.get_by_role("button", name="Lift the filter").click()
    expect(page.locator(".policies a")).to_have_text(["default/queue/app"])
    expect(page.locator(".left-out")).to_be_hidden()
    assert page.url.endswith("#/?q=app+queue")


def test_a_pin_is_shown_with_the_limits_that_it_narrows_even_before_it_begins(page, agent):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    order(agent, "pin", "launch", "-min=4", "-for=1h", f"-at={tomorrow:%Y-%m-%dT%H:%M}Z")
    order(agent, "pin", "sale", "-count=3", "-for=1h")
    open_policy(page, agent, "default/sale/app")
    expect(page.locator("h1 .tag")).to_have_text("pinned")
    until = utc(policy(agent, "sale")["pin"]["until"])
    expect(page.locator(".banner.warning")).to_have_text(
        re.compile(f"^The count is pinned to 3. By .*until {until}")
    )
    expect(page.locator(".figures")).to_contain_text("Limits3its own: 1 to 5")
    assert_fits_a_phone(page)

    open_policy(page, agent, "default/launch/app")
    expect(page.locator(".banner", has_text="will be pinned to at least 4")).to_contain_text(
        f"from {utc(tomorrow.timestamp())} until"
    )
    expect(page.locator(".figures")).to_contain_text("Limits1 to 5Cooldown")
    assert_fits_a_phone(page)
    page.keyboard.press("Escape")
    expect(page.locator("tr", has_text="launch").locator(".tag").last).to_have_text("pin ahead")
    assert_fits_a_phone(page)


@pytest.mark.parametrize("value", ["100.4", "100.2000004"])
def test_a_value_has_the_digits_that_tell_it_from_its_bound(page, agent, value):
    open_policy(page, agent, f"default/reads-{value}/app")
    expect(page.locator("[data-label=Value]")).to_have_text(value)


def test_a_tiny_value_has_a_whole_axis_and_a_tap_shows_it(page, agent):
    page.set_viewport_size({"width": 390, "height": 800})
    open_policy(page, agent, "default/reads-0.0000015/app")
    chart = page.locator(".chart", has_text="Check “load”")
    expect(chart.locator("text", has_text="1.5e-6")).to_be_visible()
    expect(chart.locator("text", has_text="UTC")).to_be_visible()
    starts = "svg => [...svg.querySelectorAll('text')].map(text => text.getBBox().x)"
    assert min(chart.locator("svg").evaluate(starts)) >= 0

    chart.locator("svg").tap(position={"x": 300, "y": 80})
    expect(chart.locator(".tip")).to_contain_text("UTCmetric: 1.5e-6")
    assert_fits_a_phone(page)
    expect(chart.locator(".tip")).to_be_visible()
    page.get_by_role("heading", name="Checks").tap()
    expect(chart.locator(".tip")).to_be_empty()


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_tag_has_enough_contrast(page, agent, theme):
    page.emulate_media(color_scheme=theme)
    visit(page, agent)
    expect(page.locator(".policies .tag").first).to_be_visible()
    ratios = page.evaluate(CONTRASTS)
    assert {".error", ".running", ".passed"} <= {tone for tone, _ in ratios}
    assert [each for each in ratios if each[1] < 4.5] == []


def test_the_age_counts_on_while_the_agent_is_frozen_and_while_the_tab_sleeps(page, agent):
    open_policy(page, agent, "default/web/app")
    link, evaluated = page.locator("#link"), page.locator(".figures div", has_text="Evaluated")
    expect(link).to_have_text("Live")
    expect(evaluated).to_contain_text(re.compile(r"Evaluated(just now|\ds ago)"))
    agent.signal(signal.SIGSTOP)
    try:
        # Its request has not failed yet, or it would say "Not connected".
        expect(link).to_have_text(re.compile(r"Updated \d+s ago"))
        expect(evaluated).to_contain_text(re.compile(r"Evaluated([4-9]|\d\d)s ago"))
        expect(page.locator("#silence")).to_contain_text(re.compile(r"was updated \d+s ago"))
        assert_fits_a_phone(page)
        # In one turn of the page, so no timer can have done it.
        woken = page.evaluate("""() => {
          window.skew += 2 * 3600e3;
          document.dispatchEvent(new Event("visibilitychange"));
          return document.body.textContent;
        }""")
        assert "was updated 2h" in woken
        assert "Evaluated2h" in woken
    finally:
        agent.signal(signal.SIGCONT)
    expect(link).to_have_text("Live")
    expect(page.locator("#silence")).to_be_empty()
