"""The installed command against real Nomad and real Prometheus."""

import contextlib
import signal

from tests.e2e.processes import eventually
from tests.e2e.servers import Prometheus, jobspec
from tests.support.world import file_policy


def scaling(check, high=5, interval="1s"):
    return f"""scaling {{
      min = 1
      max = {high}
      policy {{
        evaluation_interval = "{interval}"
        cooldown            = "1s"
        check "load" {{\n{check}\n}}
      }}
    }}"""


def test_a_job_follows_prometheus_through_a_reload_and_a_nomad_restart(
    agent, start_nomad, black_hole, tmp_path
):
    with contextlib.closing(Prometheus(tmp_path, agent.port)) as prometheus:
        prometheus.gauges.update(web_load=3, api_load=9)
        nomad, web = start_nomad(), "web/v1@é"
        by_load = 'source = "prometheus"\nquery = "sum(web_load)"\nstrategy "pass-through" {}'
        nomad.run(jobspec(web, scaling(by_load)))
        nomad.run(jobspec("api"))
        nomad.run(jobspec("stuck", scaling(by_load.replace("prometheus", "hung"), interval="4s")))
        (policies := tmp_path / "policies").mkdir()
        (policies / "api.hcl").write_text(file_policy("api", "api_load", high=2))
        sources = {"prometheus": prometheus.address, "hung": black_hole}
        (tmp_path / "agent.hcl").write_text(
            "".join(
                f'apm "{name}" {{\n driver = "prometheus"\n config = {{ address = "{url}" }}\n}}\n'
                for name, url in sources.items()
            )
            + 'policy {\n dir = "policies"\n default_evaluation_interval = "1s"\n}'
        )
        agent.start(
            "-config",
            "agent.hcl",
            f"--nomad-address={nomad.address}",
            "-telemetry-prometheus-metrics",
        )

        nomad.settles_at(web, 3)
        nomad.settles_at("api", 2)
        assert nomad.group(web)["Events"][0]["Message"] == "scaling up because metric is 3"
        prometheus.gauges["web_load"] = 2
        nomad.settles_at(web, 2)

        eventually(
            lambda: [
                line for line in agent.logged("timed out") if "stuck" in line.get("policy", "")
            ]
        )
        (policies / "api.hcl").write_text(file_policy("api", "api_load", high=3))
        agent.signal(signal.SIGHUP)
        nomad.settles_at("api", 3)

        nomad.stop_server()
        eventually(lambda: agent.logged("cannot read policies"))
        prometheus.gauges["web_load"] = 1
        nomad.start_server()
        nomad.settles_at(web, 1)
        nomad.run(jobspec("late", scaling('strategy "fixed-value" { value = 2 }')))
        eventually(lambda: nomad.group("late")["Desired"] == 2)

        info = f'nomad_autoscaler_policy_info{{policy_name="default/{web}/app"}}'
        successes = f"nomad_autoscaler_scale_invoke_success_count * on (policy_id) {info}"
        eventually(lambda: [series["value"][1] for series in prometheus.query(successes)] == ["3"])
        assert nomad.group("stuck")["Events"] is None
        agent.stop()
        assert agent.logged()[-1]["@message"] == "agent stopped"


def test_a_job_follows_nomad_apm_with_acls_and_mutual_tls(agent, start_nomad):
    nomad = start_nomad(acls=True, secure=True)
    nomad.call("PUT", "/v1/namespace/shop", {"Name": "shop"})
    token = nomad.token('namespace "shop" {\npolicy = "scale"\ncapabilities = ["read-job"]\n}')

    def by_memory(delta):
        # A running `sleep` uses more than 100 kB, and an allocation without stats does not.
        settings = f"lower_bound = 100000\ndelta = {delta}\nwithin_bounds_trigger = 1"
        return scaling(f'query = "min_memory"\nstrategy "threshold" {{\n{settings}\n}}', high=3)

    nomad.run(jobspec("web", by_memory(1), namespace="shop"))
    nomad.run(jobspec("hidden", by_memory(1)))
    agent.env |= {
        "NOMAD_ADDR": nomad.address,
        "NOMAD_TOKEN": token,
        "NOMAD_CACERT": str(nomad.directory / "ca.pem"),
        "NOMAD_CLIENT_CERT": str(nomad.directory / "cli.pem"),
        "NOMAD_CLIENT_KEY": str(nomad.directory / "cli-key.pem"),
        "NOMAD_TLS_SERVER_NAME": "server.global.nomad",
    }
    agent.start("-nomad-namespace=shop", "-nomad-namespace=default", "-log-level=trace")

    nomad.settles_at("web", 3, "shop")
    nomad.run(jobspec("web", by_memory(-1), namespace="shop", count=3))
    nomad.settles_at("web", 1, "shop")
    assert [event["Count"] for event in nomad.group("web", "shop")["Events"]] == [1, 2, 3, 2]
    assert nomad.group("hidden")["Desired"] == 1
    agent.stop()
    assert [line for line in agent.logged() if line["@level"] == "error"] == []
    assert token not in agent.process.output()


def test_two_thousand_jobs_stay_within_the_connection_limit(agent, start_nomad):
    nomad = start_nomad(client=False)
    steady = scaling('strategy "fixed-value" { value = 0 }', interval="10s").replace(
        "min = 1", "min = 0"
    )
    job = nomad.call("PUT", "/v1/jobs/parse", {"JobHCL": jobspec("x", steady, count=0)})
    for number in range(2000):
        nomad.call("PUT", "/v1/jobs", {"Job": job | {"ID": f"job-{number}", "Name": "x"}})
    agent.start(f"-nomad-address={nomad.address}", "-log-level=debug")
    connections = []

    def all_evaluated():
        connections.append(sum(peer.port == nomad.ports["http"] for peer in agent.process.peers()))
        return len({line["policy_id"] for line in agent.logged('"outcome": "steady"')}) == 2000

    eventually(all_evaluated)
    assert 0 < max(connections) <= 20
    assert agent.logged("answered 429") == []
