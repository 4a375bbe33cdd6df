"""Real Nomad and real Prometheus, and an agent as a process beside them: ours, or a peer."""

import compileall
import contextlib
import json
import math
import os
import re
import resource
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil

from tests.bench import stand_ins
from tests.bench.query_log import QueryLog
from tests.e2e.processes import Process, eventually, free_port
from tests.e2e.servers import Nomad, Prometheus

ROOT = Path(__file__).parents[2]
OURS = (sys.executable, "-m", "autoscaler")
SCRAPE_SECONDS = 5
# Those of nodes and of the scheduler are not an agent's doing.
_COUNTERS = re.compile(
    r"^(nomad_nomad_(?:rpc_(?:job|scaling|variables|event)|agent_http_(exceeded)).*) (\S+)$", re.M
)
_RIGHTS = """
namespace "default" {
  policy       = "scale"
  capabilities = ["list-jobs", "read-job"]
  variables {
    path "nomad-autoscaler/*" { capabilities = ["write", "read", "list", "destroy"] }
  }
}
"""


def job(name, count, scaling):
    """`scaling` is as Nomad's API takes it. There are no deployments, which would block scaling."""
    task = {
        "Name": "task",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/true"},
        "Resources": {"CPU": 10, "MemoryMB": stand_ins.MEMORY_MB},
    }
    group = {"Name": "app", "Count": count, "Update": {"MaxParallel": 0}, "Tasks": [task]}
    return {"ID": name, "Name": name, "TaskGroups": [group | {"Scaling": scaling}]}


class Rig:
    """Prometheus calls `gauges.items()` at each scrape.

    `secure` gives both servers TLS, and Nomad ACLs, and runs each agent under a lock.
    """

    def __init__(self, directory, gauges, scrape_seconds=SCRAPE_SECONDS, *, secure=False):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.directory, self.queries = directory, QueryLog(directory / "queries.log")
        self.nomad = Nomad(directory, acls=secure, secure=secure)
        self._lifted, self._allocations = None, 0
        self._counts, self._last_counts, self._counting = Counter(), {}, threading.Lock()
        # From an address of its own, so that the rig and an agent share no connection limit.
        self.nomad.http = httpx.Client(
            base_url=self.nomad.address,
            transport=httpx.HTTPTransport(local_address="127.0.0.2", verify=self.nomad.tls),
            timeout=120,
        )
        self.prometheus = Prometheus(
            directory,
            None,
            gauges=gauges,
            secure=secure,
            scrape_interval=f"{scrape_seconds}s",
            query_log_file=str(self.queries.path),
        )
        self.nodes = stand_ins.StandIns(self.nomad)

    def start_nomad(self, *, lifted):
        """`lifted` takes away the limit of 100 connections for an address. Jobs are kept."""
        # After refusals, the blocking queries of an agent that has gone may still fill the limit.
        if lifted == self._lifted and not self.nomad_counters()["refusals"]:
            return
        if self._lifted is not None:
            self.nomad.stop_server()
        self._lifted, self._counts, self._last_counts = lifted, Counter(), {}
        self.nomad.start_server(
            stand_ins.SERVER_SETTINGS,
            limits={"http_max_conns_per_client": 0} if lifted else {},
            # By default it reports on every job every second, which would drown the agents' load.
            telemetry={"prometheus_metrics": True, "collection_interval": "1h"},
        )

    def register(self, jobs):
        self._allocations += sum(each["TaskGroups"][0]["Scaling"]["Max"] for each in jobs)
        self.nodes.make_room_for(self._allocations)
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda each: self.nomad.call("PUT", "/v1/jobs", {"Job": each}), jobs))
        self.settle()
        blocked = self.nomad.call("GET", "/v1/evaluations", status="blocked")
        assert not blocked, f"Nomad could not place {len(blocked)} jobs"

    def settle(self):
        """Wait until everything runs, and Nomad is idle."""
        while True:
            before = self.cpu()["nomad"]
            time.sleep(2)
            if self.cpu()["nomad"] - before < 0.3 and not self.nodes.catch_up():
                return

    def cpu(self):
        servers = {"nomad": self.nomad.processes["server"], "prometheus": self.prometheus.process}
        return {name: sum(each.popen.cpu_times()[:2]) for name, each in servers.items()}

    def nomad_counters(self):
        """Nomad's own counts of "requests", and of "refusals" with 429.

        Call it often: Nomad forgets a counter that has stood still for a minute.
        """
        with self._counting:
            text = self.nomad.http.get("/v1/metrics", params={"format": "prometheus"}).text
            last, self._last_counts = self._last_counts, {}
            for series, refused, value in _COUNTERS.findall(text):
                self._last_counts[series] = now = float(value)
                before = last.get(series, 0) if last.get(series, 0) <= now else 0
                self._counts["refusals" if refused else "requests"] += now - before
            return Counter(self._counts)

    def scale_events(self, name):
        """Oldest first, as Nomad keeps them: the last 20."""
        return (self.nomad.group(name)["Events"] or [])[::-1]

    @contextlib.contextmanager
    def agent(self, command, more_config="", source=None):
        """`source` is an address to ask in place of Prometheus's own."""
        agent = Agent(self, command, more_config, source or self.prometheus.address)
        try:
            yield agent
        finally:
            agent.close()

    def close(self):
        self.nodes.close()
        self.prometheus.close()
        self.nomad.close()


def _credentials(rig):
    files = {"ca_cert": "ca", "client_cert": "cli", "client_key": "cli-key"}
    keys = {key: f"{rig.directory}/{name}.pem" for key, name in files.items()}
    keys |= {"token": rig.nomad.token(_RIGHTS), "tls_server_name": "server.global.nomad"}
    return "\n".join(f'{key} = "{value}"' for key, value in keys.items())


class Agent:
    """Both agents get the same config, and are watched only from outside."""

    def __init__(self, rig, command, more_config, source):
        port, self._rig = free_port(), rig
        secure = rig.nomad.secure
        trust = {"ca_cert": f"{rig.directory}/prometheus-ca.pem"} if secure else {}
        config = rig.directory / f"agent-{port}.hcl"
        config.write_text(f"""
http {{ bind_port = {port} }}
nomad {{
  address = "{rig.nomad.address}"
  {_credentials(rig) if secure else ""}
}}
{"high_availability { enabled = true }" if secure else ""}
telemetry {{ prometheus_metrics = true }}
apm "prometheus" {{
  driver = "prometheus"
  config = {json.dumps({"address": source} | trust)}
}}
{more_config}
""")
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60)
        # As pip does when it installs.
        compileall.compile_dir(ROOT / "autoscaler", quiet=1)
        env = {k: v for k, v in os.environ.items() if not k.startswith("NOMAD_")}
        env["XDG_STATE_HOME"] = str(config.with_suffix(".state"))
        self.started = time.time()
        self.process = Process(
            [*command, "agent", "-config", config],
            config.with_suffix(".log"),
            env=env,
            cwd=ROOT,
        )

    def wait_until_healthy(self):
        """Return the seconds since its start."""
        eventually(lambda: self.http.get("/v1/health").status_code == 200, every=0.02)
        return time.time() - self.started

    def cpu(self):
        return sum(self.process.popen.cpu_times()[:2])

    def rss(self):
        return self.process.popen.memory_info().rss

    def take_peak_rss(self):
        """The kernel's own record of the peak since the last call. NaN if it has died."""
        if self.process.popen.poll() is not None:
            return math.nan
        own = Path("/proc", str(self.process.popen.pid))
        peak = int(re.search(r"VmHWM:\s*(\d+) kB", (own / "status").read_text())[1]) * 1024
        (own / "clear_refs").write_text("5")
        return peak

    def connections(self):
        """How many it holds to Nomad, and to Prometheus."""
        ports = [each.port for each in self.process.peers()]
        servers = (self._rig.nomad.address, self._rig.prometheus.address)
        return [ports.count(httpx.URL(address).port) for address in servers]

    def stop(self):
        """Return its exit code, or None if it had to be killed."""
        if (code := self.process.popen.poll()) is not None:
            return code
        self.process.popen.terminate()
        with contextlib.suppress(psutil.TimeoutExpired):
            return self.process.popen.wait(timeout=10)
        return None

    def close(self):
        self.http.close()
        self.process.close()
