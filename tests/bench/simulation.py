"""Measures the simulator: CPU for a day of one 10 s policy and for a fuzz seed, and memory."""

import json
import statistics
import sys
import time
from pathlib import Path

import psutil

from autoscaler.config.files import parse_document
from autoscaler.config.problems import Problems
from autoscaler.sim.fuzz import agents, crowd, pools, services
from autoscaler.sim.load import DAY
from autoscaler.sim.output import JsonOutput
from autoscaler.sim.run import simulate
from autoscaler.sim.scenario.reader import scenario_in

DAILY = Path(__file__).parents[2] / "conf/scenarios/daily-cycle.hcl"
TRACED = """
jobs = ["files/shop.nomad.hcl"]
service "shop" {{
  capacity = 100
  load {{
    trace {{
      file  = {path}
      scale = 10
    }}
  }}
  metric "requests" {{ measures = "load_per_instance" }}
}}
"""


def read(text):
    problems = Problems()
    return scenario_in(parse_document(text.encode(), str(DAILY)), problems) or sys.exit(
        str(problems.errors[0])
    )


def cpu_for_a_day():
    scenario, seconds = read(DAILY.read_text()), []
    for seed in range(5):
        started = time.process_time()
        simulate(scenario, seed)
        seconds.append(time.process_time() - started)
    print(
        f"One day: median {statistics.median(seconds):.1f} s of CPU, "
        f"from {min(seconds):.1f} to {max(seconds):.1f}"
    )


def cpu_for_a_seed():
    for mode in (services, pools, agents, crowd):
        started = time.process_time()
        for seed in range(1, 101):
            simulate(services.fuzzed(seed, mode.scenario_text), seed, scored=False)
        print(f"{mode.__name__}: {(time.process_time() - started) / 100:.2f} s of CPU a seed")


def memory_over(scenario):
    megabytes = {}

    def measure(now, _):
        if now % DAY == 0 or now == scenario.duration:
            megabytes[round(now / DAY)] = round(psutil.Process().memory_info().rss / 1e6, 1)

    outcome = simulate(scenario, 1, JsonOutput(len).entry, measure)
    print(f"RSS in MB by day, over {outcome.scores['shop'].actions} actions: {megabytes}")


if __name__ == "__main__":
    cpu_for_a_day()
    cpu_for_a_seed()
    if traces := sys.argv[1:]:
        memory_over(read(TRACED.format(path=json.dumps(str(Path(traces[0]).resolve())))))
    else:
        memory_over(read(DAILY.read_text().replace('"24h"', '"504h"')))
