"""The installed agent sizes tasks of real Nomad, from history that is put into real Prometheus."""

import json
import re
import signal
import sys
import time

import pytest

from autoscaler.decide.sizing.values import TaskKey
from tests.e2e.backfill import allocation, backfill
from tests.e2e.processes import eventually
from tests.e2e.servers import Prometheus
from tests.support.manual import DOCS

JOB = """
job "NAME" {
  group "app" {
    count = 1
    update {
      health_check     = "task_states"
      min_healthy_time = "1s"
    }
    restart {
      attempts = 0
      mode     = "fail"
    }
    ephemeral_disk { size = 10 }
    task "server" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", SCRIPT]
      }
      resources {
        cpu    = 20
        memory = RESERVES
      }
      logs {
        max_files     = 1
        max_file_size = 1
      }
      scaling "mem" {
        policy {
          apply               = true
          evaluation_interval = "1s"
          cooldown            = "1s"
        }
      }
    }
  }
}
"""


def documented_rights():
    """The token has what the manual asks for, and no more."""
    text = (DOCS / "sizing.md").read_text().partition("### Rights")[2]
    namespace, variables = re.findall(r"```hcl\n(.*?)```", text, re.DOTALL)[:2]
    to_apply = f'"read-job", "register-job", "plan-job"]\n{variables}'
    return namespace.replace('"read-job"]', to_apply)


class Cluster:
    def __init__(self, nomad, agent):
        self.nomad, self.agent, self.sources = nomad, agent, []
        agent.env["NOMAD_TOKEN"] = nomad.token(documented_rights())

    def run(self, name, script="exec sleep 900", *, reserves=500):
        source = JOB.replace("NAME", name).replace("RESERVES", str(reserves))
        source = source.replace("SCRIPT", json.dumps(script))
        job = self.nomad.call("PUT", "/v1/jobs/parse", {"JobHCL": source})
        submission = {"Source": source, "Format": "hcl2"}
        self.nomad.call("PUT", "/v1/jobs", {"Job": job, "Submission": submission})
        self.nomad.settles_at(name, 1)
        return source

    def history(self, **memory):
        """Start a Prometheus in which each job has used this for eight days."""
        (directory := self.agent.directory / f"prometheus{len(self.sources)}").mkdir()
        tasks = {TaskKey("default", job, "app", "server"): use for job, use in memory.items()}
        series = (allocation(key, reserves=(20, 500), memory=use) for key, use in tasks.items())
        # As from a driver that gives no RSS, for a task whose page cache fills its limit.
        full = allocation(
            TaskKey("default", "cached", "app", "server"), reserves=(20, 500), usage=499
        )
        backfill(directory, [each for of_one in (*series, full) for each in of_one])
        self.sources.append(source := Prometheus(directory, None))
        eventually(lambda: source.query("nomad_client_allocs_memory_rss"))

    def configure(self, *, apply):
        source = {"driver": "prometheus", "config": {"address": self.sources[-1].address}}
        config = {"apm": {"prometheus": source}, "dynamic_application_sizing": {"apply": apply}}
        (self.agent.directory / "agent.json").write_text(json.dumps(config))

    def start(self, *, apply):
        self.configure(apply=apply)
        self.agent.start("-config=agent.json", f"-nomad-address={self.nomad.address}")

    def shows(self, job, said):
        def found():
            listed = self.agent.request("GET", "/v1/policies").json()["policies"]
            named = (each for each in listed if each["name"] == f"default/{job}/app/server/mem")
            return [each for each in named if said in each["reason"]]

        return eventually(found)[0]

    def sizes(self, job):
        """Of each version, oldest first."""
        versions = self.nomad.call("GET", f"/v1/job/{job}/versions")["Versions"][::-1]
        return [each["TaskGroups"][0]["Tasks"][0]["Resources"]["MemoryMB"] for each in versions]

    def rolls_out(self, job, version, count):
        def done():
            latest = self.nomad.call("GET", f"/v1/job/{job}/deployment")
            return (latest["JobVersion"], latest["Status"]) == (version, "successful")

        eventually(done)
        self.nomad.settles_at(job, count)


@pytest.fixture
def cluster(start_nomad, agent):
    yield (cluster := Cluster(start_nomad(acls=True), agent))
    for each in cluster.sources:
        each.close()


def test_a_task_is_advised_then_resized_then_grown_and_a_resize_that_breaks_one_is_undone(cluster):
    nomad, agent = cluster.nomad, cluster.agent
    source = cluster.run("web")
    cluster.run("fragile", "test $NOMAD_MEMORY_LIMIT -ge 400 && exec sleep 900")
    signal_file = agent.directory / "more"
    takes_70_mb = "import time; x = b'x' * (64 << 20); time.sleep(900)"
    waits = f"until test -e {signal_file}; do sleep 0.2; done"
    cluster.run("hungry", f'{waits}; exec {sys.executable} -IS -c "{takes_70_mb}"', reserves=60)
    cluster.run("cached")
    nomad.call("PUT", "/v1/job/web/scale", {"Count": 2, "Target": {"Group": "app"}})
    cluster.rolls_out("web", version=1, count=2)
    cluster.history(web=50, fragile=50)

    cluster.start(apply=False)
    assert cluster.shows("web", "apply = true in the agent's")["state"] == "advised"
    cluster.shows("fragile", "apply = true in the agent's")
    assert (cluster.sizes("web"), cluster.sizes("fragile")) == ([500, 500], [500])

    cluster.configure(apply=True)
    agent.signal(signal.SIGHUP)
    cluster.rolls_out("web", version=2, count=2)
    assert 50 < cluster.sizes("web")[2] < 125
    assert nomad.call("GET", "/v1/job/web/submission", version=2)["Source"] == source
    (diff, _) = nomad.call("GET", "/v1/job/web/versions", diffs="true")["Diffs"]
    assert re.findall(r'"(\w+)", "New": [^{}]*(?<!"None")}', json.dumps(diff)) == ["MemoryMB"]
    cluster.rolls_out("fragile", version=2, count=1)
    before, broken, after = cluster.sizes("fragile")
    assert (before, after) == (500, 500)
    assert broken < 400

    # It has no history, so only the kernel's kill can tell that it needs more.
    signal_file.touch()
    cluster.rolls_out("hungry", version=1, count=1)
    assert cluster.sizes("hungry") == [60, 92]

    # Use is read every five minutes, so the rise comes as history to an agent that starts anew.
    rose = time.time() - 1800
    cluster.history(web=lambda moment: 300 if moment > rose else 50, fragile=50)
    agent.process.close()
    cluster.start(apply=True)
    cluster.rolls_out("web", version=3, count=2)
    cluster.shows("fragile", "deployment was unhealthy")
    assert [300 < size < 700 for size in cluster.sizes("web")[3:]] == [True]
    assert cluster.sizes("fragile") == [500, broken, 500]
    assert cluster.shows("cached", "499 MB")["state"] == "steady"
    assert cluster.sizes("cached") == [500]
    assert not agent.logged("internal error")
