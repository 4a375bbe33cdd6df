"""Changes on real Nomad that no blocking query tells of: a restore, and a lost right."""

import subprocess

from tests.e2e.processes import eventually
from tests.e2e.servers import jobspec
from tests.support.fake_server import FakeServer

LEAST = 'namespace "default" { policy = "scale" }'
WITH_PAUSES = """namespace "default" {
  policy = "scale"
  variables {
    path "nomad-autoscaler/pauses/*" { capabilities = ["read"] }
  }
}"""


class Load(FakeServer):
    value = 8

    def answer(self, request):
        series = {"values": [[self.now(), str(self.value)]]}
        return 200, {"status": "success", "data": {"resultType": "matrix", "result": [series]}}


def web(strategy):
    scaling = f"""scaling {{
      min = 0
      max = 9
      policy {{
        evaluation_interval = "1s"
        cooldown            = "1s"
        check "load" {{
          source = "prometheus"
          query  = "load"
          {strategy}
        }}
      }}
    }}"""
    return jobspec("web", scaling, count=8, batch=True)


def start(agent, nomad, source, token):
    (agent.directory / "agent.hcl").write_text(
        f'apm "prometheus" {{\n driver = "prometheus"\n config = {{ address = "{source}" }}\n}}'
    )
    agent.env["NOMAD_TOKEN"] = token
    agent.start("-config", "agent.hcl", f"-nomad-address={nomad.address}")


def test_an_edit_that_a_restore_has_undone_scales_nothing(agent, start_nomad, tmp_path):
    nomad, load = start_nomad(client=False, acls=True), Load()

    def snapshot(verb):
        flags = [f"-address={nomad.address}", f"-token={nomad.http.headers['X-Nomad-Token']}"]
        command = [nomad.binary, "operator", "snapshot", verb, *flags, tmp_path / "state.snap"]
        subprocess.run(command, check=True, capture_output=True, timeout=60)

    nomad.run(web('strategy "fixed-value" { value = 7 }'))
    token = nomad.token(LEAST)
    snapshot("save")
    nomad.run(web('strategy "pass-through" {}'))
    with load.on_loopback() as address:
        start(agent, nomad, address, token)
        # By then its blocking query waits for 5 s.
        eventually(lambda: len(load.requests) > 5)
        snapshot("restore")
        load.value = 0
        eventually(lambda: nomad.group("web")["Desired"] != 8)
    assert [event["Count"] for event in nomad.group("web")["Events"]] == [7]


def test_a_token_that_loses_the_right_to_read_pauses_shrinks_nothing(agent, start_nomad):
    nomad, load = start_nomad(client=False, acls=True), Load()
    nomad.run(web('strategy "pass-through" {}'))
    token = nomad.token(WITH_PAUSES)
    (rights,) = nomad.call("GET", "/v1/acl/policies")

    def grant(rules):
        nomad.call("PUT", f"/v1/acl/policy/{rights['Name']}", rights | {"Rules": rules})

    def shown():
        return agent.request("GET", "/v1/policies")

    with load.on_loopback() as address:
        start(agent, nomad, address, token)
        eventually(lambda: shown().json()["agent"]["pausing"])
        grant(LEAST)
        load.value = 2
        eventually(lambda: "until its token may read pauses again" in shown().text)
        assert nomad.group("web")["Desired"] == 8
        grant(WITH_PAUSES)
        eventually(lambda: nomad.group("web")["Desired"] == 2)
