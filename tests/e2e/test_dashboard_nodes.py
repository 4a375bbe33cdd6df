"""A node group's page, in the middle of a real drain."""

import contextlib
import re

from playwright.sync_api import expect

from tests.e2e import browsing
from tests.e2e.browsing import assert_fits_a_phone, open_policy
from tests.e2e.processes import eventually
from tests.e2e.test_pools import batch, configure
from tests.support.fake_aws import FakeAws

browser, page = browsing.browser, browsing.page


def test_it_says_which_node_leaves_and_why(page, agent, start_nomad, tmp_path):
    nomad = start_nomad(client=False)

    def launch(instance, meta):
        nomad.launch_client(instance, node_class="workers", meta=meta)

    with contextlib.closing(FakeAws(2, launch, nomad.stop_client)) as cloud:
        # The batch work keeps the drain going.
        nomad.run(batch("render", 2, tmp_path / "done"))
        eventually(lambda: nomad.group("render")["Running"] == 2)
        agent.env |= cloud.env() | {"NOMAD_ADDR": nomad.address}
        by_demand = {"query": "nodes_needed", "strategy": {"pass-through": {}}}
        configure(agent, "aws-asg", cloud, by_demand)
        agent.start("-config=agent.json")
        open_policy(page, agent, "workers")
        expect(page.locator(".plan")).to_contain_text("The work needs 2 nodes")
        expect(page.locator(".plan tr", has_text="default/render")).to_be_visible()
        expect(page.locator(".plan tr", has_text="stays")).to_contain_text("would find no room")
        assert_fits_a_phone(page)

        configure(agent, "aws-asg", cloud, {"strategy": {"fixed-value": {"value": 1}}})
        assert agent.request("PUT", "/v1/agent/reload").status_code == 200
        expect(page.locator("h1 .tag")).to_have_text("draining")
        (node,) = eventually(lambda: [n for n in nomad.call("GET", "/v1/nodes") if n["Drain"]])
        expect(page.locator(".lead")).to_contain_text(f"{node['Name']} is leaving")
        path = f"/v1/policies/{page.url.rpartition('/')[2]}"
        drains = page.locator(".drains")
        expect(drains).to_contain_text(re.compile("render.*, with no deadline"))
        served = agent.request("GET", path).json()
        expect(drains).to_contain_text(served["policy"]["drains"][0]["reason"][1:] or "a reason")
        assert node["ID"] not in str(served["policy"]["node_plan"])
        expect(
            page.locator(".plan tr", has_text=node["Name"]).filter(has_text="stays")
        ).to_be_hidden()
        assert_fits_a_phone(page)

        # A drain that waits for batch work has no deadline, so one is put into the real reply.
        served["policy"]["drains"][0] |= {"deadline": 1_800_000_000, "reason": "it is the emptiest"}
        served["policy"]["note"] = "a launch has failed"
        page.route(re.compile(path), lambda route: route.fulfill(json=served))
        expect(drains).to_contain_text("until 2027-01-15 08:00:00 UTC")
        expect(drains).to_contain_text("It is the emptiest")
        expect(page.locator("#view .banner", has_text="A launch has failed")).to_be_visible()
        # The agent's clock now stands still, though every request is answered.
        expect(page.locator("#link")).to_have_text(re.compile(r"Updated \d+s ago"))
        assert_fits_a_phone(page)
        page.keyboard.press("Escape")
        expect(page.locator(".policies .tag")).to_have_text("draining")
        assert_fits_a_phone(page)
