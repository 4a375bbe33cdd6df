"""The reference pages against the schema, and the manual's links against its pages."""

import json
import re
from pathlib import Path

import attrs
import pytest

from autoscaler.cli import main
from autoscaler.config import agent, checks, policy, sizing
from tests.support.manual import DOCS, FENCED, ROOT

PAGES = sorted([*DOCS.rglob("*.md"), *ROOT.glob("*.md")])


def prose(page):
    return FENCED.sub("", page.read_text())


def code_in(text):
    """Each name in a code span, without its block: `http.api_token` gives `api_token`."""
    spans = re.findall(r"`([^`\s][^`]*)`", re.sub(r"``.*?``", "", text))
    return {re.sub(r"<\w+>", "*", span).split()[0].rpartition(".")[2] for span in spans}


def table(page, heading):
    """The keys in the first column of the first table after that line."""
    after = (DOCS / page).read_text().partition(heading)[2]
    rows = re.search(r"^\|---.*\n((?:\|.*\n)+)", after, re.MULTILINE)[1].splitlines()
    return code_in("\n".join(row.split("|")[1] for row in rows))


def keys_of(settings):
    return {each.name for each in attrs.fields(settings) if each.metadata["help"] != agent.UNUSED}


@pytest.fixture
def drivers(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main.run("autoscaler", ["plugins", "-json"], None) == 0
    return json.loads(capsys.readouterr().out)["plugins"]


@pytest.mark.parametrize(
    ("page", "heading", "keys"),
    [
        ("policies.md", "## The `policy` block", set(policy._POLICY_KEYS)),
        ("policies.md", "| Key in `check`", set(checks._CHECK_KEYS)),
        ("configuration.md", "### The `nomad` block", keys_of(agent.Nomad)),
        ("configuration.md", "## Tenants", {each.name for each in attrs.fields(agent.Grant)}),
        ("operating.md", "## High availability", keys_of(agent.HighAvailability)),
        ("history.md", "| Key in `decision_log`", keys_of(agent.DecisionLogSettings)),
        ("sizing.md", "| Key in `policy`", set(sizing.KEYS)),
        ("sizing.md", "## The agent's block", keys_of(agent.ApplicationSizing)),
        ("alerts.md", "# Alerts", set(agent.ALERTS)),
        ("alerts.md", "## Webhooks", {each.name for each in attrs.fields(agent.Webhook)}),
    ],
)
def test_a_table_has_exactly_the_keys_of_its_block(page, heading, keys):
    assert table(page, heading) == keys


def test_the_table_for_node_groups_has_exactly_the_keys_that_clouds_share(drivers):
    clouds = [set(each["policy_keys"]) for each in drivers if "node_class" in each["policy_keys"]]
    shared = set.intersection(*clouds) - {"dry-run"}
    assert table("node-groups.md", "## Keys of the target block") == shared


def test_the_table_of_drivers_has_exactly_the_built_in_ones(drivers):
    after = (DOCS / "plugins.md").read_text().partition("## Built-in drivers")[2]
    rows = re.search(r"^\|---.*\n((?:\|.*\n)+)", after, re.MULTILINE)[1].splitlines()
    assert code_in("\n".join(row.split("|")[2] for row in rows)) == {e["driver"] for e in drivers}


def test_every_key_of_every_driver_is_documented(drivers):
    pages = ("clouds.md", "plugins.md", "policies.md", "node-groups.md", "deploys.md")
    pages += ("sizing.md",)
    elsewhere = code_in("".join(prose(DOCS / page) for page in pages))
    elsewhere |= {f"nomad_{key.replace('_', '-')}" for key in keys_of(agent.Nomad) | {"*"}}
    # A source's keys count only in its own section, and in those that are about all sources.
    parts = dict(each.split("\n", 1) for each in prose(DOCS / "sources.md").split("\n## "))
    names = {each["driver"] for each in drivers}
    common = "".join(text for title, text in parts.items() if title not in names)
    aws = {key for key in elsewhere if key.startswith("aws_")}
    for each in drivers:
        own = parts.get(each["driver"])
        documented = elsewhere if own is None else code_in(own + common) | aws
        lacking = {*each["config_keys"], *each["policy_keys"]} - documented
        assert not lacking, f"the docs of {each['driver']} lack these keys"


@pytest.mark.parametrize(
    "settings",
    [agent.AgentConfig, agent.HttpSettings, agent.Policies, agent.PolicyEval, agent.Telemetry],
)
def test_every_key_of_the_agent_that_has_an_effect_is_documented(settings):
    documented = code_in(prose(DOCS / "configuration.md") + prose(DOCS / "operating.md"))
    keys = {
        each.name
        for each in attrs.fields(settings)
        if each.metadata.get("help", agent.UNUSED) != agent.UNUSED
    }
    assert keys
    assert keys - documented == set()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    linked = set(map(Path, re.findall(r"\]\((docs/[^)#]+)", prose(ROOT / "README.md"))))
    assert {page.relative_to(ROOT) for page in DOCS.rglob("*.md")} - linked == set()


def test_every_module_that_the_architecture_names_exists():
    named = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", prose(DOCS / "architecture.md"))
    assert named
    roots = (ROOT, ROOT / "autoscaler")
    assert [name for name in named if not any((root / name).exists() for root in roots)] == []
