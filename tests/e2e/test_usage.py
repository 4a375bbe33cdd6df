"""`nomad-apm` on real allocations. None reserves cores, which would disturb other clients."""

import json
import sys

from tests.e2e.processes import eventually

LOGS = "logs {\nmax_files = 1\nmax_file_size = 1\n}"
SIDECAR = 'lifecycle {\nhook = "prestart"\nsidecar = true\n}'
IDLE = "exec sleep 900"


def task(name, script=IDLE, more="", memory=32):
    return f"""task "{name}" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", {json.dumps(script)}]
      }}
      resources {{
        cpu    = 10
        memory = {memory}
      }}
      {LOGS}
      {more}
    }}"""


def job(name, count, *tasks):
    body = "\n".join(tasks)
    return f"""job "{name}" {{
      group "app" {{
        count = {count}
        update {{ max_parallel = 0 }}
        restart {{ delay = "10m" }}
        ephemeral_disk {{ size = 10 }}
        {body}
      }}
    }}"""


def scaling(query, target, more=""):
    return f"""scaling {{
      min = 1
      max = 6
      policy {{
        evaluation_interval = "1s"
        cooldown            = "1h"
        check "use" {{
          query = "{query}"
          {more}
          strategy "target-value" {{ target = {target} }}
        }}
      }}
    }}"""


def shown(agent, name, state, said=""):
    def found():
        (listed,) = agent.request("GET", f"/v1/policies?q=/{name}/").json()["policies"] or [None]
        return listed and listed["state"] == state and said in listed["reason"] and listed

    return eventually(found)


def test_only_work_being_done_is_measured(agent, start_nomad, tmp_path):
    nomad, memory, cpu = start_nomad(), "avg_memory-allocated", "avg_cpu"
    holds = f"exec {sys.executable} -c 'import time; x = b\"1\" * 90 * 2**20; time.sleep(900)'"
    burns = f"while [ ! -e {tmp_path}/warm ]; do i=0; while [ $i -lt 9999 ]; do i=$((i+1)); done; "
    burns += f"sleep 0.2; done; {IDLE}"
    init = task("init", "true", 'lifecycle { hook = "prestart" }', memory=600)
    nomad.run(
        job("crashed", 3, scaling(memory, 70), task("app", "exit 1"), task("p", more=SIDECAR))
    )
    nomad.run(job("prestart", 2, scaling(memory, 70), task("app", holds, memory=120), init))
    nomad.run(job("starting", 1, scaling(cpu, 1, 'warmup = "10m"'), task("app", burns)))
    nomad.run(job("eager", 1, scaling(cpu, 1, 'warmup = "0s"'), task("app", burns)))
    small = task("proxy", more=SIDECAR, memory=1000)
    nomad.run(job("one", 1, scaling(f"{memory}:app", 70), task("app", holds, memory=120), small))

    def is_loaded(name):
        for each in nomad.call("GET", f"/v1/job/{name}/allocations") or [None]:
            stats = each and nomad.call("GET", f"/v1/client/allocation/{each['ID']}/stats")
            if not stats or stats["ResourceUsage"]["MemoryStats"]["RSS"] < 90 * 2**20:
                return False
        return True

    eventually(lambda: is_loaded("prestart") and is_loaded("one"))
    agent.start(f"-nomad-address={nomad.address}")
    eventually(lambda: nomad.group("eager")["Desired"] > 1)
    shown(agent, "starting", "warming-up", "of its 10m warmup left")
    (tmp_path / "warm").touch()
    shown(agent, "crashed", "failed-check", "task 'app' is down")
    eventually(lambda: [nomad.group(name)["Desired"] for name in ("prestart", "one")] == [3, 2])
    assert [nomad.group(name)["Desired"] for name in ("crashed", "starting")] == [3, 1]
