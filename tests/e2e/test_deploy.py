"""What conf/deploy ships, on real Nomad and real Prometheus."""

import json
import shlex
import signal
import socket

import httpx

from tests.e2e.conftest import ROOT
from tests.e2e.processes import eventually
from tests.e2e.servers import jobspec
from tests.support.guard.sitecustomize import LOG_VARIABLE
from tests.support.world import file_policy

DEPLOY = ROOT / "conf/deploy"


def fixed(job, value):
    check = 'source = "prometheus"\n      query  = "load"\n      strategy "pass-through" {}'
    text = file_policy(job).replace(check, f'strategy "fixed-value" {{ value = {value} }}')
    return text.replace("policy {", 'policy {\nevaluation_interval = "1s"')


def test_the_job_runs_as_a_task_with_the_acl_policy_and_reloads_on_a_template_change(
    agent, start_nomad, tmp_path
):
    nomad = start_nomad(acls=True, short=True)
    settings = " ".join(
        f"{key}={shlex.quote(agent.env[key])}" for key in ("PYTHONPATH", LOG_VARIABLE)
    )
    (command := tmp_path / "command").write_text(
        f'#!/bin/sh\n{settings} exec {agent.scripts}/autoscaler "$@"\n'
    )
    command.chmod(0o755)
    rights = {
        "Rules": (DEPLOY / "acl-policy.hcl").read_text(),
        "JobACL": {"Namespace": "default", "JobID": "autoscaler"},
    }
    nomad.call("PUT", "/v1/acl/policy/autoscaler", rights | {"Name": "autoscaler"})
    nomad.run(jobspec("web"))

    def write(path, **items):
        nomad.call("PUT", f"/v1/var/nomad/jobs/{path}", {"Items": items})

    def states():
        found = nomad.call("GET", "/v1/service/autoscaler")
        return [httpx.get(f"http://{s['Address']}:{s['Port']}/v1/ready").json() for s in found]

    def logs():
        return [
            path.read_text()
            for path in nomad.directory.glob("client/alloc/*/alloc/logs/agent.stderr.0")
        ]

    write("autoscaler/policies/web", hcl=fixed("web", 2))
    text = (DEPLOY / "autoscaler.nomad.hcl").read_text()
    in_docker = nomad.call("PUT", "/v1/jobs/parse", {"JobHCL": text})
    assert nomad.call("PUT", "/v1/validate/job", {"Job": in_docker})["ValidationErrors"] is None
    nomad.run(text, f'driver = "raw_exec"\ncommand = "{command}"')
    nomad.settles_at("web", 2)
    eventually(
        lambda: (
            sorted((s["role"], s["ready"]) for s in states())
            == [("leader", True), ("standby", True)]
        )
    )

    write("autoscaler/policies/web", hcl=fixed("web", 3))
    nomad.settles_at("web", 3)
    write(
        "autoscaler", api_token="t0ken", log_level="debug", prometheus_address="http://127.0.0.1:1"
    )
    eventually(lambda: sum('"@message": "evaluated"' in log for log in logs()) == 1)
    eventually(lambda: nomad.call("GET", "/v1/job/autoscaler/deployment")["Status"] == "successful")
    lines = [json.loads(line) for log in logs() for line in log.split("\n")[:-1]]
    assert [line for line in lines if line["@level"] in ("warn", "error")] == []
    messages = [line["@message"] for line in lines]
    assert (messages.count("agent started"), messages.count("leading"), "reloaded" in messages) == (
        2,
        1,
        True,
    )

    def started():
        """Whose starts the decision logs hold, as any one agent tells it."""
        found = nomad.call("GET", "/v1/service/autoscaler")[:1]
        urls = [f"http://{s['Address']}:{s['Port']}/v1/history" for s in found]
        replies = [httpx.get(url, headers={"Authorization": "Bearer t0ken"}) for url in urls]
        entries = [e for reply in replies for e in reply.raise_for_status().json()["entries"]]
        return {each["agent"] for each in entries if each["reason"].startswith("started")}

    old = {
        each["ID"][:8]: each["ID"] for each in nomad.call("GET", "/v1/job/autoscaler/allocations")
    }
    eventually(lambda: started() == set(old))
    nomad.call("PUT", f"/v1/allocation/{old[min(old)]}/stop")
    # Its successor has been handed its file.
    eventually(lambda: started() > set(old))


def test_systemd_is_told_of_readiness_reloads_and_the_stop(agent, black_hole):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0autoscaler-test-{agent.port}")
        systemd.settimeout(90)
        agent.env |= {"NOTIFY_SOCKET": f"@autoscaler-test-{agent.port}", "WATCHDOG_USEC": "300000"}

        def told(state):
            while not (message := systemd.recv(100).decode()).startswith(state):
                assert message == "WATCHDOG=1"
            return message

        agent.spawn(f"-nomad-address={black_hole}")
        told("READY=1")
        told("WATCHDOG=1")
        agent.signal(signal.SIGHUP)
        assert "MONOTONIC_USEC=" in told("RELOADING=1")
        told("READY=1")
        agent.signal(signal.SIGTERM)
        told("STOPPING=1")
