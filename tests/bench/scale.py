"""Measures the agent, and a peer beside it, with up to twenty thousand policies."""

import argparse
import contextlib
import math
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bench import fleet
from tests.bench.rig import OURS, Rig
from tests.bench.run import Run

# With fewer jobs, no agent comes near the limit.
_FEWEST_TO_LIMIT = 50
ROWS = {
    "done": ("Evaluations done, of those due", "{:.1%}"),
    "on_time": ("Within 1 s of due", "{:.2%}"),
    "on_time_watched": ("The same, with scrapes and the dashboard", "{:.2%}"),
    "late_p50_s": ("Lateness p50, s", "{:.3f}"),
    "late_p99_s": ("Lateness p99, s", "{:.3f}"),
    "reacted": ("Changes of load acted on", "{:.0%}"),
    "reaction_p50_s": ("From change to scale call p50, s", "{:.1f}"),
    "reaction_p99_s": ("From change to scale call p99, s", "{:.1f}"),
    "agent_cpu_ms": ("CPU per evaluation: agent, ms", "{:.2f}"),
    "nomad_cpu_ms": ("Nomad, ms", "{:.2f}"),
    "prometheus_cpu_ms": ("Prometheus, ms", "{:.2f}"),
    "total_cpu_ms": ("All three, ms", "{:.2f}"),
    "nomad_requests": ("Nomad requests per evaluation", "{:.2f}"),
    "prometheus_requests": ("Prometheus requests per evaluation", "{:.3f}"),
    "nomad_connections": ("Connections to Nomad", "{:,}"),
    "refusals": ("Connections refused with 429", "{:,.0f}"),
    "prometheus_connections": ("Connections to Prometheus", "{:,}"),
    "steady_rss_mb": ("RSS in steady work, MB", "{:.0f}"),
    "peak_rss_mb": ("Peak RSS, MB", "{:.0f}"),
    "scrape_s": ("Slowest scrape of its metrics, s", "{:.2f}"),
    "poll_s": ("Slowest poll of its dashboard, s", "{:.2f}"),
    "healthy_s": ("Start until healthy, s", "{:.2f}"),
    "all_evaluated_s": ("Start until all were evaluated, s", "{:.1f}"),
    "reload_s": ("Reload answered after, s", "{:.2f}"),
    "reload_late_s": ("Worst lateness after it, s", "{:.2f}"),
}


def arguments():
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--peer", type=Path, help="a nomad-autoscaler binary")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10, 100, 1000, 10_000])
    limits = ["default", "lifted"]
    parser.add_argument("--limits", nargs="+", choices=limits, default=limits)
    parser.add_argument("--seconds", type=int, default=60, help="of steady work in each run")
    parser.add_argument("--soak", type=int, metavar="MINUTES", help="then run on for so long")
    parser.add_argument("--secure", action="store_true", help="with TLS, ACLs and a lock")
    return parser.parse_args()


def print_table(title, columns):
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for key, (label, form) in ROWS.items():
        print(f"| {label} | {' | '.join(_cell(form, each[key]) for each in columns.values())} |")
    sys.stdout.flush()


def _cell(form, value):
    return "never" if value == math.inf else "-" if math.isnan(value) else form.format(value)


@contextlib.contextmanager
def fresh_run(rig, load, command):
    rig.settle()
    rig.queries.take()
    with rig.agent(command) as agent:
        yield Run(rig, load, agent)
        if (code := agent.process.popen.poll()) is not None:
            lines = agent.process.output().split("\n")
            fatal = next((each for each in lines if each.startswith(("panic", "fatal"))), "")
            print(f"\n{command[0]} ended by itself, with {code}. {fatal}")
        agent.stop()


def grow(rig, load, size):
    print(f"Registering {size:,} jobs", file=sys.stderr)
    new, load.size = range(load.size, size), size
    rig.register([fleet.jobspec(number) for number in new])


def compare(rig, load, agents, options):
    limits = list(options.limits)
    for size in sorted(options.sizes):
        columns = {}
        for limit in limits[: 1 if size < _FEWEST_TO_LIMIT else None]:
            for name, command in agents.items():
                rig.start_nomad(lifted=limit == "lifted")
                if load.size < size:
                    grow(rig, load, size)
                print(f"Measuring {name} with the {limit} limit", file=sys.stderr)
                with fresh_run(rig, load, command) as run:
                    columns[f"{name}, {limit} limit"] = figures = run.measure(options.seconds)
                print(*(f"{key}={value:.4g}" for key, value in figures.items()), file=sys.stderr)
        print_table(f"{size:,} policies", dict(sorted(columns.items())))
        if size >= _FEWEST_TO_LIMIT:
            limits.reverse()  # One restart of Nomad fewer.


def soak(rig, load, minutes):
    rig.start_nomad(lifted=False)
    print(f"\n{load.size:,} policies, watched throughout and reloaded each minute")
    with fresh_run(rig, load, OURS) as run:
        for row in run.soak(minutes):
            print(*(f"{key}={value:.4g}" for key, value in row.items()), flush=True)


def main():
    options, load = arguments(), fleet.Load()
    agents = {"ours": OURS} | ({"peer": [options.peer.resolve()]} if options.peer else {})
    for command in (*([*each, "version"] for each in agents.values()), ["nomad", "version"]):
        print(subprocess.check_output(command, text=True).partition("\n")[0])
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.closing(Rig(Path(directory), load, secure=options.secure)) as rig,
    ):
        compare(rig, load, agents, options)
        if options.soak:
            soak(rig, load, options.soak)


if __name__ == "__main__":
    main()
