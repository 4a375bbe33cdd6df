"""status, explain, pause, resume and a shadow, as an operator uses them, with Nomad's ACLs on."""

import json
import signal

import httpx

from tests.e2e.conftest import Command
from tests.e2e.processes import eventually
from tests.e2e.servers import jobspec
from tests.e2e.test_plugins import file_policy, write
from tests.e2e.test_scaling import scaling

SCALE = 'namespace "default" {\n policy = "scale"\n%s\n}'
PAUSES = 'variables {\n path "nomad-autoscaler/pauses/%s" { capabilities = %s }\n}'
AGENT = SCALE % (PAUSES % ("*", '["read"]'))
WEB_TEAM = SCALE % (PAUSES % ("nomad/default/web/*", '["read", "write", "destroy"]'))
HOSTILE = "a\x1b[2Jb"


def wants(count):
    return scaling(f'strategy "fixed-value" {{ value = {count} }}')


def operator(agent, nomad, token):
    def run(*arguments, code=0, **env):
        where = {"NOMAD_ADDR": nomad.address, "AUTOSCALER_ADDR": f"127.0.0.1:{agent.port}"}
        done = agent.run(*arguments, env=where | {"NOMAD_TOKEN": token} | env)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_a_pause_is_the_operators_to_set_and_outlasts_the_agent(agent, start_nomad, tmp_path):
    nomad = start_nomad(acls=True)
    nomad.run(jobspec("web", wants(2)))
    nomad.run(jobspec("api", wants(1).replace('"load"', json.dumps(HOSTILE))))
    config = f'nomad {{\n address = "{nomad.address}"\n token = "{nomad.token(AGENT)}"\n}}'
    (tmp_path / "agent.hcl").write_text(config)
    run = operator(agent, nomad, nomad.token(WEB_TEAM))
    assert "is the agent running?" in run("status", code=1)
    assert "no agent has confirmed it" in run("pause", "web", "-reason", "a sale")
    assert "2 is wanted, but scaling is paused by" in run("explain", "web")
    assert "cannot tell whether it is paused" in run("explain", "api")

    agent.start("-config=agent.hcl")
    eventually(lambda: "2 is wanted, but scaling is paused" in run("status", "web"))
    table = run("status")
    assert [line.split()[-1] for line in table.splitlines()[:2]] == ["WHY", "sale)"]
    assert ("\x1b" in table, r'check "a\u001b[2Jb"' in table) == (False, True)
    assert 'needs "write" on the variable' in run("pause", "api", code=1)
    assert nomad.group("web")["Desired"] == 1

    run("pause", "web", "-only", "scale-in", "-for", "2h")
    nomad.settles_at("web", 2)
    nomad.run(jobspec("web", wants(1), count=2))
    eventually(lambda: "1 is wanted, but scale-in is paused" in run("status", "-state=paused"))
    (listed,) = json.loads(run("status", "-json", "-severity=warning"))["policies"]
    shown = json.loads(run("status", "-json", listed["id"][:8]))["policy"]
    assert (shown["pause"]["until"] - shown["pause"]["since"], shown["desired"]) == (7200, 2)
    assert "not paused any more" in run("resume", "web")
    nomad.settles_at("web", 1)
    agent.stop()
    assert [line for line in agent.logged() if line["@level"] in ("warn", "error")] == []


def test_pause_and_resume_reach_the_variable_that_is_meant(agent, start_nomad, tmp_path):
    nomad = start_nomad(acls=True, client=False)
    for file, name in (("a", "twin"), ("b", "twin"), ("c", "webhooks-prod"), ("d", "open sesame")):
        target = {"nomad-target": {"Job": file, "Group": "app"}}
        write(tmp_path / f"policies/{file}.json", file_policy(name, 1, 5, target))
    (tmp_path / "policies/bad.hcl").write_text("scaling {{")
    (tmp_path / "agent.hcl").write_text(f"""
        nomad {{
          address = "{nomad.address}"
          token   = "{nomad.token(AGENT)}"
        }}
        policy {{ dir = "policies" }}
        webhook "w" {{
          url     = "http://127.0.0.1:{agent.port}/hooks/nomad-autoscaler"
          headers = {{ apikey = "sesame", X-Token = "pauses" }}
          events  = ["action"]
        }}
    """)
    run = operator(agent, nomad, nomad.http.headers["X-Nomad-Token"])

    def stored():
        paths = (each["Path"] for each in nomad.call("GET", "/v1/vars"))
        return sorted(path.removeprefix("nomad-autoscaler/pauses/") for path in paths)

    assert 'there is no policy "web"' in run("pause", "web", "-config=agent.hcl", code=1)
    assert run("pause", "twin", "-config=agent.hcl").count("scaling is paused") == 2
    agent.start("-config=agent.hcl")
    listed = json.loads(run("status", "-json"))["policies"]
    twins = [each["id"][:8] for each in listed if each["name"] == "twin"]
    told = run("resume", twins[0])
    assert [f"twin ({each}): not paused any more" in told for each in twins] == [True, True]
    assert 'there is no policy "web"' in run("pause", "web", code=1)
    assert "not a policy" in run("pause", "bad.hcl", code=1)
    assert stored() == []

    assert "open sesame" in [each["name"] for each in listed]
    run("pause", "open sesame")
    assert stored() == ["file/open~20sesame"]

    for key in ("nomad/default/gone/a", "nomad/default/gone/b"):
        nomad.call("PUT", f"/v1/var/nomad-autoscaler/pauses/{key}", {"Items": {"format": "1"}})
    (tmp_path / "policies/d.json").unlink()
    agent.signal(signal.SIGHUP)
    eventually(lambda: "open" not in run("status"))
    assert "open sesame: not paused any more" in run("resume", "open sesame")
    assert "could be the pause" in run("resume", "gone", code=1)
    run("resume", "gone/a")
    run("resume", "nomad/default/gone/b")
    assert "there is no policy" in run("resume", "gone", code=1)
    assert stored() == []


def test_a_shadow_beside_an_agent_that_may_not_read_pauses(agent, installed, start_nomad, tmp_path):
    nomad = start_nomad(acls=True)
    nomad.run(jobspec("web", wants(3)))
    nomad.settles_at("web", 1)
    # The shadow has every right, so that only the agent itself keeps it from writing.
    root, index = (
        nomad.http.headers["X-Nomad-Token"],
        nomad.call("GET", "/v1/job/web")["ModifyIndex"],
    )
    (tmp_path / "shadow").mkdir()
    shadow = Command(installed, tmp_path / "shadow")
    try:
        shadow.start(
            *(f"-nomad-address={nomad.address}", f"-nomad-token={root}", "-shadow"),
            *("-high-availability-enabled", "-http-api-token=open-sesame"),
        )
        ask = operator(shadow, nomad, "")
        eventually(lambda: shadow.logged("would scale up"))
        assert "AUTOSCALER_TOKEN" in ask("status", code=1)
        assert nomad.call("GET", "/v1/job/web")["ModifyIndex"] == index
        assert (nomad.group("web")["Events"], nomad.call("GET", "/v1/vars")) == (None, [])

        agent.start(f"-nomad-address={nomad.address}", f"-nomad-token={nomad.token(SCALE % '')}")
        eventually(lambda: shadow.logged("someone else scaled"))
        told = ask("status", "web", AUTOSCALER_TOKEN="open-sesame")
        assert "went 1 -> 3; this agent would have chosen the same" in told
    finally:
        shadow.process.close()

    assert "THE AGENT GOES ON SCALING" in operator(agent, nomad, root)("pause", "web", code=1)
    nomad.run(jobspec("broken", scaling('strategy "target-value" {}')))
    eventually(lambda: agent.logged("policy is invalid"))
    assert "ONCE THE POLICY RUNS" in operator(agent, nomad, root)("pause", "broken", code=1)
    assert len(agent.logged("pausing is off")) == 1
    rebound = httpx.get(f"http://127.0.0.1:{agent.port}/v1/policies", headers={"Host": "x.example"})
    assert rebound.status_code == 403
