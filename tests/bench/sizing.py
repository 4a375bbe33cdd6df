"""Replays jobs' use through our recommender, and through the rules of Kubernetes' VPA and of KRR.

Every rule sees each sample as it comes, and its answer holds from the next sample on.
"""

import argparse
import bisect
import itertools
import math
import random
import resource as rusage
import statistics
import sys
import time
from collections import defaultdict, deque
from typing import NamedTuple

from autoscaler.config.problems import Place, UnreadableFile
from autoscaler.decide.sizing.recommender import advise
from autoscaler.decide.sizing.usage import Usage
from autoscaler.decide.sizing.values import STEP, Kill, Resource, Sample, SizingRule, TaskSize
from autoscaler.sim.scenario import csv_files

DAY = round(86_400 / STEP)
"""In samples, as are all times here."""
UNSCORED = 3 * DAY
COLUMNS = ("job", "minute", "cpu", "memory")
# Only ratios mean anything in a trace. At this size no rule's floor or rounding matters.
FIRST_DAYS_MEAN = 2000
PEERS_MARGIN, PEERS_LEAST_CHANGE = 1.15, 0.1


class Ours:
    """The shipped recommender, with its default rule."""

    def __init__(self, resource, *, is_capped):
        self.usage, self.rule, self.is_capped = Usage(resource), SizingRule(), is_capped

    def size(self, step, use, reserved, *, was_killed):
        now = step * STEP
        self.usage.observe([Sample(now, use, reserved)])
        if was_killed:
            self.usage.killed(Kill(now, reserved))
        task = TaskSize(reserved=reserved, limit=reserved if self.is_capped else None)
        return advise(self.usage, task, self.rule, now).size


class Peer:
    """It waits a day as ours does, and acts on a change of a tenth."""

    def __init__(self, resource, *, is_capped):
        self.is_memory = resource is Resource.MEMORY

    def size(self, step, use, reserved, *, was_killed):
        wanted = self.wanted(step, use, was_killed=was_killed)
        is_worth_it = step >= DAY - 1 and abs(wanted - reserved) > PEERS_LEAST_CHANGE * reserved
        return max(math.ceil(wanted), 1) if is_worth_it else reserved


class Vpa(Peer):
    """The 90th percentile of 8 daily peaks or of CPU samples, with a half-life of a day."""

    WIDTH = 1.05

    def __init__(self, resource, *, is_capped):
        super().__init__(resource, is_capped=is_capped)
        self.peaks, self.weights, self.today = {}, defaultdict(float), 0

    def wanted(self, step, use, *, was_killed):
        if self.is_memory:
            use, day = max(1.2 * use, use + 100) if was_killed else use, step // DAY
            self.peaks[day] = max(self.peaks.get(day, 0), use)
            self.weights = defaultdict(float)
            for past in (each for each in range(day - 7, day + 1) if each in self.peaks):
                self.weights[self.bucket(self.peaks[past])] += 2.0 ** (past - day)
        else:
            self.weights[self.bucket(use)] += 2.0 ** (step / DAY)
        left = 0.9 * sum(self.weights.values())
        for bucket in sorted(self.weights):
            if (left := left - self.weights[bucket]) <= 0:
                break
        return self.WIDTH ** (bucket + 1) * PEERS_MARGIN

    def bucket(self, use):
        return math.floor(math.log(max(use, 1), self.WIDTH))


class Krr(Peer):
    """The week's peak of memory, and its 95th percentile of CPU with nothing added."""

    def __init__(self, resource, *, is_capped):
        super().__init__(resource, is_capped=is_capped)
        self.week, self.ranked = deque(), []

    def wanted(self, step, use, *, was_killed):
        self.week.append((step, use))
        bisect.insort(self.ranked, use)
        while self.week[0][0] <= step - 7 * DAY:
            del self.ranked[bisect.bisect_left(self.ranked, self.week.popleft()[1])]
        if self.is_memory:
            return self.ranked[-1] * PEERS_MARGIN
        return self.ranked[math.ceil(0.95 * len(self.ranked)) - 1]


RULES = {"ours": Ours, "VPA": Vpa, "KRR": Krr}


class Score(NamedTuple):
    """Of one job, after its third day."""

    slack: float
    time_above: float
    days_above: int
    days: int
    resizes_a_week: float


def replay(uses, rule, resource, *, is_capped=False):
    """`uses` is by step. A capped task cannot show more than it reserves, and dies of memory."""
    first_day = [use for step, use in uses.items() if step < DAY]
    scale = FIRST_DAYS_MEAN / (statistics.fmean(first_day) or 1)
    sizer = rule(resource, is_capped=is_capped)
    reserved = max(math.ceil(2 * max(first_day) * scale), 1)
    slacks, above, resizes = [], [], 0
    for step, given in uses.items():
        use = given * scale
        if step >= UNSCORED:
            slacks.append(max(1 - use / reserved, 0))
            above += [step] * (use > reserved)
        was_killed = is_capped and use > reserved and resource is Resource.MEMORY
        seen = min(use, reserved) if is_capped else use
        before, reserved = reserved, sizer.size(step, seen, reserved, was_killed=was_killed)
        resizes += step >= UNSCORED and reserved != before
    return Score(
        slack=statistics.fmean(slacks),
        time_above=len(above) / len(slacks),
        days_above=len({step // DAY for step in above}),
        days=len({step // DAY for step in uses if step >= UNSCORED}),
        resizes_a_week=resizes * 7 * DAY / len(slacks),
    )


def read_jobs(path):
    """Each job's use of each resource, by the step since its first row."""
    (first, header), *rows = csv_files.rows_of(csv_files.read_text(path), ",", path) or [(1, [])]
    if not set(COLUMNS) <= set(header):
        raise UnreadableFile(Place(path, first), f"the columns must be {', '.join(COLUMNS)}")
    places, found = [header.index(name) for name in COLUMNS], defaultdict(dict)
    for line, row in rows:
        try:
            job, *cells = (row[place] for place in places)
            minute, cpu, memory = numbers = [float(cell) for cell in cells]
        except (IndexError, ValueError):
            numbers = [math.nan]
        if not all(0 <= number < math.inf for number in numbers):
            raise UnreadableFile(Place(path, line), "a row needs a job and three amounts")
        found[job][round(minute * 60 / STEP)] = {Resource.CPU: cpu, Resource.MEMORY: memory}
    if short := [job for job, steps in found.items() if max(steps) - min(steps) < UNSCORED]:
        raise UnreadableFile(Place(path), f"job {short[0]!r} ends before its fourth day")
    return {job: _by_resource(steps) for job, steps in found.items()}


def _by_resource(steps):
    order = sorted(steps)
    return {each: {step - order[0]: steps[step][each] for step in order} for each in Resource}


def table(title, scores):
    """`scores` has the jobs' scores for each resource and rule."""
    print(f"\n{title}\n\n| | Slack | Above the reservation | Resizes a week |\n|---|---|---|---|")
    for (resource, name), jobs in scores.items():
        total = Score(*map(sum, zip(*jobs, strict=True)))
        if resource is Resource.MEMORY:
            label, above = "Memory", f"{total.days_above} of {total.days} job-days"
        else:
            label, above = "CPU", f"{total.time_above / len(jobs):.2%} of the time"
        slack, resizes = total.slack / len(jobs), total.resizes_a_week / len(jobs)
        print(f"| {label}, {name} | {slack:.1%} | {above} | {resizes:.2f} |")


def compare(jobs, *, is_capped, halves):
    scores = {
        (resource, name): [
            replay(job[resource], rule, resource, is_capped=is_capped) for job in jobs.values()
        ]
        for resource in (Resource.MEMORY, Resource.CPU)
        for name, rule in RULES.items()
    }
    table(f"All {len(jobs)} jobs", scores)
    for start, title in enumerate(("Even jobs", "Odd jobs")[: len(jobs) * halves]):
        table(title, {key: found[start::2] for key, found in scores.items()})
    print()
    for resource, above in ((Resource.MEMORY, "days_above"), (Resource.CPU, "time_above")):
        pairs = list(zip(scores[resource, "ours"], scores[resource, "VPA"], strict=True))
        slack = sum(ours.slack > vpa.slack for ours, vpa in pairs)
        short = sum(getattr(ours, above) > getattr(vpa, above) for ours, vpa in pairs)
        print(f"{resource.label}: more slack than VPA in {slack} jobs, more often above in {short}")


def speed(tasks):
    """A week of noisy use for each resource of each task, and then the agent's ticks."""
    dice, rule, task = random.Random(0), SizingRule(), TaskSize(reserved=2000)
    week = [Sample(step * STEP, dice.lognormvariate(6, 0.2), 2000.0) for step in range(7 * DAY)]
    usages, now = [Usage(each) for each in Resource for _ in range(tasks)], week[-1].time
    memory = rusage.getrusage(rusage.RUSAGE_SELF).ru_maxrss
    hour = [([Sample(now + step * STEP, 400, 2000)], now + step * STEP) for step in range(1, 13)]
    for what, rounds in (
        ("read a week and advise", [(week, now)]),
        ("advise again", [([], now + 60)]),
        ("an hour more, with advice after each sample", hour),
    ):
        began = time.process_time()
        for (samples, at), usage in itertools.product(rounds, usages):
            usage.observe(samples)
            advise(usage, task, rule, at)
        print(f"{what}: {time.process_time() - began:.2f} s of CPU")
    grown = rusage.getrusage(rusage.RUSAGE_SELF).ru_maxrss - memory
    print(f"memory: {grown / (2**20 if sys.platform == 'darwin' else 2**10):.0f} MB")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", nargs="?", help=f"a CSV file with {','.join(COLUMNS)}")
    parser.add_argument("--capped", action="store_true", help="make the reservation a limit")
    parser.add_argument("--halves", action="store_true", help="also score every other job")
    parser.add_argument("--speed", type=int, metavar="TASKS", help="time so many tasks instead")
    options = parser.parse_args(arguments)
    if options.speed:
        return speed(options.speed)
    if not options.trace:
        parser.error("give a trace, or --speed")
    try:
        jobs = read_jobs(options.trace)
    except UnreadableFile as error:
        sys.exit(str(error))
    if not jobs:
        sys.exit(f"{options.trace}: it has no jobs")
    return compare(jobs, is_capped=options.capped, halves=options.halves)


if __name__ == "__main__":
    main()
