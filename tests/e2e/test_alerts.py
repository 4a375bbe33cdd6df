"""The shipped alert rules and Grafana's queries, on real Prometheus that scrapes a real agent."""

import contextlib
import json
import os
import re
import signal

import httpx

from tests.e2e.conftest import ROOT
from tests.e2e.processes import eventually
from tests.e2e.servers import Prometheus, jobspec
from tests.e2e.test_ha import LOCKING, restless

RULES = (ROOT / "conf/deploy/alerts.yml").read_text()
# With this set, the rules wait as long as they are shipped to, and the test takes half an hour.
AS_SHIPPED = bool(os.environ.get("ALERTS_AS_SHIPPED"))


def scaling(strategy, query="", high=5):
    source = f'source = "prometheus"\nquery = "{query}"' if query else ""
    check = f'check "c" {{\n{source}\nstrategy {strategy}\n}}'
    policy = f'policy {{\nevaluation_interval = "1s"\ncooldown = "1s"\n{check}\n}}'
    return f"scaling {{\nmin = 1\nmax = {high}\n{policy}\n}}"


def fixed(count, **limits):
    return scaling(f'"fixed-value" {{ value = {count} }}', **limits)


def expressions(dashboard):
    variables = {"$job": ".*", "$policy": ".*", "$__rate_interval": "5m"}
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            yield re.sub(r"\$\w+", lambda found: variables[found[0]], target["expr"])


def test_every_rule_fires_and_every_panel_has_data(agent, start_nomad, tmp_path):
    nomad, fired = start_nomad(), set()
    (rules := tmp_path / "rules.yml").write_text(
        RULES if AS_SHIPPED else re.sub(r"for: \d+m", "for: 2s", RULES)
    )
    (policies := tmp_path / "policies").mkdir()
    (policies / "web.json").write_text(json.dumps({"scaling": {"web": restless("web", 1)}}))
    for name, block in (("web", ""), ("released", fixed(2)), ("grows", fixed(2))):
        nomad.run(jobspec(name, block, count=1 + (name == "released")))
    # It has no history, and its limits advise another size. Neither is a cause for an alert.
    blocks = 'scaling "cpu" { min = 20 }\nscaling "mem" { min = 64 }\nlogs {'
    nomad.run(jobspec("sized").replace("logs {", blocks))

    with contextlib.closing(Prometheus(tmp_path, agent.port, rules)) as prometheus:
        config = {"driver": "prometheus", "config": {"address": prometheus.address}}
        (tmp_path / "agent.json").write_text(json.dumps({"apm": {"prometheus": config}}))
        flags = "-config=agent.json", "-policy-dir=policies", "-telemetry-prometheus-metrics"
        agent.start(f"-nomad-address={nomad.address}", *flags, *LOCKING)

        def firing():
            return {
                (
                    a["labels"]["alertname"].removeprefix("Autoscaler"),
                    a["labels"].get("policy_name"),
                )
                for a in prometheus.alerts()
                if a["state"] == "firing"
            }

        def fire(*names, of_policies=()):
            """Exactly these."""
            wanted = {*((name, None) for name in names), *of_policies}
            eventually(lambda: firing() == wanted, timeout=1200 if AS_SHIPPED else 90)
            assert not any("<no value>" in str(each) for each in prometheus.alerts())
            fired.update(name for name, _ in wanted)

        nomad.settles_at("grows", 2)
        nomad.settles_at("released", 2)
        eventually(lambda: prometheus.query("nomad_autoscaler_policy_desired == 2"))
        eventually(lambda: prometheus.query("nomad_autoscaler_size_advised_mb == 64"))
        fire()

        nomad.call("DELETE", "/v1/job/web", purge="true")
        nomad.run(jobspec("invalid", scaling('"target-value" {}', "up")))
        nomad.run(jobspec("blind", scaling('"pass-through" {}', "nothing")))
        nomad.run(jobspec("short", scaling('"pass-through" {}', "vector(9)", high=1)))
        nomad.run(
            jobspec("stuck", fixed(2)).replace(
                '"100ms"', '"50m"\nhealthy_deadline = "55m"\nprogress_deadline = "1h"'
            )
        )
        nomad.run(
            jobspec("homeless", fixed(1)).replace(
                "namespace =", 'datacenters = ["none"]\nnamespace ='
            )
        )
        broken = jobspec("released", fixed(2), count=2).replace("/bin/sleep", "/no/such/program")
        nomad.run(broken.replace("ephemeral_disk", "restart {\nattempts = 0\n}\nephemeral_disk"))
        eventually(lambda: nomad.call("GET", "/v1/job/released/deployment")["JobVersion"] == 1)
        deployment = nomad.call("GET", "/v1/job/released/deployment")["ID"]
        nomad.call("PUT", f"/v1/deployment/fail/{deployment}", {"DeploymentID": deployment})
        items = {"format": "1", "since": "2020-01-01T00:00:00Z"}
        nomad.call(
            "PUT", "/v1/var/nomad-autoscaler/pauses/nomad/default/grows/app", {"Items": items}
        )
        # No drain can be made to stick here. The tests of node groups show that it is exported.
        prometheus.gauges['nomad_autoscaler_policy_info{policy_id="p",policy_name="n"}'] = 1
        prometheus.gauges['nomad_autoscaler_pool_drain_overdue_seconds{policy_id="p"}'] = 5
        # Nor is a task killed here. tests/api/status/test_sizes.py has those alerts.
        for alert in ("at-risk", "resize-failed"):
            prometheus.gauges[f'nomad_autoscaler_policy_alert{{policy_id="p",alert="{alert}"}}'] = 1
        (policies / "broken.hcl").write_text("{")
        agent.signal(signal.SIGHUP)
        of_policies = {
            "PolicyStalled": "web",
            "DrainStuck": "n",
            "TaskAtRisk": "n",
            "ResizeFailed": "n",
            "PolicyInvalid": "default/invalid/app",
            "NoData": "default/blind/app",
            "ShortAtMax": "default/short/app",
            "Unmet": "default/homeless/app",
            "Blocked": "default/stuck/app",
            "ReleaseFailed": "default/released/app",
            "PauseForgotten": "default/grows/app",
        }
        of_a_file = "PolicyInvalid", "a policy file"
        fire("NotReady", "ReloadFailed", of_policies=[*of_policies.items(), of_a_file])

        dashboard = json.loads((ROOT / "docs/grafana.json").read_text())
        # A scale call that fails, by a count that Nomad's own limits forbid.
        (policies / "over.json").write_text(json.dumps({"scaling": {"over": restless("short", 3)}}))
        agent.signal(signal.SIGHUP)
        for expression in expressions(dashboard):
            eventually(lambda expression=expression: prometheus.query(expression))
        for variable in dashboard["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            url, params = (
                f"{prometheus.address}/api/v1/label/{label}/values",
                {"match[]": series.replace("$job", ".*")},
            )
            assert httpx.get(url, params=params).json()["data"]

        prometheus.gauges.clear()
        nomad.stop_server()
        fire("NoLeader", "NotReady", "ReloadFailed")
        agent.stop()
        fire("Absent", "NoLeader")
    assert fired == set(re.findall(r"alert: Autoscaler(\w+)", RULES))
