"""Measures the agent, with default settings, behind a Prometheus that is slow and that hangs."""

import argparse
import contextlib
import itertools
import math
import re
import tempfile
import time
from pathlib import Path

from tests.bench import fleet
from tests.bench.rig import OURS, Rig
from tests.bench.scale import grow
from tests.bench.slow_proxy import SlowProxy

_FAILURES = re.compile(
    r"^nomad_autoscaler_policy_step_\w+_count.*policy_id=\"(.*?)\".* (\S+)$", re.M
)


def arguments():
    parser = argparse.ArgumentParser(prog="make bench-overload", description=__doc__)
    parser.add_argument("--healthy", type=int, default=1000)
    parser.add_argument("--hanging", type=int, default=500, help="policies that hang for good")
    parser.add_argument("--delay", type=float, default=1, help="seconds that each query takes")
    parser.add_argument("--outage", type=int, default=60, help="seconds for which all hang")
    return parser.parse_args()


def failed_steps(agent):
    """By policy ID, as the agent itself counts them."""
    failures = {}
    text = agent.http.get("/v1/metrics?format=prometheus").text
    for policy_id, count in _FAILURES.findall(text):
        failures[policy_id] = failures.get(policy_id, 0) + float(count)
    return failures


def watch(title, agent, proxy, queries, seconds, midway=lambda: None):
    proxy.most_open = proxy.open
    before, start = failed_steps(agent), time.time()
    time.sleep(seconds / 2)
    midway()
    time.sleep(max(start + seconds - time.time(), 0))
    end, after = time.time(), failed_steps(agent)
    gaps = [
        max(
            b - a
            for a, b in itertools.pairwise([start, *(t for t in times if start < t < end), end])
        )
        for times in (list(proxy.answered[query]) for query in queries)
    ]
    missed = sum(gap > 1.5 * fleet.INTERVAL for gap in gaps)
    failing = sum(count > before.get(key, 0) for key, count in after.items())
    print(
        f"{title}: {missed} of {len(queries)} missed a tick in {seconds} s;"
        f" the longest gap was {max(gaps):.1f} s; {failing} policies had a failed step;"
        f" up to {proxy.most_open} connections; {agent.rss() / 1e6:.0f} MB",
        flush=True,
    )


def measure(rig, load, options):
    rig.start_nomad(lifted=False)
    grow(rig, load, options.healthy)
    healthy = range(options.healthy)
    proxy = SlowProxy(rig.prometheus.address, options.delay, fleet.asked_about)
    with rig.agent(OURS, source=proxy.address) as agent:
        agent.wait_until_healthy()
        time.sleep(3 * fleet.INTERVAL)
        watch("Slow", agent, proxy, healthy, 30)

        proxy.hangs = lambda job: True
        time.sleep(options.outage)
        proxy.hangs, ended = lambda job: False, time.time()
        time.sleep(2 * fleet.INTERVAL)
        firsts = [
            min((t for t in proxy.answered[q] if t > ended), default=math.inf) for q in healthy
        ]
        print(f"After the hang: all were answered within {max(firsts) - ended:.1f} s")
        watch("From then on", agent, proxy, healthy, 30)

        size = options.healthy + options.hanging
        proxy.hangs, began = lambda job: job not in healthy, time.time()
        grow(rig, load, size)
        print(f"Registering took {time.time() - began:.0f} s")
        time.sleep(max(began + 60 - time.time(), 0))
        watch(f"Beside {options.hanging} that hang", agent, proxy, healthy, 60)
        watch(
            "With a reload", agent, proxy, healthy, 40, lambda: agent.http.put("/v1/agent/reload")
        )
        print("Connections to Nomad:", agent.connections()[0], "Exit code:", agent.stop())
        print("Internal errors:", agent.process.output().count("internal error"))


def main():
    options, load = arguments(), fleet.Load()
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.closing(Rig(Path(directory), load)) as rig,
    ):
        measure(rig, load, options)


if __name__ == "__main__":
    main()
