"""What the decision log costs: a month's size, the time to answer from it, and its CPU."""

import argparse
import contextlib
import random
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import attrs
import trio

from autoscaler.config.agent import DecisionLogSettings
from autoscaler.decide import votes
from autoscaler.decide.decision import decide
from autoscaler.decide.history import History, Write
from autoscaler.decide.strategies import RULES
from autoscaler.events.decision_log.entries import HOUR, Totals
from autoscaler.events.decision_log.recorder import Recorder
from autoscaler.events.decision_log.writer import FileWriter
from autoscaler.horizontal.voting import strategy_input
from autoscaler.runtime import events
from autoscaler.sdk import Point, Series, Status
from tests.bench import fleet
from tests.bench.rig import Rig
from tests.bench.scale import OURS, grow
from tests.support.builders import a_check, a_policy

DAYS = 31
_TARGETS = {"cpu": "70", "requests-per-instance": "250"}


async def an_hours_entries(chance):
    """An action, the cooldown after it and the return to steady, as the agent records them."""
    clock = [0.0]
    recorder = Recorder("worker-17.example.internal:8080", lambda: clock[0], lambda text, _: text)
    checks = tuple(
        a_check(name, strategy="target-value", strategy_config={"target": target}, group="load")
        for name, target in _TARGETS.items()
    )
    policy, history = a_policy(checks=checks, max=200, cooldown_on_scale_up=300), History()
    count = chance.randint(4, 40)

    def decided(low, high):
        status, ballots = Status(desired=count, running=count), []
        for check in checks:
            value = float(_TARGETS[check.name]) * chance.uniform(low, high)
            series = Series(points=(Point(0, value),))
            rule = RULES["target-value"].parse(check.strategy_config)
            proposal = rule.propose(strategy_input(check, status, series))
            ballots.append(votes.cast(policy, check, status, proposal, series))
        return decide(policy, status, ballots, history, clock[0])

    first = decided(*chance.choice([(1.2, 1.6), (0.4, 0.7)]))
    of_it = {"policy": policy, "target": ""}
    recorder.notice(events.Scaled(**of_it, decision=first, action=first.action, shadow=False))
    history, count = History(write=Write.of(first.action, policy, 0)), first.action.count
    for clock[0], load in ((10, (1.2, 1.4)), (80, (0.995, 1.0))):
        recorder.notice(events.Decided(**of_it, decision=decided(*load)))
    return list(recorder.entries)


def fill(path, policies):
    chance, now = random.Random(1), time.time()
    samples = [trio.run(an_hours_entries, chance) for _ in range(3000)]
    names = [
        (str(uuid.UUID(int=chance.getrandbits(128))), f"default/{fleet.name(n)}/app")
        for n in range(policies)
    ]
    written = 0
    with contextlib.closing(FileWriter(path, DecisionLogSettings())) as writer:
        for hour in range(int(now // HOUR - DAYS * 24) * HOUR, int(now) - HOUR, HOUR):
            entries, totals = [], []
            for policy_id, name in names:
                at, sample = hour + chance.uniform(0, HOUR - 100), chance.choice(samples)
                entries += (
                    attrs.evolve(e, time=at + e.time, id=policy_id, name=name) for e in sample
                )
                low, peak = sorted((sample[0].before, sample[0].count))
                used = {"seconds": HOUR, "instance_seconds": HOUR * chance.uniform(low, peak)}
                totals.append(
                    Totals(
                        id=policy_id, name=name, time=hour, low=low, peak=peak, actions=1, **used
                    )
                )
            writer.write(sorted(entries, key=lambda entry: entry.time), totals, hour + HOUR)
            written += len(entries)
        # An agent has led throughout, so there is no gap for Nomad's events to fill.
        hours = range(int(now // HOUR - DAYS * 24) * HOUR, int(now) + HOUR, HOUR)
        writer.write([], [Totals(id="", name="", time=hour, seconds=HOUR) for hour in hours], now)
    size = path.stat().st_size / 2**20
    print(f"{written:,} entries and {policies * DAYS * 24:,} hours: {size:.0f} MB")
    print(f"The default limit is {DecisionLogSettings().max_size_mb} MB")


def time_commands(*where):
    one = fleet.name(7)
    for words in (
        ["history"],
        ["history", one],
        ["history", one, "-at=20d"],
        ["history", "-at=20d"],
        ["history", one, "-since=31d", "-limit=5000"],
        ["report"],
        ["report", "-since=31d"],
    ):
        took = []
        for _ in range(5):
            began = time.monotonic()
            lines = subprocess.check_output([*OURS, *words, *where]).count(b"\n")
            took.append(time.monotonic() - began)
        figures = (
            f"median {statistics.median(took):.2f} s, worst {max(took):.2f} s, {lines:,} lines"
        )
        print(f"  {' '.join(words)}: {figures}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="make bench-history", description=__doc__)
    parser.add_argument("--policies", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=180, help="over which CPU is measured")
    options, load = parser.parse_args(), fleet.Load()
    with tempfile.TemporaryDirectory() as directory:
        fill(path := Path(directory, "month.db"), options.policies)
        print("From the file, with the start of Python:")
        time_commands(f"-file={path}")
        with contextlib.closing(Rig(Path(directory), load)) as rig:
            rig.start_nomad(lifted=False)
            grow(rig, load, options.policies)
            metered = [
                sys.executable,
                "-m",
                "tests.bench.metered_agent",
                spent := Path(directory, "spent"),
            ]
            with rig.agent(metered, f'decision_log {{ file = "{path}" }}') as agent:
                agent.wait_until_healthy()
                time.sleep(50)
                before = agent.cpu(), float(spent.read_text())
                time.sleep(options.seconds)
                whole, logging = agent.cpu() - before[0], float(spent.read_text()) - before[1]
                share = f"{logging / (whole - logging):.2%}"
                print(f"Logging took {logging:.2f} s of {whole:.1f} s of CPU, and added {share}")
                print("From that agent, while it scales:")
                time_commands(f"-address={agent.http.base_url}")


if __name__ == "__main__":
    main()
