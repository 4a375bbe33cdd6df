"""Real Chromium, and what the dashboard's tests ask of every page."""

import contextlib
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.processes import eventually, program

HTML = '<img src=x onerror="document.title=1"><b>x</b>'
OFFLINE = (
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
)
# Years from the agent's, so that whatever compares the two clocks goes wrong in every test.
WRONG_CLOCK = "{ const now = Date.now; window.skew = -1e11; Date.now = () => now() + window.skew; }"
# An element that scrolls sideways hides a part of itself, though the page fits.
TOO_WIDE = """() => [...document.querySelectorAll("html, nav, main :not(thead, thead *)")]
  .filter((node) => node instanceof HTMLElement && !node.matches("input, select"))
  .filter((node) => node.clientWidth && node.scrollWidth > node.clientWidth + 1)
  .map((node) => `${node.tagName}.${node.className}`)"""
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with (
        sync_playwright() as playwright,
        contextlib.closing(playwright.chromium.launch(executable_path=path, args=OFFLINE)) as found,
    ):
        yield found


@pytest.fixture
def page(browser):
    """A script error, a breach of the security policy or a call to another host fails the test."""
    faults = []
    options = {"color_scheme": "light", "timezone_id": "Asia/Kolkata", "has_touch": True}
    with contextlib.closing(browser.new_context(**options)) as context:
        page = context.new_page()
        page.add_init_script(WRONG_CLOCK)
        page.on("pageerror", faults.append)
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on("request", lambda r: re.match("http://127.0.0.1:|file:", r.url) or faults.append(r))
        yield page
    assert faults == []


def visit(page, agent, place=""):
    page.goto(f"http://127.0.0.1:{agent.port}/ui{place}")


def open_policy(page, agent, name):
    visit(page, agent, "#/")
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.locator("h1")).to_contain_text(name)


def assert_fits_a_phone(page):
    size = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 800})
    eventually(lambda: page.evaluate(TOO_WIDE) == [], timeout=20)
    page.set_viewport_size(size)
