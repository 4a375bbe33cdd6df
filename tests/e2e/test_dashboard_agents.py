"""What the dashboard says of an agent that is cut off, that stands by, or that shares the work."""

import contextlib
import re

import pytest
from playwright.sync_api import expect

from tests.e2e import browsing, test_ha
from tests.e2e.browsing import HTML, assert_fits_a_phone, open_policy, visit
from tests.e2e.processes import eventually, free_port
from tests.e2e.servers import Nomad, jobspec
from tests.e2e.test_ha import LOCKING, ready
from tests.e2e.test_scaling import scaling

browser, page, agents = browsing.browser, browsing.page, test_ha.agents
JOBS = [f"job{number:02}" for number in range(20)]
UNREAD = "The agent cannot read the policies"


@pytest.fixture(scope="module")
def nomad(tmp_path_factory):
    with contextlib.closing(Nomad(tmp_path_factory.mktemp("nomad"))) as nomad:
        nomad.start_server()
        at_zero = scaling('strategy "fixed-value" { value = 0 }').replace("min = 1", "min = 0")
        for name in JOBS:
            nomad.run(jobspec(name, at_zero, count=0))
        yield nomad


def locking(path):
    return *LOCKING, f"-high-availability-lock-path={path}"


def names_in(agent, state):
    listed = agent.request("GET", f"/v1/policies?state={state}").json()["policies"]
    return [each["name"] for each in listed]


def test_a_restart_without_nomad_does_not_deny_the_policies(page, agents, nomad):
    (agent := agents(nomad)).start()
    # After two evaluations, it is in both the history and the report.
    eventually(lambda: "default/job00/app" in agent.request("GET", "/v1/report").text)
    open_policy(page, agent, "default/job00/app")
    expect(page.locator(".entry", has_text="steady")).to_be_visible()
    agent.stop()
    expect(page.locator("#link")).to_have_text("Not connected")
    expect(page.locator("#silence")).to_contain_text("What is shown was updated")
    assert_fits_a_phone(page)

    agent.start(f"-nomad-address=http://127.0.0.1:{free_port()}")
    expect(page.get_by_text(UNREAD)).to_be_visible()
    page.reload()
    expect(page.get_by_text(UNREAD)).to_be_visible()
    expect(page.locator("#notes")).to_contain_text("the policies in Nomad cannot be read")
    expect(page.locator(".entry", has_text="steady")).to_be_visible()
    assert "no such policy" not in page.locator("main").inner_text()
    assert_fits_a_phone(page)
    page.get_by_role("link", name="All policies").click()
    expect(page.locator(".listing")).to_contain_text(UNREAD)
    assert_fits_a_phone(page)
    page.get_by_role("link", name="Report").click()
    expect(page.locator(".listing .usage")).to_contain_text("default/job00/app")
    assert_fits_a_phone(page)

    agent.stop()
    page.get_by_role("button", name="24h").click()
    expect(page.locator("#link")).to_have_text("Not connected")
    assert_fits_a_phone(page)


def test_a_standby_shows_the_leaders_data_and_alone_claims_nothing(page, agents, nomad):
    leader, standby = agents(nomad), agents(nomad)
    leader.start(*locking("pair"))
    eventually(lambda: ready(leader)["role"] == "leader")
    standby.start(*locking("pair"))
    visit(page, standby)
    notes, address = page.locator("#notes"), f"http://127.0.0.1:{leader.port}"
    expect(notes).to_contain_text("What follows is the leader's data")
    expect(notes.get_by_role("link", name=address)).to_have_attribute("href", f"{address}/ui")
    expect(page.locator(".policies .tag")).to_have_text(["steady"] * len(JOBS))
    assert_fits_a_phone(page)
    open_policy(page, standby, "default/job00/app")
    expect(page.locator(".reasoning")).to_contain_text("Stay at 0")
    expect(page.locator("#role")).to_have_text("standby")
    assert_fits_a_phone(page)

    standby.proxy.locks_are_cut = True
    leader.stop()
    expect(notes).to_contain_text("It does not know whether anyone is scaling")
    expect(page.locator("h1 .tag")).to_have_text("standby")
    expect(notes).not_to_contain_text("leader")
    assert_fits_a_phone(page)
    page.keyboard.press("Escape")
    expect(page.locator(".policies .tag")).to_have_text(["standby"] * len(JOBS))
    assert_fits_a_phone(page)
    page.get_by_role("link", name="Report").click()
    expect(page.get_by_text("the other agents cannot be listed")).to_be_visible()
    expect(page.locator(".listing")).to_contain_text("Nothing was found")
    assert_fits_a_phone(page)


def test_a_leaders_address_that_is_not_http_is_only_text(page, agents, nomad):
    items = {"holder": HTML, "address": "javascript:void(0)"}
    lock = {"Items": items, "Lock": {"TTL": "10m", "LockDelay": "1s"}}
    nomad.call("PUT", "/v1/var/odd", lock, **{"lock-acquire": ""})
    (agent := agents(nomad)).start(*locking("odd"))
    visit(page, agent)
    notes = page.locator("#notes")
    expect(notes).to_contain_text(f"The leader is {HTML} at javascript:void(0).")
    expect(notes).to_contain_text("The leader's data cannot be shown")
    expect(page.locator(".policies .tag")).to_have_text(["standby"] * len(JOBS))
    assert notes.locator("a, img").count() == 0
    assert_fits_a_phone(page)


def test_with_shards_it_switches_agents_and_finds_the_one_that_runs_a_policy(page, agents, nomad):
    here, there = pair = agents(nomad), agents(nomad)
    for agent in pair:
        agent.start(*locking("shared"), "-high-availability-shards=2")
    eventually(lambda: [len(ready(agent)["shards"]) for agent in pair] == [1, 1])
    eventually(lambda: len(names_in(here, "steady") + names_in(there, "steady")) == len(JOBS))
    ours, theirs = names_in(here, "steady"), names_in(there, "steady")
    relayed = re.compile(f"another agent's data.*:{there.port}")

    visit(page, here, "#/?q=steady")
    expect(page.locator(".policies a")).to_have_text(ours)
    expect(page.locator("option")).to_have_count(2)
    page.get_by_role("combobox").select_option(index=1)
    page.reload()
    expect(page.locator(".policies a")).to_have_text(theirs)
    expect(page.locator("#notes")).to_contain_text(relayed)
    assert_fits_a_phone(page)

    open_policy(page, here, theirs[0])
    expect(page.locator("h1 .tag")).to_have_text("steady")
    expect(page.locator("#notes")).to_contain_text(relayed)
    assert_fits_a_phone(page)
    open_policy(page, here, ours[0])
    expect(page.locator("h1 .tag")).to_have_text("steady")
    expect(page.locator("#notes")).to_be_empty()
