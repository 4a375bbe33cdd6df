"""The installed command, with its scale call held back while a release lands."""

import contextlib

from tests.e2e.processes import eventually
from tests.e2e.proxy import Proxy
from tests.e2e.servers import jobspec

POLICY = """
scaling "web" {
  enabled = true
  min     = 2
  max     = 9
  policy {
    evaluation_interval = "1s"
    check "two" {
      strategy "fixed-value" { value = 2 }
    }
    target "nomad-target" {
      Job   = "web"
      Group = "app"
    }
  }
}"""


def test_a_release_that_overtakes_a_scale_call_is_spared_or_reported(agent, start_nomad, tmp_path):
    nomad = start_nomad(client=False)
    nomad.run(jobspec("web", batch=True))
    (policies := tmp_path / "policies").mkdir()
    (policies / "web.hcl").write_text(POLICY)
    with contextlib.closing(Proxy(nomad.address)) as proxy:

        def release():
            proxy.before_scaling = lambda: None
            nomad.run(jobspec("web", count=7, batch=True).replace("900", "901"))

        proxy.before_scaling = release
        agent.start(f"-policy-dir={policies}", f"-nomad-address={proxy.address}")
        if nomad.version >= (1, 8, 2):
            eventually(lambda: agent.logged("the job changed after it was read"))
            assert agent.logged("overwrote") == []
        else:
            (line,) = eventually(lambda: agent.logged("a scale call overwrote a release"))
            assert line["@level"] == "error"
            assert line["error"].startswith('version 1 of job "web" in namespace "default"')
            assert "`nomad job scale -namespace=default web app 7`" in line["error"]
