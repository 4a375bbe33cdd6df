"""Measures `rightsize` on many tasks with a week of history. Linux only.

Prometheus is real, with its default limits and the six series that we read of each Docker task.
The tasks share 20 made-up histories, stored once each, so it decodes every sample but reads little
from disk. Nomad is a stand-in, since thousands of running allocations need many machines.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.bench.commands import PROGRAM, ROOT, children_cpu
from tests.e2e.backfill import DAY, allocation, backfill
from tests.e2e.processes import eventually
from tests.e2e.servers import Prometheus
from tests.support.fake_job_reads import FakeJobReads, a_task

_SHAPES = 20


def a_history(seed):
    """A daily wave with noise. Memory moves in pages, and CPU has all the digits of Nomad's."""
    chance = random.Random(seed)
    mhz, megabytes = chance.uniform(30, 600), chance.uniform(50, 700)

    def wave(moment, depth):
        return 1 + depth * (math.sin(moment / DAY * math.tau + seed) + chance.uniform(-0.3, 0.3))

    return {
        "cpu": lambda moment: mhz * wave(moment, 0.5),
        "memory": lambda moment: round(megabytes * wave(moment, 0.1) * 256) / 256,
        "usage": lambda moment: round(megabytes * wave(moment, 0.1) * 320) / 256,
        "mapped_file": 12,
    }


def a_cluster(options):
    """Jobs of two tasks. Return Nomad, and Prometheus's series."""
    nomad, series, now = FakeJobReads(), [], time.time()
    histories = [a_history(seed) for seed in range(_SHAPES)]
    period = {"now": now, "since": 7 * DAY + 600, "every": options.scrape, "reserves": (1000, 1000)}
    for number in range(options.tasks // 2):
        job, names = f"service-{number}", ("server", "proxy")
        for each in nomad.add(job, *map(a_task, names), running=options.allocations):
            for index, name in enumerate(names):
                key, use = ("default", job, "app", name), histories[(2 * number + index) % _SHAPES]
                series += allocation(key, labels={"alloc_id": each["ID"]}, **period, **use)
    return nomad, series


def measure(nomad_address, prometheus, flags):
    """Return its findings, and the table's cells."""
    server = prometheus.process.popen
    command = ["rightsize", "-json", f"-nomad-address={nomad_address}", *flags]
    command.append(f"-prometheus={prometheus.address}")
    started, cpu, served = time.perf_counter(), children_cpu(), sum(server.cpu_times()[:2])
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, *command], cwd=ROOT)
    wall, (found, kilobytes) = time.perf_counter() - started, output.splitlines()
    return json.loads(found), {
        "Wall, s": f"{wall:.1f}",
        "CPU, s": f"{children_cpu() - cpu:.1f}",
        "Peak RSS, MB": f"{int(kilobytes) * 1024 / 1e6:.0f}",
        "Prometheus's CPU, s": f"{sum(server.cpu_times()[:2]) - served:.1f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=2000)
    parser.add_argument("--allocations", type=int, default=1, help="of each task")
    parser.add_argument("--scrape", type=int, default=15, help="the seconds between samples")
    parser.add_argument("--report", help="also write the web page to this file")
    options = parser.parse_args()
    nomad, series = a_cluster(options)
    with tempfile.TemporaryDirectory() as directory, nomad.on_loopback() as address:
        backfill(Path(directory), series)
        prometheus = Prometheus(Path(directory), None, scrape_interval="1h")
        try:
            eventually(lambda: prometheus.query("1"))
            flags = [f"-report={options.report}"] if options.report else []
            found, cells = measure(address, prometheus, flags)
        finally:
            prometheus.close()
    shrunk = [each for each in found["tasks"] if each["memory"]["saving"] > 0]
    assert len(shrunk) > options.tasks / 2, "most of these tasks reserve too much"
    assert all(each["cpu"]["peak"] for each in found["tasks"]), "a task has no history"
    samples = sum(len(times) for _, times, _ in series)
    cells = {"Tasks": f"{len(found['tasks']):,}", "Samples": f"{samples:,}"} | cells
    print(*(f"| {' | '.join(row)} |" for row in (cells, ["---"] * 6, cells.values())), sep="\n")


if __name__ == "__main__":
    main()
