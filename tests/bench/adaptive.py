"""Compares `adaptive` with the best `target-value` policy, in hindsight, on each trace.

Two quick loops stand in for the simulator, and tests hold each to its figures.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from autoscaler.decide.strategies import Adaptive
from autoscaler.sdk import Point, StrategyInput
from autoscaler.sim.run import simulate
from autoscaler.sim.scenario.traces import TraceOptions, read_trace
from autoscaler.sim.service import instances_for
from tests.bench import baseline, traffic
from tests.sim.scenarios import block, read

STARTUP_MINUTES, UNSCORED_MINUTES, BUDGET = 3, 7 * traffic.DAY, 0.01
# Where in its minute a tick falls. The simulator hashes that from the policy's ID.
PHASE = 0.5
SCENARIO = """
service "web" {{
  capacity = 1
  startup  = "{startup}m"
  count    = {count}
  load {{
    trace {{ file = {path} }}
  }}
  metric "load" {{ measures = "{measures}" }}
}}
scaling "web" {{
  enabled = true
  type    = "horizontal"
  min     = 1
  max     = 10000
  policy {{
    evaluation_interval  = "1m"
    cooldown             = "{cooldown}s"
    cooldown_on_scale_up = "{cooldown_up}s"
    check "load" {{
      source       = "prometheus"
      query        = "load"
      query_window = "instant"
      {strategy}
    }}
    target "nomad-target" {{
      Job   = "web"
      Group = "app"
      # The quick loops take one change at a time.
      end_own_deployments = false
    }}
  }}
}}
"""
# The one configuration, for every trace.
KEYS = {"capacity": "1", "startup": f"{STARTUP_MINUTES}m"}
ADAPTIVE = {
    "strategy": block('strategy "adaptive"', **KEYS),
    "measures": "load",
    "cooldown": 1,
    "cooldown_up": 1,
}


class Figures(NamedTuple):
    short: float
    """In minutes, as is `idle`."""
    idle: float
    actions: int
    phase: float
    """How far into its minute each tick falls."""


def target_value(policy):
    keys = f"target = {policy.target!r}\nmax_scale_up = {policy.max_up}"
    return {
        "strategy": f'strategy "target-value" {{\n{keys}\nmax_scale_down = {policy.max_down}\n}}',
        "measures": "load_per_instance",
        # A second less, so that no rounding decides which tick the cooldown ends at.
        "cooldown": 60 * policy.cooldown_down - 1,
        "cooldown_up": 60 * policy.cooldown_up - 1,
    }


def simulated(loads, policy, scored_from=UNSCORED_MINUTES):
    needs = [instances_for(load, 1) for load in loads]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "load.csv")
        rows = (f"{60 * minute},{load:.9f}\n" for minute, load in enumerate(loads))
        path.write_text("seconds,load\n" + "".join(rows))
        details = {"path": json.dumps(str(path)), "count": max(needs[0], 1)}
        scenario, problems = read(SCENARIO.format(startup=STARTUP_MINUTES, **details, **policy))
    assert scenario, problems
    timeline = []
    outcome = simulate(scenario, 1, timeline.append)
    assert not outcome.violations, outcome.violations
    scalings = [entry.scaling for entry in timeline if entry.scaling]
    # The simulator's score has no idle time and no unscored week, so both come from its actions.
    phase, counts = scalings[0].time % 60 / 60, {int(s.time // 60): s.count for s in scalings}
    whole = _score(needs, counts, phase, 0)
    assert abs(60 * whole.short - outcome.scores["web"].short) < 1
    return _score(needs, counts, phase, scored_from)


def direct(loads, phase, scored_from=UNSCORED_MINUTES):
    """`adaptive`, with no agent around it."""
    needs, rule = [instances_for(load, 1) for load in loads], Adaptive.parse(KEYS)
    model, counts, arrives = rule.new_model(60), {}, -1
    desired = running = max(needs[0], 1)
    for minute, load in enumerate(loads):
        points = (Point(60 * (minute + phase), load),)
        given = StrategyInput(config=KEYS, points=points, desired=desired, running=running)
        wanted = min(max(rule.learn_and_propose(given, model).count, 1), 10_000)
        if minute > arrives and wanted != desired:
            arrives = minute + STARTUP_MINUTES * (wanted > desired)
            counts[minute] = desired = wanted
        if minute >= arrives:
            running = desired
    return _score(needs, counts, phase, scored_from)


def _score(needs, counts, phase, scored_from):
    """`counts` has the count that was set, by minute."""
    desired = running = max(needs[0], 1)
    short = idle = arrives = 0
    for minute, need in enumerate(needs):
        before = desired, running
        desired = counts.get(minute, desired)
        if desired > before[0]:
            arrives = minute + STARTUP_MINUTES
        if minute >= arrives:
            running = desired
        if minute >= scored_from:
            short += phase * (before[1] < need) + (1 - phase) * (running < need)
            idle += phase * max(before[0] - need, 0) + (1 - phase) * max(desired - need, 0)
    return Figures(short, idle, sum(minute >= scored_from for minute in counts), phase)


def recorded(path):
    trace = read_trace(path, TraceOptions())
    return traffic.scaled([trace.at(60 * minute) for minute in range(int(trace.length // 60))])


def compare(name, loads, *, in_simulator):
    """Print a row, and return adaptive's idle time and actions as shares of the baseline's."""
    loads, minutes = [round(load, 9) for load in loads], len(loads) - UNSCORED_MINUTES
    if minutes <= 0:
        sys.exit(f"{name} must be longer than a week, since the first is not scored")
    ours = simulated(loads, ADAPTIVE) if in_simulator else direct(loads, PHASE)
    play = baseline.player(loads, UNSCORED_MINUTES, STARTUP_MINUTES, ours.phase)
    best = baseline.cheapest(play, BUDGET * minutes)
    theirs = simulated(loads, target_value(best)) if in_simulator else play(best)
    limits = ("-" if each == baseline.UNLIMITED else each for each in (best.max_up, best.max_down))
    idle, actions = ours.idle / theirs.idle, ours.actions / max(theirs.actions, 1)
    cells = (
        name,
        "{:.3f}, {}m/{}m, {}/{}".format(best.target, best.cooldown_up, best.cooldown_down, *limits),
        f"{theirs.short / minutes:.2%} → {ours.short / minutes:.2%}",
        f"{theirs.idle / 60:,.0f} → {ours.idle / 60:,.0f} ({idle - 1:+.0%})",
        f"{theirs.actions:,.0f} → {ours.actions:,} ({actions - 1:+.0%})",
    )
    print("|", " | ".join(cells), "|", flush=True)
    return idle, actions


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", help="CSV files of over a week")
    parser.add_argument("--kinds", default=",".join(traffic.KINDS), help="of generated traffic")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--simulator", action="store_true", help="score in it, which is slow")
    options = parser.parse_args()
    traces = {Path(path).stem: recorded(path) for path in options.traces}
    for kind in filter(None, options.kinds.split(",")):
        traces[kind] = traffic.generate(kind, options.seed)
    print("| Trace | Baseline | Time short | Idle instance-hours | Actions |\n" + "|---" * 5 + "|")
    shares = {
        name: compare(name, loads, in_simulator=options.simulator) for name, loads in traces.items()
    }
    real = [Path(path).stem for path in options.traces]
    means = {"all": list(shares), "recorded, smooth and bursty": [*real, "smooth", "bursty"]}
    for label, names in means.items():
        if set(names) <= set(shares):
            columns = zip(*map(shares.get, names), strict=True)
            idle, actions = (statistics.geometric_mean(each) - 1 for each in columns)
            print(f"| Geometric mean: {label} | | | {idle:+.1%} | {actions:+.1%} |")


if __name__ == "__main__":
    main()
