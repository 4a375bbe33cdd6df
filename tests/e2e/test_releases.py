"""The installed command beside real Nomad's releases, deployments and batch work."""

import contextlib
import json
import re
import subprocess

import pytest

from tests.e2e.processes import eventually
from tests.e2e.servers import Prometheus, jobspec

RIGHTS = 'namespace "*" {{\n policy = "scale"\n capabilities = ["read-job"{}]\n}}'
ONE_TO_A_NODE = "constraint {\n distinct_hosts = true\n}"


def spec(name, *, count=2, image=0, update="", group="", job="", cooldown="1s", batch=False):
    """Its count follows the gauge of its name. Image 0 and 1 run, and "bad" exits at once."""
    scaling = f"""{group}
    restart {{
      attempts = 0
      mode     = "fail"
    }}
    reschedule {{
      attempts  = 0
      unlimited = false
    }}
    scaling {{
      min = 1
      max = 6
      policy {{
        evaluation_interval = "1s"
        cooldown            = "{cooldown}"
        check "load" {{
          source = "prometheus"
          query  = "sum({name})"
          strategy "pass-through" {{}}
        }}
      }}
    }}"""
    text = jobspec(name, scaling, count=count, batch=batch)
    text = text.replace("update {", f"update {{\n{update}").replace('group "', f'{job}\ngroup "')
    return text.replace('"900"', f'"{image}"' if isinstance(image, str) else f'"90{image}"')


class Cluster:
    def __init__(self, nomad, agent, prometheus):
        self.nomad, self.agent, self.load = nomad, agent, prometheus.gauges
        source = {"driver": "prometheus", "config": {"address": prometheus.address}}
        (agent.directory / "agent.json").write_text(json.dumps({"apm": {"prometheus": source}}))

    def start(self, *, may_end=True):
        right = "fail-deployment" if self.nomad.version >= (1, 11, 2) else "submit-job"
        token = self.nomad.token(RIGHTS.format(f', "{right}"' if may_end else ""))
        self.agent.env["NOMAD_TOKEN"] = token
        self.agent.start("-config=agent.json", f"-nomad-address={self.nomad.address}")

    def run_stable(self, jobs):
        for name, keys in jobs.items():
            self.load[name] = keys.get("count", 2)
            self.nomad.run(spec(name, **keys))
        for name in jobs:
            self.nomad.settles_at(name, self.load[name])

    def shows(self, job, state, said=""):
        def found():
            listed = self.agent.request("GET", "/v1/policies").json()["policies"]
            named = (each for each in listed if each["name"] == f"default/{job}/app")
            return [p["reason"] for p in named if p["state"] == state and said in p["reason"]]

        return eventually(found)[0]

    def job(self, name):
        return self.nomad.call("GET", f"/v1/job/{name}")

    def deployment(self, job, version, status):
        def found():
            listed = self.nomad.call("GET", f"/v1/job/{job}/deployments")
            return [d for d in listed if (d["JobVersion"], d["Status"]) == (version, status)]

        return eventually(found)[0]

    def images(self, job):
        """Those of the allocations that run."""
        listed = self.nomad.call("GET", f"/v1/job/{job}/allocations")
        live = (a for a in listed if (a["DesiredStatus"], a["ClientStatus"]) == ("run", "running"))
        jobs = (self.nomad.call("GET", f"/v1/allocation/{each['ID']}")["Job"] for each in live)
        return sorted(each["TaskGroups"][0]["Tasks"][0]["Config"]["args"][0] for each in jobs)

    def follow_advice(self, reason):
        _, *arguments = re.search(r"`(nomad job revert .*?)`", reason)[1].split()
        token = self.nomad.http.headers["X-Nomad-Token"]
        subprocess.run(
            [self.nomad.binary, *arguments[:2], "-detach", *arguments[2:]],
            env={"NOMAD_ADDR": self.nomad.address, "NOMAD_TOKEN": token},
            check=True,
        )


@pytest.fixture
def cluster(agent, start_nomad, tmp_path):
    with contextlib.closing(Prometheus(tmp_path, None)) as prometheus:
        yield Cluster(start_nomad(acls=True), agent, prometheus)


def test_a_failed_release_is_held_until_the_advice_is_followed(cluster):
    nomad, canary = cluster.nomad, "canary = 1"
    cluster.run_stable({"crashed": {}, "halted": {"update": canary}})
    cluster.start()
    # On a busy machine its task can last 100 ms, pass for healthy, and let the release go on.
    nomad.run(spec("crashed", image="bad").replace('"100ms"', '"1m"'))
    nomad.run(spec("halted", image=1, update=canary))
    cluster.load["halted"] = 1
    cluster.shows("halted", "blocked", "which a release began, waits for its canaries")
    halted = cluster.deployment("halted", 1, "running")["ID"]
    nomad.call("PUT", f"/v1/deployment/fail/{halted}", {"DeploymentID": halted})
    cluster.deployment("crashed", 1, "failed")
    cluster.load["crashed"] = 4

    cluster.shows("halted", "release-failed", "1 is wanted")
    # This removes the failed deployment, and with it Nomad's only word that the release failed.
    eventually(
        lambda: (
            nomad.call("PUT", "/v1/system/gc")
            or nomad.call("GET", "/v1/job/halted/deployment")["ID"] != halted
        )
    )
    cluster.load["halted"] = 5
    for name, wanted, left in (("crashed", 4, 1), ("halted", 5, 2)):
        reason = cluster.shows(name, "release-failed", f"{wanted} is wanted")
        assert (cluster.job(name)["Version"], cluster.images(name)) == (1, ["900"] * left)
        cluster.follow_advice(reason)
    for name in ("crashed", "halted"):
        nomad.settles_at(name, cluster.load[name])
        assert cluster.images(name) == ["900"] * cluster.load[name]


def test_only_a_deployment_of_our_own_call_is_ended_and_no_release_is_touched(cluster):
    nomad, revert, canary = cluster.nomad, "auto_revert = true", "auto_revert = true\ncanary = 1"
    updates = {"plain": "", "reverts": revert, "canaries": canary}
    stuck = {"count": 1, "group": ONE_TO_A_NODE}
    others = {"by_hand": stuck, "awaiting": {"update": canary}, "rolling": {"update": revert}}
    cluster.run_stable({name: stuck | {"update": u} for name, u in updates.items()} | others)
    # A second release, so that there is an older stable one which Nomad could go back to.
    nomad.run(spec("reverts", **stuck, update=revert, image=1))
    cluster.deployment("reverts", 1, "successful")
    nomad.run(spec("awaiting", update=canary, image=1))
    nomad.run(spec("rolling", update=revert, image=1).replace('"100ms"', '"4m"'))
    nomad.call("PUT", "/v1/job/by_hand/scale", {"Count": 3, "Target": {"Group": "app"}})
    cluster.load.update(awaiting=4, rolling=4)
    cluster.start()
    cluster.shows("by_hand", "blocked", "someone else's scale call began, waits for the placement")
    cluster.shows("awaiting", "blocked", "a release began, waits for its canaries")
    cluster.shows("rolling", "blocked", "a release began, is in progress")

    before = {name: (cluster.job(name)["Version"], cluster.images(name)) for name in updates}
    cluster.load.update(dict.fromkeys(updates, 3))
    for name, (version, _) in before.items():
        cluster.deployment(name, version + 1, "running")
    cluster.load.update(dict.fromkeys(updates, 1))
    for name in updates:
        cluster.shows(name, "blocked", "own scale call began, waits for the placement of 2")
    for name, (version, images) in before.items():
        nomad.settles_at(name, 1)
        ended = cluster.deployment(name, version + 1, "failed")
        assert "- rolling back" not in ended["StatusDescription"]
        assert (cluster.job(name)["Version"], cluster.images(name)) == (version + 2, images)
    # These have blocked a change for longer.
    for name in others:
        assert nomad.call("GET", f"/v1/job/{name}/deployment")["Status"] == "running"
        assert cluster.job(name)["Version"] == 1
    assert len(cluster.agent.logged("ended a deployment")) == len(updates)


def test_a_count_that_a_deploy_resets_returns_despite_the_cooldown(cluster):
    keys = {"count": 1, "cooldown": "1h"}
    cluster.run_stable({"web": keys})
    cluster.load["web"] = 4
    cluster.start(may_end=False)
    cluster.nomad.settles_at("web", 4)
    cluster.nomad.run(spec("web", image=1, **keys))
    cluster.deployment("web", 2, "successful")
    cluster.nomad.settles_at("web", 4)
    assert cluster.images("web") == ["901"] * 4
    assert cluster.agent.logged("-preserve-counts")


def test_batch_work_runs_once(cluster):
    nomad, quick = cluster.nomad, {"count": 1, "batch": True, "image": "0"}
    nomad.run(spec("done", **quick))
    # A run takes over its parent's policy, so only a parent that has had none keeps its own.
    for name in ("parent", "unused"):
        nomad.run(spec(name, **quick, job="parameterized {}"))
    for name in ("nightly", "yearly"):
        nomad.run(spec(name, **quick, job='periodic {\n cron = "0 0 1 1 *"\n}'))
    child = nomad.call("PUT", "/v1/job/parent/dispatch", {})["DispatchedJobID"]
    nomad.call("PUT", "/v1/job/nightly/periodic/force")
    nomad.run(spec("busy", count=1, batch=True))

    def with_status(status):
        return {job["ID"] for job in nomad.call("GET", "/v1/jobs") if job["Status"] == status}

    eventually(lambda: len(with_status("dead")) == 3)
    cluster.load.update(done=3, parent=3, nightly=3, unused=3, yearly=3, busy=3)
    cluster.start()
    eventually(lambda: nomad.group("busy")["Running"] == 3)
    cluster.shows("done", "not-scalable", "has finished")
    cluster.shows("unused", "not-scalable", "parameterized")
    cluster.shows("yearly", "not-scalable", "periodic")
    cluster.shows(child, "not-scalable", 'one run of job "parent"')
    ran = [each["JobID"] for each in nomad.call("GET", "/v1/allocations")]
    assert (len(ran), ran.count("busy")) == (6, 3)


def test_finished_batch_work_stays_finished_after_garbage_collection(cluster):
    nomad = cluster.nomad
    # The first allocation sleeps for 4 s, and the second for 104.
    nomad.run(spec("work", count=1, batch=True, image="${NOMAD_ALLOC_INDEX}04"))
    eventually(lambda: nomad.group("work")["Running"] == 1)
    nomad.call("PUT", "/v1/job/work/scale", {"Count": 2, "Target": {"Group": "app"}})

    def is_collected():
        nomad.call("PUT", "/v1/system/gc")
        return [a["Name"] for a in nomad.call("GET", "/v1/allocations")] == ["work.app[1]"]

    eventually(is_collected)
    cluster.load["work"] = 3
    cluster.start()
    cluster.shows("work", "not-scalable", "has finished allocations")
    assert is_collected()


def test_a_scale_out_that_missed_its_deadline_is_completed_once_there_is_room(cluster):
    nomad, deadline = cluster.nomad, 'progress_deadline = "6s"\nhealthy_deadline = "3s"'
    cluster.run_stable({"web": {"count": 1, "group": ONE_TO_A_NODE, "update": deadline}})
    cluster.load["web"] = 2
    cluster.start()
    assert "progress deadline" in cluster.deployment("web", 1, "failed")["StatusDescription"]
    nomad.start_client("second")
    nomad.settles_at("web", 2)
    assert cluster.agent.logged("asking for 2 again")
