"""A policy that sizes a task, on each page of the dashboard and in `explain`."""

import contextlib
import json
import re

from playwright.sync_api import expect

from autoscaler.decide.sizing.values import TaskKey
from tests.e2e import browsing
from tests.e2e.backfill import DAY, allocation, backfill
from tests.e2e.browsing import assert_fits_a_phone, open_policy, visit
from tests.e2e.processes import eventually
from tests.e2e.servers import Prometheus, jobspec
from tests.e2e.test_alerts import fixed

browser, page = browsing.browser, browsing.page
MEM = "default/web/app/sleep/mem"
BLOCKS = """
scaling "cpu" {}
scaling "mem" {
  max = 512
  policy { evaluation_interval = "1s" }
}
logs {"""


def test_a_size_is_shown_with_its_unit_and_its_advice(page, agent, start_nomad, tmp_path):
    nomad = start_nomad(client=False)
    nomad.run(jobspec("web", fixed(1)).replace("logs {", BLOCKS).replace("= 32", "= 400"))
    task = TaskKey("default", "web", "app", "sleep")
    backfill(tmp_path, allocation(task, reserves=(10, 400), since=3 * DAY, cpu=4, memory=40))

    with contextlib.closing(Prometheus(tmp_path, None)) as prometheus:
        config = {"driver": "prometheus", "config": {"address": prometheus.address}}
        (tmp_path / "agent.json").write_text(json.dumps({"apm": {"prometheus": config}}))
        agent.env["NOMAD_ADDR"] = nomad.address
        agent.start("-config=agent.json")
        visit(page, agent)
        row = page.locator(".policies tr", has_text=MEM)
        expect(row.locator(".tag")).to_have_text("advised")
        expect(row.locator(".count")).to_have_text(re.compile(r"400 MB→ \d+ MB"))
        assert_fits_a_phone(page)

        open_policy(page, agent, MEM)
        expect(page.locator(".lead")).to_contain_text("resizing needs apply = true")
        figures = r"Reserved400 MBmax 512 MBAdvised\d+ MB\w+ confidenceTypical use\d+ MB"
        expect(page.locator(".figures")).to_contain_text(re.compile(figures))
        expect(page.locator(".history")).to_contain_text("MB is advised, but")
        expect(page.locator("#view")).not_to_contain_text(re.compile("running|desired", re.I))
        assert_fits_a_phone(page)

        eventually(lambda: agent.request("GET", "/v1/report").json()["sizes"])
        visit(page, agent, "#/report")
        expect(page.locator(".sizes tr", has_text=MEM)).to_contain_text("400 MB")
        expect(page.locator(".listing")).not_to_contain_text(MEM)
        assert_fits_a_phone(page)

        explained = agent.run("explain", "-config=agent.json", "web/app/sleep")
        assert explained.returncode == 0, explained.stderr
        assert re.findall(r"stay at (.*)", explained.stdout) == ["10 MHz", "400 MB"]
